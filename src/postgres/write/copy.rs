//! Streaming rows into one table over one connection or several. Encoded messages wait in one
//! bounded queue, from which each connection takes the next as soon as it is free.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::{SinkExt, TryStreamExt};
use parking_lot::Mutex;
use pramen_core::Rejects;
use tokio::sync::mpsc;
use tokio_postgres::CopyInSink;
use tokio_util::sync::CancellationToken;

use crate::postgres::connect::{Connection, HEARTBEAT_INTERVAL};
use crate::postgres::types::{Encoding, HEADER, TRAILER, encode};
use crate::run::stream::Batches;
use crate::sql::quote::list;
use crate::{Error, Result};

/// For each connection. That is about 2 MiB: enough to keep a backend busy while the next batch is
/// decoded.
const QUEUED_MESSAGES: usize = 16;

/// A `COPY` takes no other statement, so while it waits for rows its heartbeat is its own data, a
/// byte at a time. This many are held back for that, which lasts some hours.
const RESERVE_BYTES: usize = 4096;

/// A `COPY ... FROM STDIN` that is under way. Several tasks may send to it at once.
pub(super) struct CopyIn {
    /// Taken when it is finished, which tells the pumps that no more is coming.
    queue: Mutex<Option<mpsc::Sender<Bytes>>>,
    /// The task of each connection. Dropping them fails their `COPY`.
    pumps: Mutex<Vec<SpawnedTask<u64>>>,
    failure: Arc<Failure>,
    /// Rewrites an error of [`Self::finish`].
    explain: fn(Error) -> Error,
}

/// The first error of any pump, which stops everyone who is sending.
#[derive(Default)]
struct Failure {
    first: OnceLock<Error>,
    happened: CancellationToken,
}

impl Failure {
    /// Does `work`, unless a pump fails first. A pump's error takes the place of any result.
    async fn unless_failed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.happened.run_until_cancelled(work).await;
        if let Some(error) = self.first.get() {
            return Err(error.clone());
        }
        result.unwrap_or_else(|| Err(Error::cancelled()))
    }
}

/// The header, with the first reserve as its extension area, which the server skips.
fn padded_header() -> Bytes {
    let before_length = &HEADER[..HEADER.len() - size_of::<u32>()];
    [
        before_length,
        &(RESERVE_BYTES as u32).to_be_bytes(),
        &[0; RESERVE_BYTES],
    ]
    .concat()
    .into()
}

/// Sends `messages` on one connection until there are no more, and returns how many rows the server
/// stored.
async fn pump(
    connection: &Connection,
    sink: CopyInSink<Bytes>,
    messages: &tokio::sync::Mutex<mpsc::Receiver<Bytes>>,
) -> Result<u64, tokio_postgres::Error> {
    let mut sink = std::pin::pin!(sink);
    let mut unsent = VecDeque::from([padded_header()]);
    loop {
        match tokio::time::timeout(HEARTBEAT_INTERVAL, async {
            messages.lock().await.recv().await
        })
        .await
        {
            Ok(Some(message)) => unsent.push_back(message),
            Ok(None) => break,
            Err(_) => {
                if let Some(oldest) = unsent.iter_mut().find(|message| !message.is_empty()) {
                    connection.watched(sink.send(oldest.split_to(1))).await?;
                }
            }
        }
        while unsent.iter().skip(1).map(Bytes::len).sum::<usize>() >= RESERVE_BYTES {
            connection
                .watched(sink.send(unsent.pop_front().unwrap_or_default()))
                .await?;
        }
    }
    let finish = async {
        for message in unsent.into_iter().chain([Bytes::from_static(TRAILER)]) {
            sink.feed(message).await?;
        }
        sink.finish().await
    };
    connection.watched(finish).await
}

impl CopyIn {
    /// Starts a `COPY` into `table` on each of `connections`. With `freeze`, the table must have
    /// been made or truncated in this very transaction.
    pub(super) async fn start(
        connections: &[Arc<Connection>],
        table: impl Display,
        encodings: &[Encoding],
        freeze: bool,
    ) -> Result<Self> {
        let statement = format!(
            "COPY {table} ({}) FROM STDIN (FORMAT binary, FREEZE {freeze})",
            list(encodings.iter().map(|encoding| &encoding.name))
        );
        let (queue, messages) = mpsc::channel::<Bytes>(QUEUED_MESSAGES * connections.len().max(1));
        let messages = Arc::new(tokio::sync::Mutex::new(messages));
        let failure = Arc::new(Failure::default());
        let mut pumps = Vec::new();
        for connection in connections {
            let sink = connection.check(
                connection
                    .request(connection.client.copy_in(&statement))
                    .await,
            )?;
            let connection = Arc::clone(connection);
            let messages = Arc::clone(&messages);
            let failure = Arc::clone(&failure);
            pumps.push(SpawnedTask::spawn(async move {
                pump(&connection, sink, &messages)
                    .await
                    .unwrap_or_else(|error| {
                        failure.first.get_or_init(|| connection.failure(&error));
                        failure.happened.cancel();
                        0
                    })
            }));
        }
        Ok(Self {
            queue: Some(queue).into(),
            pumps: pumps.into(),
            failure,
            explain: std::convert::identity,
        })
    }

    /// A `COPY` on no connection, for a write whose rows are on the server already.
    pub(super) async fn idle() -> Result<Self> {
        Self::start(&[], "", &[], false).await
    }

    /// Passes the server's verdict on the rows through `explain`.
    pub(super) fn with_errors(self, explain: fn(Error) -> Error) -> Self {
        Self { explain, ..self }
    }

    /// Encodes and queues `batches`, with `stamp` as a last column if there is one. Bad rows go to
    /// `rejects`. Returns how many rows were sent.
    pub(super) async fn send(
        &self,
        mut batches: Batches,
        encodings: &[Encoding],
        stamp: Option<uuid::Uuid>,
        rejects: &Rejects,
    ) -> Result<u64> {
        let queue = self.queue.lock().clone().ok_or_else(Error::cancelled)?;
        let send = async {
            let mut rows = 0;
            while let Some(batch) = batches.try_next().await? {
                let encoded = encode(&batch, encodings, rejects)?.stamped(stamp);
                rows += encoded.rows() as u64;
                for message in encoded {
                    queue.send(message).await.map_err(|_| Error::cancelled())?;
                }
            }
            Ok(rows)
        };
        self.failure.unless_failed(send).await
    }

    /// Ends the `COPY` on every connection, and returns how many rows the server stored.
    pub(super) async fn finish(&self) -> Result<u64> {
        drop(self.queue.lock().take());
        let pumps = std::mem::take(&mut *self.pumps.lock());
        self.failure
            .unless_failed(async {
                Ok(futures::future::try_join_all(pumps)
                    .await?
                    .into_iter()
                    .sum())
            })
            .await
            .map_err(self.explain)
    }
}
