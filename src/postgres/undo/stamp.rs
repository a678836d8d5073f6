//! Giving a table the column [`STAMP`], which lets an append be undone without a copy of its rows.

use std::sync::Arc;

use tokio_postgres::types::Type;

use super::choice::obstacle;
use super::plan::{Precedent, precedent};
use crate::Result;
use crate::postgres::catalog::{STAMP, Table};
use crate::postgres::connect::{COMMIT, Connection, Database, READ_COMMITTED};
use crate::postgres::transaction::{PostgresRun, Transaction, Undoable};

/// The name of the table `$1`, if the role can add a column to it without harm. A subscriber would
/// stop at a column that it lacks, and a trigger may copy whole rows elsewhere.
const STAMPABLE: &str = "
SELECT c.oid::regclass::text FROM pg_catalog.pg_class c \
    WHERE c.oid = $1 AND pg_has_role(relowner, 'USAGE') AND reloftype = 0
AND NOT EXISTS (SELECT FROM pg_catalog.pg_trigger \
    WHERE NOT tgisinternal AND c.oid IN (tgrelid, pg_partition_root(tgrelid)))
AND NOT EXISTS (SELECT FROM pg_catalog.pg_publication_tables p, \
    format('%I.%I', schemaname, tablename) name
                WHERE to_regclass(name) = c.oid OR pg_partition_root(to_regclass(name)) = c.oid)";

/// Before an append: adds the column [`STAMP`] to `table`, if it needs one and can have it. Returns
/// the table as it is then.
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
    let root = table.root;
    let is_outside_run = open.is_none();
    let add = |connection: Arc<Connection>| async move {
        add_stamp(&connection, root, is_outside_run).await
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

/// Adds the column to the table with the OID `root`, and returns whether that was safe to do. On a
/// connection that `is_outside_run` it commits at once, because its lock keeps even readers out.
async fn add_stamp(connection: &Connection, root: u32, is_outside_run: bool) -> Result<bool> {
    let name: Option<String> = connection.value(STAMPABLE, &[(&root, Type::OID)]).await?;
    let Some(name) = name else {
        return Ok(false);
    };
    if is_outside_run {
        connection.begin(READ_COMMITTED, "");
    }
    let add = format!("ALTER TABLE {name} ADD COLUMN IF NOT EXISTS {STAMP} uuid");
    let lock = format!(
        "a lock on {}.{name}, to add the column {STAMP}",
        connection.database_name()
    );
    connection.run_in_short_tries(&add, &lock).await?;
    if is_outside_run {
        connection.run(COMMIT).await?;
    }
    Ok(true)
}
