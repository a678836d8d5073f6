//! The operator that has workers execute its input, and starts over when one is lost. It holds the
//! result until an attempt has succeeded, so that no row comes twice.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result as DfResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::{StreamExt, TryStreamExt};
use pramen_core::Rejects;
use pramen_core::spill::Spill;
use url::Url;
use uuid::Uuid;

use super::Plan;
use super::pool::{WorkerHistory, WorkerPool};
use super::protocol::{AttemptSummary, TaskSpec};
use super::stage_exec::{StageExec, relabelled};
use super::stages::distribute;
use crate::postgres::write::{PostgresTarget, SharedStage};
use crate::postgres::{DatabaseReference, PostgresRun};
use crate::run::metrics::{observed, untimed};
use crate::run::{StatementContext, over_one_input, with_config};
use crate::write::receipt_properties;
use crate::{Class, Error, Fault, Result};

/// Which workers run a plan, and what they need besides it.
#[derive(Debug, Clone)]
pub(crate) struct Assignment {
    /// All that the job lists, those that the run has lost included.
    pub(crate) workers: Vec<Url>,
    pub(crate) history: Arc<WorkerHistory>,
    /// The attached database that holds the ledger, if models are called.
    pub(crate) ledger: Option<String>,
    /// If the workers are to copy the rows, and return receipts: the write, and its first private
    /// table.
    pub(crate) write: Option<(Arc<PostgresTarget>, SharedStage)>,
}

/// Has workers execute its input, and returns the rows in one partition; or their receipts, if the
/// workers copy the rows themselves.
#[derive(Debug, Clone)]
pub(crate) struct ClusterExec {
    /// Never executed itself, so it has no metrics: each attempt distributes a copy.
    input: Plan,
    assignment: Arc<Assignment>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// The error of a distributed plan, as the coordinator sees it. One from outside DataFusion that is
/// not ours counts as the network's. A worker's summary may still give the real cause.
fn execution_error(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) if Error::find(&error).is_none() => Error::external(
            Fault::Transport,
            format!("rows cannot move between the workers: {cause}"),
        )
        .with_help("every worker must reach every other, at the URLs that the job uses"),
        _ => error.into(),
    }
}

