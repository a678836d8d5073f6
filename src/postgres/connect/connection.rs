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
use super::watchdog::{FIRST_LOOK_DELAY, HEARTBEAT_INTERVAL, Watchdog, until_silent};
use crate::{Error, Events, Fault, Result};

/// How long cancelling statements and hanging up may delay the end of a run.
pub(crate) const SHUTDOWN_GRACE: Duration = Duration::from_millis(400);

/// The isolation level of every transaction that writes, whatever the server's default. Checkpoints
/// and upserts rely on each statement seeing what others have committed before it.
pub(crate) const READ_COMMITTED: &str = "ISOLATION LEVEL READ COMMITTED";

/// The statements that commit. The `SELECT` fails in an aborted transaction, where `COMMIT` alone
/// would silently roll back. It also overrides `synchronous_commit = off`, so that an acknowledged
/// commit survives a crash.
pub(crate) const COMMIT: &str = "SELECT set_config('synchronous_commit', 'local', true) \
    WHERE current_setting('synchronous_commit') = 'off'; COMMIT";

/// A role's time limits suit an application's short transactions, and would fail every long load.
/// In their place, keepalives have the server notice within a minute that our machine is gone.
const LONG_TRANSACTION: &str = "SET LOCAL statement_timeout = 0; \
    SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL tcp_keepalives_idle = 30; \
    SET LOCAL tcp_keepalives_interval = 10; SET LOCAL tcp_keepalives_count = 3";

/// The values of a query's `$1`, `$2` and so on, each with its type.
pub(crate) type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

/// What the connections to one database know of those among them that were lost.
#[derive(Debug, Default)]
pub(super) struct LostConnections {
    /// When one last went silent. The others that were open then have probably gone with it.
    last_silence: Option<Instant>,
    /// The transactions of the lost connections, which the server may keep open, locks and all.
    pub(super) orphans: Vec<Backend>,
}

/// A connection that is logged in. Requests are pipelined: the server answers them in the order in
/// which they were first polled.
pub(crate) struct Connection {
    /// How it reached its server, for a lookout or a cancellation to reach the same one.
    pub(super) route: Arc<Route>,
    /// The driver's handle. Pass what it returns through [`Self::request`].
    pub(crate) client: Arc<Client>,
    /// The server's major version.
    pub(super) version: Option<u32>,
    pub(super) traffic: Arc<Traffic>,
    opened: Instant,
    /// The server's process, known while the connection is in a transaction.
    backend: Arc<Mutex<Option<Backend>>>,
    /// The answers to what was [sent](Self::send) since the last request.
    pending: Mutex<Vec<JoinHandle<Result<(), tokio_postgres::Error>>>>,
    /// Held by the one request that the watchdog is looking after.
    watchdog_turn: Arc<tokio::sync::Mutex<()>>,
    /// Why the watchdog hung up, if it did.
    silence: OnceLock<Error>,
    lost: Arc<Mutex<LostConnections>>,
    /// The task that carries its messages. Aborting it hangs up.
    driver: AbortHandle,
    events: Events,
    /// Lets a process wait, before it exits, until this is dropped and its cancellation is sent.
    closing: TaskTrackerToken,
    /// Nothing is running on it, or it was closed already, so there is nothing to cancel.
    is_idle: AtomicBool,
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.route.database)
    }
}

/// The first column of the last row among `messages`.
fn last_value(messages: &[SimpleQueryMessage]) -> Option<&str> {
    messages.iter().rev().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.try_get(0).ok(),
        _ => None,
    })?
}

impl Connection {
    /// Takes over a `link` that was made by `route`. `lost` and `closing` are shared by all the
    /// connections to its database.
    pub(super) fn new(
        route: Route,
        link: Link,
        lost: &Arc<Mutex<LostConnections>>,
        events: &Events,
        closing: &TaskTracker,
    ) -> Self {
        let driver = link.driver.abort_handle();
        // Once the client is dropped, the driver closes the session and ends by itself.
        link.driver.detach();
        Self {
            route: Arc::new(route),
            client: Arc::new(link.client),
            version: link.version,
            traffic: link.traffic,
            opened: Instant::now(),
            backend: Arc::default(),
            pending: Mutex::default(),
            watchdog_turn: Arc::default(),
            silence: OnceLock::new(),
            lost: Arc::clone(lost),
            driver,
            events: events.clone(),
            closing: closing.token(),
            is_idle: AtomicBool::new(false),
        }
    }

    /// The server's process behind the open transaction, once the answer to [`Self::begin`] is in.
    pub(super) fn backend(&self) -> Option<Backend> {
        self.backend.lock().clone()
    }

