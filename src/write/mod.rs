//! A write, whatever its target: commit(coalesce(write)). Each partition of [`WriteExec`] streams
//! its rows into the target, where they stay invisible, and returns a receipt; [`CommitExec`]
//! finishes the statement once every receipt is in.

mod commit_exec;
mod write_exec;

use std::fmt::{Debug, Display};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use pramen_core::Reject;

use self::commit_exec::CommitExec;
pub(crate) use self::commit_exec::read_receipts;
#[cfg(feature = "cluster")]
pub(crate) use self::commit_exec::receipt;
#[cfg(feature = "cluster")]
pub(crate) use self::commit_exec::receipt_properties;
use self::write_exec::WriteExec;
use crate::Result;
use crate::checkpoint::{CheckpointStore, Claim};
use crate::run::stream::Batches;

/// The description of a write: data only.
#[async_trait]
pub(crate) trait Target: Debug + Display + Send + Sync {
    /// Takes whatever must be held before the query's first row is read.
    async fn before_reading(&self, _context: &TaskContext) -> Result<()> {
        Ok(())
    }

    /// Starts the write, as part of the context's run.
    async fn open(&self, schema: SchemaRef, context: &TaskContext) -> Result<Box<dyn Sink>>;
}

/// A write in progress.
#[async_trait]
pub(crate) trait Sink: Send + Sync {
    /// Takes one partition's rows, and says how many of them it accepted.
    async fn write(&self, batches: Batches) -> Result<u64>;

    /// Ends phase one, after all the partitions together gave `rows`.
    async fn finish(&self, rows: u64, rejects: &[Reject]) -> Result<Written>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Written {
    pub(crate) rows: u64,
    pub(crate) unchanged: u64,
}

/// What a write does to its target's checkpoints.
#[derive(Debug)]
pub(crate) struct Progress {
    pub(crate) store: Arc<dyn CheckpointStore>,
    pub(crate) claims: Vec<Claim>,
    /// The write replaces the target's rows, and so its progress.
    pub(crate) is_afresh: bool,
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
    let coalesce = |plan: Arc<dyn ExecutionPlan>| -> Arc<dyn ExecutionPlan> {
        if plan.output_partitioning().partition_count() == 1 {
            plan
        } else {
            Arc::new(CoalescePartitionsExec::new(plan))
        }
    };
    let schema = input.schema();
    let write = Arc::new(WriteExec::new(
        if gather { coalesce(input) } else { input },
        Arc::clone(&target),
        gather,
    ));
    commit(coalesce(write), schema, target, progress)
}

/// The top of that plan, over one partition of `receipts` for rows of `schema`.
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
