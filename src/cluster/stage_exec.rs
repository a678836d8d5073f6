//! The operator that copies one task's rows into a write's private table, and returns a receipt.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream_partitioned,
};
use futures::StreamExt;

use super::Plan;
use crate::Result;
use crate::postgres::write::SharedStage;
use crate::run::over_one_input;
use crate::write::{receipt, receipt_properties};

#[derive(Debug, Clone)]
pub(super) struct StageExec {
    input: Plan,
    pub(super) rows: SchemaRef,
    pub(super) stage: Arc<SharedStage>,
    properties: Arc<PlanProperties>,
}

impl StageExec {
    pub(super) fn new(input: Plan, rows: SchemaRef, stage: Arc<SharedStage>) -> Self {
        Self {
            input,
            rows,
            stage,
            properties: receipt_properties(1),
        }
    }
}

/// A plan that has travelled forgets which of its functions' results are JSON, and the like.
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

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let labelled = |batches: SendableRecordBatchStream| {
            let rows = Arc::clone(&self.rows);
            batches.map(move |batch| relabelled(&batch?, &rows)).boxed()
        };
        let partitions = execute_stream_partitioned(Arc::clone(&self.input), Arc::clone(&context))?
            .into_iter()
            .map(labelled)
            .collect();
        let stage = Arc::clone(&self.stage);
        Ok(receipt(
            async move { stage.fill(partitions, &context).await },
        ))
    }
}
