//! `pramen.sources`: each table's notes on its sources, with the name that it had.

use tokio_postgres::types::Type;

use crate::Result;
use crate::checkpoint::{Namesake, SourceNote};
use crate::postgres::connect::Connection;
use crate::sql::TableName;

/// Deletes the notes of dropped tables, after which their checkpoints may go too. They stay for 90
/// days, and for as long as a table has their name, unless that has started afresh.
const PRUNE: &str = "
DELETE FROM pramen.sources WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM pramen.sources old
    WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = target)
    AND (table_name = $1 OR noted_at < now() - interval '90 days' AND table_name NOT IN (
        SELECT concat('\"', replace(nspname, '\"', '\"\"'), '\".\"', \
            replace(relname, '\"', '\"\"'), '\"')
        FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace))
    FOR UPDATE SKIP LOCKED))";

/// The notes of `table` on those of `sources` that have one.
pub(crate) async fn notes(
    connection: &Connection,
    table: &TableName,
    sources: &[String],
) -> Result<Vec<SourceNote>> {
    let query = "SELECT source, table_name, statement FROM pramen.sources \
        WHERE target = to_regclass($1) AND source = ANY ($2)";
    let table = table.to_string();
    let rows = connection
        .rows(query, &[(&table, Type::TEXT), (&sources, Type::TEXT_ARRAY)])
        .await?;
    let read = |row: &tokio_postgres::Row| {
        Ok(SourceNote {
            source: row.try_get(0)?,
            table: row.try_get(1)?,
            statement: row.try_get(2)?,
        })
    };
    connection.check(rows.iter().map(read).collect())
}

/// Gives `table` the `note`. One that starts it afresh also lets go of dropped tables' notes.
pub(crate) async fn add_note(
    connection: &Connection,
    table: &TableName,
    note: &SourceNote,
) -> Result<()> {
    let statement = "INSERT INTO pramen.sources VALUES ($1::regclass, $2, $3, $4) \
        ON CONFLICT (target, source) DO UPDATE \
        SET table_name = excluded.table_name, statement = excluded.statement, noted_at = DEFAULT";
    let table = table.to_string();
    let values = [
        (&table as _, Type::TEXT),
        (&note.source as _, Type::TEXT),
        (&note.table as _, Type::TEXT),
        (&note.statement as _, Type::INT8),
    ];
    connection.rows(statement, &values).await?;
    if note.source == SourceNote::AFRESH {
        connection.rows(PRUNE, &[(&note.table, Type::TEXT)]).await?;
    }
    Ok(())
}

/// The other tables that have had the name of `table`, the latest first.
pub(crate) async fn namesakes(connection: &Connection, table: &TableName) -> Result<Vec<Namesake>> {
    let query = "SELECT target::oid, array_agg(source) FROM pramen.sources \
        WHERE target IS DISTINCT FROM to_regclass($1) \
        GROUP BY target HAVING bool_or(table_name = $1) ORDER BY max(noted_at) DESC";
    let table = table.to_string();
    let rows = connection.rows(query, &[(&table, Type::TEXT)]).await?;
    let read = |row: &tokio_postgres::Row| {
        let oid: u32 = row.try_get(0)?;
        Ok(Namesake {
            id: oid.to_string(),
            oid: Some(oid),
            sources: row.try_get(1)?,
        })
    };
    connection.check(rows.iter().map(read).collect())
}

/// Whether the role may read the notes. One that never loads files need not.
pub(crate) async fn may_read_notes(connection: &Connection) -> Result<bool> {
    let query = "SELECT has_schema_privilege(n.oid, 'USAGE') \
            AND has_table_privilege(c.oid, 'SELECT') \
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace \
        WHERE nspname = 'pramen' AND relname = 'sources'";
    Ok(connection.value(query, &[]).await?.unwrap_or(false))
}
