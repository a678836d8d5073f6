//! The operator that copies one task's rows into a write's private table, and returns a receipt.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream_partitioned,
};
use futures::StreamExt;

use super::Plan;
use crate::Result;
use crate::postgres::write::SharedStage;
use crate::run::over_one_input;
use crate::write::{Intake, receipt, receipt_properties};

/// Copies all partitions of its input over one connection. They are encoded on tasks of their own,
/// whose time is not in its `elapsed_compute`.
#[derive(Debug, Clone)]
pub(super) struct StageExec {
    input: Plan,
    /// The columns of the rows, as the coordinator planned them.
    pub(super) row_schema: SchemaRef,
    /// The private table.
    pub(super) stage: Arc<SharedStage>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl StageExec {
    pub(super) fn new(input: Plan, row_schema: SchemaRef, stage: Arc<SharedStage>) -> Self {
        Self {
            input,
            row_schema,
            stage,
            properties: receipt_properties(1),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

/// `batch` with the fields of `schema`. A plan that is sent to a worker loses the metadata of its
/// functions' results, such as which are JSON, and this restores it.
pub(super) fn relabelled(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new()
        .with_row_count(Some(batch.num_rows()))
        .with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        batch.columns().to_vec(),
        &options,
    )?)
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "StageExec: {}", self.stage.database)
    }
}

impl ExecutionPlan for StageExec {
    over_one_input!("StageExec");

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DfResult<SendableRecordBatchStream> {
        let mut inputs = Vec::new();
        for batches in execute_stream_partitioned(Arc::clone(&self.input), Arc::clone(&context))? {
            let intake = Intake::try_new(self.name(), &context, &self.metrics, partition)?;
            let schema = Arc::clone(&self.row_schema);
            let batches = batches.map(move |batch| relabelled(&batch?, &schema));
            inputs.push(intake.track(batches.boxed()));
        }
        let stage = Arc::clone(&self.stage);
        let work = async move { stage.fill(inputs, &context).await };
        Ok(receipt(work, &self.metrics, partition))
    }
}
