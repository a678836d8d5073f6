//! An attached database: connected when first needed, with a few idle connections kept for reuse.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use super::connection::{Connection, LostConnections, SHUTDOWN_GRACE};
use super::conninfo::Conninfo;
use super::local::LocalServer;
use super::login::log_in;
use super::tls::Tls;
use crate::{Error, Events, Fault, Result};

/// What an address starts with if it names the folder of a private server.
pub(super) const LOCAL_PREFIX: &str = "local:";

/// The oldest major version of PostgreSQL that pramen supports.
const MIN_VERSION: u32 = 14;

/// A database that pramen can connect to. `Debug` shows only its name, because its address may hold
/// a password.
pub(crate) struct Database {
    /// The name under which it was first attached. Messages start with it.
    pub(crate) name: Arc<str>,
    /// The address as it was given, password and all.
    pub(super) address: String,
    /// Where the server's warnings and our notices go.
    pub(crate) events: Events,
    /// Set from the start, except for a private server, which is started by the first connection.
    pub(super) login: OnceCell<LoginSettings>,
    facts: OnceLock<ServerFacts>,
    /// The pool: connections that were released and are in no transaction.
    idle: Mutex<Vec<Arc<Connection>>>,
    lost: Arc<Mutex<LostConnections>>,
    /// The open connections, and the cancellations that closed ones have yet to send.
    closing: TaskTracker,
}

/// All that it takes to log in.
pub(super) struct LoginSettings {
    pub(super) info: Conninfo,
    tls: Tls,
    /// The private server, which runs for as long as this is kept.
    local: Option<LocalServer>,
}

/// What the server says of itself. It is asked once.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct ServerFacts {
    /// The server's setting of that name. Two-phase commit needs it above 0.
    pub(crate) max_prepared_transactions: u32,
    /// A publication takes every table, so a new logged table would stop its subscribers.
    pub(crate) publishes_all: bool,
    /// The role may create temporary tables.
    pub(crate) has_temporary_privilege: bool,
    /// Equal for two connections to one running database.
    pub(crate) instance: String,
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl LoginSettings {
    /// Reads `address`, and those of the environment's variables that `reads_variable` accepts.
    fn try_new(
        address: &str,
        reads_variable: &dyn Fn(&str) -> bool,
        local: Option<LocalServer>,
    ) -> Result<Self> {
        let environment = |name: &str| {
            if reads_variable(name) {
                std::env::var(name).ok()
            } else {
                None
            }
        };
        let info = Conninfo::parse(address, &environment)?;
        Ok(Self {
            tls: Tls::try_new(&info)?,
            info,
            local,
        })
    }
}

impl Database {
    /// Checks `address`, with the `PG*` variables for what it leaves out. It does not connect yet.
    pub(crate) fn try_new(name: &str, address: &str, events: Events) -> Result<Arc<Self>> {
        Self::with_environment(name, address, &|_| true, events)
    }

    /// Like [`Self::try_new`], but with only those variables that `reads_variable` accepts.
    pub(super) fn with_environment(
        name: &str,
        address: &str,
        reads_variable: &dyn Fn(&str) -> bool,
        events: Events,
    ) -> Result<Arc<Self>> {
        let login = if address.starts_with(LOCAL_PREFIX) {
            None
        } else {
            Some(LoginSettings::try_new(address, reads_variable, None)?)
        };
        Ok(Arc::new(Self {
            name: name.into(),
            address: address.to_owned(),
            events,
            login: OnceCell::new_with(login),
            facts: OnceLock::new(),
            idle: Mutex::default(),
            lost: Arc::default(),
            closing: TaskTracker::new(),
        }))
    }

