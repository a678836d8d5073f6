//! One connection. It keeps no session state and no named statements between transactions, so it
//! works through PgBouncer's transaction mode. Dropping it cancels whatever it is running.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinHandle};
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::conninfo::{Conninfo, Server};
use super::failure::failure;
use super::tls::Tls;
use crate::{Error, Events, Fault, Result};

/// How long goodbyes to the server may hold up the end of a run.
pub(super) const GOODBYE: Duration = Duration::from_millis(400);

pub(super) type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

pub(crate) struct Connection {
    database: Arc<str>,
    pub(super) client: Arc<Client>,
    /// The server's major version.
    pub(super) version: Option<u32>,
    /// The answers to what was [sent](Self::send) since the last request.
    unheard: Mutex<Vec<JoinHandle<Result<(), tokio_postgres::Error>>>>,
    driver: AbortHandle,
    tls: MakeRustlsConnect,
    /// Lets a process wait, before it exits, until this is dropped and its cancellation is sent.
    goodbyes: TaskTrackerToken,
    /// Nothing is running on it, or it was closed already.
    is_quiet: AtomicBool,
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.database)
    }
}

impl Connection {
    pub(super) async fn open(
        database: &Arc<str>,
        info: &Conninfo,
        tls: &Tls,
        events: &Events,
        goodbyes: &TaskTracker,
    ) -> Result<Self> {
        let mut first_error = None;
        for Server { mut config, is_socket, place } in info.servers(events)? {
            for mode in if is_socket { &[SslMode::Disable] } else { tls.attempts } {
                // The driver's own timeout covers only the socket, not a server that accepts and stays silent.
                let patience = config.get_connect_timeout().copied().unwrap_or(Duration::MAX);
                let (error, is_tls_to_blame) =
                    match tokio::time::timeout(patience, config.ssl_mode(*mode).connect(tls.connector.clone())).await {
                        Ok(Ok((client, mut messages))) => {
                            let version = messages
                                .parameter("server_version")
                                .and_then(|text| text.split(|next: char| !next.is_ascii_digit()).next()?.parse().ok());
                            let (name, events) = (Arc::clone(database), events.clone());
                            let driver = tokio::spawn(async move {
                                let mut messages = futures::stream::poll_fn(|context| messages.poll_message(context));
                                while let Some(Ok(message)) = messages.next().await {
                                    if let AsyncMessage::Notice(notice) = message
                                        && notice.severity() == "WARNING"
                                    {
                                        events.notice(format!("{name}: {}", notice.message()));
                                    }
                                }
                            });
                            return Ok(Self {
                                database: Arc::clone(database),
                                client: Arc::new(client),
                                version,
                                unheard: Mutex::default(),
                                driver: driver.abort_handle(),
                                tls: tls.connector.clone(),
                                goodbyes: goodbyes.token(),
                                is_quiet: AtomicBool::new(false),
                            });
                        }
                        Ok(Err(error)) => (
                            failure(database, &error),
                            error.code() == Some(&tokio_postgres::error::SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
                                || error.to_string().contains("TLS"),
                        ),
                        Err(_) => (
                            Error::external(Fault::Timeout, format!("{database}: no connection within {patience:?}")),
                            false,
                        ),
                    };
                first_error.get_or_insert(error.at(&place));
                if !is_tls_to_blame {
                    break;
                }
            }
        }
        Err(first_error.unwrap_or_else(|| Error::invalid("the connection string names no server")))
    }

    pub(super) fn failure(&self, error: &tokio_postgres::Error) -> Error {
        failure(&self.database, error)
    }

    pub(super) fn check<T>(&self, result: Result<T, tokio_postgres::Error>) -> Result<T> {
        result.map_err(|error| self.failure(&error))
    }

    /// Every request goes through here, so that it fails with the cause if something sent before it has failed.
    pub(super) async fn ask<T>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, tokio_postgres::Error> {
        let earlier = std::mem::take(&mut *self.unheard.lock());
        let answer = request.await;
        futures::future::join_all(earlier).await.into_iter().flatten().collect::<Result<(), _>>().and(answer)
    }

    /// Runs statements in one round trip, and returns the count of rows of each.
    pub(super) async fn try_run(&self, statements: &str) -> Result<Vec<u64>, tokio_postgres::Error> {
        let counts =
            self.ask(self.client.simple_query(statements)).await?.into_iter().filter_map(|message| match message {
                SimpleQueryMessage::CommandComplete(rows) => Some(rows),
                _ => None,
            });
        Ok(counts.collect())
    }

    pub(super) async fn run(&self, statements: &str) -> Result<Vec<u64>> {
        self.check(self.try_run(statements).await)
    }

    /// Sends statements, and spares the round trip. The next request runs whatever becomes of them, so
    /// they must be in a transaction, which their failure aborts, or that request must be harmless alone.
    pub(super) fn send(&self, statements: impl Into<String>) {
        let (client, statements) = (Arc::clone(&self.client), statements.into());
        let mut answer = Box::pin(async move { client.batch_execute(&statements).await });
        // The first poll sends them, ahead of any later request.
        let at_once = answer.as_mut().now_or_never();
        self.unheard
            .lock()
            .push(tokio::spawn(async move { if let Some(done) = at_once { done } else { answer.await } }));
    }

    /// The query must return built-in types only: the driver looks up others with named statements.
    pub(super) async fn rows(&self, query: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.check(self.ask(self.client.query_typed(query, parameters)).await)
    }

    /// The first column of every row.
    pub(super) async fn column<T: FromSqlOwned>(&self, query: &str, parameters: Parameters<'_>) -> Result<Vec<T>> {
        self.rows(query, parameters).await?.iter().map(|row| self.check(row.try_get(0))).collect()
    }

    /// The first column of the first row, unless there is none or it is NULL.
    pub(super) async fn value<T: FromSqlOwned>(&self, query: &str, parameters: Parameters<'_>) -> Result<Option<T>> {
        Ok(self.column::<Option<T>>(query, parameters).await?.into_iter().next().flatten())
    }

    /// A query whose one value is JSON text.
    pub(super) async fn json<T: serde::de::DeserializeOwned>(
        &self,
        query: &str,
        parameters: Parameters<'_>,
    ) -> Result<Option<T>> {
        let text: Option<String> = self.value(query, parameters).await?;
        text.map(|text| serde_json::from_str(&text)).transpose().map_err(|error| {
            Error::external(Fault::Protocol, format!("{}: unexpected catalog: {error}", self.database))
        })
    }

    /// Does `work` with room for the server to sort and hash, as far as its own memory suggests.
    pub(super) async fn with_memory<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let raise = |setting: &str, most: &str| {
            format!(
                "set_config('{setting}', greatest(pg_size_bytes(current_setting('{setting}')), least(pg_size_bytes('{most}'), pg_size_bytes(current_setting('shared_buffers')))) / 1024 || 'kB', true)"
            )
        };
        self.send(format!(
            "SELECT {}, {}; SET LOCAL jit = off",
            raise("work_mem", "256MB"),
            raise("maintenance_work_mem", "512MB")
        ));
        let result = work.await?;
        self.send("SET LOCAL work_mem TO DEFAULT; SET LOCAL maintenance_work_mem TO DEFAULT; SET LOCAL jit TO DEFAULT");
        Ok(result)
    }

    pub(super) fn set_quiet(&self, is_quiet: bool) {
        self.is_quiet.store(is_quiet, Ordering::Relaxed);
    }

    /// Asks the server to stop the running statement, and says when it has been told.
    pub(super) fn cancel(&self) -> impl Future<Output = ()> + Send + use<> {
        let (token, tls) = (self.client.cancel_token(), self.tls.clone());
        // If the server cannot be reached, closing the socket is all that is left.
        async move { drop(tokio::time::timeout(GOODBYE, token.cancel_query(tls)).await) }
    }

    /// Cancels and hangs up, which rolls back any transaction. A cancellation can arrive late, so the
    /// connection is never used again.
    pub(super) fn close(&self) {
        if self.is_quiet.swap(true, Ordering::Relaxed) {
            return;
        }
        let (cancel, driver) = (self.cancel(), self.driver.clone());
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => {
                let goodbye = async move {
                    cancel.await;
                    driver.abort();
                };
                self.goodbyes.task_tracker().spawn_on(goodbye, &runtime);
            }
            Err(_) => driver.abort(),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}
