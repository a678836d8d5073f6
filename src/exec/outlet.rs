//! The bounded queue between a standing query and its HTTP output.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use futures::future::join_all;
use parking_lot::Mutex;
use pramen_core::error::with_causes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::catalog::StandingQuery;
use crate::run::counted;
use crate::source::ndjson;
use crate::{Error, Events, Fault, Result};

/// A request takes chunks until it has this many rows, and a chunk has at most this many. So a
/// request stays under 1,000.
const CHUNK_ROWS: usize = 500;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A run waits this long for room in the queue, and then drops what does not fit.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(1);
/// An output that fails more than once, and for this long, is cancelled.
const FAILURE_TIMEOUT: Duration = Duration::from_secs(5);
/// After this long, a watch tries a cancelled output again.
const COOLDOWN: Duration = Duration::from_secs(60);
/// What is left to send gets this long after a cancellation.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(400);

/// A session's outputs, by their queries' names; `None` for standard output. They outlive the
/// iterations of a watch.
#[derive(Default)]
pub(crate) struct Outlets(Mutex<HashMap<String, Option<Arc<Outlet>>>>);

/// One HTTP output: its queue, and the task that empties it.
struct Outlet {
    queue: Arc<Queue>,
    chunks: mpsc::UnboundedSender<Chunk>,
    /// The rows of the last run, which are the best guess at those of the next.
    last_rows: AtomicU32,
    _poster: SpawnedTask<()>,
}

/// Rows as NDJSON, with a permit of the queue for each.
struct Chunk {
    lines: String,
    permits: OwnedSemaphorePermit,
}

struct Queue {
    /// The standing query, as messages name it.
    name: String,
    url: Url,
    events: Events,
    capacity: u32,
    /// A permit for each row, held until it is delivered. It is closed when the output is
    /// cancelled.
    room: Arc<Semaphore>,
    /// The rows that are not delivered yet; `None` once the output is cancelled.
    queued: Mutex<Option<u64>>,
    cancelled_at: OnceLock<Instant>,
    /// The dropped rows that are not reported yet.
    dropped: AtomicU64,
}

impl Queue {
    /// Posts `body`, with retries. The error says why the last try failed.
    async fn post(&self, client: &reqwest::Client, body: bytes::Bytes) -> Result<(), String> {
        let send = || async {
            let request = client
                .post(self.url.clone())
                .header("content-type", "application/x-ndjson");
            match request.body(body.clone()).send().await {
                Ok(reply) if reply.status().is_success() => Ok(()),
                Ok(reply) => Err(format!("it answers {}", reply.status())),
                Err(error) => Err(with_causes(&error.without_url())),
            }
        };
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_millis(800))
            .without_max_times();
        let started = Instant::now();
        let mut failures = 0;
        let should_retry = |_: &String| {
            failures += 1;
            failures == 1 || started.elapsed() < FAILURE_TIMEOUT
        };
        send.retry(backoff).when(should_retry).await
    }

    async fn post_all(
        self: Arc<Self>,
        client: reqwest::Client,
        mut chunks: mpsc::UnboundedReceiver<Chunk>,
    ) {
        while let Some(Chunk {
            mut lines,
            mut permits,
        }) = chunks.recv().await
        {
            while permits.num_permits() < CHUNK_ROWS
                && let Ok(more) = chunks.try_recv()
            {
                lines += &more.lines;
                permits.merge(more.permits);
            }
            if let Err(why) = self.post(&client, lines.into()).await {
                // The rest of the URL may be a secret.
                let host = self.url.origin().ascii_serialization();
                self.events.notice(format!(
                    "{} is cancelled, because {host} keeps failing: {why}",
                    self.name
                ));
                return self.cancel();
            }
            if let Some(queued) = &mut *self.queued.lock() {
                *queued -= permits.num_permits() as u64;
            }
        }
    }

    fn count_dropped(&self, rows: u64) {
        self.dropped.fetch_add(rows, Ordering::Relaxed);
    }

    /// Drops what is queued, and all that comes later.
    fn cancel(&self) {
        self.count_dropped(self.queued.lock().take().unwrap_or(0));
        self.cancelled_at.get_or_init(Instant::now);
        self.room.close();
    }

    /// Waits until there is room for `rows`, or the output is cancelled.
    async fn wait_for_room(&self, rows: u32) {
        drop(self.room.acquire_many(rows).await);
    }

    /// Takes room for one row, waiting up to `limit` for it, and for as many more as fit, up to
    /// `rows` in all.
    async fn take_room(&self, rows: usize, limit: Duration) -> Option<OwnedSemaphorePermit> {
        let mut permits = timeout(limit, Arc::clone(&self.room).acquire_owned())
            .await
            .ok()?
            .ok()?;
        let more = (rows - 1).min(self.room.available_permits());
        if let Ok(more) = Arc::clone(&self.room).try_acquire_many_owned(more as u32) {
            permits.merge(more);
        }
        Some(permits)
    }
}

