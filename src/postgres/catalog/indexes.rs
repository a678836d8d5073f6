//! Dropping an empty table's indexes before it is filled, to build each once afterwards. An
//! overwrite does this, and so does the rollback of one.

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::table::{Kind, Table};
use crate::Result;
use crate::postgres::connect::{Connection, is_statement_error};
use crate::sql::quote::joined;

/// The SQL that drops an index or its constraint, and the SQL that brings it back.
#[derive(Deserialize)]
struct Index {
    drop: String,
    create: String,
}

/// The indexes that their definitions bring back whole: ours to drop, with nothing that depends on
/// them and no setting of their own. A table with deferred checks pending could not have them back.
const REBUILDABLE: &str = "
SELECT coalesce(json_agg(json_build_object(
    'drop', CASE WHEN k.oid IS NULL THEN format('DROP INDEX %s', indexrelid::regclass) \
        ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', indrelid::regclass, conname) END,
    'create', concat(pg_get_indexdef(indexrelid), CASE WHEN k.oid IS NOT NULL THEN
        format('; ALTER TABLE %s ADD CONSTRAINT %I %s USING INDEX %I', indrelid::regclass, \
            conname, CASE contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END, relname) END)
) ORDER BY indexrelid), '[]')::text
FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indexrelid
LEFT JOIN pg_catalog.pg_constraint k ON conindid = indexrelid AND conrelid = indrelid \
    AND contype IN ('p', 'u')
WHERE indrelid = $1 AND indisvalid AND indimmediate \
    AND NOT (indisreplident OR indisclustered OR indisexclusion OR relispartition)
AND reltablespace = 0 AND current_setting('default_tablespace') = '' \
    AND pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'CREATE')
AND NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = indrelid AND tgdeferrable)
AND NOT (indisprimary AND EXISTS (SELECT FROM pg_catalog.pg_publication))
AND NOT EXISTS (SELECT FROM pg_catalog.pg_description WHERE objoid IN (indexrelid, k.oid))
AND NOT EXISTS (SELECT FROM pg_catalog.pg_attribute \
    WHERE attrelid = indexrelid AND attstattarget >= 0)
AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend \
    WHERE refclassid = 'pg_class'::regclass AND refobjid = indexrelid)
AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend \
    WHERE refclassid = 'pg_constraint'::regclass AND refobjid = k.oid AND objid <> indexrelid)
AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend \
    WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND deptype IN ('e', 'x'))";

/// Drops those indexes of an empty table that are quicker to build once it is filled. Returns the
/// SQL that builds them again, or `None` if none was dropped.
pub(crate) async fn drop_indexes(connection: &Connection, table: &Table) -> Result<Option<String>> {
    // A trigger may count on an index while the rows go in.
    if table.kind != Kind::Table || table.has_triggers {
        return Ok(None);
    }
    let indexes: Vec<Index> = connection
        .json(REBUILDABLE, &[(&table.oid, Type::OID)])
        .await?
        .unwrap_or_default();
    if indexes.is_empty() {
        return Ok(None);
    }
    let drop = joined(indexes.iter().map(|index| &index.drop), ";");
    let create = joined(indexes.iter().map(|index| &index.create), ";");
    // An extension such as TimescaleDB, or an event trigger, may refuse a step. Trying them all
    // costs little while the table is empty.
    match connection
        .try_run(&format!(
            "SAVEPOINT indexes; {drop}; {create}; {drop}; RELEASE indexes"
        ))
        .await
    {
        Ok(_) => Ok(Some(create)),
        Err(error) if is_statement_error(&error) => {
            connection
                .run("ROLLBACK TO indexes; RELEASE indexes")
                .await?;
            Ok(None)
        }
        Err(error) => Err(connection.failure(&error)),
    }
}
