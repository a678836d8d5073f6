//! The operator at the top of a worker's task. It keeps the task's error whole, and stops the task
//! when its attempt ends.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_distributed::BroadcastExec;
use futures::{StreamExt, TryStreamExt};

use super::Plan;
use super::share::Share;
use crate::Error;
use crate::run::over_one_input;

#[derive(Debug, Clone)]
pub(super) struct WatchExec {
    input: Plan,
    share: Arc<Share>,
}

impl WatchExec {
    pub(super) fn over(task: Plan, share: Arc<Share>) -> DfResult<Plan> {
        // datafusion-distributed looks for these at the top, and replaces them.
        if !task.is::<RepartitionExec>() && !task.is::<BroadcastExec>() {
            return Ok(Arc::new(Self { input: task, share }));
        }
        let watched = task
            .children()
            .into_iter()
            .map(|input| {
                Arc::new(Self {
                    input: Arc::clone(input),
                    share: Arc::clone(&share),
                }) as _
            })
            .collect();
        task.replace_children(
            watched,
            ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute),
        )
    }
}

impl DisplayAs for WatchExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("WatchExec")
    }
}

impl ExecutionPlan for WatchExec {
    over_one_input!("WatchExec");

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DfResult<SendableRecordBatchStream> {
        let (share, cancel) = (Arc::clone(&self.share), self.share.run.cancel.clone());
        let keep = move |error: &datafusion::error::DataFusionError| {
            Error::find(error)
                .into_iter()
                .for_each(|ours| share.fail(ours))
        };
        let rows = self
            .input
            .execute(partition, context)
            .inspect_err(&keep)?
            .inspect_err(keep);
        // It must end in an error: an end alone would pass for the whole result.
        let rows = futures::stream::try_unfold((rows, cancel), |(mut rows, cancel)| async move {
            let batch = cancel
                .run_until_cancelled(rows.next())
                .await
                .ok_or_else(Error::cancelled)?;
            Ok(batch.transpose()?.map(|batch| (batch, (rows, cancel))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
