//! The operator that streams each partition into the target.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{StreamExt, TryStreamExt};

use super::Target;
use super::intake::Intake;
use super::open_write::OpenWrite;
use super::receipt::{receipt, receipt_properties};
use crate::Error;
use crate::run::metrics::untimed;
use crate::run::over_one_input;
use crate::run::stream::spill;

/// Hands each partition of its input to the write's sink, and returns a receipt for each. It runs
/// only beneath a `CommitExec`.
#[derive(Debug)]
pub(super) struct WriteExec {
    input: Arc<dyn ExecutionPlan>,
    target: Arc<dyn Target>,
    /// The whole input is read before the target is opened.
    gather: bool,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl WriteExec {
    pub(super) fn new(
        input: Arc<dyn ExecutionPlan>,
        target: Arc<dyn Target>,
        gather: bool,
    ) -> Self {
        Self {
            properties: receipt_properties(input.output_partitioning().partition_count()),
            input,
            target,
            gather,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "WriteExec: {}", self.target)?;
        if self.gather {
            f.write_str(", once all rows are ready")?;
        }
        Ok(())
    }
}

impl ExecutionPlan for WriteExec {
    over_one_input!("WriteExec", |this: &Self, input| Self::new(
        input,
        Arc::clone(&this.target),
        this.gather
    ));

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DfResult<SendableRecordBatchStream> {
        let write: Arc<OpenWrite> = context
            .session_config()
            .get_extension()
            .ok_or_else(|| Error::internal("a write runs only beneath its commit"))?;
        let intake = Intake::try_new(self.name(), &context, &self.metrics, partition)?;
        let input = untimed(self.input.execute(partition, Arc::clone(&context))?);
        let gather = self.gather;
        let work = async move {
            let mut batches = input.err_into().boxed();
            if gather {
                batches = spill(batches, &context).await?;
            }
            write.sink().await?.write(intake.track(batches)).await
        };
        Ok(receipt(work, &self.metrics, partition))
    }
}
