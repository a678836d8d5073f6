//! The rule by which our operators share DataFusion's memory pool with its own.

use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};

/// Whether `pool` would be at most half full with `bytes` more.
///
/// Our operators can do with little and only be slower, while a join or a sort may fail for want of
/// memory. So however many of ours a query has, they leave the upper half of the pool alone.
pub fn can_spare(pool: &dyn MemoryPool, bytes: usize) -> bool {
    match pool.memory_limit() {
        MemoryLimit::Finite(limit) => pool.reserved().saturating_add(bytes) <= limit / 2,
        MemoryLimit::Infinite | MemoryLimit::Unknown => true,
    }
}

/// One part in `divisor` of `pool`; no bound if the pool has none.
pub fn share_of(pool: &dyn MemoryPool, divisor: usize) -> usize {
    match pool.memory_limit() {
        MemoryLimit::Finite(limit) => limit / divisor,
        MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
    }
}
