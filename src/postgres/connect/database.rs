//! An attached database: connected when first needed, with a few idle connections kept for reuse.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use super::connection::{Connection, GOODBYE, Losses};
use super::conninfo::Conninfo;
use super::local::LocalServer;
use super::login::log_in;
use super::tls::Tls;
use crate::{Error, Events, Fault, Result};

const OLDEST_VERSION: u32 = 14;

pub(crate) struct Database {
    pub(crate) name: Arc<str>,
    /// As it was given, password and all.
    pub(super) address: String,
    pub(crate) events: Events,
    pub(super) way_in: OnceCell<WayIn>,
    facts: OnceLock<Facts>,
    idle: Mutex<Vec<Arc<Connection>>>,
    losses: Arc<Mutex<Losses>>,
    goodbyes: TaskTracker,
}

pub(super) struct WayIn {
    pub(super) info: Conninfo,
    tls: Tls,
    local: Option<LocalServer>,
}

/// What the server says of itself.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Facts {
    pub(crate) max_prepared_transactions: u32,
    /// A publication takes every table, so a new logged table would stop its subscribers.
    pub(crate) publishes_all: bool,
    /// Equal for two connections to one running database.
    pub(crate) instance: String,
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The environment's variables count if `heeds` says so.
fn way_in(
    address: &str,
    heeds: &dyn Fn(&str) -> bool,
    local: Option<LocalServer>,
) -> Result<WayIn> {
    let info = Conninfo::parse(address, &|name| {
        std::env::var(name).ok().filter(|_| heeds(name))
    })?;
    Ok(WayIn {
        tls: Tls::try_new(&info)?,
        info,
        local,
    })
}

impl Database {
    pub(crate) fn try_new(name: &str, address: &str, events: Events) -> Result<Arc<Self>> {
        Self::heeding(name, address, &|_| true, events)
    }

    pub(super) fn heeding(
        name: &str,
        address: &str,
        heeds: &dyn Fn(&str) -> bool,
        events: Events,
    ) -> Result<Arc<Self>> {
        let way_in = if address.starts_with("local:") {
            None
        } else {
            Some(way_in(address, heeds, None)?)
        };
        let (name, address) = (name.into(), address.to_owned());
        Ok(Arc::new(Self {
            name,
            address,
            events,
            way_in: OnceCell::new_with(way_in),
            facts: OnceLock::new(),
            idle: Mutex::default(),
            losses: Arc::default(),
            goodbyes: TaskTracker::new(),
        }))
    }

    /// A connection outside any run. Hand it back with [`Self::release`] once it is idle again.
    pub(crate) async fn connect(&self) -> Result<Arc<Connection>> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop())
            .find(|connection| !connection.may_be_lost());
        if let Some(connection) = idle {
            connection.set_quiet(false);
            return Ok(connection);
        }
        let start = || async {
            let folder = PathBuf::from(self.address.strip_prefix("local:").unwrap_or_default());
            let server = LocalServer::start(&folder, &[], &self.events).await?;
            // A private server is none of the environment's business.
            way_in(&server.connection_string(), &|_| false, Some(server))
        };
        let WayIn { info, tls, .. } = self.way_in.get_or_try_init(start).await?;
        let (route, link) = Box::pin(log_in(&self.name, info, tls, &self.events)).await?;
        let connection = Connection::new(route, link, &self.losses, &self.events, &self.goodbyes);
        if connection
            .version
            .is_none_or(|version| version < OLDEST_VERSION)
        {
            return Err(Error::invalid(format!(
                "{}: pramen needs PostgreSQL {OLDEST_VERSION} or later",
                self.name
            )));
        }
        let orphans = std::mem::take(&mut self.losses.lock().orphans);
        for orphan in orphans {
            // One that this misses is ended by the first run that has to wait for it.
            let _ = connection.run(&orphan.termination()).await;
        }
        Ok(Arc::new(connection))
    }

    /// Up to `count` more connections, each of which is ready by way of `start`. They only speed
    /// things up, so one that the server or a pooler has no room for is done without.
    pub(crate) async fn extra(
        &self,
        count: usize,
        start: impl Fn(&Connection),
    ) -> Vec<Arc<Connection>> {
        const PATIENCE: Duration = Duration::from_secs(1);
        let one = || async {
            let connection = self.connect().await.ok()?;
            start(&connection);
            connection.run("SELECT").await.ok().map(|_| connection)
        };
        futures::future::join_all((0..count).map(|_| tokio::time::timeout(PATIENCE, one())))
            .await
            .into_iter()
            .flatten()
            .flatten()
            .collect()
    }

    /// One more connection, if there is room for it.
    pub(crate) async fn spare(&self) -> Option<Arc<Connection>> {
        self.extra(1, |_| {}).await.pop()
    }

    pub(crate) fn release(&self, connection: Arc<Connection>) {
        connection.set_quiet(true);
        self.idle.lock().push(connection);
    }

    /// For when one has turned out to be dead.
    pub(crate) fn forget_idle(&self) {
        self.idle.lock().clear();
    }

    /// Does `work` on a connection outside any run.
    pub(crate) async fn with_connection<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<T> {
        let connection = self.connect().await?;
        let result = work(Arc::clone(&connection)).await?;
        self.release(connection);
        Ok(result)
    }

    /// They are known from the start of the first transaction, so a run never needs a second
    /// connection for them.
    pub(crate) async fn facts(&self) -> Result<&Facts> {
        match self.facts.get() {
            Some(facts) => Ok(facts),
            None => {
                self.with_connection(|connection| async move { self.facts_from(&connection).await })
                    .await
            }
        }
    }

    pub(crate) async fn facts_from(&self, connection: &Connection) -> Result<&Facts> {
        const QUERY: &str = "SELECT json_build_object(
            'max_prepared_transactions', current_setting('max_prepared_transactions')::int,
            'publishes_all', EXISTS (SELECT FROM pg_catalog.pg_publication WHERE puballtables),
            'instance', concat(extract(epoch FROM pg_postmaster_start_time()), '/', \
                             current_database()))::text";
        let silence = || Error::external(Fault::Protocol, "the server did not describe itself");
        // Nobody waits for another's answer, which a pooler may be holding back for the waiter's
        // sake.
        match self.facts.get() {
            Some(facts) => Ok(facts),
            None => connection
                .json(QUERY, &[])
                .await?
                .map(|facts| self.facts.get_or_init(|| facts))
                .ok_or_else(silence),
        }
    }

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

    /// Says goodbye to the server, or stops it if it is private.
    pub(super) async fn close(&self) {
        self.forget_idle();
        self.goodbyes.close();
        // Each goodbye gives up by itself; this only bounds the wait for all of them.
        let _ = tokio::time::timeout(GOODBYE, self.goodbyes.wait()).await;
        if let Some(server) = self.way_in.get().and_then(|way_in| way_in.local.as_ref()) {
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
