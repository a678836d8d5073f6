//! The operator that computes columns, and rejects each row for which that fails.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::concat_batches;
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use futures::StreamExt;
use pramen_core::Rejects;
use pramen_core::json::row_to_json;
use pramen_core::record::RecordId;

use super::StatementContext;
use super::metrics::{observed, untimed};
use crate::{Class, Error, Result};

/// Takes the place of a projection. A batch that fails is halved until its bad rows are found, so
/// one without any costs no more than it does in the projection.
#[derive(Debug, Clone)]
pub(crate) struct RejectExec {
    pub(crate) projection: ProjectionExec,
    metrics: ExecutionPlanMetricsSet,
}

impl RejectExec {
    pub(crate) fn plan(projection: ProjectionExec) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self {
            projection,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    fn project(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let mut columns = Vec::new();
        for column in self.projection.expr() {
            columns.push(column.expr.evaluate(batch)?.into_array(rows)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            self.schema(),
            columns,
            &options,
        )?)
    }

    /// Adds the projected rows of `batch` to `good`, in their order, and rejects the others.
    fn sort_out(
        &self,
        batch: &RecordBatch,
        rejects: &Rejects,
        good: &mut Vec<RecordBatch>,
    ) -> Result<()> {
        let rows = batch.num_rows();
        match self.project(batch) {
            Ok(projected) => good.push(projected),
            Err(error) if error.class() != Class::InvalidData || rows == 0 => return Err(error),
            Err(error) if rows == 1 => reject(batch, error, rejects)?,
            Err(_) => {
                let half = rows / 2;
                self.sort_out(&batch.slice(0, half), rejects, good)?;
                self.sort_out(&batch.slice(half, rows - half), rejects, good)?;
            }
        }
        Ok(())
    }
}

/// Sets the one `row` aside, unless its files are only read again and so have had that done.
fn reject(row: &RecordBatch, error: Error, rejects: &Rejects) -> Result<()> {
    let records = RecordId::of_row(row, 0);
    let is_reread = !records.is_empty() && records.iter().all(|own| own.is_reread());
    if is_reread && rejects.has_allowance() {
        return Ok(());
    }
    let reason = error.of_row(records).without_restart();
    rejects.bad_row(reason, || row_to_json(row, 0))
}

impl DisplayAs for RejectExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("RejectExec, as ")?;
        self.projection.fmt_as(format, f)
    }
}

impl ExecutionPlan for RejectExec {
    fn name(&self) -> &str {
        "RejectExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.projection.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.projection.children()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        self.projection.apply_expressions(visit)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let input = children.pop();
        let input = input.ok_or_else(|| Error::internal("a projection lost its input"))?;
        let columns = self.projection.expr().to_vec();
        Ok(Self::plan(ProjectionExec::try_new(columns, input)?))
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> DfResult<Arc<Statistics>> {
        let of_all_rows = self.projection.statistics_from_inputs(inputs, arguments)?;
        Ok(Arc::new(Statistics::clone(&of_all_rows).to_inexact()))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DfResult<SendableRecordBatchStream> {
        let rejects = Arc::clone(&StatementContext::of(&context)?.rejects);
        let input = untimed(self.projection.input().execute(partition, context)?);
        let this = self.clone();
        let batches = input.map(move |batch| {
            let mut good = Vec::new();
            this.sort_out(&batch?, &rejects, &mut good)?;
            Ok(concat_batches(&this.schema(), &good)?)
        });
        Ok(observed(self.schema(), batches, &self.metrics, partition))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
