//! One connection. It keeps no session state and no named statements between transactions, so it
//! works through PgBouncer's transaction mode. Dropping it cancels whatever it is running.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinHandle};
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};
use tokio_postgres::{Client, Row, SimpleQueryMessage};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::failure::failure;
use super::login::{Link, Route};
use super::lookout::Backend;
use super::observed::Traffic;
use super::watchdog::{FIRST_LOOK, HEARTBEAT, Watchdog, until_silent};
use crate::{Error, Events, Fault, Result};

/// How long goodbyes to the server may hold up the end of a run.
pub(crate) const GOODBYE: Duration = Duration::from_millis(400);

/// Checkpoints and upserts rely on each statement seeing what others have committed before it.
pub(crate) const READ_COMMITTED: &str = "ISOLATION LEVEL READ COMMITTED";

/// The `SELECT` fails in an aborted transaction, where `COMMIT` alone would roll back without a
/// word. It also keeps an acknowledged commit from vanishing in a crash.
pub(crate) const COMMIT: &str = "SELECT set_config('synchronous_commit', 'local', true) WHERE \
                                 current_setting('synchronous_commit') = 'off'; COMMIT";

/// A role's time limits suit an application's short transactions, and would fail every long load.
/// In their place, keepalives have the server notice within a minute that our machine is gone.
const LONG_TRANSACTION: &str = "SET LOCAL statement_timeout = 0; SET LOCAL \
                                idle_in_transaction_session_timeout = 0; SET LOCAL \
                                tcp_keepalives_idle = 30; SET LOCAL tcp_keepalives_interval = 10; \
                                SET LOCAL tcp_keepalives_count = 3";

pub(crate) type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

/// What the connections to one database know of those among them that were lost.
#[derive(Debug, Default)]
pub(super) struct Losses {
    /// When one last went silent. The others of that time have probably gone with it.
    last_silence: Option<Instant>,
    /// Their transactions, which the server may keep open, locks and all.
    pub(super) orphans: Vec<Backend>,
}

pub(crate) struct Connection {
    pub(super) route: Arc<Route>,
    pub(crate) client: Arc<Client>,
    /// The server's major version.
    pub(super) version: Option<u32>,
    pub(super) traffic: Arc<Traffic>,
    opened: Instant,
    /// Known while it is in a transaction.
    backend: Arc<Mutex<Option<Backend>>>,
    /// The answers to what was [sent](Self::send) since the last request.
    unheard: Mutex<Vec<JoinHandle<Result<(), tokio_postgres::Error>>>>,
    /// Held by the one request that is being looked after.
    watchdog_turn: Arc<tokio::sync::Mutex<()>>,
    /// Why the watchdog hung up.
    silence: OnceLock<Error>,
    losses: Arc<Mutex<Losses>>,
    driver: AbortHandle,
    events: Events,
    /// Lets a process wait, before it exits, until this is dropped and its cancellation is sent.
    goodbyes: TaskTrackerToken,
    /// Nothing is running on it, or it was closed already.
    is_quiet: AtomicBool,
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.route.database)
    }
}

/// The first column of the last row.
fn last_value(messages: &[SimpleQueryMessage]) -> Option<&str> {
    messages.iter().rev().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.try_get(0).ok(),
        _ => None,
    })?
}

impl Connection {
    pub(super) fn new(
        route: Route,
        link: Link,
        losses: &Arc<Mutex<Losses>>,
        events: &Events,
        goodbyes: &TaskTracker,
    ) -> Self {
        let driver = link.driver.abort_handle();
        // Once the client is dropped, the driver says goodbye and ends by itself.
        link.driver.detach();
        Self {
            route: Arc::new(route),
            client: Arc::new(link.client),
            version: link.version,
            traffic: link.traffic,
            opened: Instant::now(),
            backend: Arc::default(),
            unheard: Mutex::default(),
            watchdog_turn: Arc::default(),
            silence: OnceLock::new(),
            losses: Arc::clone(losses),
            driver,
            events: events.clone(),
            goodbyes: goodbyes.token(),
            is_quiet: AtomicBool::new(false),
        }
    }

