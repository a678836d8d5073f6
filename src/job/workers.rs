//! Which statements go to workers, and being one.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use pramen_udfs::calls_models;

use super::Session;
use super::runs::Attempt;
use crate::cluster::{Assignment, ClusterExec, Resources, parse_workers};
use crate::postgres::write::PostgresTarget;
use crate::{Error, Result, cluster};

type Plan = Arc<dyn ExecutionPlan>;

impl Session {
    /// Works for jobs that list it in `pramen.workers`, until the future is dropped. Off loopback
    /// it needs `tls`: the files of a certificate and of its key.
    pub async fn serve(&self, address: SocketAddr, tls: Option<(PathBuf, PathBuf)>) -> Result<()> {
        let resources = Resources {
            databases: self
                .config
                .databases()
                .filter_map(|(name, address)| Some((name.clone(), address.ok()?)))
                .collect(),
            models: self.definitions.models.values().cloned().collect(),
            ai: self.ai.clone(),
            runtime: Arc::clone(self.state.runtime_env()),
            inflight_bytes: self.inflight_bytes,
            events: self.events.clone(),
        };
        cluster::serve(resources, address, tls).await
    }

    /// Nothing unless workers may run `query`. A dry run is only checked.
    fn assigned(&self, query: &Plan, attempt: &Attempt<'_>) -> Result<Option<Assignment>> {
        let settings = self.settings();
        let workers = parse_workers(&settings.workers.unwrap_or_default())?;
        if workers.is_empty() || attempt.part.sending.is_some() {
            return Ok(None);
        }
        let ledger = settings
            .ledger
            .filter(|name| !name.is_empty() && calls_models(query));
        match &ledger {
            Some(name) => drop(self.attached(name)?),
            None if calls_models(query) => {
                return Err(Error::invalid(
                    "workers cannot share the ledger in the state folder, so they would buy \
                     answers again",
                )
                .with_help("keep it in an attached database: SET pramen.ledger = 'pg'"));
            }
            None => {}
        }
        Ok(attempt.imagined.is_none().then_some(Assignment {
            workers,
            history: Arc::clone(&attempt.run.workers),
            ledger,
            write: None,
        }))
    }

    /// A plan with the rows of `query`.
    pub(super) fn on_workers(&self, query: Plan, attempt: &Attempt<'_>) -> Result<Plan> {
        match self.assigned(&query, attempt)? {
            Some(assignment) => cluster::on_workers(query, &assignment),
            None => Ok(query),
        }
    }

    /// A plan of receipts, if workers can copy the rows of `query` for `target` themselves. They do
    /// not while they wait for models, for the run would hold a transaction all that time.
    pub(super) async fn copied_by_workers(
        &self,
        query: &Plan,
        target: &Arc<PostgresTarget>,
        attempt: &Attempt<'_>,
    ) -> Result<Option<Plan>> {
        let assignment = self
            .assigned(query, attempt)?
            .filter(|_| !calls_models(query) && !target.is_spread());
        let Some(assignment) = assignment else {
            return Ok(None);
        };
        let Some(plan) = cluster::spread(query)? else {
            return Ok(None);
        };
        match target
            .share(&attempt.run, &self.attached(target.database())?)
            .await
        {
            Ok(stage) => Ok(Some(ClusterExec::plan(
                plan,
                Assignment {
                    write: Some((Arc::clone(target), stage)),
                    ..assignment
                },
            ))),
            Err(error) => {
                self.events.notice(format!(
                    "the workers' rows go through this process, for want of a private table: {}",
                    error.message()
                ));
                Ok(None)
            }
        }
    }
}
