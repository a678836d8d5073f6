//! The coordinator's side of one attempt: its link to each worker, and its answers to their
//! requests.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::execution::TaskContext;
use futures::channel::mpsc;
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
use super::link::{Briefing, Down, Ending, Outbox, PATH, Parcel, Request, SILENCE, Up, garbled};
use super::relay::Relays;
use crate::run::{Run, StatementContext};
use crate::{Error, Fault, Result};

/// What one run has learnt about its workers.
#[derive(Debug, Default)]
pub(crate) struct WorkerHistory {
    /// The workers that the rest of the run does without.
    lost: Mutex<HashSet<Url>>,
    /// The notices that have been passed on, for each worker would give the same ones.
    notices: Mutex<HashSet<String>>,
}

/// What answers the workers.
pub(super) struct Desk {
    run: Arc<Run>,
    history: Arc<WorkerHistory>,
    context: Arc<TaskContext>,
    pub(super) relays: Arc<Relays>,
}

pub(super) struct Crew {
    pub(super) attempt: Uuid,
    pub(super) channels: Channels,
    pub(super) desk: Arc<Desk>,
    members: Vec<Member>,
    /// Cancelled when a worker is lost.
    pub(super) loss: CancellationToken,
}

struct Member {
    url: Url,
    outbox: Outbox,
    /// Nothing if it is lost.
    ending: SpawnedTask<Option<Ending>>,
}

enum Trouble {
    /// The others can do without it.
    Gone(String),
    /// It is there, and something needs mending.
    Refused(Error),
}

impl From<Status> for Trouble {
    fn from(status: Status) -> Self {
        let refused = |fault| {
            Self::Refused(Error::external(
                fault,
                format!("a worker refused the job: {}", status.message()),
            ))
        };
        match status.code() {
            Code::Unauthenticated => refused(Fault::Auth),
            Code::FailedPrecondition => refused(Fault::Protocol),
            _ => Self::Gone(
                std::error::Error::source(&status)
                    .map_or_else(|| status.message().to_owned(), with_causes),
            ),
        }
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T, Trouble>>) -> Result<T, Trouble> {
    tokio::time::timeout(SILENCE, work)
        .await
        .map_err(|_| Trouble::Gone(format!("it has been silent for {SILENCE:?}")))?
}

async fn next(inbox: &mut Streaming<Parcel>) -> Result<Up, Trouble> {
    let parcel = in_time(async { Ok(inbox.message().await?) })
        .await?
        .ok_or_else(|| Trouble::Gone("it hung up".to_owned()))?;
    Ok(parcel.open().map_err(Trouble::Refused)?.0)
}

async fn greet(
    url: &Url,
    channels: &Channels,
    briefing: &Briefing,
) -> Result<(Outbox, Streaming<Parcel>), Trouble> {
    let mut client = tonic::client::Grpc::new(channels.connect(url).map_err(Trouble::Refused)?)
        .max_decoding_message_size(usize::MAX);
    let (sender, receiver) = mpsc::unbounded();
    let outbox = Outbox(sender);
    outbox.send(&Down::Begin(briefing.clone().into()));
    let open = async {
        client
            .ready()
            .await
            .map_err(|error| Trouble::Gone(with_causes(&error)))?;
        Ok(client
            .streaming(
                tonic::Request::new(receiver),
                PathAndQuery::from_static(PATH),
                ProstCodec::default(),
            )
            .await?)
    };
    let mut inbox = in_time(open).await?.into_inner();
    loop {
        if let Up::Ready(ready) = next(&mut inbox).await? {
            return ready.map(|()| (outbox, inbox)).map_err(Trouble::Refused);
        }
    }
}

impl Crew {
    /// Of those among `workers` that answer.
    pub(super) async fn muster(
        workers: &[Url],
        history: Arc<WorkerHistory>,
        briefing: Briefing,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        let (channels, loss) = (
            Channels::new(Token::from_environment()?),
            CancellationToken::new(),
        );
        let desk = Arc::new(Desk {
            run: Arc::clone(&StatementContext::of(&context)?.run),
            history,
            context,
            relays: Arc::default(),
        });
        let workers: Vec<&Url> = workers
            .iter()
            .filter(|url| !desk.history.lost.lock().contains(*url))
            .collect();
        let greeted =
            futures::future::join_all(workers.iter().map(|url| greet(url, &channels, &briefing)))
                .await;
        let mut members = Vec::new();
        for (url, greeted) in workers.into_iter().cloned().zip(greeted) {
            match greeted {
                Ok((outbox, inbox)) => {
                    let attend =
                        Arc::clone(&desk).attend(url.clone(), outbox.clone(), inbox, loss.clone());
                    members.push(Member {
                        url,
                        outbox,
                        ending: SpawnedTask::spawn(attend),
                    });
                }
                Err(Trouble::Gone(why)) => desk.give_up(&url, &why),
                Err(Trouble::Refused(error)) => return Err(error.in_stage(format!("worker {url}"))),
            }
        }
        if members.is_empty() {
            return Err(
                Error::external(Fault::Transport, "no worker can be reached").with_help(
                    "start them with `pramen worker`; to run here alone, SET pramen.workers = ''",
                ),
            );
        }
        Ok(Self {
            attempt: briefing.attempt,
            channels,
            desk,
            members,
            loss,
        })
    }

