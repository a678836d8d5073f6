//! The operators of a write, whatever its target, and the [`Target`] trait that each one
//! implements.
//!
//! Each partition of [`WriteExec`] streams its rows into the target, where they stay invisible, and
//! returns a receipt: one row with their count. [`CommitExec`] finishes the statement once every
//! receipt is in. That ends phase one; the run publishes the rows in phase two.

mod commit_exec;
mod intake;
mod open_write;
mod receipt;
mod write_exec;

use std::fmt::{Debug, Display};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use pramen_core::Rejects;

use self::commit_exec::CommitExec;
#[cfg(feature = "cluster")]
pub(crate) use self::intake::Intake;
pub(crate) use self::receipt::read_receipts;
#[cfg(feature = "cluster")]
pub(crate) use self::receipt::receipt;
#[cfg(feature = "cluster")]
pub(crate) use self::receipt::receipt_properties;
use self::write_exec::WriteExec;
use crate::Result;
use crate::checkpoint::{CheckpointStore, Claim};
use crate::run::TargetCounts;
use crate::run::stream::Batches;

/// Where and how a statement writes. It is data: the writing starts in [`Self::open`].
#[async_trait]
pub(crate) trait Target: Debug + Display + Send + Sync {
    /// What a report calls the table or the files.
    fn name(&self) -> String;

    /// Takes the locks, or whatever else must be held before the query's first row is read.
    async fn before_reading(&self, _context: &TaskContext) -> Result<()> {
        Ok(())
    }

    /// Starts the write, as part of the context's run.
    async fn open(&self, schema: SchemaRef, context: &TaskContext) -> Result<Box<dyn Sink>>;
}

/// A write in progress.
#[async_trait]
pub(crate) trait Sink: Send + Sync {
    /// Takes one partition's rows, and returns how many of them it accepted.
    async fn write(&self, batches: Batches) -> Result<u64>;

    /// Ends phase one, after all the partitions together gave `rows`.
    async fn finish(&self, rows: u64, rejects: &Rejects) -> Result<TargetCounts>;
}

/// What a write does to its target's checkpoints.
#[derive(Debug, Clone)]
pub(crate) struct Progress {
    pub(crate) store: Arc<dyn CheckpointStore>,
    /// The units that the write loads, for each of its checkpoints.
    pub(crate) claims: Vec<Claim>,
    pub(crate) forgetting: Forgetting,
}

impl Progress {
    /// Takes most units out of each large claim, so that they can be recorded once, with their
    /// contents, after the rows. The first few are enough to make a racing run wait.
    pub(crate) fn put_off_claims(&mut self) -> Vec<Claim> {
        const EARLY_UNITS: usize = 64;
        let may_wait = self.store.is_transactional() && self.forgetting != Forgetting::Claimed;
        let put_off = |claim: &mut Claim| {
            let is_large = may_wait && claim.replaced.is_empty() && claim.units.len() > EARLY_UNITS;
            let early = if is_large {
                EARLY_UNITS
            } else {
                claim.units.len()
            };
            Claim::new(&claim.name, claim.units.split_off(early))
        };
        self.claims.iter_mut().map(put_off).collect()
    }
}

/// What a write forgets of its target's earlier progress.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Forgetting {
    Nothing,
    /// It replaces the target's rows.
    All,
    /// It overwrites the target from itself, and so forgets only the units that it loads again.
    Claimed,
}

/// The plan that writes `input` to `target`; its one row is the count of rows written.
///
/// With `gather`, the target is opened only once all the rows are ready: for an input that waits on
/// models, or that needs the connection which the write would occupy.
pub(crate) fn plan(
    input: Arc<dyn ExecutionPlan>,
    target: Arc<dyn Target>,
    progress: Option<Progress>,
    gather: bool,
) -> Arc<dyn ExecutionPlan> {
    let schema = input.schema();
    let input = if gather { coalesce(input) } else { input };
    let write = Arc::new(WriteExec::new(input, Arc::clone(&target), gather));
    commit(coalesce(write), schema, target, progress)
}

