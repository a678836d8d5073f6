//! The operator at the top of a write. It ends phase one, and leaves phase two to the run.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::Distribution;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PlanProperties,
};

use super::open_write::{Moment, OpenWrite};
use super::receipt::{read_receipts, receipt, receipt_properties};
use super::{Progress, Target};
use crate::Result;
use crate::run::metrics::untimed;
use crate::run::{StatementContext, over_one_input, with_config};

/// Reads the receipts of a write, finishes its sink, and returns one receipt with the count of rows
/// that were written.
#[derive(Debug, Clone)]
pub(super) struct CommitExec {
    /// The receipts, in one partition.
    input: Arc<dyn ExecutionPlan>,
    /// The columns of the rows that are written.
    row_schema: SchemaRef,
    target: Arc<dyn Target>,
    progress: Option<Arc<Progress>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl CommitExec {
    pub(super) fn new(
        input: Arc<dyn ExecutionPlan>,
        row_schema: SchemaRef,
        target: Arc<dyn Target>,
        progress: Option<Arc<Progress>>,
    ) -> Self {
        Self {
            input,
            row_schema,
            target,
            progress,
            properties: receipt_properties(1),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// Executes the whole write, adds it to the run's counts, and returns the rows written.
    async fn phase_one(self, context: Arc<TaskContext>) -> Result<u64> {
        let write = Arc::new(OpenWrite::new(
            Arc::clone(&self.target),
            self.row_schema,
            self.progress,
            Arc::clone(&context),
        ));
        write.record_progress(Moment::BeforeReading).await?;
        self.target.before_reading(&context).await?;

        let with_write = with_config(&context, |config| config.set_extension(Arc::clone(&write)));
        let rows = read_receipts(untimed(self.input.execute(0, with_write)?)).await?;

        let statement = StatementContext::of(&context)?;
        let rejects = &statement.rejects;
        let mut written = write.sink().await?.finish(rows, rejects).await?;
        write.record_progress(Moment::AfterWriting).await?;

        written.rejected = rejects.rows();
        statement.run.count_write(self.target.name(), written);
        Ok(written.written())
    }
}

impl DisplayAs for CommitExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let units: usize = self
            .progress
            .iter()
            .flat_map(|progress| &progress.claims)
            .map(|claim| claim.units.len())
            .sum();
        write!(f, "CommitExec: units={units}")
    }
}

impl ExecutionPlan for CommitExec {
    over_one_input!("CommitExec");

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DfResult<SendableRecordBatchStream> {
        let work = self.clone().phase_one(context);
        Ok(receipt(work, &self.metrics, partition))
    }
}
