//! Reserving memory from DataFusion's pool for the batches that scans and writes hold.
//!
//! These operators can do with little, while a join or a sort may fail for want of memory. So they
//! take only a small part of the pool, take nothing once it is half full, and never fail when they
//! are refused. They do not register as able to spill: a `FairSpillPool` divides itself evenly
//! among those that do, so each one would shrink the share of every sort.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use pramen_core::memory::{can_spare, share_of};

/// The scans and writes of a run together reserve at most one part in this many of the pool.
const SHARE_DIVISOR: usize = 16;

/// The bytes that all the scans and writes of one run have reserved.
#[derive(Debug, Clone, Default)]
pub(crate) struct BufferedBytes(Arc<AtomicUsize>);

/// One operator's account with the memory pool.
#[derive(Debug)]
pub(crate) struct BatchMemory {
    pool: Arc<dyn MemoryPool>,
    /// Always empty. Each batch gets a reservation of its own, under the same consumer.
    registration: MemoryReservation,
    buffered: BufferedBytes,
}

/// The memory of one batch, which goes back to the pool when this is dropped.
#[derive(Debug)]
pub(crate) struct BatchReservation {
    reservation: MemoryReservation,
    bytes: usize,
    buffered: BufferedBytes,
}

impl BatchMemory {
    /// Registers `operator` with the pool of `context`. `buffered` is the total of its run.
    pub(crate) fn new(operator: &str, context: &TaskContext, buffered: &BufferedBytes) -> Self {
        let pool = Arc::clone(context.memory_pool());
        Self {
            registration: MemoryConsumer::new(operator).register(&pool),
            pool,
            buffered: buffered.clone(),
        }
    }

    /// Reserves `bytes`, or returns `None` if the pool cannot spare them.
    pub(crate) fn try_reserve(&self, bytes: usize) -> Option<BatchReservation> {
        // Counted before it is checked, so that two threads cannot pass the share together.
        let buffered = self.buffered.0.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let batch = BatchReservation {
            reservation: self.registration.new_empty(),
            bytes,
            buffered: self.buffered.clone(),
        };
        if buffered > share_of(&*self.pool, SHARE_DIVISOR) || !can_spare(&*self.pool, bytes) {
            return None;
        }
        batch.reservation.try_grow(bytes).ok()?;
        Some(batch)
    }
}

impl Drop for BatchReservation {
    fn drop(&mut self) {
        self.buffered.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// The context of a statement in a run of its own, with a `FairSpillPool` of `limit` bytes.
#[cfg(test)]
pub(crate) fn limited_context(limit: usize) -> Arc<TaskContext> {
    use datafusion::execution::memory_pool::FairSpillPool;
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;

    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(FairSpillPool::new(limit)))
        .build_arc()
        .unwrap();
    super::with_config(&TaskContext::default().with_runtime(runtime), |config| {
        super::StatementContext::new(super::Run::detached(), None).install(config);
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operators_of_a_run_share_a_sixteenth_of_the_pool() {
        let context = limited_context(1600);
        let buffered = BufferedBytes::default();
        let scan = BatchMemory::new("scan", &context, &buffered);
        let write = BatchMemory::new("write", &context, &buffered);

        let held = scan.try_reserve(60).unwrap();
        assert!(write.try_reserve(60).is_none());
        assert_eq!(context.memory_pool().reserved(), 60);

        drop(held);
        assert_eq!(context.memory_pool().reserved(), 0);
        assert!(write.try_reserve(100).is_some());
    }

    #[test]
    fn a_sort_keeps_its_share_and_has_the_upper_half_of_the_pool_to_itself() {
        let context = limited_context(1600);
        let scan = BatchMemory::new("scan", &context, &BufferedBytes::default());
        let sort = MemoryConsumer::new("sort")
            .with_can_spill(true)
            .register(context.memory_pool());

        sort.try_grow(800).unwrap();
        assert!(scan.try_reserve(1).is_none());
        sort.try_grow(800).unwrap();
    }
}
