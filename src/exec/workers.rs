//! Which queries go to the workers in `pramen.workers`.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use pramen_udfs::calls_models;

use super::attempt::Attempt;
use crate::cluster::{Assignment, ClusterExec, parse_workers};
use crate::plan::physical::PhysicalQuery;
use crate::postgres::write::PostgresTarget;
use crate::{Error, Result, cluster};

/// What the workers need in order to run `query`; `None` if there are none.
fn assignment(attempt: &Attempt<'_>, query: &PhysicalQuery) -> Result<Option<Assignment>> {
    let settings = attempt.catalog.settings();
    let workers = parse_workers(&settings.workers.unwrap_or_default())?;
    if workers.is_empty() {
        return Ok(None);
    }
    let mut ledger = None;
    if calls_models(&query.plan) {
        let Some(name) = settings.ledger.filter(|name| !name.is_empty()) else {
            return Err(Error::invalid(
                "workers cannot share the ledger in the state folder, so they would buy answers \
                 again",
            )
            .with_help("keep it in an attached database: SET pramen.ledger = 'pg'"));
        };
        attempt.catalog.resources.database(&name)?;
        ledger = Some(name);
    }
    Ok(Some(Assignment {
        workers,
        history: Arc::clone(&attempt.state.workers),
        ledger,
        write: None,
    }))
}

/// Fails if the workers could not be given `query`.
pub(super) fn check(attempt: &Attempt<'_>, query: &PhysicalQuery) -> Result<()> {
    assignment(attempt, query).map(drop)
}

/// A query with the same rows, in which the workers do what they can.
pub(super) fn distribute(attempt: &Attempt<'_>, mut query: PhysicalQuery) -> Result<PhysicalQuery> {
    if let Some(assignment) = assignment(attempt, &query)? {
        query.plan = cluster::on_workers(query.plan, &assignment)?;
    }
    Ok(query)
}

/// A plan of receipts, if workers can copy the rows of `query` for `target` themselves. They do not
/// while they wait for models, because the run would hold a transaction all that time.
pub(super) async fn copy_on_workers(
    attempt: &Attempt<'_>,
    query: &PhysicalQuery,
    target: &Arc<PostgresTarget>,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let Some(assignment) = assignment(attempt, query)? else {
        return Ok(None);
    };
    if calls_models(&query.plan) || target.is_parallel() {
        return Ok(None);
    }
    let Some(plan) = cluster::spread(&query.plan)? else {
        return Ok(None);
    };
    let database = attempt.catalog.resources.database(target.database())?;
    match target
        .share(&attempt.state.context.postgres, &database)
        .await
    {
        Ok(stage) => {
            let write = Some((Arc::clone(target), stage));
            Ok(Some(ClusterExec::plan(
                plan,
                Assignment {
                    write,
                    ..assignment
                },
            )))
        }
        Err(error) => {
            attempt.run().events.notice(format!(
                "the workers' rows go through this process, for want of a private table: {}",
                error.message()
            ));
            Ok(None)
        }
    }
}
