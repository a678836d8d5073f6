//! Bounded streams between tasks and threads. A producer waits while its reader does not read, and
//! stops when its reader is dropped. Its time counts as that of the operator which started it.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::TaskContext;
use futures::stream::{BoxStream, Fuse};
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::memory::{BatchMemory, BatchReservation};
use super::metrics::Clock;
use crate::{Error, Result};

/// A stream of rows, with our error type.
pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What a producer sends, and then its error if it fails. Dropping the stream stops the producer.
fn outputs<T: Send + 'static>(
    receiver: mpsc::Receiver<T>,
    producer: SpawnedTask<Result<()>>,
) -> BoxStream<'static, Result<T>> {
    let items = futures::stream::unfold(receiver, |mut receiver| async {
        Some((Ok(receiver.recv().await?), receiver))
    });
    let end = futures::stream::once(async {
        producer.await.map_err(Error::from).flatten().err().map(Err)
    });
    items.chain(end.filter_map(std::future::ready)).boxed()
}

/// Drives `stream` on a task of its own, at most `ahead` items before its reader.
pub(crate) fn spawned<T: Send + 'static>(
    stream: impl Stream<Item = Result<T>> + Send + 'static,
    ahead: usize,
) -> BoxStream<'static, Result<T>> {
    let (sender, receiver) = mpsc::channel(ahead.max(1));
    let produce = async move {
        let mut stream = std::pin::pin!(stream);
        while let Some(item) = stream.next().await {
            sender.send(item?).await.map_err(|_| Error::cancelled())?;
        }
        Ok(())
    };
    outputs(
        receiver,
        SpawnedTask::spawn(Clock::current().time_polls(produce)),
    )
}

/// A batch that waits for its reader, who drops the rest of this on taking it.
struct Waiting {
    batch: RecordBatch,
    /// `None` if the pool refused.
    _reservation: Option<BatchReservation>,
    /// Dropping it tells the producer that the batch is taken.
    _taken: oneshot::Sender<()>,
}

/// Like [`spawned`], but the batches that wait are reserved from `memory`.
///
/// A batch that gets no reservation is delivered all the same, and nothing more is read until the
/// reader has taken it. So at most one batch waits here unreserved.
pub(super) fn read_ahead(mut batches: Batches, ahead: usize, memory: Arc<BatchMemory>) -> Batches {
    let (sender, receiver) = mpsc::channel(ahead.max(1));
    let produce = async move {
        while let Some(batch) = batches.try_next().await? {
            let reservation = memory.try_reserve(get_record_batch_memory_size(&batch));
            let is_refused = reservation.is_none();
            let (taken, until_taken) = oneshot::channel();
            let waiting = Waiting {
                batch,
                _reservation: reservation,
                _taken: taken,
            };
            sender.send(waiting).await.map_err(|_| Error::cancelled())?;
            if is_refused {
                // Nothing is ever sent: the wait ends when the sender is dropped.
                let _ = until_taken.await;
            }
        }
        Ok(())
    };
    let producer = SpawnedTask::spawn(Clock::current().time_polls(produce));
    outputs(receiver, producer)
        .map_ok(|waiting| waiting.batch)
        .boxed()
}

/// Runs `produce` on a thread that may block, once the stream is first read. Its `send` fails when
/// the reader is gone.
pub(crate) fn blocking<T: Send + 'static>(
    produce: impl FnOnce(&mut dyn FnMut(T) -> Result<()>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let start = async {
        let (sender, receiver) = mpsc::channel(1);
        let clock = Clock::current();
        let producer = SpawnedTask::spawn_blocking(move || {
            let mut send = |item| {
                // Waiting for the reader is not work.
                let sent = Clock::default().time(|| sender.blocking_send(item));
                sent.map_err(|_| Error::cancelled())
            };
            clock.time(|| produce(&mut send))
        });
        outputs(receiver, producer)
    };
    futures::stream::once(start).flatten().boxed()
}

/// Runs `work` on a thread that may block.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let clock = Clock::current();
    SpawnedTask::spawn_blocking(move || clock.time(work)).await?
}

/// How many pieces of work are worth doing at once.
pub(crate) fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// A stream with several readers, of which each item reaches one. A reader that stops polling holds
/// no lock and no turn in a queue, so it cannot stall the others.
pub(crate) struct Shared<T> {
    stream: Mutex<Fuse<BoxStream<'static, T>>>,
    readers: Arc<Readers>,
}

/// The readers that wait for an item. Waking this wakes them all.
#[derive(Default)]
struct Readers(Mutex<Vec<Waker>>);

impl Wake for Readers {
    fn wake(self: Arc<Self>) {
        let waiting = std::mem::take(&mut *self.0.lock());
        for reader in waiting {
            reader.wake();
        }
    }
}

impl<T> Shared<T> {
    pub(crate) fn new(stream: BoxStream<'static, T>) -> Self {
        Self {
            stream: Mutex::new(stream.fuse()),
            readers: Arc::default(),
        }
    }

    /// Polls for the next item, on behalf of one reader.
    pub(crate) fn poll_next(&self, context: &mut Context<'_>) -> Poll<Option<T>> {
        {
            let mut waiting = self.readers.0.lock();
            if !waiting.iter().any(|waker| waker.will_wake(context.waker())) {
                waiting.push(context.waker().clone());
            }
        }
        let everyone = Waker::from(Arc::clone(&self.readers));
        let polled = self
            .stream
            .lock()
            .poll_next_unpin(&mut Context::from_waker(&everyone));
        if polled.is_ready() {
            // A stream that is ready keeps no waker, so the other readers must poll it again.
            everyone.wake();
        }
        polled
    }
}

/// Reads `batches` to their end, into a temporary file if they are many, and returns them again.
pub(crate) async fn spill(batches: Batches, context: &TaskContext) -> Result<Batches> {
    Ok(
        pramen_core::spill::Spill::of(batches, context.memory_pool())
            .await?
            .replay(),
    )
}
