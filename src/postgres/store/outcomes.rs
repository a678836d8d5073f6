//! `pramen.runs`: whether each run committed. A run inserts its row in its own transaction, and
//! anyone in doubt inserts an `aborted` one. The primary key lets only one of them in, so both
//! agree.

use uuid::Uuid;

use super::schema::ensure;
use crate::postgres::connect::{COMMIT, Connection, READ_COMMITTED};
use crate::sql::quote::literal;
use crate::{Error, Result};

/// How long a run's row is kept, if nothing but the run itself can have to ask for it.
const RETENTION_DAYS: u64 = 7;
/// How long it is kept if a prepared transaction or an export may wait for it.
const AWAITED_RETENTION_DAYS: u64 = 400;
/// One commit deletes no more old rows than this.
const MAX_PRUNED_ROWS: usize = 10_000;

/// The statement by which a run records its own commit. It fails if a [`fence`] got there first.
pub(crate) fn record_commit(run_id: Uuid, summary: Option<&str>) -> String {
    insertion(run_id, summary, "", "")
}

/// The statement that inserts the run's row, with any more `columns` and their `values`. A schema
/// that has not been migrated has no place for the `summary`.
fn insertion(run_id: Uuid, summary: Option<&str>, columns: &str, values: &str) -> String {
    let insert = format!("INSERT INTO pramen.runs (run_id, status{columns}");
    let values = format!("VALUES ({}, 'committed'{values}", literal(run_id));
    let Some(summary) = summary else {
        return format!("{insert}) {values})");
    };
    let block = format!(
        "BEGIN {insert}, summary) {values}, {}); \
         EXCEPTION WHEN undefined_column THEN {insert}) {values}); END",
        literal(summary)
    );
    format!("DO {}", literal(block))
}

/// Like [`record_commit`], and deletes the rows that have outlived their use, if the role may.
pub(crate) fn record_routine_commit(
    run_id: Uuid,
    summary: Option<&str>,
    is_awaited: bool,
) -> String {
    format!(
        "DO $$ BEGIN DELETE FROM pramen.runs WHERE ctid = ANY (ARRAY(SELECT ctid FROM pramen.runs \
            WHERE NOT is_awaited AND decided_at < now() - interval '{RETENTION_DAYS} days' \
            OR is_awaited AND decided_at < now() - interval '{AWAITED_RETENTION_DAYS} days' \
            LIMIT {MAX_PRUNED_ROWS} FOR UPDATE SKIP LOCKED)); \
         EXCEPTION WHEN insufficient_privilege THEN END $$; {}",
        insertion(run_id, summary, ", is_awaited", &format!(", {is_awaited}"))
    )
}

/// Fails for a run that has no row, and is so old that one may have been deleted.
async fn check_not_forgotten(connection: &Connection, run_id: Uuid) -> Result<()> {
    let Some((started, _)) = run_id.get_timestamp().map(|time| time.to_unix()) else {
        return Ok(());
    };
    let query = format!(
        "SELECT to_timestamp({started}) < now() - interval '{AWAITED_RETENTION_DAYS} days' \
         AND NOT EXISTS (SELECT FROM pramen.runs WHERE run_id = {})",
        literal(run_id)
    );
    if connection.value(&query, &[]).await? != Some(true) {
        return Ok(());
    }
    let message = format!("run {run_id} is too old for pramen.runs to say whether it committed");
    Err(Error::invalid(message).with_help(format!(
        "look at its tables, and then insert ('{run_id}', 'committed') or ('{run_id}', 'aborted') \
         into pramen.runs"
    )))
}

/// Whether the run has committed. If it has not, this makes sure that it never will: whichever row
/// gets in first stands. It waits for a commit that is under way. `connection` must be in no
/// transaction.
pub(crate) async fn fence(connection: &Connection, run_id: Uuid) -> Result<bool> {
    connection.begin(READ_COMMITTED, "SET LOCAL lock_timeout = '30s'");
    ensure(connection).await?;
    check_not_forgotten(connection, run_id).await?;
    let run_id = literal(run_id);
    let abort = format!(
        "INSERT INTO pramen.runs (run_id, status) VALUES ({run_id}, 'aborted') \
         ON CONFLICT DO NOTHING"
    );
    connection.run(&abort).await?;
    let outcome = format!("SELECT status <> 'aborted' FROM pramen.runs WHERE run_id = {run_id}");
    let committed = connection.value(&outcome, &[]).await?;
    connection.run(COMMIT).await?;
    Ok(committed.unwrap_or(false))
}
