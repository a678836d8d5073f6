//! Reading a [`Table`] from the server's catalog, in one round trip.

use std::collections::HashMap;

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::table::{Column, Kind, STAMP, Table};
use crate::Result;
use crate::postgres::connect::Connection;
use crate::postgres::types::CatalogType;
use crate::sql::TableName;
use crate::sql::quote::{list, literal};

/// What [`DESCRIBE`] returns.
#[derive(Deserialize)]
struct Description {
    table: Table,
    /// By OID, the types of its columns and those that they are built on.
    types: HashMap<u32, CatalogType>,
}

/// The query for the [`Description`] of the table named `$1`. It has no row if there is no such
/// table. `$used` and `$types` stand for [`USED_TYPES`] and [`TYPES`].
const DESCRIBE: &str = "
WITH RECURSIVE t AS (
    SELECT c.*, n.nspname FROM pg_catalog.pg_class c \
        JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = pg_catalog.to_regclass($1) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
), family AS (
    SELECT oid FROM t UNION SELECT inhrelid FROM pg_catalog.pg_inherits \
        JOIN family ON inhparent = family.oid
), a AS (
    SELECT a.* FROM pg_catalog.pg_attribute a \
        WHERE attrelid = (SELECT oid FROM t) AND attnum > 0 AND NOT attisdropped
), wanted AS (SELECT atttypid AS oid FROM a), $used
SELECT json_build_object('table', json_build_object(
    'oid', t.oid::int8, 'root', coalesce(pg_partition_root(t.oid)::oid, t.oid)::int8, \
        'name', json_build_object('schema', nspname, 'name', relname), 'kind', relkind,
    'columns', ARRAY(SELECT json_build_object(
        'name', attname, 'oid', atttypid::int8, 'modifier', atttypmod, 'dimensions', attndims,
        'sql_type', format_type(atttypid, atttypmod), \
            'unbounded_sql_type', format_type(atttypid, -1),
        'collation', CASE WHEN attcollation IN (0, 100) THEN '' \
            ELSE ' COLLATE ' || attcollation::regcollation END,
        'not_null', attnotnull, 'is_generated', attgenerated <> '', \
            'is_always_identity', attidentity = 'a',
        'default', CASE WHEN attidentity <> '' \
            THEN format('nextval(%L)', pg_get_serial_sequence(t.oid::regclass::text, attname))
            WHEN atthasdef THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_catalog.pg_attrdef \
                WHERE adrelid = t.oid AND adnum = attnum)
            ELSE (SELECT typdefault FROM pg_catalog.pg_type \
                WHERE oid = atttypid AND typtype = 'd') END,
        'sequence', CASE WHEN (atthasdef OR attidentity <> '') \
            AND has_column_privilege(t.oid, attnum, 'SELECT') THEN
            (SELECT s FROM pg_get_serial_sequence(t.oid::regclass::text, attname) s \
                WHERE has_sequence_privilege(s, 'SELECT, USAGE')) END
    ) FROM a ORDER BY attnum),
    'keys', ARRAY(SELECT json_build_object(
        'name', (SELECT relname FROM pg_catalog.pg_class WHERE oid = indexrelid), \
            'is_primary', indisprimary, 'is_immediate', indimmediate,
        'columns', ARRAY(SELECT attname FROM unnest(indkey[:indnkeyatts - 1]) \
            WITH ORDINALITY k (attnum, place) JOIN a USING (attnum) ORDER BY place)
    ) FROM pg_catalog.pg_index WHERE indrelid = t.oid AND indisunique AND indisvalid \
        AND indpred IS NULL AND indexprs IS NULL ORDER BY indexrelid),
    'pages', (SELECT coalesce(sum(pg_relation_size(oid)), 0)::int8 \
        / current_setting('block_size')::int FROM family),
    'has_children', (SELECT count(*) > 1 FROM family), \
        'has_row_security', row_security_active(t.oid), 'has_rules', relhasrules,
    'has_triggers', EXISTS (SELECT FROM pg_catalog.pg_trigger \
        WHERE tgrelid = ANY (ARRAY(TABLE family)) AND NOT tgisinternal),
    'has_insert_triggers', EXISTS (SELECT FROM pg_catalog.pg_trigger \
        WHERE tgrelid = ANY (ARRAY(TABLE family)) AND NOT tgisinternal AND tgtype & 7 = 7),
    'is_readable', has_table_privilege(t.oid, 'SELECT'),
    'may_truncate', has_table_privilege(t.oid, 'TRUNCATE'),
    'referenced_by', CASE WHEN relhastriggers THEN ARRAY(SELECT DISTINCT conrelid::regclass::text \
        FROM pg_catalog.pg_constraint
        WHERE confrelid = t.oid AND conrelid <> ALL (ARRAY(TABLE family)) ORDER BY 1) ELSE '{}' END,
    'references_itself', EXISTS (SELECT FROM pg_catalog.pg_constraint \
        WHERE conrelid = t.oid AND confrelid = t.oid)
), 'types', $types)::text FROM t";

