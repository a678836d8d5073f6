//! The operator that lets several readers have the rows of one execution.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use pramen_core::spill::Spill;

use crate::{Error, Result};

/// The one execution of a shared plan. Whichever reader is polled drives it, so a reader that is
/// dropped or left waiting holds up no other.
pub(super) type SharedRows = std::sync::OnceLock<Shared<BoxFuture<'static, Result<Spill>>>>;

/// One reader of a shared plan. Each has the plan as its input, and the first to start runs it.
///
/// The readers meet in memory, so a plan that has one cannot be sent to another process.
#[derive(Debug, Clone)]
pub(crate) struct SharedExec {
    input: Arc<dyn ExecutionPlan>,
    projection: Vec<usize>,
    rows: Arc<SharedRows>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SharedExec {
    /// A reader of the columns `projection` of `input`, all of whose columns `schema` names.
    pub(super) fn try_new(
        input: Arc<dyn ExecutionPlan>,
        schema: &Schema,
        projection: Vec<usize>,
        rows: Arc<SharedRows>,
    ) -> Result<Self> {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(schema.project(&projection)?)),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Self {
            input,
            projection,
            rows,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

async fn hold(input: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> Result<Spill> {
    let batches = execute_stream(input, Arc::clone(&context))?;
    Spill::of(batches.err_into::<Error>(), context.memory_pool()).await
}

fn project(batch: &RecordBatch, projection: &[usize], schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.project(projection)?.columns().to_vec();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &options,
    )?)
}

impl DisplayAs for SharedExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "SharedExec")
    }
}

impl ExecutionPlan for SharedExec {
    fn name(&self) -> &str {
        "SharedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let mut reader = Arc::unwrap_or_clone(self);
        reader.input = children.pop().unwrap_or(reader.input);
        Ok(Arc::new(reader))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DfResult<SendableRecordBatchStream> {
        let start = || hold(Arc::clone(&self.input), context).boxed().shared();
        let rows = self.rows.get_or_init(start).clone();
        let schema = self.schema();
        let projection = self.projection.clone();
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let batches = rows.map_ok(Spill::replay).try_flatten_stream();
        let batches = batches.map(move |batch| {
            let batch = project(&batch?, &projection, &schema)?;
            baseline.record_output(batch.num_rows());
            Ok(batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
