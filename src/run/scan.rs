//! The operator at the leaves of a plan, for files and databases alike.
//!
//! A scan is cut into pieces, which are read on all cores. With one partition their rows come out
//! in order; with more, each partition takes whatever batch is ready. No batch is ever queued for a
//! particular partition, so one that is slow holds back nothing but itself.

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
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use datafusion::prelude::SessionConfig;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::StatementContext;
use super::stream::{Batches, Shared, cores, spawned};
use crate::Result;

/// Below this many bytes, more partitions or connections cost more than they gain.
pub(crate) const SMALL_INPUT_BYTES: u64 = 4 << 20;

pub(crate) type Pieces = BoxStream<'static, Result<Batches>>;

/// What to read. It is data: the reading starts in `pieces`.
pub(crate) trait Scan: Any + Debug + Display + Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// Roughly how much there is to read.
    fn bytes(&self) -> u64;

    /// Whether several machines could share it.
    fn is_divisible(&self) -> bool {
        false
    }

    /// How many pieces to read at once, if there are `cores`.
    fn width(&self, cores: usize) -> usize {
        cores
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

pub(crate) struct ScanExec {
    scan: Arc<dyn Scan>,
    properties: Arc<PlanProperties>,
    /// A handle on the batches for each partition that has not started yet.
    waiting: Mutex<Vec<Arc<Shared<Result<RecordBatch>>>>>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    pub(crate) fn plan(scan: impl Scan, config: &SessionConfig) -> Result<Arc<dyn ExecutionPlan>> {
        let is_shared = scan.is_divisible() && StatementContext::in_config(config)?.has_workers;
        let partitions = if scan.bytes() < SMALL_INPUT_BYTES && !is_shared {
            1
        } else {
            config.target_partitions()
        };
        Ok(Self::in_partitions(scan, partitions))
    }

    pub(crate) fn in_partitions(scan: impl Scan, partitions: usize) -> Arc<dyn ExecutionPlan> {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(scan.schema()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self::fresh(Arc::new(scan), Arc::new(properties))
    }

    fn fresh(scan: Arc<dyn Scan>, properties: Arc<PlanProperties>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self {
            scan,
            properties,
            waiting: Mutex::default(),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    fn start(&self, statement: &StatementContext, context: Arc<TaskContext>) -> Batches {
        let budget = statement.inflight_bytes / BATCH_BYTES;
        let width = self.scan.width(cores()).min(budget / 2).max(1);
        let is_ordered = self.properties.partitioning.partition_count() == 1;
        // Out of order, a piece needs no more than one batch ready; in order, it waits for its
        // turn.
        let ahead = if is_ordered {
            (budget / (width + 1)).min(self.scan.ahead())
        } else {
            1
        };
        let run = Arc::clone(&statement.run);
        let pieces = Arc::clone(&self.scan).pieces(context).map(move |piece| {
            piece.map_or_else(
                |error| futures::stream::iter([Err(error)]).boxed(),
                |piece| spawned(piece, ahead),
            )
        });
        let batches = if is_ordered {
            pieces
                .map(std::future::ready)
                .buffered(width + 1)
                .flatten()
                .boxed()
        } else {
            pieces.flatten_unordered(width).boxed()
        };
        batches
            .inspect_ok(move |batch| run.gauge.lock().rows += batch.num_rows() as u64)
            .boxed()
    }
}

/// Every scan in `plan`.
pub(crate) fn scans(plan: &Arc<dyn ExecutionPlan>) -> Vec<Arc<dyn Scan>> {
    let mut found = Vec::new();
    // The visitor never fails.
    let _ = plan.apply(|step| {
        found.extend(
            step.downcast_ref::<ScanExec>()
                .map(|exec| Arc::clone(&exec.scan)),
        );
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
        let exec = step.downcast_ref::<ScanExec>();
        let other = exec.and_then(|exec| {
            let scan = replace((&*exec.scan as &dyn Any).downcast_ref()?)?;
            Some(ScanExec::fresh(
                Arc::new(scan),
                Arc::clone(&exec.properties),
            ))
        });
        Ok(Transformed::yes(
            other.map_or_else(|| step.reset_state(), Ok)?,
        ))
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

    /// Enough for a join to build its table from the smaller side.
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
        let mut waiting = self.waiting.lock();
        let shared = waiting.pop().unwrap_or_else(|| {
            let shared = Arc::new(Shared::new(self.start(&statement, context)));
            *waiting =
                vec![Arc::clone(&shared); self.properties.partitioning.partition_count() - 1];
            shared
        });
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let batches = futures::stream::poll_fn(move |context| shared.poll_next(context));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches
                .inspect_ok(move |batch| rows.add(batch.num_rows()))
                .err_into(),
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