    pub(super) fn urls(&self) -> Vec<Url> {
        self.members
            .iter()
            .map(|member| member.url.clone())
            .collect()
    }

    /// Waits until each has recorded its calls in flight. One that is lost has no ending.
    pub(super) async fn dismiss(self) -> Vec<Option<Ending>> {
        self.members
            .iter()
            .for_each(|member| member.outbox.send(&Down::End));
        futures::future::join_all(
            self.members
                .into_iter()
                .map(|member| async { member.ending.await.ok().flatten() }),
        )
        .await
    }
}

impl Desk {
    fn give_up(&self, url: &Url, why: &str) {
        self.history.lost.lock().insert(url.clone());
        self.run
            .events
            .notice(format!("worker {url} is left out of this run: {why}"));
    }

    async fn attend(
        self: Arc<Self>,
        url: Url,
        outbox: Outbox,
        mut inbox: Streaming<Parcel>,
        loss: CancellationToken,
    ) -> Option<Ending> {
        // Those that a lost worker leaves are charged in full.
        let (reserved, mut answering) = (Arc::new(Mutex::new(HashMap::new())), JoinSet::new());
        let why = loop {
            match next(&mut inbox).await {
                Ok(Up::Ended(ending)) => return Some(ending),
                Ok(Up::Heartbeat {
                    calls,
                    gauge,
                    files,
                }) => {
                    self.run.ai.add(calls);
                    self.run.gauge.lock().add(gauge);
                    files.into_iter().for_each(|file| self.run.count_file(file));
                }
                Ok(Up::Event(event)) if self.history.notices.lock().insert(event.to_string()) => {
                    self.run.events.emit(event)
                }
                Ok(Up::Event(_) | Up::Ready(_)) => {}
                Ok(Up::Settle(number, charge)) => reserved
                    .lock()
                    .remove(&number)
                    .into_iter()
                    .for_each(|held: Reservation| held.settle(charge)),
                Ok(Up::Request(number, request)) => {
                    let (this, outbox, reserved) =
                        (Arc::clone(&self), outbox.clone(), Arc::clone(&reserved));
                    answering.spawn(async move {
                        match this
                            .answer(request, |held| drop(reserved.lock().insert(number, held)))
                            .await
                        {
                            Ok(rows) => {
                                outbox.send_with(&Down::Reply(number, Ok(())), rows.as_slice())
                            }
                            Err(error) => outbox.send(&Down::Reply(number, Err(error))),
                        }
                    });
                    while answering.try_join_next().is_some() {}
                }
                Err(Trouble::Gone(why)) => break why,
                Err(Trouble::Refused(error)) => break error.message().to_owned(),
            }
        };
        self.give_up(&url, &why);
        loss.cancel();
        None
    }

    async fn answer(
        &self,
        request: Request,
        keep: impl FnOnce(Reservation),
    ) -> Result<Option<RecordBatch>> {
        let statement = StatementContext::of(&self.context)?;
        match request {
            Request::Rows(relay) => {
                return self.relays.next(relay, Arc::clone(&self.context)).await;
            }
            Request::Reserve(worst) => keep(statement.models()?.ai.reserve(worst).await?),
            Request::Consent(keys, cost_usd) => {
                statement
                    .models()?
                    .consent
                    .as_ref()
                    .ok_or_else(|| garbled("nobody to ask"))?
                    .to_buy(keys, cost_usd)
                    .await?;
            }
        }
        Ok(None)
    }
}
