//! The bounded queue between a standing query and its HTTP output.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use futures::future::join_all;
use parking_lot::Mutex;
use pramen_core::error::with_causes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::Standing;
use crate::export::text::ndjson;
use crate::run::counted;
use crate::{Error, Events, Fault, Result};

const REQUEST_ROWS: usize = 1000;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A run waits this long for room in the queue, and then drops what does not fit.
const PATIENCE: Duration = Duration::from_secs(1);
/// An output that fails more than once, and for this long, is cancelled.
const LONGEST_FAILURE: Duration = Duration::from_secs(5);
/// After this long, a watch tries a cancelled output again.
const BANISHMENT: Duration = Duration::from_secs(60);
/// What is left to send gets this long after a cancellation.
const GOODBYE: Duration = Duration::from_millis(400);

/// Rows as NDJSON, with their places in the queue.
type Parcel = (String, OwnedSemaphorePermit);

/// A session's outputs, by their queries' names. They outlive the passes of a watch.
#[derive(Default)]
pub(in crate::job) struct Outlets(Mutex<HashMap<String, Option<Arc<Outlet>>>>);

struct Outlet {
    queue: Arc<Queue>,
    parcels: mpsc::UnboundedSender<Parcel>,
    /// The rows of the last run, which are the best guess at those of the next.
    last_rows: AtomicU32,
    _poster: SpawnedTask<()>,
}

struct Queue {
    shown: String,
    url: url::Url,
    events: Events,
    capacity: u32,
    /// A permit for each row, held until it is delivered. It is closed when the output is
    /// cancelled.
    room: Arc<Semaphore>,
    /// The rows that are not delivered yet; nothing once the output is cancelled.
    queued: Mutex<Option<u64>>,
    cancelled_at: OnceLock<Instant>,
    /// Not reported yet.
    dropped: AtomicU64,
}

impl Queue {
    async fn post(&self, client: &reqwest::Client, body: bytes::Bytes) -> Result<(), String> {
        let started = Instant::now();
        for attempt in 0.. {
            let request = client
                .post(self.url.clone())
                .header("content-type", "application/x-ndjson")
                .body(body.clone());
            let why = match request.send().await {
                Ok(reply) if reply.status().is_success() => break,
                Ok(reply) => format!("it answers {}", reply.status()),
                Err(error) => with_causes(&error.without_url()),
            };
            if attempt > 0 && started.elapsed() >= LONGEST_FAILURE {
                return Err(why);
            }
            tokio::time::sleep(Duration::from_millis(100 << attempt.min(3))).await;
        }
        Ok(())
    }

    async fn post_all(
        self: Arc<Self>,
        client: reqwest::Client,
        mut parcels: mpsc::UnboundedReceiver<Parcel>,
    ) {
        while let Some((mut body, mut places)) = parcels.recv().await {
            while places.num_permits() < REQUEST_ROWS / 2
                && let Ok((more, their_places)) = parcels.try_recv()
            {
                body += &more;
                places.merge(their_places);
            }
            if let Err(why) = self.post(&client, body.into()).await {
                let host = self.url.origin().ascii_serialization();
                self.events.notice(format!(
                    "{} is cancelled, because {host} keeps failing: {why}",
                    self.shown
                ));
                return self.give_up();
            }
            self.queued
                .lock()
                .iter_mut()
                .for_each(|rows| *rows -= places.num_permits() as u64);
        }
    }

    /// Drops what is queued, and all that comes later.
    fn give_up(&self) {
        self.dropped
            .fetch_add(self.queued.lock().take().unwrap_or(0), Ordering::Relaxed);
        self.cancelled_at.get_or_init(Instant::now);
        self.room.close();
    }

    /// Waits until there is room for `rows`, or the output is cancelled.
    async fn wait(&self, rows: u32) {
        drop(self.room.acquire_many(rows).await);
    }
}

/// One run's rows on their way into a queue.
pub(super) struct Sender {
    outlet: Arc<Outlet>,
    patience: Duration,
}

impl Sender {
    pub(super) async fn send(&mut self, rows: &RecordBatch) -> Result<()> {
        let (
            Outlet {
                queue,
                parcels,
                last_rows,
                ..
            },
            mut start,
        ) = (&*self.outlet, 0);
        last_rows.store(
            last_rows
                .load(Ordering::Relaxed)
                .saturating_add(rows.num_rows() as u32),
            Ordering::Relaxed,
        );
        while start < rows.num_rows() {
            let Ok(Ok(mut places)) =
                tokio::time::timeout(self.patience, Arc::clone(&queue.room).acquire_owned()).await
            else {
                queue
                    .dropped
                    .fetch_add((rows.num_rows() - start) as u64, Ordering::Relaxed);
                self.patience = Duration::ZERO;
                break;
            };
            let more = (rows.num_rows() - start - 1)
                .min(REQUEST_ROWS / 2 - 1)
                .min(queue.room.available_permits());
            Arc::clone(&queue.room)
                .try_acquire_many_owned(more as u32)
                .into_iter()
                .for_each(|more| places.merge(more));
            let count = places.num_permits();
            match &mut *queue.queued.lock() {
                Some(queued) => *queued += count as u64,
                None => _ = queue.dropped.fetch_add(count as u64, Ordering::Relaxed),
            }
            drop(parcels.send((ndjson(&rows.slice(start, count))?, places)));
            start += count;
        }
        Ok(())
    }
}