impl Outlet {
    fn try_new(standing: &StandingQuery, url: &Url, events: &Events) -> Result<Self> {
        let client = pramen_core::http_client(url.as_str())
            .timeout(REQUEST_TIMEOUT)
            .build();
        let client =
            client.map_err(|error| Error::external(Fault::Transport, with_causes(&error)))?;
        let queue = Arc::new(Queue {
            name: standing.to_string(),
            url: url.clone(),
            events: events.clone(),
            capacity: standing.queue_rows,
            room: Arc::new(Semaphore::new(standing.queue_rows as usize)),
            queued: Mutex::new(Some(0)),
            cancelled_at: OnceLock::new(),
            dropped: AtomicU64::new(0),
        });
        let (chunks, receiver) = mpsc::unbounded_channel();
        let _poster = SpawnedTask::spawn(Arc::clone(&queue).post_all(client, receiver));
        Ok(Self {
            queue,
            chunks,
            last_rows: AtomicU32::new(0),
            _poster,
        })
    }
}

/// One run's rows on their way into a queue.
pub(super) struct Sender {
    outlet: Arc<Outlet>,
    /// How long to wait for room. Once a wait has failed, the run waits no more.
    timeout: Duration,
}

impl Sender {
    /// Queues as many of `rows` as there is room for, and counts the rest as dropped.
    pub(super) async fn send(&mut self, rows: &RecordBatch) -> Result<()> {
        let Outlet {
            queue,
            chunks,
            last_rows,
            ..
        } = &*self.outlet;
        let so_far = last_rows.load(Ordering::Relaxed);
        last_rows.store(
            so_far.saturating_add(rows.num_rows() as u32),
            Ordering::Relaxed,
        );
        let mut start = 0;
        while start < rows.num_rows() {
            let left = rows.num_rows() - start;
            let Some(permits) = queue.take_room(left.min(CHUNK_ROWS), self.timeout).await else {
                queue.count_dropped(left as u64);
                self.timeout = Duration::ZERO;
                break;
            };
            let count = permits.num_permits();
            match &mut *queue.queued.lock() {
                Some(queued) => *queued += count as u64,
                None => queue.count_dropped(count as u64),
            }
            // If the output is cancelled, nobody receives the chunk, and its rows are counted as
            // dropped.
            let _ = chunks.send(Chunk {
                lines: ndjson(&rows.slice(start, count))?,
                permits,
            });
            start += count;
        }
        Ok(())
    }
}

impl Outlets {
    /// Whether an earlier iteration has opened the same output, and that is not due for another
    /// try.
    pub(super) fn is_open(&self, standing: &StandingQuery) -> bool {
        match (self.0.lock().get(&standing.name), &standing.url) {
            (Some(None), None) => true,
            (Some(Some(outlet)), Some(url)) => {
                let queue = &outlet.queue;
                let is_due = queue
                    .cancelled_at
                    .get()
                    .is_some_and(|at| at.elapsed() > COOLDOWN);
                !is_due && queue.url == *url && queue.capacity == standing.queue_rows
            }
            _ => false,
        }
    }

    /// Opens the output of `standing`, in place of any other under its name.
    pub(super) fn open(&self, standing: &StandingQuery, events: &Events) -> Result<()> {
        let outlet = match &standing.url {
            Some(url) => Some(Arc::new(Outlet::try_new(standing, url, events)?)),
            None => None,
        };
        self.0.lock().insert(standing.name.clone(), outlet);
        Ok(())
    }

    pub(super) fn close(&self, name: &str) {
        self.0.lock().remove(name);
    }

    /// The way into the queue of `standing`, for one run; `None` for standard output.
    pub(super) fn sender(&self, standing: &StandingQuery) -> Option<Sender> {
        let outlet = self.0.lock().get(&standing.name).cloned().flatten()?;
        outlet.last_rows.store(0, Ordering::Relaxed);
        Some(Sender {
            outlet,
            timeout: QUEUE_TIMEOUT,
        })
    }

    fn all(&self) -> Vec<Arc<Outlet>> {
        self.0.lock().values().flatten().cloned().collect()
    }

    /// The backpressure on a watch: its next iteration waits until its rows are likely to fit.
    pub(super) async fn wait_for_room(&self) {
        for outlet in self.all() {
            let capacity = outlet.queue.capacity;
            let expected = outlet.last_rows.load(Ordering::Relaxed);
            outlet
                .queue
                .wait_for_room(expected.clamp(capacity.div_ceil(2), capacity))
                .await;
        }
    }

    /// Waits until all is sent. After `cancel`, it drops what cannot be sent in a moment.
    pub(super) async fn flush(&self, cancel: &CancellationToken) {
        let outlets = self.all();
        let all_sent = || {
            join_all(
                outlets
                    .iter()
                    .map(|outlet| outlet.queue.wait_for_room(outlet.queue.capacity)),
            )
        };
        let is_cancelled = cancel.run_until_cancelled(all_sent()).await.is_none();
        if is_cancelled && timeout(SHUTDOWN_GRACE, all_sent()).await.is_err() {
            for outlet in &outlets {
                outlet.queue.cancel();
            }
        }
    }

    /// Says how many rows were dropped since this was last asked, and returns their count.
    pub(super) fn report_dropped(&self) -> u64 {
        let mut total = 0;
        for outlet in self.all() {
            let queue = &outlet.queue;
            let dropped = queue.dropped.swap(0, Ordering::Relaxed);
            if dropped > 0 {
                let why = if queue.room.is_closed() {
                    "its output is cancelled"
                } else {
                    "its queue was full"
                };
                queue.events.notice(format!(
                    "{} dropped {}: {why}",
                    queue.name,
                    counted(dropped, "row")
                ));
            }
            total += dropped;
        }
        total
    }
}
