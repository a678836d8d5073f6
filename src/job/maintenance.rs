//! Looking after databases between jobs: recovery, the list of runs, and rollback.

use std::sync::Arc;

use super::Session;
use crate::postgres::{Database, PastRun, Recovered, Undone};
use crate::sql::secrets::redact;
use crate::{Error, Result, postgres};

/// How to roll a run back.
#[derive(Debug, Clone, Copy, Default)]
pub struct RollbackOptions {
    /// Only say what would happen. The undo is carried out, and then not committed.
    pub dry_run: bool,
    /// Go past conflicts, and so lose the later changes to the run's rows.
    pub force: bool,
}

impl Session {
    /// The databases at `addresses`; or else those that are attached or configured, or else
    /// `$DATABASE_URL`.
    fn maintained(&self, addresses: &[String]) -> Result<Vec<Arc<Database>>> {
        let reach = |address: &String| self.databases.reach(address, &self.events);
        if !addresses.is_empty() {
            return addresses.iter().map(reach).collect();
        }
        self.config
            .databases()
            .try_for_each(|(name, _)| self.database(name).map(drop))?;
        match (self.databases.all(), std::env::var("DATABASE_URL")) {
            (all, _) if !all.is_empty() => Ok(all),
            (_, Ok(address)) => Ok(vec![reach(&address)?]),
            _ => Err(Error::invalid("no database is given")
                .with_help("name one with --database, in pramen.yaml, or in DATABASE_URL")),
        }
    }

    /// Finishes what crashed runs left in the databases at `addresses`, or else in the session's,
    /// and publishes the files that they had yet to.
    pub async fn recover(&self, addresses: &[String]) -> Result<Recovered> {
        redacted(async {
            let databases = &self.maintained(addresses)?;
            let recovered = recover(databases).await?;
            self.recover_exports(databases).await.map(|_| recovered)
        })
        .await
    }

    /// The runs that those databases know of, newest first.
    pub async fn runs(&self, addresses: &[String]) -> Result<Vec<PastRun>> {
        redacted(async { postgres::undo::runs(&self.maintained(addresses)?).await }).await
    }

    /// Undoes a run in those databases, in one transaction on each. With a conflict it fails, and
    /// changes nothing.
    pub async fn rollback(
        &self,
        run_id: &str,
        addresses: &[String],
        options: RollbackOptions,
    ) -> Result<Undone> {
        let unknown = |_| {
            Error::invalid("that is not the id of a run")
                .with_help("`pramen runs` lists them, and so does --report")
        };
        let run_id = run_id.trim().parse().map_err(unknown)?;
        redacted(async {
            let databases = &self.maintained(addresses)?;
            if !options.dry_run {
                recover(databases).await?;
            }
            postgres::undo::undo(databases, run_id, options.dry_run, options.force).await
        })
        .await
    }
}

async fn recover(databases: &[Arc<Database>]) -> Result<Recovered> {
    let mut recovered = Recovered::default();
    for database in databases {
        postgres::recover(database, databases, &mut recovered).await?;
    }
    Ok(recovered)
}

async fn redacted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    work.await.map_err(|error| error.map_text(redact))
}
