//! The operator at the top of a worker's task. It records the task's error with its class and
//! location, which would not survive the way through other stages, and stops the task when its
//! attempt ends.

use std::fmt;
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result as DfResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_distributed::BroadcastExec;
use futures::{StreamExt, TryStreamExt};

use super::Plan;
use super::status::AttemptStatus;
use crate::Error;
use crate::run::metrics::{observed, untimed};
use crate::run::over_one_input;

/// Passes its input's rows on unchanged, for as long as the attempt lasts.
#[derive(Debug, Clone)]
pub(super) struct WatchExec {
    input: Plan,
    status: Arc<AttemptStatus>,
    metrics: ExecutionPlanMetricsSet,
}

impl WatchExec {
    /// The plan of `task`, with this operator as near to its top as it can be.
    pub(super) fn over(task: Plan, status: &Arc<AttemptStatus>) -> DfResult<Plan> {
        let watched = |input: &Plan| -> Plan {
            Arc::new(Self {
                input: Arc::clone(input),
                status: Arc::clone(status),
                metrics: ExecutionPlanMetricsSet::new(),
            })
        };
        // datafusion-distributed looks for these at the top, and replaces them.
        if !task.is::<RepartitionExec>() && !task.is::<BroadcastExec>() {
            return Ok(watched(&task));
        }
        let children = task.children().into_iter().map(watched).collect();
        task.replace_children(
            children,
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
        let status = Arc::clone(&self.status);
        let record = move |error: &DataFusionError| {
            if let Some(ours) = Error::find(error) {
                status.fail(ours);
            }
        };
        let input = self
            .input
            .execute(partition, context)
            .inspect_err(&record)?;
        let rows = untimed(input).inspect_err(record);
        let cancel = self.status.ended.clone();
        // A task that is stopped must end in an error, or its rows would pass for the whole result.
        let rows = futures::stream::try_unfold((rows, cancel), |(mut rows, cancel)| async move {
            let batch = cancel
                .run_until_cancelled(rows.next())
                .await
                .ok_or_else(Error::cancelled)?;
            Ok(batch.transpose()?.map(|batch| (batch, (rows, cancel))))
        });
        Ok(observed(self.schema(), rows, &self.metrics, partition))
    }
}
