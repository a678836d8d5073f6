//! The operator at the leaves of a plan, for files and databases alike.
//!
//! A scan is cut into pieces, which are read on all cores. With one partition their rows come out
//! in order; with more, each partition takes whatever batch is ready. No batch is ever queued for a
//! particular partition, so one that is slow holds back nothing but itself.
//!
//! The batches that wait are reserved from DataFusion's memory pool. When the pool cannot spare
//! that, a piece reads no further ahead than its own reader needs.

use std::any::Any;
use std::fmt;
use std::fmt::{Debug, Display};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DfResult;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use datafusion::prelude::SessionConfig;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::StatementContext;
use super::memory::BatchMemory;
use super::metrics::observed;
use super::stream::{Batches, Shared, cores, read_ahead};
use crate::Result;

/// Below this many bytes, more partitions or connections cost more than they gain.
pub(crate) const SMALL_INPUT_BYTES: u64 = 4 << 20;

/// The parts of a scan that can be read at the same time, each a stream of its own.
pub(crate) type Pieces = BoxStream<'static, Result<Batches>>;

/// What to read. It is data: the reading starts in `pieces`.
pub(crate) trait Scan: Any + Debug + Display + Send + Sync {
    /// The columns of its batches.
    fn schema(&self) -> SchemaRef;

    /// Roughly how many bytes there are to read.
    fn bytes(&self) -> u64;

    /// Whether several machines could share it.
    fn is_divisible(&self) -> bool {
        false
    }

    /// How many pieces to read at once, if there are `cores`.
    fn width(&self, cores: usize) -> usize {
        cores
    }

    /// Roughly the most memory that reading one piece takes, if it holds a whole file.
    fn held_bytes(&self) -> u64 {
        0
    }

    /// How many batches a piece may hold ready while it waits for its turn.
    fn ahead(&self) -> usize {
        3
    }

    /// The pieces, in order.
    fn pieces(self: Arc<Self>, context: Arc<TaskContext>) -> Pieces;
}

/// A piece's batches are cut to about this size.
pub(crate) const BATCH_BYTES: usize = 2 << 20;

/// The operator that reads a [`Scan`]. All its partitions take their batches from one stream.
pub(crate) struct ScanExec {
    scan: Arc<dyn Scan>,
    properties: Arc<PlanProperties>,
    /// A handle on the shared stream for each partition that has not started yet.
    unstarted: Mutex<Vec<Arc<Shared<Result<RecordBatch>>>>>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    /// The operator for `scan`: with the session's number of partitions, or one if it is small.
    pub(crate) fn plan(scan: impl Scan, config: &SessionConfig) -> Result<Arc<dyn ExecutionPlan>> {
        let is_shared = scan.is_divisible() && StatementContext::in_config(config)?.has_workers;
        let partitions = if scan.bytes() < SMALL_INPUT_BYTES && !is_shared {
            1
        } else {
            config.target_partitions()
        };
        Ok(Self::in_partitions(scan, partitions))
    }

