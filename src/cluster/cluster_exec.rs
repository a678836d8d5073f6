//! The operator that has workers execute its input, and starts over when one is lost. It holds the
//! result until an attempt has succeeded, so that no row comes twice.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result as DfResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::{StreamExt, TryStreamExt};
use pramen_core::Rejects;
use pramen_core::spill::Spill;
use url::Url;
use uuid::Uuid;

use super::Plan;
use super::crew::{Crew, WorkerHistory};
use super::link::Briefing;
use super::plan::distribute;
use super::stage_exec::{StageExec, relabelled};
use crate::postgres::write::{PostgresTarget, SharedStage};
use crate::postgres::{PostgresRun, Reference};
use crate::run::{StatementContext, over_one_input, with_config};
use crate::write::receipt_properties;
use crate::{Class, Error, Fault, Result};

#[derive(Debug, Clone)]
pub(crate) struct Assignment {
    pub(crate) workers: Vec<Url>,
    pub(crate) history: Arc<WorkerHistory>,
    /// The attached database that holds the ledger, if models are called.
    pub(crate) ledger: Option<String>,
    /// If the workers are to copy the rows, and return receipts: the write, and its first private
    /// table.
    pub(crate) write: Option<(Arc<PostgresTarget>, SharedStage)>,
}

#[derive(Debug, Clone)]
pub(crate) struct ClusterExec {
    input: Plan,
    assignment: Arc<Assignment>,
    properties: Arc<PlanProperties>,
}

/// For an error that no worker has owned up to: DataFusion's own, or else the network's.
fn unclaimed(error: DataFusionError) -> Error {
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
    pub(crate) fn plan(input: Plan, assignment: Assignment) -> Plan {
        let rows = || {
            PlanProperties::clone(input.properties())
                .with_partitioning(Partitioning::UnknownPartitioning(1))
                .into()
        };
        let properties = if assignment.write.is_some() {
            receipt_properties(1)
        } else {
            rows()
        };
        Arc::new(Self {
            input,
            assignment: Arc::new(assignment),
            properties,
        })
    }

    async fn briefing(&self, context: &TaskContext) -> Result<Briefing> {
        let (config, Assignment { ledger, write, .. }) =
            (context.session_config(), &*self.assignment);
        let mut databases = Vec::new();
        for name in ledger
            .iter()
            .chain(write.iter().map(|(_, stage)| &stage.database))
        {
            databases.push(Reference::to(name, &*PostgresRun::of(context)?.database(name)?).await?);
        }
        let statement = StatementContext::of(context)?;
        let models = statement.models()?;
        let usual = ConfigOptions::default().entries();
        let changed = config
            .options()
            .entries()
            .into_iter()
            .filter(|entry| entry.key.starts_with("datafusion.") && !usual.contains(entry));
        Ok(Briefing {
            attempt: Uuid::new_v4(),
            options: changed
                .filter_map(|entry| Some((entry.key, entry.value?)))
                .collect(),
            calls: models.ai.settings().clone(),
            databases,
            ledger: ledger.clone(),
            bad_rows: statement.rejects.room(),
            needs_consent: models.consent.is_some(),
        })
    }

    /// Nothing if a worker was lost.
    async fn attempt(
        &self,
        stage: Option<&SharedStage>,
        context: &TaskContext,
    ) -> Result<Option<Spill>> {
        let briefing = self.briefing(context).await?;
        let statement = StatementContext::of(context)?;
        let rejects = &statement.rejects;
        // An attempt that is lost must leave no rejects behind.
        let own = Arc::new(Rejects::with_allowance(briefing.bad_rows));
        let with_own_rejects = StatementContext {
            rejects: Arc::clone(&own),
            ..StatementContext::clone(&statement)
        };
        let context = with_config(context, |config| with_own_rejects.install(config));
        let crew = Crew::muster(
            &self.assignment.workers,
            Arc::clone(&self.assignment.history),
            briefing,
            Arc::clone(&context),
        )
        .await?;
        let work = async {
            let mut plan = reset_plan_states(Arc::clone(&self.input))?;
            if let Some(stage) = stage {
                let write = StageExec::new(plan, self.input.schema(), Arc::new(stage.clone()));
                plan = Arc::new(CoalescePartitionsExec::new(Arc::new(write)));
            }
            let (plan, context) = distribute(plan, &crew, &context).await?;
            Spill::of(execute_stream(plan, context)?.map_err(unclaimed)).await
        };
        let rows = crew.loss.run_until_cancelled(work).await;
        let endings = crew.dismiss().await;
        let errors = endings
            .iter()
            .flatten()
            .filter_map(|ending| ending.error.as_ref());
        let cause = errors
            .min_by_key(|error| error.class() == Class::Cancelled)
            .cloned();
        match (rows, endings.into_iter().collect::<Option<Vec<_>>>()) {
            (Some(Err(error)), Some(_)) => Err(cause.unwrap_or(error)),
            (Some(Ok(rows)), Some(endings)) => {
                rejects.absorb(own.take(), own.bad_rows())?;
                endings
                    .into_iter()
                    .try_for_each(|ending| rejects.absorb(ending.rejects, ending.bad_rows))?;
                Ok(Some(rows))
            }
            _ => Ok(None),
        }
    }

    /// Each attempt has a worker fewer, so this ends.
    async fn insist(self, context: Arc<TaskContext>) -> Result<Spill> {
        let run = PostgresRun::of(&context)?;
        let mut write = self.assignment.write.clone();
        loop {
            let outcome = self
                .attempt(write.as_ref().map(|(_, stage)| stage), &context)
                .await;
            if let Ok(Some(rows)) = outcome {
                return Ok(rows);
            }
            if let Some((target, stage)) = &mut write {
                let database = run.database(&stage.database)?;
                stage.discard(&database).await;
                if outcome.is_ok() {
                    *stage = target.share(&run, &database).await?;
                }
            }
            outcome?;
            run.events.notice("starting the statement over without it");
            run.begin_statement();
        }
    }
}

impl DisplayAs for ClusterExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Assignment { workers, write, .. } = &*self.assignment;
        write!(f, "ClusterExec: workers={}", workers.len())?;
        write
            .iter()
            .try_for_each(|(target, _)| write!(f, ", each copying for: {target}"))
    }
}

impl ExecutionPlan for ClusterExec {
    over_one_input!("ClusterExec");

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let schema = self.schema();
        let rows = futures::stream::once(self.clone().insist(context))
            .map_ok(Spill::replay)
            .try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            rows.map(move |batch| Ok(relabelled(&batch?, &schema)?)),
        )))
    }
}
