//! Looking after databases between jobs: recovery, the list of runs, and rollback.

use std::sync::Arc;

use crate::catalog::Resources;
use crate::exec::recover_exports;
use crate::postgres::{Database, PastRun, Recovered, Undone};
use crate::{Error, Result, postgres};

/// How to roll a run back.
#[derive(Debug, Clone, Copy, Default)]
pub struct RollbackOptions {
    /// Only say what would happen. The undo is carried out, and then not committed.
    pub dry_run: bool,
    /// Go past conflicts, and so lose the later changes to the run's rows.
    pub force: bool,
}

pub(super) async fn recover(resources: &Resources, addresses: &[String]) -> Result<Recovered> {
    let databases = databases(resources, addresses)?;
    let recovered = recover_transactions(&databases).await?;
    recover_exports(resources, &databases).await?;
    Ok(recovered)
}

pub(super) async fn runs(resources: &Resources, addresses: &[String]) -> Result<Vec<PastRun>> {
    postgres::undo::runs(&databases(resources, addresses)?).await
}

pub(super) async fn rollback(
    resources: &Resources,
    run_id: &str,
    addresses: &[String],
    options: RollbackOptions,
) -> Result<Undone> {
    let Ok(run_id) = run_id.trim().parse() else {
        return Err(Error::invalid("that is not the id of a run")
            .with_help("`pramen runs` lists them, and so does --report"));
    };
    let databases = databases(resources, addresses)?;
    if !options.dry_run {
        recover_transactions(&databases).await?;
    }
    postgres::undo::undo(&databases, run_id, options.dry_run, options.force).await
}

/// The databases at `addresses`; or else those that are attached or configured, or else
/// `$DATABASE_URL`.
fn databases(resources: &Resources, addresses: &[String]) -> Result<Vec<Arc<Database>>> {
    let reach = |address: &String| resources.databases.reach(address, &resources.events);
    if !addresses.is_empty() {
        return addresses.iter().map(reach).collect();
    }
    for (name, _) in resources.config.databases() {
        resources.database(name)?;
    }
    let attached = resources.databases.all();
    if !attached.is_empty() {
        return Ok(attached);
    }
    match std::env::var("DATABASE_URL") {
        Ok(address) => Ok(vec![reach(&address)?]),
        Err(_) => Err(Error::invalid("no database is given")
            .with_help("name one with --database, in pramen.yaml, or in DATABASE_URL")),
    }
}

async fn recover_transactions(databases: &[Arc<Database>]) -> Result<Recovered> {
    let mut recovered = Recovered::default();
    for database in databases {
        postgres::recover(database, databases, &mut recovered).await?;
    }
    Ok(recovered)
}