impl Outlets {
    /// Whether an earlier pass has defined the same output, which is not due for another try.
    pub(super) fn knows(&self, standing: &Standing) -> bool {
        self.0
            .lock()
            .get(&standing.name)
            .is_some_and(|outlet| match (outlet, &standing.url) {
                (Some(outlet), _)
                    if outlet
                        .queue
                        .cancelled_at
                        .get()
                        .is_some_and(|at| at.elapsed() > BANISHMENT) =>
                {
                    false
                }
                (Some(outlet), Some(url)) => {
                    (&outlet.queue.url, outlet.queue.capacity) == (url, standing.queue_rows)
                }
                (outlet, url) => outlet.is_none() && url.is_none(),
            })
    }

    pub(super) fn open(&self, standing: &Standing, events: &Events) -> Result<()> {
        let start = |url: &url::Url| -> Result<Arc<Outlet>> {
            let client = pramen_core::http_client(url.as_str())
                .timeout(REQUEST_TIMEOUT)
                .build();
            let client =
                client.map_err(|error| Error::external(Fault::Transport, with_causes(&error)))?;
            let queue = Arc::new(Queue {
                shown: format!("{standing:?}"),
                url: url.clone(),
                events: events.clone(),
                capacity: standing.queue_rows,
                room: Arc::new(Semaphore::new(standing.queue_rows as usize)),
                queued: Some(0).into(),
                cancelled_at: OnceLock::new(),
                dropped: 0.into(),
            });
            let (parcels, posted) = mpsc::unbounded_channel();
            let _poster = SpawnedTask::spawn(Arc::clone(&queue).post_all(client, posted));
            Ok(Arc::new(Outlet {
                queue,
                parcels,
                last_rows: 0.into(),
                _poster,
            }))
        };
        if !self.knows(standing) {
            self.0.lock().insert(
                standing.name.clone(),
                standing.url.as_ref().map(start).transpose()?,
            );
        }
        Ok(())
    }

    pub(in crate::job) fn forget(&self, name: &str) {
        self.0.lock().remove(name);
    }

    /// Nothing for standard output.
    pub(super) fn sender(&self, standing: &Standing) -> Option<Sender> {
        let outlet = self.0.lock().get(&standing.name).cloned().flatten()?;
        outlet.last_rows.store(0, Ordering::Relaxed);
        Some(Sender {
            outlet,
            patience: PATIENCE,
        })
    }

    fn all(&self) -> Vec<Arc<Outlet>> {
        self.0.lock().values().flatten().cloned().collect()
    }

    /// The backpressure: the next pass waits until its rows are likely to fit.
    pub(in crate::job) async fn wait_for_room(&self) {
        let outlets = self.all();
        let wanted = |outlet: &Outlet| {
            outlet
                .last_rows
                .load(Ordering::Relaxed)
                .clamp(outlet.queue.capacity.div_ceil(2), outlet.queue.capacity)
        };
        join_all(
            outlets
                .iter()
                .map(|outlet| outlet.queue.wait(wanted(outlet))),
        )
        .await;
    }

    /// Waits until all is sent. After `cancel`, it drops what cannot be sent in a moment.
    pub(in crate::job) async fn flush(&self, cancel: &CancellationToken) {
        let outlets = self.all();
        let sent = || {
            join_all(
                outlets
                    .iter()
                    .map(|outlet| outlet.queue.wait(outlet.queue.capacity)),
            )
        };
        if cancel.run_until_cancelled(sent()).await.is_none()
            && tokio::time::timeout(GOODBYE, sent()).await.is_err()
        {
            outlets.iter().for_each(|outlet| outlet.queue.give_up());
        }
    }

    /// Says how many rows were dropped since this was last asked, and returns their count.
    pub(in crate::job) fn report_dropped(&self) -> u64 {
        let report = |outlet: &Arc<Outlet>| {
            let Queue {
                shown,
                events,
                dropped,
                room,
                ..
            } = &*outlet.queue;
            let dropped = dropped.swap(0, Ordering::Relaxed);
            if dropped > 0 {
                let why = if room.is_closed() {
                    "its output is cancelled"
                } else {
                    "its queue was full"
                };
                events.notice(format!(
                    "{shown} dropped {}: {why}",
                    counted(dropped, "row")
                ));
            }
            dropped
        };
        self.all().iter().map(report).sum()
    }
}
