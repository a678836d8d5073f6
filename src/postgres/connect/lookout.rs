//! A second connection, on which the server is asked what keeps the first from answering.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use tokio_postgres::types::{ToSql, Type};

use super::login::{Link, Route};
use crate::Events;
use crate::sql::quote::{joined, literal};

/// The limit for logging in, and for each statement.
const LOOKOUT_TIMEOUT: Duration = Duration::from_secs(10);

/// The key of the advisory lock that every run's transaction holds in shared mode, by which other
/// runs know it for one of pramen's. Such a transaction sends something every few seconds for as
/// long as its process lives and can reach the server.
pub(crate) const RUN_LOCK: (u32, u32) = (0x7072_616d, 1);

/// The server's process behind one transaction. Behind a pooler, each transaction may have another.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Backend {
    pub(super) pid: i32,
    /// Seconds since 1970, as text to keep all their digits. It tells this transaction from a later
    /// one with the same `pid`.
    transaction_start: String,
    /// In the same form. It tells this server from another at the same address.
    server_start: String,
    /// In seconds, as the user or the role has set it; 0 for none.
    pub(super) lock_timeout: f64,
    /// In seconds.
    pub(super) deadlock_timeout: f64,
}

impl Backend {
    /// The query that describes the transaction which runs it.
    pub(super) const QUERY: &str = "SELECT json_build_object('pid', pg_backend_pid(), \
        'transaction_start', extract(epoch FROM now())::text, \
        'server_start', extract(epoch FROM pg_postmaster_start_time())::text, \
        'lock_timeout', extract(epoch FROM current_setting('lock_timeout')::interval), \
        'deadlock_timeout', extract(epoch FROM current_setting('deadlock_timeout')::interval))";

    /// The statement that ends the process, if it is still in that very transaction.
    pub(super) fn termination(&self) -> String {
        format!(
            "SELECT pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity \
             WHERE pid = {} AND extract(epoch FROM xact_start) = {}",
            self.pid,
            literal(&self.transaction_start)
        )
    }
}

/// A session that holds a lock which we want, or is ahead of us in its queue.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Holder {
    /// 0 for a prepared transaction.
    pub(super) pid: i32,
    /// `None` for a process of the server's own, and for a prepared transaction.
    role: Option<String>,
    application: Option<String>,
    /// As in `pg_stat_activity`, such as `idle in transaction`.
    state: Option<String>,
    transaction_seconds: Option<f64>,
    /// An id of its transaction. Unlike the times, the server shows this to every role.
    pub(super) virtual_transaction: Option<String>,
    /// It waits, perhaps by way of others, for a lock of ours.
    pub(super) waits_for_us: bool,
    /// Set only for a run of pramen's whose backend waits for its client: a text that changes
    /// whenever the client sends something.
    pub(super) last_heard: Option<String>,
    /// How long it has been between statements.
    pub(super) idle_seconds: Option<f64>,
}

impl Holder {
    /// Whether it is a process of the server's own, such as an autovacuum.
    pub(super) fn is_background(&self) -> bool {
        self.pid != 0 && self.role.is_none()
    }
}

/// Its statement is left out: that may hold a secret.
impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.pid == 0 {
            return f.write_str("a prepared transaction (see pg_prepared_xacts)");
        }
        if self.is_background() {
            return write!(
                f,
                "process {} (the server's own, such as an autovacuum)",
                self.pid
            );
        }
        let named = |what: &str, name: &Option<String>| {
            name.as_deref()
                .filter(|name| !name.is_empty())
                .map(|name| format!("{what} {}", pramen_core::error::shown(name)))
        };
        let age = self
            .transaction_seconds
            .map(|seconds| format!("in a transaction for {seconds:.0} s"));
        let facts = [
            named("role", &self.role),
            named("application", &self.application),
            self.state.clone(),
            age,
        ];
        write!(
            f,
            "process {} ({})",
            self.pid,
            joined(facts.into_iter().flatten(), ", ")
        )
    }
}

/// What the server is doing for a connection that waits.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Activity {
    /// The server is carrying out the request.
    Working,
    /// The request waits for a lock, behind these sessions.
    Blocked(Vec<Holder>),
    /// The server has no request of ours, or is stuck sending its answer.
    NotWorking,
    /// No second connection gets through.
    Unreachable,
    /// Something answers, but cannot be asked: a full server or pooler, or another server at the
    /// same address.
    Unknown,
}

