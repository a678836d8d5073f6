//! Settling how a planned write reaches its table, which depends on the rest of its run.

use std::sync::Arc;

use super::attempt::Attempt;
use crate::Result;
use crate::plan::may_use_database;
use crate::plan::physical::TableWrite;
use crate::postgres::write::PostgresTarget;
use crate::postgres::{Database, Transaction};
use crate::sql::Verb;
use crate::write::Progress;

/// The target for `write`, which records `progress`.
pub(super) async fn target_of(
    attempt: &Attempt<'_>,
    write: &TableWrite,
    progress: Option<&Progress>,
) -> Result<Arc<PostgresTarget>> {
    let mut target = write.target()?;
    let connections = attempt.catalog.settings().connections.unwrap_or(1);
    // The race that an earlier attempt lost may have been between two of its own connections.
    if matches!(write.verb, Verb::Append(_)) && connections > 1 && !attempt.is_retry {
        write.database.check_can_prepare().await?;
        let parallel = if is_alone_on(attempt, &write.database) {
            target.parallelize(connections)
        } else {
            Err("it is not the run's only statement on its database")
        };
        if let Err(why) = parallel {
            attempt
                .run()
                .events
                .notice(format!("this append takes one connection, because {why}"));
        }
    }
    let claims_files = progress.is_some_and(|progress| !progress.claims.is_empty());
    Ok(Arc::new(write.with_input(target, claims_files)?))
}

/// Whether no other statement of the run has written to `database`, or may yet use it. Those would
/// not see the rows that other connections have written.
fn is_alone_on(attempt: &Attempt<'_>, database: &Database) -> bool {
    let Some(later) = attempt.later else {
        return false;
    };
    let databases = &attempt.catalog.resources.databases;
    // One database may be attached under several names.
    let is_same = |name: &str| {
        databases
            .get(name)
            .is_some_and(|other| other.name == database.name)
    };
    let is_used_later = later
        .iter()
        .any(|parsed| may_use_database(&parsed.statement, attempt.catalog, is_same));
    !is_used_later && Transaction::find(&attempt.state.context.postgres, database).is_none()
}
