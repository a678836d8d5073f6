//! `pramen.runs`: whether each run committed. A run inserts its row in its own transaction, and
//! anyone in doubt inserts an `aborted` one. The primary key lets only one of them in, so both
//! agree.

use uuid::Uuid;

use super::schema::ensure;
use crate::Result;
use crate::postgres::connect::{COMMIT, Connection, READ_COMMITTED};
use crate::sql::quote::literal;

/// The statement by which a run records its own commit. It fails if a [`fence`] got there first.
pub(crate) fn record_commit(run_id: Uuid) -> String {
    format!(
        "INSERT INTO pramen.runs (run_id, status) VALUES ({}, 'committed')",
        literal(run_id)
    )
}

/// Whether the run has committed. If it has not, this makes sure that it never will: whichever row
/// gets in first stands. It waits for a commit that is under way. `connection` must be in no
/// transaction.
pub(crate) async fn fence(connection: &Connection, run_id: Uuid) -> Result<bool> {
    connection.begin(READ_COMMITTED, "SET LOCAL lock_timeout = '30s'");
    ensure(connection).await?;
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
