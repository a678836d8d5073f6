//! The coordinator's side of one attempt: its link to each worker, and its answers to their
//! requests.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::execution::TaskContext;
use futures::future::join_all;
use parking_lot::Mutex;
use pramen_core::error::with_causes;
use pramen_udfs::Reservation;
use tokio_util::sync::CancellationToken;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::{Code, Status, Streaming};
use tonic_prost::ProstCodec;
use url::Url;
use uuid::Uuid;

use super::access::{Channels, Token};
use super::protocol::{
    AttemptSummary, Frame, HEARTBEAT_TIMEOUT, LINK_PATH, Outbox, Request, TaskSpec, ToCoordinator,
    ToWorker, protocol_error,
};
use super::relay::Relays;
use crate::run::{Run, StatementContext};
use crate::{Error, Fault, Result};

/// What one run has learnt about its workers.
#[derive(Debug, Default)]
pub(crate) struct WorkerHistory {
    /// The workers that the rest of the run does without.
    lost: Mutex<HashSet<Url>>,
    /// The notices that have been shown. Each worker gives the same ones, and one copy is enough.
    notices: Mutex<HashSet<String>>,
}

/// The workers of one attempt, each with an open link. There is at least one.
pub(super) struct WorkerPool {
    /// The attempt's id, by which a worker knows its tasks.
    pub(super) attempt: Uuid,
    /// The connections for the attempt's tasks and rows.
    pub(super) channels: Channels,
    /// The parts of the plan that the workers may ask for the rows of.
    pub(super) relays: Arc<Relays>,
    /// Cancelled when a worker is lost.
    pub(super) worker_lost: CancellationToken,
    workers: Vec<Worker>,
}

struct Worker {
    url: Url,
    outbox: Outbox,
    /// Serves the worker's link, and ends with its summary, or with `None` if it is lost.
    handler: SpawnedTask<Option<AttemptSummary>>,
}

impl WorkerPool {
    /// Starts the attempt of `spec` on each of `urls` that the run has not lost. One that cannot be
    /// reached is left out; one that refuses fails the statement.
    pub(super) async fn connect(
        urls: &[Url],
        history: Arc<WorkerHistory>,
        spec: TaskSpec,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        let channels = Channels::new(Token::from_environment()?);
        let handler = Arc::new(LinkHandler {
            run: Arc::clone(&StatementContext::of(&context)?.run),
            history,
            context,
            relays: Arc::default(),
            worker_lost: CancellationToken::new(),
        });
        let mut urls = urls.to_vec();
        urls.retain(|url| !handler.history.lost.lock().contains(url));
        let links = join_all(urls.iter().map(|url| Link::open(url, &channels, &spec))).await;
        let mut workers = Vec::new();
        for (url, link) in urls.into_iter().zip(links) {
            match link {
                Ok(link) => workers.push(Worker {
                    url: url.clone(),
                    outbox: link.outbox.clone(),
                    handler: SpawnedTask::spawn(Arc::clone(&handler).serve(url, link)),
                }),
                Err(LinkError::Lost(reason)) => handler.leave_out(&url, &reason),
                Err(LinkError::Refused(error)) => {
                    return Err(error.in_stage(format!("worker {url}")));
                }
            }
        }
        if workers.is_empty() {
            let error = Error::external(Fault::Transport, "no worker can be reached");
            return Err(error.with_help(
                "start them with `pramen worker`; to run here alone, SET pramen.workers = ''",
            ));
        }
        Ok(Self {
            attempt: spec.attempt,
            channels,
            relays: Arc::clone(&handler.relays),
            worker_lost: handler.worker_lost.clone(),
            workers,
        })
    }

    /// The workers' addresses, in the order in which the job lists them.
    pub(super) fn urls(&self) -> Vec<Url> {
        self.workers
            .iter()
            .map(|worker| worker.url.clone())
            .collect()
    }

    /// Ends the attempt, and waits for each worker's summary, which comes once it has recorded its
    /// calls in flight. A worker that is lost has `None`.
    pub(super) async fn shut_down(self) -> Vec<Option<AttemptSummary>> {
        for worker in &self.workers {
            worker.outbox.send(&ToWorker::End);
        }
        let summary = |worker: Worker| async { worker.handler.await.ok().flatten() };
        join_all(self.workers.into_iter().map(summary)).await
    }
}

/// Why a link cannot be opened, or go on.
enum LinkError {
    /// The worker cannot be reached, for this reason. The others can do without it.
    Lost(String),
    /// Something needs mending, such as a token or a version.
    Refused(Error),
}

impl From<Status> for LinkError {
    fn from(status: Status) -> Self {
        let refused = |fault| {
            let message = format!("a worker refused the job: {}", status.message());
            Self::Refused(Error::external(fault, message))
        };
        match status.code() {
            Code::Unauthenticated => refused(Fault::Auth),
            Code::FailedPrecondition => refused(Fault::Protocol),
            _ => Self::Lost(match std::error::Error::source(&status) {
                Some(cause) => with_causes(cause),
                None => status.message().to_owned(),
            }),
        }
    }
}

/// The coordinator's end of its link to one worker.
struct Link {
    outbox: Outbox,
    inbox: Streaming<Frame>,
}

