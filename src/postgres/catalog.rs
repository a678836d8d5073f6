//! What the server knows about a table, in one round trip.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::connection::Connection;
use super::database::Database;
use super::types::{CatalogType, PgType};
use super::undo::STAMP;
use crate::postgres::transaction::PostgresRun;
use crate::sql::TableName;
use crate::sql::quote::{Ident, literal};
use crate::{Error, Result};

/// The table that a statement writes. It has an alias only if the user gave one: an alias hides the
/// table's own name, so that `schema.table.column` would no longer mean it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct TargetName {
    pub(super) table: TableName,
    pub(super) alias: Option<Ident>,
}

impl TargetName {
    /// What stands before the names of its columns.
    pub(super) fn qualifier(&self) -> &Ident {
        self.alias.as_ref().unwrap_or(&self.table.name)
    }
}

impl fmt::Display for TargetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table.fmt(f)?;
        self.alias
            .iter()
            .try_for_each(|alias| write!(f, " AS {alias}"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    #[serde(rename = "r")]
    Table,
    #[serde(rename = "p")]
    Partitioned,
    #[serde(rename = "v")]
    View,
    #[serde(rename = "m")]
    MaterializedView,
    #[serde(rename = "f")]
    Foreign,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) name: Ident,
    #[serde(default = "unresolved")]
    pub(crate) pg_type: PgType,
    oid: u32,
    modifier: i32,
    /// Of an array, as it was declared.
    dimensions: i32,
    /// Its type in SQL, such as `character varying(8)`.
    pub(crate) sql_type: String,
    /// The same without a modifier, to which a cast never cuts a value short.
    pub(super) unbounded_sql_type: String,
    /// A `COLLATE` clause, or nothing.
    pub(super) collation: String,
    pub(crate) not_null: bool,
    pub(super) is_generated: bool,
    /// `GENERATED ALWAYS AS IDENTITY`, which no update may set.
    pub(super) is_always_identity: bool,
    /// The SQL for its value in a row that is given none.
    pub(super) default: Option<String>,
    /// The sequence behind its default, if we may read both.
    pub(super) sequence: Option<String>,
}

impl Column {
    /// The type that it is read as. An array that is no list comes as its text.
    pub(super) fn read_type(&self) -> PgType {
        match &self.pg_type {
            PgType::Array(_, element)
                if self.dimensions > 1 || matches!(**element, PgType::Array(..)) =>
            {
                PgType::Other
            }
            other => other.clone(),
        }
    }
}

fn unresolved() -> PgType {
    PgType::Other
}

/// A unique index over plain columns and all rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(super) name: Ident,
    pub(super) columns: Vec<Ident>,
    pub(super) is_primary: bool,
    /// It is not deferrable.
    pub(super) is_immediate: bool,
}