    /// The operator for `scan`, with exactly this many `partitions`.
    pub(crate) fn in_partitions(scan: impl Scan, partitions: usize) -> Arc<dyn ExecutionPlan> {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(scan.schema()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self::fresh(Arc::new(scan), Arc::new(properties))
    }

    /// An operator that has not been executed.
    fn fresh(scan: Arc<dyn Scan>, properties: Arc<PlanProperties>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self {
            scan,
            properties,
            unstarted: Mutex::default(),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// The stream that the partitions share. The statement's `inflight_bytes` bound how many
    /// pieces it reads at once, and how far ahead.
    fn start(&self, statement: &StatementContext, context: Arc<TaskContext>) -> Batches {
        let budget = statement.inflight_bytes / BATCH_BYTES;
        // Whole files may take half of the memory, and one is read in any case.
        let files_that_fit = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => limit / 2 / self.scan.held_bytes().max(1) as usize,
            _ => usize::MAX,
        };
        let width = self
            .scan
            .width(cores())
            .min(budget / 2)
            .min(files_that_fit)
            .max(1);
        let is_ordered = self.properties.partitioning.partition_count() == 1;
        // Out of order, a piece needs no more than one batch ready; in order, it waits for its
        // turn.
        let ahead = if is_ordered {
            (budget / (width + 1)).min(self.scan.ahead())
        } else {
            1
        };
        let run = Arc::clone(&statement.run);
        let memory = Arc::new(BatchMemory::new(self.name(), &context, &run.buffered));
        let start_piece = move |piece| match piece {
            Ok(piece) => read_ahead(piece, ahead, Arc::clone(&memory)),
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
        };
        let pieces = Arc::clone(&self.scan).pieces(context).map(start_piece);
        let batches = if is_ordered {
            pieces
                .map(std::future::ready)
                .buffered((width + 1).min(files_that_fit.max(1)))
                .flatten()
                .boxed()
        } else {
            pieces.flatten_unordered(width).boxed()
        };
        batches
            .inspect_ok(move |batch| run.scan_progress.lock().rows += batch.num_rows() as u64)
            .boxed()
    }
}

/// Every scan in `plan`.
pub(crate) fn scans(plan: &Arc<dyn ExecutionPlan>) -> Vec<Arc<dyn Scan>> {
    let mut found = Vec::new();
    // The visitor never fails.
    let _ = plan.apply(|step| {
        if let Some(exec) = step.downcast_ref::<ScanExec>() {
            found.push(Arc::clone(&exec.scan));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// The scans of one kind in `plan`.
pub(crate) fn scans_of<T: Scan>(plan: &Arc<dyn ExecutionPlan>) -> Vec<Arc<T>> {
    scans(plan)
        .into_iter()
        .filter_map(|scan| (scan as Arc<dyn Any + Send + Sync>).downcast().ok())
        .collect()
}

/// A new `plan`, in which each scan of one kind is replaced by what `replace` gives for it, if
/// anything.
pub(crate) fn with_scans<T: Scan>(
    plan: &Arc<dyn ExecutionPlan>,
    replace: impl Fn(&T) -> Option<T>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let replaced = Arc::clone(plan).transform_up(|step| {
        if let Some(exec) = step.downcast_ref::<ScanExec>()
            && let Some(scan) = (&*exec.scan as &dyn Any).downcast_ref()
            && let Some(other) = replace(scan)
        {
            let properties = Arc::clone(&exec.properties);
            return Ok(Transformed::yes(ScanExec::fresh(
                Arc::new(other),
                properties,
            )));
        }
        Ok(Transformed::yes(step.reset_state()?))
    });
    Ok(replaced?.data)
}

impl Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ScanExec: {}", self.scan)
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        Ok(Self::fresh(
            Arc::clone(&self.scan),
            Arc::clone(&self.properties),
        ))
    }

    fn reset_state(self: Arc<Self>) -> DfResult<Arc<dyn ExecutionPlan>> {
        Ok(Self::fresh(
            Arc::clone(&self.scan),
            Arc::clone(&self.properties),
        ))
    }

    /// A rough size, which is enough for a join to build its table from the smaller side.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> DfResult<Arc<Statistics>> {
        let bytes = self.scan.bytes() as usize;
        Ok(Arc::new(
            Statistics::new_unknown(&self.schema())
                .with_total_byte_size(Precision::Inexact(bytes))
                .with_num_rows(Precision::Inexact(bytes / 32 + 1)),
        ))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DfResult<SendableRecordBatchStream> {
        let statement = StatementContext::of(&context)?;
        let mut unstarted = self.unstarted.lock();
        let shared = match unstarted.pop() {
            Some(shared) => shared,
            None => {
                let shared = Arc::new(Shared::new(self.start(&statement, context)));
                let others = self.properties.partitioning.partition_count() - 1;
                *unstarted = vec![Arc::clone(&shared); others];
                shared
            }
        };
        let batches = futures::stream::poll_fn(move |context| shared.poll_next(context));
        Ok(observed(
            self.schema(),
            batches.err_into(),
            &self.metrics,
            partition,
        ))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use datafusion::arrow::array::{ArrayRef, Int64Array};

    use super::*;
    use crate::run::memory::limited_context;
    use crate::run::stream::blocking;

    const BATCHES: usize = 10;
    const ROWS: usize = 1000;
    const BYTES: usize = ROWS * size_of::<i64>();

    fn batch() -> RecordBatch {
        let column: ArrayRef = Arc::new(Int64Array::from(vec![0; ROWS]));
        RecordBatch::try_from_iter([("n", column)]).unwrap()
    }

    /// A scan of one piece.
    struct OnePiece(Mutex<Option<Batches>>);

    impl Debug for OnePiece {
        fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
            Display::fmt(self, f)
        }
    }

    impl Display for OnePiece {
        fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("one piece")
        }
    }

    impl Scan for OnePiece {
        fn schema(&self) -> SchemaRef {
            batch().schema()
        }

        fn bytes(&self) -> u64 {
            0
        }

        fn pieces(self: Arc<Self>, _: Arc<TaskContext>) -> Pieces {
            futures::stream::iter(self.0.lock().take().map(Ok)).boxed()
        }
    }

    fn plan_of(piece: Batches) -> Arc<dyn ExecutionPlan> {
        ScanExec::in_partitions(OnePiece(Mutex::new(Some(piece))), 1)
    }

    /// Starts a scan of `BATCHES` batches and takes the first. Returns the others, and how many of
    /// them the scan has read ahead.
    async fn stalled_scan(context: &Arc<TaskContext>) -> (SendableRecordBatchStream, usize) {
        let read = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&read);
        let piece = futures::stream::iter(0..BATCHES).map(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
            Ok(batch())
        });
        let mut rows = plan_of(piece.boxed())
            .execute(0, Arc::clone(context))
            .unwrap();
        rows.try_next().await.unwrap();
        let_tasks_run().await;
        (rows, read.load(Ordering::Relaxed) - 1)
    }

    /// The tests have one thread, so the piece's task gets as far as it can.
    async fn let_tasks_run() {
        for _ in 0..10 {
            tokio::task::yield_now().await;
        }
    }

    #[tokio::test]
    async fn batches_are_reserved_while_they_wait_and_returned_at_the_end() {
        let context = limited_context(1 << 20);
        let (mut rows, ahead) = stalled_scan(&context).await;
        assert!(ahead > 1);
        assert_eq!(context.memory_pool().reserved(), ahead * BYTES);

        assert_eq!(rows.by_ref().count().await, BATCHES - 1);
        assert_eq!(context.memory_pool().reserved(), 0);
    }

    #[tokio::test]
    async fn a_scan_that_is_dropped_returns_its_memory() {
        let context = limited_context(1 << 20);
        let (rows, _) = stalled_scan(&context).await;

        drop(rows);
        let_tasks_run().await;
        assert_eq!(context.memory_pool().reserved(), 0);
    }

    #[tokio::test]
    async fn a_scan_that_is_refused_memory_reads_one_batch_ahead_and_succeeds() {
        let context = limited_context(BYTES);
        let (rows, ahead) = stalled_scan(&context).await;
        assert_eq!(ahead, 1);
        assert_eq!(context.memory_pool().reserved(), 0);

        let rest: Vec<_> = rows.try_collect().await.unwrap();
        assert_eq!(rest.len(), BATCHES - 1);
    }

    #[tokio::test]
    async fn the_metrics_include_work_on_a_blocking_thread() {
        let work = Duration::from_millis(20);
        let plan = plan_of(blocking(move |send| {
            std::thread::sleep(work);
            send(batch())
        }));

        plan.execute(0, limited_context(1 << 20))
            .unwrap()
            .count()
            .await;

        let metrics = plan.metrics().unwrap();
        assert_eq!(metrics.output_rows(), Some(ROWS));
        assert!(metrics.elapsed_compute().unwrap() >= work.as_nanos() as usize);
    }
}
