//! A worker's side of one attempt: what its tasks have in common, and the session of each.

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DistributedExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
};
use pramen_core::Rejects;
use pramen_udfs::{Ai, Consent};

use super::access::Channels;
use super::client::CoordinatorClient;
use super::codec::PlanDecoder;
use super::protocol::{AttemptSummary, TaskSpec};
use super::resources::WorkerResources;
use super::status::AttemptStatus;
use super::watch_exec::WatchExec;
use crate::postgres::{Databases, PostgresLedger, PostgresRun};
use crate::run::{ModelAccess, Run, StatementContext};
use crate::{Error, Result, dialect};

/// One attempt at a statement, on one worker. It lasts as long as the coordinator's link.
pub(super) struct WorkerAttempt {
    spec: TaskSpec,
    resources: Arc<WorkerResources>,
    coordinator: Arc<CoordinatorClient>,
    /// Connections to the other workers.
    channels: Channels,
    /// Stands in for the coordinator's run, to which its events and counts are sent on.
    run: Arc<Run>,
    databases: Arc<Databases>,
    ai: Arc<Ai>,
    rejects: Arc<Rejects>,
    status: Arc<AttemptStatus>,
}

impl WorkerAttempt {
    /// Sets up the databases and the models that `spec` needs. An error refuses the attempt.
    pub(super) async fn try_new(
        spec: TaskSpec,
        resources: Arc<WorkerResources>,
        channels: Channels,
        coordinator: Arc<CoordinatorClient>,
        run: Arc<Run>,
    ) -> Result<Self> {
        let events = run.events.clone();
        let databases = Arc::new(Databases::default());
        for reference in &spec.databases {
            databases.add(reference.resolve(&resources.databases, &events).await?);
        }
        // A statement that has no ledger calls no model, so this error is never raised.
        let ledger = spec
            .ledger
            .as_ref()
            .and_then(|name| databases.get(name))
            .ok_or_else(Error::cancelled);
        let runtime = resources
            .ai
            .with_remote_budget(Arc::clone(&coordinator) as _, events);
        let ai = Ai::in_runtime(runtime, Arc::new(PostgresLedger::new(ledger, false)))
            .with_settings(spec.calls.clone());
        Ok(Self {
            ai: Arc::new(ai),
            rejects: Arc::new(Rejects::with_allowance(spec.bad_rows)),
            status: Arc::new(AttemptStatus::new(run.cancel.clone())),
            spec,
            resources,
            coordinator,
            channels,
            run,
            databases,
        })
    }

    /// The last message to the coordinator. It takes the rejects, so it is made only once.
    pub(super) fn summary(&self) -> AttemptSummary {
        let rejects: Result<Vec<_>> = self.rejects.take().and_then(Iterator::collect);
        AttemptSummary {
            error: self.status.first_error(),
            rejects_error: rejects.as_ref().err().cloned(),
            rejects: rejects.unwrap_or_default(),
            bad_rows: self.rejects.bad_rows(),
            digests: self.run.digests.lock().drain().collect(),
        }
    }

    /// Closes its databases, once the answers to its calls in flight are in the ledger.
    pub(super) async fn close(&self) {
        self.run.ai.settle().await;
        self.databases.close().await;
    }

    /// The session in which one of its tasks is decoded and executed.
    pub(super) fn task_state(&self, mut builder: SessionStateBuilder) -> Result<SessionState> {
        self.configure(builder.config().get_or_insert_default())?;
        let decoder = PlanDecoder {
            resources: Arc::clone(&self.resources),
            coordinator: Arc::clone(&self.coordinator),
            status: Arc::clone(&self.status),
        };
        let status = Arc::clone(&self.status);
        let builder = pramen_udfs::register_all(builder)
            .with_distributed_channel_resolver(self.channels.clone())
            .with_distributed_user_codec(decoder)
            .with_distributed_worker_plan_rewrite_handler(
                move |event: WorkerPlanRewriteEvent<'_>| {
                    WatchExec::over(event.plan, &status).map(WorkerPlanRewriteEventResponse::new)
                },
            );
        let mut state = dialect::build(builder)?;
        dialect::register_for_worker(&mut state)?;
        Ok(state)
    }

    /// Gives `config` the coordinator's settings, and what our operators look for in it.
    fn configure(&self, config: &mut SessionConfig) -> Result<()> {
        for (key, value) in &self.spec.options {
            config.options_mut().set(key, value)?;
        }
        let consent = self
            .spec
            .needs_consent
            .then(|| Arc::clone(&self.coordinator) as Arc<dyn Consent>);
        let statement = StatementContext {
            rejects: Arc::clone(&self.rejects),
            models: Some(ModelAccess {
                ai: Arc::clone(&self.ai),
                consent,
            }),
            ..StatementContext::new(Arc::clone(&self.run), self.resources.inflight_bytes)
        };
        statement.install(config);
        PostgresRun::new(Arc::clone(&self.run), Arc::clone(&self.databases)).install(config);
        Ok(())
    }
}
