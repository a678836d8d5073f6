//! The operator that streams each partition into the target.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{StreamExt, TryStreamExt};

use super::Target;
use super::commit_exec::{OpenWrite, receipt, receipt_properties};
use crate::Error;
use crate::run::over_one_input;
use crate::run::stream::spill;

#[derive(Debug)]
pub(super) struct WriteExec {
    input: Arc<dyn ExecutionPlan>,
    target: Arc<dyn Target>,
    gather: bool,
    properties: Arc<PlanProperties>,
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
        }
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "WriteExec: {}{}",
            self.target,
            if self.gather {
                ", once all rows are ready"
            } else {
                ""
            }
        )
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
        let batches = self.input.execute(partition, context)?.err_into().boxed();
        let gather = self.gather;
        Ok(receipt(async move {
            let batches = if gather {
                spill(batches).await?
            } else {
                batches
            };
            write.sink().await?.write(batches).await
        }))
    }
}