    /// A connection outside any run, from the pool or else new. Hand it back with [`Self::release`]
    /// once it is idle again.
    pub(in crate::postgres) async fn connect(&self) -> Result<Arc<Connection>> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop())
            .find(|connection| !connection.may_be_lost());
        if let Some(connection) = idle {
            connection.set_idle(false);
            return Ok(connection);
        }
        let start = || async {
            let folder = PathBuf::from(self.address.strip_prefix(LOCAL_PREFIX).unwrap_or_default());
            let server = LocalServer::start(&folder, &[], &self.events).await?;
            // The `PG*` variables are meant for other servers.
            LoginSettings::try_new(&server.connection_string(), &|_| false, Some(server))
        };
        let LoginSettings { info, tls, .. } = self.login.get_or_try_init(start).await?;
        let (route, link) = Box::pin(log_in(&self.name, info, tls, &self.events)).await?;
        let connection = Connection::new(route, link, &self.lost, &self.events, &self.closing);
        if connection
            .version
            .is_none_or(|version| version < MIN_VERSION)
        {
            return Err(Error::invalid(format!(
                "{}: pramen needs PostgreSQL {MIN_VERSION} or later",
                self.name
            )));
        }
        let orphans = std::mem::take(&mut self.lost.lock().orphans);
        for orphan in orphans {
            // One that this misses is ended by the first run that has to wait for it.
            let _ = connection.run(&orphan.termination()).await;
        }
        Ok(Arc::new(connection))
    }

    /// Up to `count` more connections, on each of which `start` has sent its first statements with
    /// success. They only speed things up, so one that fails, or that the server or a pooler has no
    /// room for, is left out.
    pub(crate) async fn extra_connections(
        &self,
        count: usize,
        start: impl Fn(&Connection),
    ) -> Vec<Arc<Connection>> {
        const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
        let one = || async {
            let connection = self.connect().await.ok()?;
            start(&connection);
            connection.run("SELECT").await.ok().map(|_| connection)
        };
        let attempts = (0..count).map(|_| tokio::time::timeout(CONNECT_TIMEOUT, one()));
        let outcomes = futures::future::join_all(attempts).await;
        outcomes
            .into_iter()
            .filter_map(|outcome| outcome.ok()?)
            .collect()
    }

    /// One more connection, if there is room for it.
    pub(crate) async fn spare_connection(&self) -> Option<Arc<Connection>> {
        self.extra_connections(1, |_| {}).await.pop()
    }

    /// Returns `connection` to the pool. It must be in no transaction, with nothing running.
    pub(crate) fn release(&self, connection: Arc<Connection>) {
        connection.set_idle(true);
        self.idle.lock().push(connection);
    }

    /// Empties the pool, for when one of its connections has turned out to be dead.
    pub(crate) fn forget_idle(&self) {
        self.idle.lock().clear();
    }

    /// Does `work` on a connection outside any run, which sees only what is committed. The
    /// connection returns to the pool if `work` succeeds, and is closed otherwise.
    pub(in crate::postgres) async fn with_connection<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<T> {
        let connection = self.connect().await?;
        let result = work(Arc::clone(&connection)).await?;
        self.release(connection);
        Ok(result)
    }

    /// What the server says of itself. A run's first transaction fetches this, so the run never
    /// needs a second connection for it.
    pub(crate) async fn facts(&self) -> Result<&ServerFacts> {
        match self.facts.get() {
            Some(facts) => Ok(facts),
            None => {
                self.with_connection(|connection| async move { self.facts_from(&connection).await })
                    .await
            }
        }
    }

    /// Like [`Self::facts`], but asks on `connection` if they are not known yet.
    pub(crate) async fn facts_from(&self, connection: &Connection) -> Result<&ServerFacts> {
        const QUERY: &str = "SELECT json_build_object(
            'max_prepared_transactions', current_setting('max_prepared_transactions')::int,
            'publishes_all', EXISTS (SELECT FROM pg_catalog.pg_publication WHERE puballtables),
            'has_temporary_privilege', has_database_privilege(current_database(), 'TEMPORARY'),
            'instance', concat(extract(epoch FROM pg_postmaster_start_time()), '/', \
                             current_database()))::text";
        let no_answer = || Error::external(Fault::Protocol, "the server did not describe itself");
        if let Some(facts) = self.facts.get() {
            return Ok(facts);
        }
        // Callers that get here together each ask for themselves. Behind a pooler, one's query may
        // be queued until another's transaction ends, so they must not wait for each other.
        let facts = connection.json(QUERY, &[]).await?.ok_or_else(no_answer)?;
        Ok(self.facts.get_or_init(|| facts))
    }

    /// Fails unless the server allows prepared transactions.
    pub(crate) async fn check_can_prepare(&self) -> Result<()> {
        if self.facts().await?.max_prepared_transactions > 0 {
            return Ok(());
        }
        let error = Error::invalid(format!(
            "this run needs two-phase commit, and `{}` has max_prepared_transactions = 0",
            self.name
        ));
        Err(error.with_help(
            "raise that setting on the server; or write to one database on one connection in each \
             run, with COMMIT; between them",
        ))
    }

    /// Closes the idle connections, gives cancellations a moment to be sent, and stops the server
    /// if it is private.
    pub(super) async fn close(&self) {
        self.forget_idle();
        self.closing.close();
        // Each cancellation gives up by itself; this only bounds the wait for all of them.
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.closing.wait()).await;
        if let Some(server) = self.login.get().and_then(|login| login.local.as_ref()) {
            server.stop().await;
        }
    }
}

/// A name for the database that `connection` reaches, which outlives restarts and changes of
/// address.
pub(crate) async fn database_identity(connection: &Connection) -> Result<String> {
    let query = "SELECT concat(system_identifier, '.', d.oid) FROM \
                 pg_catalog.pg_control_system(), pg_catalog.pg_database d WHERE datname = \
                 current_database()";
    Ok(connection.value(query, &[]).await?.unwrap_or_default())
}