/// A `WITH` query: the types in `wanted`, and those that they are built on.
const USED_TYPES: &str = "used AS (
    SELECT oid FROM wanted
    UNION SELECT (SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END \
        FROM pg_catalog.pg_type y WHERE y.oid = used.oid) FROM used
)";

/// The [`CatalogType`] of each of [`USED_TYPES`], as a JSON object.
const TYPES: &str = "(SELECT coalesce(json_object_agg(y.oid, json_build_object(
    'receive', coalesce((SELECT CASE WHEN prosrc = 'textrecv' THEN prosrc ELSE proname END \
        FROM pg_catalog.pg_proc WHERE oid = typreceive), ''),
    'base', typbasetype::int8, 'base_modifier', typtypmod, 'element', typelem::int8,
    'name', format_type(y.oid, NULL),
    'labels', CASE WHEN typtype = 'e' THEN ARRAY(SELECT enumlabel FROM pg_catalog.pg_enum \
        WHERE enumtypid = y.oid ORDER BY enumsortorder) END
)), '{}') FROM pg_catalog.pg_type y WHERE y.oid = ANY (ARRAY(TABLE used)))";

/// The columns that `query` gives. The server reads it, and does not run it.
pub(crate) async fn columns_of_query(connection: &Connection, query: &str) -> Result<Vec<Column>> {
    let statement = connection.check(connection.request(connection.client.prepare(query)).await)?;
    let mut columns: Vec<Column> = statement
        .columns()
        .iter()
        .map(|own| Column::of_result(own.name(), own.type_().oid(), own.type_modifier()))
        .collect();
    let oids = list(columns.iter().map(|column| column.oid));
    let types = format!(
        "WITH RECURSIVE wanted AS (SELECT unnest('{{{oids}}}'::oid[]) AS oid), {USED_TYPES} \
         SELECT {TYPES}::text"
    );
    let types = connection.json(&types, &[]).await?.unwrap_or_default();
    for column in &mut columns {
        column.resolve(&types);
    }
    Ok(columns)
}

impl Table {
    /// The table `name` as `connection` sees it, if there is one.
    pub(crate) async fn read(connection: &Connection, name: &TableName) -> Result<Option<Self>> {
        let description = connection.check(Self::try_read(connection, name).await)?;
        Self::parse(connection, description)
    }

    /// The table's description as JSON, with the driver's error for a caller that acts on its
    /// SQLSTATE. It waits for any lock that keeps readers out.
    pub(super) async fn try_read(
        connection: &Connection,
        name: &TableName,
    ) -> Result<Option<String>, tokio_postgres::Error> {
        let query = DESCRIBE
            .replacen("$used", USED_TYPES, 1)
            .replacen("$types", TYPES, 1)
            .replacen("$1", &literal(name), 1);
        connection.try_long_query(&query).await
    }

    /// The table that [`Self::try_read`] has described.
    pub(crate) fn parse(
        connection: &Connection,
        description: Option<String>,
    ) -> Result<Option<Self>> {
        let description: Option<Description> = connection.parse_json(description)?;
        let Some(Description { mut table, types }) = description else {
            return Ok(None);
        };
        for column in &mut table.columns {
            column.resolve(&types);
        }
        let is_stamp =
            |column: &Column| column.name.as_str() == STAMP && column.has_type(&[Type::UUID]);
        if let Some(index) = table.columns.iter().position(is_stamp) {
            table.columns.remove(index);
            table.is_stamped = matches!(table.kind, Kind::Table | Kind::Partitioned);
        }
        Ok(Some(table))
    }

    /// The table with this OID, whatever it is called by now.
    pub(crate) async fn with_oid(connection: &Connection, oid: u32) -> Result<Option<Self>> {
        let query = "SELECT json_build_object('schema', nspname, 'name', relname)::text
            FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace \
                WHERE c.oid = $1";
        match connection.json(query, &[(&oid, Type::OID)]).await? {
            Some(name) => Self::read(connection, &name).await,
            None => Ok(None),
        }
    }
}