/// The query for an [`Activity`], as JSON. Outside a transaction no process is known to be ours, so
/// any statement of this role and application counts that began since we last sent or heard
/// anything, and that is not new.
const LOOK: &str = "
WITH RECURSIVE own AS (
    SELECT pid, wait_event_type FROM pg_catalog.pg_stat_activity \
        WHERE CASE WHEN $1 IS NOT NULL THEN pid = $1 ELSE
        application_name = left($3, 63) AND usename = session_user \
            AND datname = current_database() AND state = 'active'
        AND query_start BETWEEN now() - make_interval(secs => $4 + 5) \
            AND now() - interval '50 ms' END
), chain (holder, pid) AS (
    SELECT holder, holder FROM own, unnest(pg_blocking_pids(pid)) holder \
        WHERE wait_event_type = 'Lock'
    UNION SELECT holder, unnest(pg_blocking_pids(pid)) FROM chain
), holders AS (
    SELECT h.holder AS pid, usename AS role, application_name AS application, state,
        extract(epoch FROM now() - xact_start) AS transaction_seconds,
        (SELECT min(virtualtransaction) FROM pg_catalog.pg_locks l \
            WHERE l.pid = h.holder) AS virtual_transaction,
        EXISTS (SELECT FROM chain WHERE holder = h.holder AND pid = $1) AS waits_for_us,
        CASE WHEN wait_event = 'ClientRead' AND xact_start IS NOT NULL AND EXISTS (
            SELECT FROM pg_catalog.pg_locks l WHERE l.pid = a.pid AND locktype = 'advisory' \
                AND (classid, objid, objsubid) = ($5, $6, 2)
        ) THEN concat(state_change, '/', (SELECT bytes_processed \
            FROM pg_catalog.pg_stat_progress_copy c WHERE c.pid = a.pid)) END AS last_heard,
        CASE WHEN state LIKE 'idle%' \
            THEN extract(epoch FROM now() - state_change) END AS idle_seconds
    FROM (SELECT DISTINCT holder FROM chain) h \
        LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = h.holder
)
SELECT CASE
    WHEN extract(epoch FROM pg_postmaster_start_time())::text <> $2 THEN to_json(text 'unknown')
    WHEN EXISTS (TABLE holders) \
        THEN json_build_object('blocked', (SELECT json_agg(holders ORDER BY pid) FROM holders))
    WHEN EXISTS (SELECT FROM own WHERE wait_event_type IS DISTINCT FROM 'Client') \
        THEN to_json(text 'working')
    ELSE to_json(text 'not_working') END::text";

/// A second connection to the server of one that waits.
pub(super) struct Lookout {
    link: Link,
    /// The `application_name` of the connection that it looks after.
    application: String,
}

impl Lookout {
    /// Connects by `route`. A failure says something of the server too, and is returned as an
    /// [`Activity`].
    pub(super) async fn open(route: &Route) -> Result<Self, Activity> {
        let mut route = route.clone();
        let application = route
            .server
            .config
            .get_application_name()
            .unwrap_or_default()
            .to_owned();
        route.server.config.application_name("pramen lookout");
        match tokio::time::timeout(LOOKOUT_TIMEOUT, route.connect(&Events::default())).await {
            Ok(Ok(link)) => Ok(Self { link, application }),
            Ok(Err(refusal)) if refusal.has_answered => Err(Activity::Unknown),
            _ => Err(Activity::Unreachable),
        }
    }

    /// What `backend` is doing. Without one, it looks for the statement of a connection that has
    /// been `quiet` for so long.
    pub(super) async fn look(&self, backend: Option<&Backend>, quiet: Duration) -> Activity {
        let parameters: [(&(dyn ToSql + Sync), Type); 6] = [
            (&backend.map(|backend| backend.pid), Type::INT4),
            (&backend.map(|backend| &backend.server_start), Type::TEXT),
            (&self.application, Type::TEXT),
            (&quiet.as_secs_f64(), Type::FLOAT8),
            (&RUN_LOCK.0, Type::OID),
            (&RUN_LOCK.1, Type::OID),
        ];
        let row = tokio::time::timeout(
            LOOKOUT_TIMEOUT,
            self.link.client.query_typed_one(LOOK, &parameters),
        )
        .await;
        let read = || serde_json::from_str(row.ok()?.ok()?.try_get(0).ok()?).ok();
        read().unwrap_or(Activity::Unknown)
    }

    /// Runs `statement`, and ignores any failure.
    pub(super) async fn run(&self, statement: &str) {
        let _ =
            tokio::time::timeout(LOOKOUT_TIMEOUT, self.link.client.batch_execute(statement)).await;
    }
}