impl Link {
    /// Sends `spec` to the worker at `url`, and waits until it is ready for tasks.
    async fn open(url: &Url, channels: &Channels, spec: &TaskSpec) -> Result<Self, LinkError> {
        let channel = channels.connect(url).map_err(LinkError::Refused)?;
        let mut client = tonic::client::Grpc::new(channel).max_decoding_message_size(usize::MAX);
        let (outbox, outgoing) = Outbox::channel();
        outbox.send(&ToWorker::Begin(Box::new(spec.clone())));
        let call = async {
            let ready = client.ready().await;
            ready.map_err(|error| LinkError::Lost(with_causes(&error)))?;
            let request = tonic::Request::new(outgoing);
            let path = PathAndQuery::from_static(LINK_PATH);
            Ok(client
                .streaming(request, path, ProstCodec::default())
                .await?)
        };
        let inbox = unless_silent(call).await?.into_inner();
        let mut link = Self { outbox, inbox };
        loop {
            if let ToCoordinator::Ready(ready) = link.receive().await? {
                ready.map_err(LinkError::Refused)?;
                return Ok(link);
            }
        }
    }

    async fn receive(&mut self) -> Result<ToCoordinator, LinkError> {
        let Some(frame) = unless_silent(async { Ok(self.inbox.message().await?) }).await? else {
            return Err(LinkError::Lost("it hung up".to_owned()));
        };
        frame.message().map_err(LinkError::Refused)
    }
}

/// Waits for `answer` from a worker, which is lost if that takes [`HEARTBEAT_TIMEOUT`].
async fn unless_silent<T>(
    answer: impl Future<Output = Result<T, LinkError>>,
) -> Result<T, LinkError> {
    tokio::time::timeout(HEARTBEAT_TIMEOUT, answer)
        .await
        .map_err(|_| LinkError::Lost(format!("it has been silent for {HEARTBEAT_TIMEOUT:?}")))?
}

/// The budget that one worker has reserved and not settled, by the number of its request. What a
/// lost worker leaves here is charged in full.
type Reservations = Mutex<HashMap<u64, Reservation>>;

/// Acts on the messages of all the workers of one attempt.
struct LinkHandler {
    run: Arc<Run>,
    history: Arc<WorkerHistory>,
    context: Arc<TaskContext>,
    relays: Arc<Relays>,
    worker_lost: CancellationToken,
}

impl LinkHandler {
    /// Does without the worker at `url` for the rest of the run.
    fn leave_out(&self, url: &Url, reason: &str) {
        self.history.lost.lock().insert(url.clone());
        self.run
            .events
            .notice(format!("worker {url} is left out of this run: {reason}"));
    }

    /// Serves `link` until its worker sends its summary. Returns `None` if the worker is lost.
    async fn serve(self: Arc<Self>, url: Url, mut link: Link) -> Option<AttemptSummary> {
        let reservations = Arc::new(Reservations::default());
        // A request may wait long, so each has a task of its own.
        let mut replying = JoinSet::new();
        let reason = loop {
            let message = match link.receive().await {
                Ok(message) => message,
                Err(LinkError::Lost(reason)) => break reason,
                Err(LinkError::Refused(error)) => break error.message().to_owned(),
            };
            match message {
                ToCoordinator::Ready(_) => {}
                ToCoordinator::Ended(summary) => return Some(summary),
                ToCoordinator::Heartbeat {
                    calls,
                    gauge,
                    files,
                } => {
                    self.run.ai.add(calls);
                    self.run.scan_progress.lock().add(gauge);
                    for file in files {
                        self.run.count_file(file);
                    }
                }
                ToCoordinator::Event(event) => {
                    let is_new = self.history.notices.lock().insert(event.to_string());
                    if is_new {
                        self.run.events.emit(event);
                    }
                }
                ToCoordinator::Settle(number, charge) => {
                    if let Some(reservation) = reservations.lock().remove(&number) {
                        reservation.settle(charge);
                    }
                }
                ToCoordinator::Request(number, request) => {
                    let this = Arc::clone(&self);
                    let outbox = link.outbox.clone();
                    let reservations = Arc::clone(&reservations);
                    replying.spawn(async move {
                        match this.answer(number, request, &reservations).await {
                            Ok(rows) => {
                                outbox.send_with(&ToWorker::Reply(number, Ok(())), rows.as_slice());
                            }
                            Err(error) => outbox.send(&ToWorker::Reply(number, Err(error))),
                        }
                    });
                    // Finished tasks stay in the set until they are joined.
                    while replying.try_join_next().is_some() {}
                }
            }
        };
        self.leave_out(&url, &reason);
        self.worker_lost.cancel();
        None
    }

    /// Carries out the `request` of this `number`, and returns the rows for its reply, if any.
    async fn answer(
        &self,
        number: u64,
        request: Request,
        reservations: &Reservations,
    ) -> Result<Option<RecordBatch>> {
        let statement = StatementContext::of(&self.context)?;
        match request {
            Request::Rows(relay) => self.relays.next(relay, Arc::clone(&self.context)).await,
            Request::Reserve(worst) => {
                let reservation = statement.models()?.ai.reserve(worst).await?;
                reservations.lock().insert(number, reservation);
                Ok(None)
            }
            Request::Consent(keys, cost_usd) => {
                let Some(consent) = &statement.models()?.consent else {
                    return Err(protocol_error("nobody to ask"));
                };
                consent.approve(keys, cost_usd).await?;
                Ok(None)
            }
        }
    }
}
