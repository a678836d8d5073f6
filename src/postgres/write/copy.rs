//! Streaming rows into one table over one connection or several. Encoded messages wait in one
//! bounded queue, from which each connection takes the next as soon as it is free.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::{SinkExt, TryStreamExt};
use parking_lot::Mutex;
use pramen_udfs::Rejects;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::postgres::connection::Connection;
use crate::postgres::encode::{Encoding, HEADER, TRAILER, encode};
use crate::postgres::quote::list;
use crate::run::stream::Batches;
use crate::{Error, Result};

/// About 2 MiB: enough to keep a backend busy while the next batch is decoded.
const QUEUED_MESSAGES: usize = 16;

pub(super) struct Copy {
    queue: Mutex<Option<mpsc::Sender<Bytes>>>,
    /// One for each connection. Dropping them fails their `COPY`.
    pumps: Mutex<Vec<SpawnedTask<u64>>>,
    failure: Arc<Failure>,
    explain: fn(Error) -> Error,
}

#[derive(Default)]
struct Failure {
    first: OnceLock<Error>,
    happened: CancellationToken,
}

impl Failure {
    async fn unless_failed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.happened.run_until_cancelled(work).await;
        self.first.get().cloned().map_or_else(|| result.unwrap_or_else(|| Err(Error::cancelled())), Err)
    }
}

impl Copy {
    /// With `freeze`, the table must have been made or truncated in this very transaction.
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
        let (messages, failure) = (Arc::new(tokio::sync::Mutex::new(messages)), Arc::new(Failure::default()));
        let mut pumps = Vec::new();
        for connection in connections {
            let mut sink = Box::pin(connection.check(connection.ask(connection.client.copy_in(&statement)).await)?);
            let (connection, messages, failure) = (Arc::clone(connection), Arc::clone(&messages), Arc::clone(&failure));
            pumps.push(SpawnedTask::spawn(async move {
                let pump = async {
                    sink.feed(Bytes::from_static(HEADER)).await?;
                    while let Some(message) = async { messages.lock().await.recv().await }.await {
                        sink.send(message).await?;
                    }
                    sink.feed(Bytes::from_static(TRAILER)).await?;
                    sink.as_mut().finish().await
                };
                pump.await.unwrap_or_else(|error| {
                    failure.first.get_or_init(|| connection.failure(&error));
                    failure.happened.cancel();
                    0
                })
            }));
        }
        Ok(Self { queue: Some(queue).into(), pumps: pumps.into(), failure, explain: std::convert::identity })
    }

    /// One that has nothing to send.
    pub(super) async fn idle() -> Result<Self> {
        Self::start(&[], "", &[], false).await
    }

    /// Passes the server's verdict on the rows through `explain`.
    pub(super) fn with_errors(self, explain: fn(Error) -> Error) -> Self {
        Self { explain, ..self }
    }

    /// Returns how many rows were sent.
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

    /// Returns how many rows the server stored.
    pub(super) async fn finish(&self) -> Result<u64> {
        drop(self.queue.lock().take());
        let pumps = std::mem::take(&mut *self.pumps.lock());
        self.failure
            .unless_failed(async { Ok(futures::future::try_join_all(pumps).await?.into_iter().sum()) })
            .await
            .map_err(self.explain)
    }
}
