//! Bounded hand-overs between stages. A stage whose reader stalls, stalls; one whose reader is
//! gone, stops.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use futures::stream::{BoxStream, Fuse};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{Error, Result};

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
    let producer = SpawnedTask::spawn(async move {
        let mut stream = std::pin::pin!(stream);
        while let Some(item) = stream.next().await {
            sender.send(item?).await.map_err(|_| Error::cancelled())?;
        }
        Ok(())
    });
    outputs(receiver, producer)
}

/// Runs `produce` on a thread that may block, once the stream is first read. Its `send` fails when
/// the reader is gone.
pub(crate) fn blocking<T: Send + 'static>(
    produce: impl FnOnce(&mut dyn FnMut(T) -> Result<()>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let start = async {
        let (sender, receiver) = mpsc::channel(1);
        outputs(
            receiver,
            SpawnedTask::spawn_blocking(move || {
                produce(&mut |item| sender.blocking_send(item).map_err(|_| Error::cancelled()))
            }),
        )
    };
    futures::stream::once(start).flatten().boxed()
}

/// Runs `work` on a thread that may block.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    SpawnedTask::spawn_blocking(work).await?
}

/// How many pieces of work are worth doing at once.
pub(crate) fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// A stream with several readers, of which each item reaches one. A reader that stops polling holds
/// no lock and no place in a queue, so it cannot stall the others.
pub(crate) struct Shared<T> {
    stream: Mutex<Fuse<BoxStream<'static, T>>>,
    readers: Arc<Readers>,
}

#[derive(Default)]
struct Readers(Mutex<Vec<Waker>>);

impl Wake for Readers {
    fn wake(self: Arc<Self>) {
        let waiting = std::mem::take(&mut *self.0.lock());
        waiting.into_iter().for_each(Waker::wake);
    }
}

impl<T> Shared<T> {
    pub(crate) fn new(stream: BoxStream<'static, T>) -> Self {
        Self {
            stream: Mutex::new(stream.fuse()),
            readers: Arc::default(),
        }
    }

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
            // The stream has left no waker behind, and may have more.
            everyone.wake();
        }
        polled
    }
}

/// Reads `batches` to their end, and returns them again.
pub(crate) async fn spill(batches: Batches) -> Result<Batches> {
    Ok(pramen_core::spill::Spill::of(batches).await?.replay())
}
