//! `pramen.runs`: whether each run committed. A run inserts its row in its own transaction, and
//! anyone in doubt inserts an `aborted` one. The primary key lets only one of them in, so both
//! agree.

use uuid::Uuid;

use super::schema::ensure;
use crate::Result;
use crate::postgres::connect::{COMMIT, Connection, READ_COMMITTED};
use crate::sql::quote::literal;

/// The statement by which a run decides for itself. It fails if recovery has decided first.
pub(crate) fn record_commit(run_id: Uuid) -> String {
    format!(
        "INSERT INTO pramen.runs (run_id, status) VALUES ({}, 'committed')",
        literal(run_id)
    )
}

/// Whether the run committed. If it has not yet, it never will: whichever row gets in first stands.
pub(crate) async fn fence(connection: &Connection, run_id: Uuid) -> Result<bool> {
    connection.begin(READ_COMMITTED, "SET LOCAL lock_timeout = '30s'");
    ensure(connection).await?;
    connection
        .run(&format!(
            "INSERT INTO pramen.runs (run_id, status) VALUES ({}, 'aborted') ON CONFLICT DO \
             NOTHING",
            literal(run_id)
        ))
        .await?;
    let committed = connection
        .value(
            &format!(
                "SELECT status <> 'aborted' FROM pramen.runs WHERE run_id = {}",
                literal(run_id)
            ),
            &[],
        )
        .await?;
    connection.run(COMMIT).await?;
    Ok(committed.unwrap_or(false))
}