    /// Whether it has broken, or was open when another one went silent.
    pub(super) fn may_be_lost(&self) -> bool {
        self.client.is_closed()
            || self
                .lost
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

    /// Our error for one of the driver's. If the watchdog hung up, its reason is given instead.
    pub(crate) fn failure(&self, error: &tokio_postgres::Error) -> Error {
        self.silence
            .get()
            .cloned()
            .unwrap_or_else(|| failure(&self.route.database, error))
    }

    /// Converts the driver's error in `result`, as [`Self::failure`] does.
    pub(crate) fn check<T>(&self, result: Result<T, tokio_postgres::Error>) -> Result<T> {
        result.map_err(|error| self.failure(&error))
    }

    /// Awaits `request` under the watchdog, as every wait for the server must. If the connection
    /// goes silent it is closed, which fails `request`.
    pub(crate) async fn watched<T>(&self, request: impl Future<Output = T>) -> T {
        let mut request = std::pin::pin!(request);
        let silence = async {
            tokio::time::sleep(FIRST_LOOK_DELAY).await;
            let _only_one = self.watchdog_turn.lock().await;
            until_silent(&self.watchdog()).boxed().await
        };
        let error = tokio::select! {
            biased;
            answer = &mut request => return answer,
            error = silence => error,
        };
        self.silence.get_or_init(|| error);
        self.lost.lock().last_silence = Some(Instant::now());
        self.driver.abort();
        request.await
    }

    /// Makes a request, and collects the answers to what was [sent](Self::send) before it. If one
    /// of those has failed, its error is returned, since that is the cause of any failure of
    /// `request`.
    pub(crate) async fn request<T>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, tokio_postgres::Error> {
        let earlier = std::mem::take(&mut *self.pending.lock());
        let answer = self.watched(request).await;
        for sent in futures::future::join_all(earlier)
            .await
            .into_iter()
            .flatten()
        {
            sent?;
        }
        answer
    }

    /// Like [`Self::run`], but with the driver's error, for a caller that acts on its SQLSTATE.
    pub(crate) async fn try_run(
        &self,
        statements: &str,
    ) -> Result<Vec<u64>, tokio_postgres::Error> {
        let messages = self.request(self.client.simple_query(statements)).await?;
        let counts = messages.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::CommandComplete(rows) => Some(rows),
            _ => None,
        });
        Ok(counts.collect())
    }

    /// Runs statements in one round trip, and returns the count of rows of each.
    pub(crate) async fn run(&self, statements: &str) -> Result<Vec<u64>> {
        self.check(self.try_run(statements).await)
    }

    /// Sends statements without waiting for their answer, which saves a round trip. The next
    /// request runs whatever becomes of them. So they must be in a transaction, which their failure
    /// aborts, or that request must be harmless alone.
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
        self.pending.lock().push(tokio::spawn(async move {
            if let Some(done) = at_once {
                done
            } else {
                answer.await
            }
        }));
    }

    /// Does `work` within the open transaction. If it fails with an error that `is_expected`, it is
    /// undone and the transaction goes on; that error is then the inner one.
    pub(crate) async fn undone_if<T>(
        &self,
        is_expected: impl Fn(&Error) -> bool,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Result<T>> {
        self.run("SAVEPOINT attempt").await?;
        let released = async {
            let value = work.await?;
            self.run("RELEASE attempt").await.map(|_| value)
        };
        match released.await {
            Err(error) if is_expected(&error) => {
                // What was sent after the failure has failed too.
                let sent = std::mem::take(&mut *self.pending.lock());
                self.watched(futures::future::join_all(sent)).await;
                self.run("ROLLBACK TO attempt; RELEASE attempt").await?;
                Ok(Err(error))
            }
            outcome => outcome.map(Ok),
        }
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
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                let Some(client) = client.upgrade() else {
                    break;
                };
                let is_waiting = watchdog_turn.try_lock().is_err();
                if !is_waiting
                    && traffic.quiet_for() > HEARTBEAT_INTERVAL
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
        let statements = format!("{lift} {query}");
        let messages = self.request(self.client.simple_query(&statements)).await?;
        Ok(last_value(&messages).map(str::to_owned))
    }

    /// The rows of a query. It must return built-in types only: the driver looks up others with
    /// named statements.
    pub(crate) async fn rows(&self, query: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.check(
            self.request(self.client.query_typed(query, parameters))
                .await,
        )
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
        let values = self.column::<Option<T>>(query, parameters).await?;
        Ok(values.into_iter().next().flatten())
    }

    /// The one value of a query, which is JSON text, deserialized. `None` if there is no row or it
    /// is NULL.
    pub(crate) async fn json<T: serde::de::DeserializeOwned>(
        &self,
        query: &str,
        parameters: Parameters<'_>,
    ) -> Result<Option<T>> {
        self.parse_json(self.value(query, parameters).await?)
    }

    /// Deserializes JSON that the server has built. A mismatch is a fault of the protocol.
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

    /// Marks it as entering the pool or leaving it. Either way it is in no transaction.
    pub(super) fn set_idle(&self, is_idle: bool) {
        self.is_idle.store(is_idle, Ordering::Relaxed);
        *self.backend.lock() = None;
    }

    /// Asks the server to stop the running statement. The future ends when the request is
    /// delivered, or after [`SHUTDOWN_GRACE`].
    pub(crate) fn cancel(&self) -> impl Future<Output = ()> + Send + use<> {
        let token = self.client.cancel_token();
        let route = Arc::clone(&self.route);
        async move {
            let _ = tokio::time::timeout(SHUTDOWN_GRACE, route.cancel(token)).await;
        }
    }

    /// Cancels and hangs up, which rolls back any transaction. A cancellation can arrive late, so
    /// the connection is never used again.
    pub(crate) fn close(&self) {
        if self.is_idle.swap(true, Ordering::Relaxed) {
            return;
        }
        if self.may_be_lost()
            && let Some(backend) = self.backend()
        {
            self.lost.lock().orphans.push(backend);
        }
        let cancel = self.cancel();
        let driver = self.driver.clone();
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => {
                let hang_up = async move {
                    cancel.await;
                    driver.abort();
                };
                self.closing.task_tracker().spawn_on(hang_up, &runtime);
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
