//! A worker's side of one attempt: what its tasks have in common, and their way to the coordinator.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion_distributed::{
    DistributedExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
};
use parking_lot::Mutex;
use pramen_core::Rejects;
use pramen_udfs::ledger::Key;
use pramen_udfs::{Ai, Consent, RemoteBudget, Spend};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::access::Channels;
use super::codec::Codec;
use super::link::{Briefing, Ending, Outbox, Request, Up};
use super::server::Resources;
use super::watch_exec::WatchExec;
use crate::postgres::{Databases, PostgresLedger, PostgresRun};
use crate::run::{ModelAccess, Run, StatementContext};
use crate::{Error, Events, Result, dialect};

#[derive(Debug)]
pub(super) struct Uplink {
    pub(super) outbox: Outbox,
    numbers: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Result<Vec<RecordBatch>>>>>,
    /// Cancelled when the attempt ends.
    ended: CancellationToken,
}

impl Uplink {
    pub(super) fn new(outbox: Outbox, ended: CancellationToken) -> Self {
        Self {
            outbox,
            numbers: 0.into(),
            waiting: Mutex::default(),
            ended,
        }
    }

    /// Returns the request's number, and the reply's rows.
    pub(super) async fn ask(&self, request: Request) -> Result<(u64, Vec<RecordBatch>)> {
        let (number, (sender, receiver)) = (
            self.numbers.fetch_add(1, Ordering::Relaxed),
            oneshot::channel(),
        );
        self.waiting.lock().insert(number, sender);
        self.outbox.send(&Up::Request(number, request));
        let reply = self
            .ended
            .run_until_cancelled(receiver)
            .await
            .and_then(Result::ok)
            .ok_or_else(Error::cancelled)?;
        Ok((number, reply?))
    }

    pub(super) fn deliver(&self, number: u64, reply: Result<Vec<RecordBatch>>) {
        let waiting = self.waiting.lock().remove(&number);
        // If it was a reservation, nobody will spend it.
        if waiting.is_some_and(|waiting| waiting.send(reply).is_err()) {
            self.settle(number, Spend::default());
        }
    }
}

#[async_trait]
impl RemoteBudget for Uplink {
    async fn reserve(&self, worst: Spend) -> Result<u64> {
        Ok(self.ask(Request::Reserve(worst)).await?.0)
    }

    fn settle(&self, ticket: u64, charge: Spend) {
        self.outbox.send(&Up::Settle(ticket, charge));
    }
}

#[async_trait]
impl Consent for Uplink {
    async fn to_buy(&self, keys: Vec<Key>, cost_usd: f64) -> Result<()> {
        self.ask(Request::Consent(keys, cost_usd)).await.map(drop)
    }
}

pub(super) struct Share {
    pub(super) resources: Arc<Resources>,
    pub(super) uplink: Arc<Uplink>,
    pub(super) run: Arc<Run>,
    pub(super) databases: Arc<Databases>,
    briefing: Briefing,
    channels: Channels,
    ai: Arc<Ai>,
    rejects: Arc<Rejects>,
    first_error: OnceLock<Error>,
}

impl fmt::Debug for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Share({})", self.briefing.attempt)
    }
}

impl Share {
    pub(super) async fn try_new(
        briefing: Briefing,
        resources: Arc<Resources>,
        channels: Channels,
        uplink: Arc<Uplink>,
        run: Arc<Run>,
    ) -> Result<Self> {
        let (databases, events): (Arc<Databases>, Events) = (Arc::default(), run.events.clone());
        for reference in &briefing.databases {
            databases.add(reference.resolve(&resources.databases, &events).await?);
        }
        let ledger = briefing
            .ledger
            .as_ref()
            .and_then(|name| databases.get(name))
            .ok_or_else(Error::cancelled);
        let runtime = resources
            .ai
            .with_remote_budget(Arc::clone(&uplink) as _, events);
        let ai = Ai::in_runtime(runtime, Arc::new(PostgresLedger::new(ledger, false)))
            .with_settings(briefing.calls.clone());
        let rejects = Arc::new(Rejects::with_allowance(briefing.bad_rows));
        Ok(Self {
            resources,
            uplink,
            run,
            databases,
            briefing,
            channels,
            ai: Arc::new(ai),
            rejects,
            first_error: OnceLock::new(),
        })
    }

    /// What fails after the attempt has ended is only its end.
    pub(super) fn fail(&self, error: Error) {
        if !self.run.cancel.is_cancelled() {
            self.first_error.get_or_init(|| error);
        }
    }

    pub(super) fn ending(&self) -> Ending {
        Ending {
            error: self.first_error.get().cloned(),
            rejects: self.rejects.take(),
            bad_rows: self.rejects.bad_rows(),
        }
    }

    /// For one of its tasks.
    pub(super) fn state(self: Arc<Self>, mut builder: SessionStateBuilder) -> Result<SessionState> {
        let config = builder.config().get_or_insert_default();
        self.briefing
            .options
            .iter()
            .try_for_each(|(key, value)| config.options_mut().set(key, value))?;
        let consent = self
            .briefing
            .needs_consent
            .then(|| Arc::clone(&self.uplink) as Arc<dyn Consent>);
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
        let builder = pramen_udfs::register_all(builder)
            .with_distributed_channel_resolver(self.channels.clone())
            .with_distributed_user_codec(Codec::Worker(Arc::clone(&self)))
            .with_distributed_worker_plan_rewrite_handler(
                move |event: WorkerPlanRewriteEvent<'_>| {
                    WatchExec::over(event.plan, Arc::clone(&self))
                        .map(WorkerPlanRewriteEventResponse::new)
                },
            );
        let mut state = dialect::build(builder)?;
        dialect::inner_functions()
            .try_for_each(|function| state.register_udf(Arc::new(function)).map(drop))?;
        Ok(state)
    }
}
