//! `INSERT OVERWRITE`: replace the rows, and keep the table with all that hangs on it.
//!
//! The table is truncated, and its plain indexes are dropped and built once over the new rows, all
//! in the run's transaction. Under row security, which `TRUNCATE` ignores, the rows are deleted
//! instead.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::copy::Copy;
use super::{Ending, PostgresTarget, Verb, Writer, append, ending};
use crate::postgres::catalog::{Kind, Table};
use crate::postgres::connection::Connection;
use crate::postgres::database::Database;
use crate::postgres::failure::is_statement_error;
use crate::postgres::locks::Access;
use crate::postgres::transaction::{PostgresRun, Transaction};
use crate::postgres::undo::Undoable;
use crate::sql::Binding;
use crate::sql::quote::joined;
use crate::value::name::listed;
use crate::{Error, Result};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Overwrite {
    pub(super) table: Arc<Table>,
    allows_empty: bool,
    /// The query reads this table, or perhaps does, through a view or a parent.
    may_read_target: bool,
}

#[derive(Deserialize)]
struct Index {
    drop: String,
    create: String,
}

/// The indexes that their definitions bring back whole: ours to drop, with nothing that depends on
/// them and no setting of their own. A table with deferred checks pending could not have them back.
const REBUILDABLE: &str = "
SELECT coalesce(json_agg(json_build_object(
    'drop', CASE WHEN k.oid IS NULL THEN format('DROP INDEX %s', indexrelid::regclass) ELSE \
     format('ALTER TABLE %s DROP CONSTRAINT %I', indrelid::regclass, conname) END,
    'create', concat(pg_get_indexdef(indexrelid), CASE WHEN k.oid IS NOT NULL THEN
        format('; ALTER TABLE %s ADD CONSTRAINT %I %s USING INDEX %I', indrelid::regclass, \
     conname, CASE contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END, relname) END)
) ORDER BY indexrelid), '[]')::text
FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indexrelid
LEFT JOIN pg_catalog.pg_constraint k ON conindid = indexrelid AND conrelid = indrelid AND contype \
     IN ('p', 'u')
WHERE indrelid = $1 AND indisvalid AND indimmediate AND NOT (indisreplident OR indisclustered OR \
     indisexclusion OR relispartition)
AND reltablespace = 0 AND current_setting('default_tablespace') = '' AND pg_has_role(relowner, \
     'USAGE') AND has_schema_privilege(relnamespace, 'CREATE')
AND NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = indrelid AND tgdeferrable)
AND NOT (indisprimary AND EXISTS (SELECT FROM pg_catalog.pg_publication))
AND NOT EXISTS (SELECT FROM pg_catalog.pg_description WHERE objoid IN (indexrelid, k.oid))
AND NOT EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = indexrelid AND attstattarget \
     >= 0)
AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE refclassid = 'pg_class'::regclass AND \
     refobjid = indexrelid)
AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE refclassid = 'pg_constraint'::regclass AND \
     refobjid = k.oid AND objid <> indexrelid)
AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE classid = 'pg_class'::regclass AND objid = \
     indexrelid AND deptype IN ('e', 'x'))";

/// Drops the indexes of an empty table that are quicker to build afterwards, and returns the SQL
/// that does.
pub(in crate::postgres) async fn drop_indexes(
    connection: &Connection,
    table: &Table,
) -> Result<String> {
    // A trigger may count on an index while the rows go in.
    if table.kind != Kind::Table || table.has_triggers {
        return Ok(String::new());
    }
    let indexes: Vec<Index> = connection
        .json(REBUILDABLE, &[(&table.oid, Type::OID)])
        .await?
        .unwrap_or_default();
    if indexes.is_empty() {
        return Ok(String::new());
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
        Ok(_) => Ok(create),
        Err(error) if is_statement_error(&error) => connection
            .run("ROLLBACK TO indexes; RELEASE indexes")
            .await
            .map(|_| String::new()),
        Err(error) => Err(connection.failure(&error)),
    }
}

impl PostgresTarget {
    pub(crate) fn overwrite(
        database: &str,
        table: Arc<Table>,
        binding: &Binding,
        rows: &Schema,
        allows_empty: bool,
        may_read_target: bool,
    ) -> Result<Self> {
        if !table.referenced_by.is_empty() {
            let error = Error::invalid(format!(
                "{} cannot be overwritten: foreign keys of {} refer to it",
                table.name.plain(database),
                listed(&table.referenced_by)
            ));
            return Err(
                error.with_help("use INSERT OR REPLACE, and DELETE the rows that should go")
            );
        }
        let encodings = binding.encodings(&table, rows)?;
        let name = table.name.clone();
        Ok(Self::new(
            database,
            name,
            encodings,
            Verb::Overwrite(Overwrite {
                table,
                allows_empty,
                may_read_target,
            }),
        ))
    }
}

impl Overwrite {
    fn truncates(&self) -> bool {
        matches!(self.table.kind, Kind::Table | Kind::Partitioned) && !self.table.has_row_security
    }

    /// Without a lock against writers, two overwrites that delete would both keep their rows.
    /// Readers need not wait while the old rows are saved for a rollback.
    pub(super) fn first_access(&self, run: &PostgresRun) -> Access {
        if self.truncates() && !Undoable::is_on(run) {
            Access::ExcludeAll
        } else {
            Access::ExcludeWriters
        }
    }

    /// A row that someone wrote between our reading and our truncating would be lost.
    pub(super) async fn before_reading(
        &self,
        run: &PostgresRun,
        database: &Arc<Database>,
    ) -> Result<()> {
        if self.may_read_target {
            self.table
                .lock(
                    &Transaction::of(run, database).await?.connection,
                    Access::ExcludeWriters,
                )
                .await?;
        }
        Ok(())
    }

    pub(super) async fn open(&self, writer: &Writer) -> Result<(Copy, Ending)> {
        let Self {
            table,
            allows_empty,
            ..
        } = self;
        let connection = &writer.transaction.connection;
        let truncates = self.truncates();
        if truncates && self.first_access(&writer.run) != Access::ExcludeAll {
            table.lock(connection, Access::ExcludeAll).await?;
        }
        connection.send(format!(
            "{} {}",
            if truncates { "TRUNCATE" } else { "DELETE FROM" },
            table.name
        ));
        let rebuild = if truncates {
            drop_indexes(connection, table).await?
        } else {
            String::new()
        };
        let (copy, end_append) = append::open(writer, Arc::clone(table), truncates).await?;
        let allows_empty = *allows_empty;
        let end = ending(async move |writer, copied| {
            if copied.sent == 0 && !allows_empty {
                return Err(Error::invalid(format!(
                    "the query has no rows, so this would empty {}",
                    writer.shown
                ))
                .with_help("if that is meant, SET pramen.allow_empty_overwrite = true"));
            }
            let rows = end_append(Arc::clone(&writer), copied).await?;
            if !rebuild.is_empty() {
                writer
                    .transaction
                    .connection
                    .with_memory(writer.transaction.execute(&rebuild))
                    .await?;
            }
            Ok(rows)
        });
        Ok((copy, end))
    }
}
