//! Giving a table the column [`STAMP`], which lets an append be undone without a copy of its rows.

use std::sync::Arc;

use tokio_postgres::types::Type;

use super::choice::obstacle;
use super::plan::{Precedent, precedent};
use crate::Result;
use crate::postgres::catalog::{STAMP, Table};
use crate::postgres::connect::{COMMIT, Connection, Database, READ_COMMITTED};
use crate::postgres::transaction::{PostgresRun, Transaction, Undoable};

/// A subscriber would stop at a column that it lacks, and a trigger may copy whole rows elsewhere.
const STAMPABLE: &str = "
SELECT c.oid::regclass::text FROM pg_catalog.pg_class c WHERE c.oid = $1 AND pg_has_role(relowner, \
                         'USAGE') AND reloftype = 0
AND NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE NOT tgisinternal AND c.oid IN (tgrelid, \
                         pg_partition_root(tgrelid)))
AND NOT EXISTS (SELECT FROM pg_catalog.pg_publication_tables p, format('%I.%I', schemaname, \
                         tablename) name
                WHERE to_regclass(name) = c.oid OR pg_partition_root(to_regclass(name)) = c.oid)";

/// Before an append: `table` with a column for the run's id, if it needs one and can have it.
pub(crate) async fn prepare_for_stamps(
    run: &PostgresRun,
    database: &Arc<Database>,
    table: Arc<Table>,
) -> Result<Arc<Table>> {
    let open = Transaction::find(run, database);
    let precedent = open.as_ref().map_or(Precedent::None, |open| {
        precedent(&open.steps.lock(), table.oid, table.root)
    });
    if !Undoable::is_on(run)
        || table.is_stamped
        || obstacle(&table).is_some()
        || precedent != Precedent::None
    {
        return Ok(table);
    }
    let (oid, is_apart) = (table.root, open.is_none());
    let add = |connection: Arc<Connection>| async move {
        let Some(root) = connection
            .value::<String>(STAMPABLE, &[(&oid, Type::OID)])
            .await?
        else {
            return Ok(false);
        };
        let add = format!("ALTER TABLE {root} ADD COLUMN IF NOT EXISTS {STAMP} uuid");
        if is_apart {
            connection.begin(READ_COMMITTED, "");
        }
        connection
            .run_in_short_tries(
                &add,
                &format!(
                    "a lock on {}.{root}, to add the column {STAMP}",
                    database.name
                ),
            )
            .await?;
        // If it can, it commits at once: its lock keeps even readers out.
        if is_apart {
            connection.run(COMMIT).await?;
        }
        Ok(true)
    };
    if !run.with_connection(database, add).await? {
        return Ok(table);
    }
    run.events.notice(format!(
        "added the column {STAMP} to {}, so that appends can be rolled back",
        table.name.plain(&database.name)
    ));
    Ok(database.table(run, &table.name).await?.unwrap_or(table))
}
