//! [`Session`]: the library's entry point, by itself or inside a host's `SessionContext`.

mod host;
mod ledger;
mod maintenance;

use std::time::Duration;

pub use self::host::{Pramen, install, with_defaults};
pub use self::ledger::LedgerTools;
pub use self::maintenance::RollbackOptions;
use crate::catalog::Catalog;
use crate::config::Config;
use crate::exec::{Job, Outlets, Output, Report};
use crate::{Error, Events, PastRun, Recovered, Result, Undone, exec};

/// Runs jobs. What one job attaches, defines or sets is still there for the next.
pub struct Session {
    catalog: Catalog,
    outlets: Outlets,
}

impl Session {
    /// Connects to nothing, and makes no file, until a job needs it.
    pub fn try_new(config: Config, events: Events) -> Result<Self> {
        Ok(Self {
            catalog: Catalog::try_new(config, events)?,
            outlets: Outlets::default(),
        })
    }

    /// Runs `job`, and returns a report for each of its runs. Only the last can be a failure.
    pub async fn run(&mut self, job: &Job, output: &mut dyn Output) -> Vec<Report> {
        exec::run_job(&mut self.catalog, &self.outlets, job, output).await
    }

    /// Runs `job` again and again, with `interval` between passes that leave no backlog. It rides
    /// out the failures of other systems, and returns the error that ended it: that of its
    /// cancellation, if all goes well.
    pub async fn watch(&mut self, job: &Job, interval: Duration, output: &mut dyn Output) -> Error {
        exec::watch(&mut self.catalog, &self.outlets, job, interval, output).await
    }

    /// Works for jobs that list it in `pramen.workers`, until the future is dropped. Off loopback
    /// it needs `tls`: the files of a certificate and of its key.
    #[cfg(feature = "cluster")]
    pub async fn serve(
        &self,
        address: std::net::SocketAddr,
        tls: Option<(std::path::PathBuf, std::path::PathBuf)>,
    ) -> Result<()> {
        let own = &self.catalog.resources;
        // A database whose address is not known here is an error only for a job that needs it.
        let databases = own
            .config
            .databases()
            .filter_map(|(name, address)| Some((name.clone(), address.ok()?)));
        let resources = crate::cluster::WorkerResources {
            databases: databases.collect(),
            models: self.catalog.definitions.models.values().cloned().collect(),
            ai: own.ai.clone(),
            runtime: std::sync::Arc::clone(self.catalog.state.runtime_env()),
            inflight_bytes: own.inflight_bytes,
            events: own.events.clone(),
        };
        crate::cluster::serve(resources, address, tls).await
    }

    /// Finishes what crashed runs left in the databases at `addresses`, or else in the session's,
    /// and publishes the files that they had yet to.
    pub async fn recover(&self, addresses: &[String]) -> Result<Recovered> {
        maintenance::recover(&self.catalog.resources, addresses)
            .await
            .map_err(without_passwords)
    }

    /// The runs that the databases at `addresses`, or else the session's, know of, newest first.
    pub async fn runs(&self, addresses: &[String]) -> Result<Vec<PastRun>> {
        maintenance::runs(&self.catalog.resources, addresses)
            .await
            .map_err(without_passwords)
    }

    /// Undoes a run in the databases at `addresses`, or else in the session's, in one transaction
    /// on each. With a conflict it fails, and changes nothing.
    pub async fn rollback(
        &self,
        run_id: &str,
        addresses: &[String],
        options: RollbackOptions,
    ) -> Result<Undone> {
        maintenance::rollback(&self.catalog.resources, run_id, addresses, options)
            .await
            .map_err(without_passwords)
    }

    /// The ledger in the database at `address`; or else the one that `pramen.ledger` names, or the
    /// file.
    pub fn ledger(&self, address: Option<&str>) -> Result<LedgerTools<'_>> {
        LedgerTools::try_new(&self.catalog, address)
    }

    /// Closes the connections, and waits for any `local:` server to stop.
    pub async fn close(self) {
        self.catalog.resources.databases.close().await;
    }

    /// This session at a prompt, where `block` is what has become of `BEGIN`.
    #[cfg(feature = "cli")]
    pub(crate) fn at_prompt<'a>(&'a mut self, block: &'a mut exec::Block) -> exec::Prompt<'a> {
        exec::Prompt {
            catalog: &mut self.catalog,
            outlets: &self.outlets,
            block,
        }
    }
}

fn without_passwords(error: Error) -> Error {
    error.map_text(crate::sql::secrets::redact)
}

/// A session at the prompt, where a run can stay open from one entry to the next.
#[cfg(feature = "cli")]
pub(crate) struct Prompt {
    pub(crate) session: Session,
    pub(crate) block: exec::Block,
}

#[cfg(feature = "cli")]
impl Prompt {
    /// Runs the statements of `job`, up to the first that fails.
    pub(crate) async fn enter(&mut self, job: &Job, output: &mut dyn Output) {
        self.session
            .at_prompt(&mut self.block)
            .enter(job, output)
            .await;
    }

    /// Rolls back a run that is still open, and closes the session.
    pub(crate) async fn close(mut self) {
        self.session.at_prompt(&mut self.block).leave().await;
        self.session.close().await;
    }
}