    pub(super) fn backend(&self) -> Option<Backend> {
        self.backend.lock().clone()
    }

    /// Whether it has broken, or was open when another one went silent.
    pub(super) fn may_be_lost(&self) -> bool {
        self.client.is_closed()
            || self
                .losses
                .lock()
                .last_silence
                .is_some_and(|silence| self.opened < silence)
    }

    /// What the watchdog needs to know of this connection.
    pub(super) fn watchdog(&self) -> Watchdog<'_> {
        Watchdog {
            route: &self.route,
            traffic: &self.traffic,
            backend: &self.backend,
            events: &self.events,
        }
    }

    /// The name under which its database is attached.
    pub(crate) fn database_name(&self) -> &str {
        &self.route.database
    }

    pub(crate) fn failure(&self, error: &tokio_postgres::Error) -> Error {
        self.silence
            .get()
            .cloned()
            .unwrap_or_else(|| failure(&self.route.database, error))
    }

    pub(crate) fn check<T>(&self, result: Result<T, tokio_postgres::Error>) -> Result<T> {
        result.map_err(|error| self.failure(&error))
    }

    /// Every wait for the server goes through here. If the connection goes silent, it is closed,
    /// which fails `request`.
    pub(crate) async fn watched<T>(&self, request: impl Future<Output = T>) -> T {
        let mut request = std::pin::pin!(request);
        let silence = async {
            tokio::time::sleep(FIRST_LOOK).await;
            let _only_one = self.watchdog_turn.lock().await;
            until_silent(&self.watchdog()).boxed().await
        };
        tokio::select! {
            biased;
            answer = &mut request => return answer,
            error = silence => drop(self.silence.set(error)),
        }
        self.losses.lock().last_silence = Some(Instant::now());
        self.driver.abort();
        request.await
    }

    /// Every request goes through here, so that it fails with the cause if something sent before it
    /// has failed.
    pub(crate) async fn ask<T>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, tokio_postgres::Error> {
        let earlier = std::mem::take(&mut *self.unheard.lock());
        let answer = self.watched(request).await;
        futures::future::join_all(earlier)
            .await
            .into_iter()
            .flatten()
            .collect::<Result<(), _>>()
            .and(answer)
    }

    /// Runs statements in one round trip, and returns the count of rows of each.
    pub(crate) async fn try_run(
        &self,
        statements: &str,
    ) -> Result<Vec<u64>, tokio_postgres::Error> {
        let counts = self
            .ask(self.client.simple_query(statements))
            .await?
            .into_iter()
            .filter_map(|message| match message {
                SimpleQueryMessage::CommandComplete(rows) => Some(rows),
                _ => None,
            });
        Ok(counts.collect())
    }

    pub(crate) async fn run(&self, statements: &str) -> Result<Vec<u64>> {
        self.check(self.try_run(statements).await)
    }

    /// Sends statements, and spares the round trip. The next request runs whatever becomes of them,
    /// so they must be in a transaction, which their failure aborts, or that request must be
    /// harmless alone.
    pub(crate) fn send(&self, statements: impl Into<String>) {
        let client = Arc::clone(&self.client);
        let statements = statements.into();
        self.send_request(async move { client.batch_execute(&statements).await });
    }

    fn send_request(
        &self,
        request: impl Future<Output = Result<(), tokio_postgres::Error>> + Send + 'static,
    ) {
        let mut answer = Box::pin(request);
        // The first poll sends it, ahead of any later request.
        let at_once = answer.as_mut().now_or_never();
        self.unheard.lock().push(tokio::spawn(async move {
            if let Some(done) = at_once {
                done
            } else {
                answer.await
            }
        }));
    }

    /// [Sends](Self::send) the start of a transaction in `mode`. The statements in `first` run
    /// before any that takes a snapshot.
    pub(crate) fn begin(&self, mode: &str, first: &str) {
        let newer_limit = if self.version >= Some(17) {
            "SET LOCAL transaction_timeout = 0;"
        } else {
            ""
        };
        let statements = format!(
            "BEGIN {mode}; {LONG_TRANSACTION}; {newer_limit} {first}; {}",
            Backend::QUERY
        );
        let client = Arc::clone(&self.client);
        let backend = Arc::clone(&self.backend);
        self.send_request(async move {
            let answer = client.simple_query(&statements).await?;
            *backend.lock() = last_value(&answer).and_then(|json| serde_json::from_str(json).ok());
            Ok(())
        });
    }

    /// Sends an empty statement whenever the connection has nothing else to say, until the handle
    /// is dropped.
    pub(crate) fn start_heartbeat(&self) -> AbortOnDropHandle<()> {
        let client = Arc::downgrade(&self.client);
        let traffic = Arc::clone(&self.traffic);
        let watchdog_turn = Arc::clone(&self.watchdog_turn);
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                let Some(client) = client.upgrade() else {
                    break;
                };
                let is_waiting = watchdog_turn.try_lock().is_err();
                if !is_waiting
                    && traffic.quiet_for() > HEARTBEAT
                    && client.batch_execute("").await.is_err()
                {
                    break;
                }
            }
        }))
    }

    /// The one value of a query that may take longer than the role's `statement_timeout`, as text.
    pub(crate) async fn try_long_query(
        &self,
        query: &str,
    ) -> Result<Option<String>, tokio_postgres::Error> {
        let lift = if self.backend().is_none() {
            "SET LOCAL statement_timeout = 0;"
        } else {
            ""
        };
        Ok(last_value(
            &self
                .ask(self.client.simple_query(&format!("{lift} {query}")))
                .await?,
        )
        .map(str::to_owned))
    }

    /// The query must return built-in types only: the driver looks up others with named statements.
    pub(crate) async fn rows(&self, query: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.check(self.ask(self.client.query_typed(query, parameters)).await)
    }

    /// The first column of every row.
    pub(crate) async fn column<T: FromSqlOwned>(
        &self,
        query: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<T>> {
        self.rows(query, parameters)
            .await?
            .iter()
            .map(|row| self.check(row.try_get(0)))
            .collect()
    }

    /// The first column of the first row, unless there is none or it is NULL.
    pub(crate) async fn value<T: FromSqlOwned>(
        &self,
        query: &str,
        parameters: Parameters<'_>,
    ) -> Result<Option<T>> {
        Ok(self
            .column::<Option<T>>(query, parameters)
            .await?
            .into_iter()
            .next()
            .flatten())
    }

    /// A query whose one value is JSON text.
    pub(crate) async fn json<T: serde::de::DeserializeOwned>(
        &self,
        query: &str,
        parameters: Parameters<'_>,
    ) -> Result<Option<T>> {
        self.parse_json(self.value(query, parameters).await?)
    }

    pub(crate) fn parse_json<T: serde::de::DeserializeOwned>(
        &self,
        text: Option<String>,
    ) -> Result<Option<T>> {
        text.map(|text| serde_json::from_str(&text))
            .transpose()
            .map_err(|error| {
                Error::external(
                    Fault::Protocol,
                    format!("{}: unexpected catalog: {error}", self.route.database),
                )
            })
    }

    pub(super) fn set_quiet(&self, is_quiet: bool) {
        self.is_quiet.store(is_quiet, Ordering::Relaxed);
        *self.backend.lock() = None;
    }

    /// Asks the server to stop the running statement, and says when it has been told.
    pub(crate) fn cancel(&self) -> impl Future<Output = ()> + Send + use<> {
        let token = self.client.cancel_token();
        let route = Arc::clone(&self.route);
        async move { drop(tokio::time::timeout(GOODBYE, route.cancel(token)).await) }
    }

    /// Cancels and hangs up, which rolls back any transaction. A cancellation can arrive late, so
    /// the connection is never used again.
    pub(crate) fn close(&self) {
        if self.is_quiet.swap(true, Ordering::Relaxed) {
            return;
        }
        if self.may_be_lost() {
            self.losses.lock().orphans.extend(self.backend());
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