fn coalesce(plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    if plan.output_partitioning().partition_count() == 1 {
        plan
    } else {
        Arc::new(CoalescePartitionsExec::new(plan))
    }
}

/// The plan that finishes a write of rows of `schema`, once it has read `receipts`, which must
/// have one partition.
pub(crate) fn commit(
    receipts: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    target: Arc<dyn Target>,
    progress: Option<Progress>,
) -> Arc<dyn ExecutionPlan> {
    Arc::new(CommitExec::new(
        receipts,
        schema,
        target,
        progress.map(Arc::new),
    ))
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
    use datafusion::datasource::memory::MemorySourceConfig;
    use datafusion::execution::memory_pool::MemoryPool;
    use datafusion::physical_plan::display::DisplayableExecutionPlan;
    use datafusion::physical_plan::metrics::MetricType;
    use futures::TryStreamExt;
    use parking_lot::Mutex;

    use super::*;
    use crate::run::memory::limited_context;

    /// A target that notes what the pool has reserved while it holds each batch.
    #[derive(Debug, Clone)]
    struct Probe {
        pool: Arc<dyn MemoryPool>,
        reserved: Arc<Mutex<Vec<usize>>>,
    }

    impl Display for Probe {
        fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("probe")
        }
    }

    #[async_trait]
    impl Target for Probe {
        fn name(&self) -> String {
            self.to_string()
        }

        async fn open(&self, _: SchemaRef, _: &TaskContext) -> Result<Box<dyn Sink>> {
            Ok(Box::new(self.clone()))
        }
    }

    #[async_trait]
    impl Sink for Probe {
        async fn write(&self, mut batches: Batches) -> Result<u64> {
            let mut rows = 0;
            while let Some(batch) = batches.try_next().await? {
                self.reserved.lock().push(self.pool.reserved());
                rows += batch.num_rows() as u64;
            }
            Ok(rows)
        }

        async fn finish(&self, rows: u64, _: &Rejects) -> Result<TargetCounts> {
            Ok(TargetCounts::inserted(rows))
        }
    }

    /// Writes two batches of 80 bytes with a pool of `limit` bytes. Returns the executed plan, and
    /// what was reserved during each batch.
    async fn write_two_batches(limit: usize) -> (Arc<dyn ExecutionPlan>, Vec<usize>) {
        let context = limited_context(limit);
        let column: ArrayRef = Arc::new(Int64Array::from(vec![0; 10]));
        let batch = RecordBatch::try_from_iter([("n", column)]).unwrap();
        let schema = batch.schema();
        let input = MemorySourceConfig::try_new_exec(&[vec![batch; 2]], schema, None).unwrap();
        let probe = Probe {
            pool: Arc::clone(context.memory_pool()),
            reserved: Arc::default(),
        };
        let plan = plan(input, Arc::new(probe.clone()), None, false);

        let rows = read_receipts(plan.execute(0, context).unwrap()).await;
        assert_eq!(rows, Ok(20));
        assert_eq!(probe.pool.reserved(), 0);
        (plan, probe.reserved.lock().clone())
    }

    #[tokio::test]
    async fn a_write_reserves_the_batch_in_hand() {
        let (_, reserved) = write_two_batches(1 << 20).await;
        assert_eq!(reserved, [80, 80]);
    }

    #[tokio::test]
    async fn a_write_that_is_refused_memory_succeeds() {
        let (_, reserved) = write_two_batches(10).await;
        assert_eq!(reserved, [0, 0]);
    }

    #[tokio::test]
    async fn explain_analyze_shows_what_a_write_took_in() {
        let (plan, _) = write_two_batches(1 << 20).await;

        let text = DisplayableExecutionPlan::with_metrics(&*plan)
            .set_metric_types(vec![MetricType::Summary])
            .indent(false)
            .to_string();
        let lines: Vec<&str> = text.lines().collect();
        for operator in &lines[..2] {
            assert!(
                operator.contains("output_rows=1, elapsed_compute="),
                "{text}"
            );
        }
        assert!(lines[1].contains("input_rows=20"), "{text}");
        assert!(lines[1].contains("input_bytes=160"), "{text}");
    }
}
