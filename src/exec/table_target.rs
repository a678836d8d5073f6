//! Settling how a planned write reaches its table, which depends on the rest of its run.

use std::sync::Arc;

use super::attempt::Attempt;
use crate::Result;
use crate::plan::may_use_database;
use crate::plan::physical::TableWrite;
use crate::postgres::write::{PostgresTarget, Search};
use crate::postgres::{Database, Transaction};
use crate::run::scan::SMALL_INPUT_BYTES;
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
    let search = searches_for_bad_rows(attempt, write).then(|| Search {
        checks_deferred: !is_used_later(attempt, &write.database),
    });
    Ok(Arc::new(write.with_input(target, claims_files, search)?))
}

/// Whether `write` is to look for the rows that the server refuses, which takes time even if there
/// are none. A run that can start over does so only after one has been refused.
fn searches_for_bad_rows(attempt: &Attempt<'_>, write: &TableWrite) -> bool {
    if attempt.can_start_over() {
        return attempt.is_second_look();
    }
    attempt.catalog.settings().max_rejects > 0 || write.input_bytes() < SMALL_INPUT_BYTES
}

/// Whether no other statement of the run has written to `database`, or may yet use it. Those would
/// not see the rows that other connections have written.
fn is_alone_on(attempt: &Attempt<'_>, database: &Database) -> bool {
    !is_used_later(attempt, database)
        && Transaction::find(&attempt.state.context.postgres, database).is_none()
}

/// Whether a later statement of the run may use `database`.
fn is_used_later(attempt: &Attempt<'_>, database: &Database) -> bool {
    let Some(later) = attempt.later else {
        return true;
    };
    let databases = &attempt.catalog.resources.databases;
    // One database may be attached under several names.
    let is_same = |name: &str| {
        databases
            .get(name)
            .is_some_and(|other| other.name == database.name)
    };
    later
        .iter()
        .any(|parsed| may_use_database(&parsed.statement, attempt.catalog, is_same))
}