impl Key {
    /// Whether it has just these columns, in any order.
    pub(super) fn is_on(&self, columns: &[Ident]) -> bool {
        self.columns.iter().all(|column| columns.contains(column))
            && columns.iter().all(|column| self.columns.contains(column))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table {
    pub(crate) oid: u32,
    /// The topmost table of which it is a partition, or else itself.
    pub(super) root: u32,
    /// With its schema.
    pub(crate) name: TableName,
    pub(super) kind: Kind,
    pub(crate) columns: Vec<Column>,
    pub(super) keys: Vec<Key>,
    /// Pages, with those of its partitions.
    pub(super) pages: u64,
    pub(super) has_children: bool,
    pub(super) has_row_security: bool,
    pub(super) has_rules: bool,
    /// Its own or its partitions', other than those behind constraints.
    pub(super) has_triggers: bool,
    /// Some of those run before each row is inserted, and so may change it or send it elsewhere.
    pub(super) has_insert_triggers: bool,
    /// The role may read the whole table, and not only some of its columns.
    pub(super) is_readable: bool,
    /// The tables whose foreign keys point at it.
    pub(super) referenced_by: Vec<String>,
    pub(super) references_itself: bool,
    /// It has the column for runs' ids, which is not among `columns`.
    #[serde(default)]
    pub(super) is_stamped: bool,
}

#[derive(Deserialize)]
struct Description {
    table: Table,
    types: HashMap<u32, CatalogType>,
}

const DESCRIBE: &str = "
WITH RECURSIVE t AS (
    SELECT c.*, n.nspname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = \
                        c.relnamespace
    WHERE c.oid = pg_catalog.to_regclass($1) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
), family AS (
    SELECT oid FROM t UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = \
                        family.oid
), a AS (
    SELECT a.* FROM pg_catalog.pg_attribute a WHERE attrelid = (SELECT oid FROM t) AND attnum > 0 \
                        AND NOT attisdropped
), used AS (
    SELECT atttypid AS oid FROM a
    UNION SELECT (SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END FROM \
                        pg_catalog.pg_type y WHERE y.oid = used.oid) FROM used
)
SELECT json_build_object('table', json_build_object(
    'oid', t.oid::int8, 'root', coalesce(pg_partition_root(t.oid)::oid, t.oid)::int8, 'name', \
                        json_build_object('schema', nspname, 'name', relname), 'kind', relkind,
    'columns', ARRAY(SELECT json_build_object(
        'name', attname, 'oid', atttypid::int8, 'modifier', atttypmod, 'dimensions', attndims,
        'sql_type', format_type(atttypid, atttypmod), 'unbounded_sql_type', format_type(atttypid, \
                        -1),
        'collation', CASE WHEN attcollation IN (0, 100) THEN '' ELSE ' COLLATE ' || \
                        attcollation::regcollation END,
        'not_null', attnotnull, 'is_generated', attgenerated <> '', 'is_always_identity', \
                        attidentity = 'a',
        'default', CASE WHEN attidentity <> '' THEN format('nextval(%L)', \
                        pg_get_serial_sequence(t.oid::regclass::text, attname))
            WHEN atthasdef THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_catalog.pg_attrdef \
                        WHERE adrelid = t.oid AND adnum = attnum)
            ELSE (SELECT typdefault FROM pg_catalog.pg_type WHERE oid = atttypid AND typtype = \
                        'd') END,
        'sequence', CASE WHEN (atthasdef OR attidentity <> '') AND has_column_privilege(t.oid, \
                        attnum, 'SELECT') THEN
            (SELECT s FROM pg_get_serial_sequence(t.oid::regclass::text, attname) s WHERE \
                        has_sequence_privilege(s, 'SELECT, USAGE')) END
    ) FROM a ORDER BY attnum),
    'keys', ARRAY(SELECT json_build_object(
        'name', (SELECT relname FROM pg_catalog.pg_class WHERE oid = indexrelid), 'is_primary', \
                        indisprimary, 'is_immediate', indimmediate,
        'columns', ARRAY(SELECT attname FROM unnest(indkey[:indnkeyatts - 1]) WITH ORDINALITY k \
                        (attnum, place) JOIN a USING (attnum) ORDER BY place)
    ) FROM pg_catalog.pg_index WHERE indrelid = t.oid AND indisunique AND indisvalid AND indpred \
                        IS NULL AND indexprs IS NULL ORDER BY indexrelid),
    'pages', (SELECT coalesce(sum(pg_relation_size(oid)), 0)::int8 / \
                        current_setting('block_size')::int FROM family),
    'has_children', (SELECT count(*) > 1 FROM family), 'has_row_security', \
                        row_security_active(t.oid), 'has_rules', relhasrules,
    'has_triggers', EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = ANY (ARRAY(TABLE \
                        family)) AND NOT tgisinternal),
    'has_insert_triggers', EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = ANY \
                        (ARRAY(TABLE family)) AND NOT tgisinternal AND tgtype & 7 = 7),
    'is_readable', has_table_privilege(t.oid, 'SELECT'),
    'referenced_by', CASE WHEN relhastriggers THEN ARRAY(SELECT DISTINCT conrelid::regclass::text \
                        FROM pg_catalog.pg_constraint
        WHERE confrelid = t.oid AND conrelid <> ALL (ARRAY(TABLE family)) ORDER BY 1) ELSE '{}' \
                        END,
    'references_itself', EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE conrelid = t.oid AND \
                        confrelid = t.oid)
), 'types', (SELECT coalesce(json_object_agg(y.oid, json_build_object(
    'receive', coalesce((SELECT CASE WHEN prosrc = 'textrecv' THEN prosrc ELSE proname END FROM \
                        pg_catalog.pg_proc WHERE oid = typreceive), ''),
    'base', typbasetype::int8, 'base_modifier', typtypmod, 'element', typelem::int8,
    'labels', CASE WHEN typtype = 'e' THEN ARRAY(SELECT enumlabel FROM pg_catalog.pg_enum WHERE \
                        enumtypid = y.oid) END
)), '{}') FROM pg_catalog.pg_type y WHERE y.oid = ANY (ARRAY(TABLE used))))::text FROM t";

impl Table {
    pub(super) async fn read(connection: &Connection, name: &TableName) -> Result<Option<Self>> {
        Self::parse(
            connection,
            connection.check(Self::try_read(connection, name).await)?,
        )
    }

    /// The table's description. It waits for any lock that keeps readers out.
    pub(super) async fn try_read(
        connection: &Connection,
        name: &TableName,
    ) -> Result<Option<String>, tokio_postgres::Error> {
        connection
            .try_long_query(&DESCRIBE.replacen("$1", &literal(name), 1))
            .await
    }

    pub(super) fn parse(
        connection: &Connection,
        description: Option<String>,
    ) -> Result<Option<Self>> {
        let description: Option<Description> = connection.parse_json(description)?;
        Ok(description.map(|Description { mut table, types }| {
            table.columns.iter_mut().for_each(|column| {
                column.pg_type = PgType::resolve(column.oid, column.modifier, &types)
            });
            let stamp = table.columns.extract_if(.., |column| {
                column.name.as_str() == STAMP && column.sql_type == "uuid"
            });
            table.is_stamped =
                stamp.count() > 0 && matches!(table.kind, Kind::Table | Kind::Partitioned);
            table
        }))
    }