impl ClusterExec {
    /// The operator that runs `input` on the workers of `assignment`.
    pub(crate) fn plan(input: Plan, assignment: Assignment) -> Plan {
        let properties = if assignment.write.is_some() {
            receipt_properties(1)
        } else {
            let rows = PlanProperties::clone(input.properties());
            Arc::new(rows.with_partitioning(Partitioning::UnknownPartitioning(1)))
        };
        Arc::new(Self {
            input,
            assignment: Arc::new(assignment),
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// Makes attempts until one ends with no worker lost. Each has a worker fewer, so this ends.
    async fn retry(self, context: Arc<TaskContext>) -> Result<Spill> {
        let run = PostgresRun::of(&context)?;
        let mut write = self.assignment.write.clone();
        loop {
            let stage = write.as_ref().map(|(_, stage)| stage);
            let failure = match self.attempt(stage, &context).await {
                Ok(Some(rows)) => return Ok(rows),
                Ok(None) => None,
                Err(error) => Some(error),
            };
            // The private table may hold some of the rows, so the next attempt needs a new one.
            if let Some((target, stage)) = &mut write {
                let database = run.database(&stage.database)?;
                stage.discard(&database).await;
                if failure.is_none() {
                    *stage = target.share(&run, &database).await?;
                }
            }
            if let Some(error) = failure {
                return Err(error);
            }
            run.events.notice("starting the statement over without it");
            run.begin_statement();
        }
    }

    /// Executes the input once, into `stage` if there is one. Returns `None` if a worker was lost,
    /// whatever else failed.
    async fn attempt(
        &self,
        stage: Option<&SharedStage>,
        context: &TaskContext,
    ) -> Result<Option<Spill>> {
        let spec = self.task_spec(context).await?;
        let statement = StatementContext::of(context)?;
        // An attempt that is lost must leave no rejects behind.
        let own_rejects = Arc::new(Rejects::with_allowance(spec.bad_rows));
        let with_own_rejects = StatementContext {
            rejects: Arc::clone(&own_rejects),
            ..StatementContext::clone(&statement)
        };
        let context = with_config(context, |config| with_own_rejects.install(config));

        let Assignment {
            workers, history, ..
        } = &*self.assignment;
        let pool =
            WorkerPool::connect(workers, Arc::clone(history), spec, Arc::clone(&context)).await?;
        let work = self.execute_on(&pool, stage, &context);
        let outcome = pool.worker_lost.run_until_cancelled(work).await;
        let summaries: Option<Vec<_>> = pool.shut_down().await.into_iter().collect();
        let (Some(outcome), Some(summaries)) = (outcome, summaries) else {
            return Ok(None);
        };

        let rows = outcome.map_err(|error| root_cause(&summaries).unwrap_or(error))?;
        let rejects = &statement.rejects;
        rejects.absorb(own_rejects.take()?, own_rejects.bad_rows())?;
        for summary in summaries {
            if let Some(error) = summary.rejects_error {
                return Err(error);
            }
            rejects.absorb(summary.rejects.into_iter().map(Ok), summary.bad_rows)?;
            statement.run.digests.lock().extend(summary.digests);
        }
        Ok(Some(rows))
    }

    /// Distributes a copy of the input over `pool`, and collects its whole result.
    async fn execute_on(
        &self,
        pool: &WorkerPool,
        stage: Option<&SharedStage>,
        context: &TaskContext,
    ) -> Result<Spill> {
        let mut plan = reset_plan_states(Arc::clone(&self.input))?;
        if let Some(stage) = stage {
            let write = StageExec::new(plan, self.input.schema(), Arc::new(stage.clone()));
            plan = Arc::new(CoalescePartitionsExec::new(Arc::new(write)));
        }
        let (plan, context) = distribute(plan, pool, context).await?;
        let rows = untimed(execute_stream(plan, Arc::clone(&context))?).map_err(execution_error);
        Spill::of(rows, context.memory_pool()).await
    }

    /// What the workers are told at the start of a new attempt.
    async fn task_spec(&self, context: &TaskContext) -> Result<TaskSpec> {
        let Assignment { ledger, write, .. } = &*self.assignment;
        let written = write.as_ref().map(|(_, stage)| &stage.database);
        let mut databases = Vec::new();
        for name in ledger.iter().chain(written) {
            let database = PostgresRun::of(context)?.database(name)?;
            databases.push(DatabaseReference::to(name, &database).await?);
        }
        let statement = StatementContext::of(context)?;
        let models = statement.models()?;
        Ok(TaskSpec {
            attempt: Uuid::new_v4(),
            options: changed_options(context.session_config().options()),
            calls: models.ai.settings().clone(),
            databases,
            ledger: ledger.clone(),
            bad_rows: statement.rejects.room(),
            needs_consent: models.consent.is_some(),
        })
    }
}

/// The keys and values of DataFusion's own `options`, where they are not its defaults.
fn changed_options(options: &ConfigOptions) -> Vec<(String, String)> {
    let defaults = ConfigOptions::default().entries();
    options
        .entries()
        .into_iter()
        .filter(|entry| entry.key.starts_with("datafusion.") && !defaults.contains(entry))
        .filter_map(|entry| Some((entry.key, entry.value?)))
        .collect()
}

/// The workers' error that best explains a failed attempt: a cancellation only if there is no
/// other.
fn root_cause(summaries: &[AttemptSummary]) -> Option<Error> {
    summaries
        .iter()
        .filter_map(|summary| summary.error.as_ref())
        .min_by_key(|error| error.class() == Class::Cancelled)
        .cloned()
}

impl DisplayAs for ClusterExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Assignment { workers, write, .. } = &*self.assignment;
        write!(f, "ClusterExec: workers={}", workers.len())?;
        if let Some((target, _)) = write {
            write!(f, ", each copying for: {target}")?;
        }
        Ok(())
    }
}

impl ExecutionPlan for ClusterExec {
    over_one_input!("ClusterExec");

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DfResult<SendableRecordBatchStream> {
        let schema = self.schema();
        let rows = futures::stream::once(self.clone().retry(context))
            .map_ok(Spill::replay)
            .try_flatten()
            .map(move |batch| Ok(relabelled(&batch?, &schema)?));
        Ok(observed(self.schema(), rows, &self.metrics, partition))
    }
}
