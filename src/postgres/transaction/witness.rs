//! Learning afterwards, perhaps in another process, whether a run's lead has committed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::postgres::connect::{Connection, Database, database_identity};
use crate::postgres::store;
use crate::sql::quote::literal;
use crate::{Error, Result};

/// All that it takes to find a commit again. It is stored as JSON, so its fields are a stored
/// format.
#[derive(Serialize, Deserialize)]
struct Witness {
    /// The identity of the lead's database.
    database: String,
    run_id: Uuid,
    /// The run commits a row in `pramen.runs`, which is proof.
    has_row: bool,
    /// The server's number for the transaction, which is all there is without a row. A server that
    /// crashed may have given the number to a later transaction, so a run that did not commit can
    /// pass for one that did, but never the reverse.
    transaction_id: String,
}

/// The witness, as JSON, for the transaction that is open on `connection`.
pub(super) async fn record(connection: &Connection, run_id: Uuid, has_row: bool) -> Result<String> {
    let (database, transaction_id) = futures::try_join!(
        database_identity(connection),
        connection.value("SELECT pg_current_xact_id()::text", &[])
    )?;
    let witness = Witness {
        database,
        run_id,
        has_row,
        transaction_id: transaction_id.unwrap_or_default(),
    };
    serde_json::to_string(&witness).map_err(Error::internal)
}

/// Whether the transaction that `witness` names has committed. `None` if that cannot be told: it is
/// still open, or none of `databases` that can be reached is its own.
pub(crate) async fn has_committed(databases: &[Arc<Database>], witness: &str) -> Option<bool> {
    let witness: &Witness = &serde_json::from_str(witness).ok()?;
    let look_up = |connection: Arc<Connection>| async move {
        if database_identity(&connection).await? != witness.database {
            return Ok(None);
        }
        if witness.has_row {
            return store::fence(&connection, witness.run_id).await.map(Some);
        }
        // A number that the server has not reached was lost in a crash. One that it has forgotten
        // may have committed.
        let query = format!(
            "SELECT CASE WHEN id >= pg_current_xact_id() THEN false \
                 WHEN pg_xact_status(id) IS DISTINCT FROM 'in progress'
                THEN pg_xact_status(id) IS DISTINCT FROM 'aborted' END \
                    FROM (SELECT {}::xid8 AS id) own",
            literal(&witness.transaction_id)
        );
        connection.value(&query, &[]).await
    };
    for database in databases {
        if let Ok(Some(has_committed)) = database.with_connection(look_up).await {
            return Some(has_committed);
        }
    }
    None
}