    pub(super) async fn with_oid(connection: &Connection, oid: u32) -> Result<Option<Self>> {
        let query = "SELECT json_build_object('schema', nspname, 'name', relname)::text
            FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace \
                     WHERE c.oid = $1";
        match connection.json(query, &[(&oid, Type::OID)]).await? {
            Some(name) => Self::read(connection, &name).await,
            None => Ok(None),
        }
    }

    /// Every column's name and type, with the one for runs' ids.
    pub(super) fn stored_columns(&self) -> Vec<(Ident, String)> {
        let own = self
            .columns
            .iter()
            .map(|column| (column.name.clone(), column.sql_type.clone()));
        own.chain(
            self.is_stamped
                .then(|| (Ident::new(STAMP), "uuid".to_owned())),
        )
        .collect()
    }

    pub(crate) fn column(&self, name: &Ident) -> Result<&Column> {
        self.columns
            .iter()
            .find(|column| column.name == *name)
            .ok_or_else(|| self.no_column(name.as_str()))
    }

    pub(super) fn no_column(&self, name: &str) -> Error {
        let names =
            crate::value::name::listed(self.columns.iter().map(|column| column.name.as_str()));
        Error::invalid(format!(
            "table `{}` has no column {}",
            self.name.name.as_str(),
            pramen_core::error::shown(name)
        ))
        .with_help(format!("its columns are {names}"))
        .about(name, self.columns.iter().map(|column| column.name.as_str()))
    }

    pub(crate) fn is_in_primary_key(&self, column: &Column) -> bool {
        self.keys
            .iter()
            .any(|key| key.is_primary && key.columns.contains(&column.name))
    }

    /// Whether `COPY` into it does what `INSERT` would.
    pub(super) fn takes_copy(&self) -> bool {
        self.kind != Kind::View && !self.has_row_security && !self.has_rules
    }
}

impl Database {
    /// The table as `run` sees it.
    pub(crate) async fn table(
        &self,
        run: &PostgresRun,
        name: &TableName,
    ) -> Result<Option<Arc<Table>>> {
        self.within(run, |connection| async move {
            Ok(Table::read(&connection, name).await?.map(Arc::new))
        })
        .await
    }

    /// The tables that the user may use, but for partitions and the server's and pramen's own.
    pub(crate) async fn tables(&self, run: &PostgresRun) -> Result<Vec<(TableName, Kind)>> {
        const QUERY: &str = r"SELECT json_agg(json_build_array(json_build_object('schema', nspname, 'name', relname), relkind) ORDER BY nspname, relname)::text
            FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
            WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND has_schema_privilege(n.oid, 'USAGE')
            AND nspname !~ '^(pg_|information_schema$)' AND relname !~ '^_pramen_' AND (nspname <> 'pramen' OR relname = 'rejects')
            HAVING count(*) > 0";
        self.within(run, |connection| async move {
            Ok(connection.json(QUERY, &[]).await?.unwrap_or_default())
        })
        .await
    }

    /// For a dry run: the table as it would be after `definitions`, which are run and rolled back
    /// at once.
    pub(crate) async fn table_after(
        &self,
        definitions: &[String],
        name: &TableName,
    ) -> Result<Option<Arc<Table>>> {
        self.apart(|connection| async move {
            connection
                .run(&format!(
                    "BEGIN; SET LOCAL lock_timeout = '1s'; SET LOCAL statement_timeout = '5s'; {}",
                    definitions.join(";\n")
                ))
                .await?;
            let table = Table::read(&connection, name).await?;
            connection.run("ROLLBACK").await?;
            Ok(table.map(Arc::new))
        })
        .await
    }

    pub(crate) async fn has_schema(&self, run: &PostgresRun, schema: &Ident) -> Result<bool> {
        self.within(run, |connection| async move {
            has_schema(&connection, schema).await
        })
        .await
    }

    /// The schema that a new table goes in when its name has none.
    pub(crate) async fn current_schema(&self, run: &PostgresRun) -> Result<Option<Ident>> {
        self.within(run, |connection| async move {
            Ok(connection
                .value::<String>("SELECT current_schema()::text", &[])
                .await?
                .as_deref()
                .map(Ident::new))
        })
        .await
    }

    pub(crate) async fn identity(&self, run: &PostgresRun) -> Result<String> {
        self.within(run, |connection| async move {
            super::database::identity(&connection).await
        })
        .await
    }
}

async fn has_schema(connection: &Connection, schema: &Ident) -> Result<bool> {
    let query = "SELECT true FROM pg_catalog.pg_namespace WHERE nspname = $1";
    Ok(connection
        .value(query, &[(&schema.as_str(), Type::TEXT)])
        .await?
        .unwrap_or(false))
}
