//! `INSERT OVERWRITE`: replace the rows, and keep the table with all that hangs on it.
//!
//! The table is truncated, and its plain indexes are dropped and built once over the new rows, all
//! in the run's transaction. Under row security, which `TRUNCATE` ignores, the rows are deleted
//! instead.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;

use super::copy::CopyIn;
use super::writer::{Finalizer, Writer, finalizer};
use super::{PostgresTarget, Verb, append};
use crate::postgres::catalog::{Access, Kind, Table, drop_indexes};
use crate::postgres::connect::Database;
use crate::postgres::transaction::{PostgresRun, Transaction, Undoable};
use crate::sql::Binding;
use crate::value::name::listed;
use crate::{Error, Result};

/// A planned overwrite.
#[derive(Debug)]
pub(super) struct Overwrite {
    pub(super) table: Arc<Table>,
    /// A query with no rows may empty the table. Otherwise that is an error.
    allows_empty: bool,
    /// The query reads this table, or perhaps does, through a view or a parent.
    may_read_target: bool,
}

impl PostgresTarget {
    /// Plans to replace the rows of `table` with `rows`.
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
        let overwrite = Overwrite {
            table,
            allows_empty,
            may_read_target,
        };
        if overwrite.truncates() {
            overwrite.table.check_may_truncate(database)?;
        }
        Ok(Self::new(
            database,
            name,
            encodings,
            Verb::Overwrite(overwrite),
        ))
    }
}

impl Overwrite {
    /// Whether the old rows go by `TRUNCATE`, rather than by `DELETE`.
    fn truncates(&self) -> bool {
        matches!(self.table.kind, Kind::Table | Kind::Partitioned) && !self.table.has_row_security
    }

    /// The lock to take first. Writers are always kept out, or two overwrites that delete would
    /// both keep their rows. Readers need not wait while the old rows are saved for a rollback.
    pub(super) fn first_access(&self, run: &PostgresRun) -> Access {
        if self.truncates() && !Undoable::is_on(run) {
            Access::ExcludeAll
        } else {
            Access::ExcludeWriters
        }
    }

    /// Locks writers out before the query starts, if it may read the table. A row that someone
    /// wrote between our reading and our truncating would be lost.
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

    /// Empties the table and starts the `COPY`.
    pub(super) async fn open(&self, writer: &Writer) -> Result<(CopyIn, Finalizer)> {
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
        // Bad rows are found by the unique indexes.
        let rebuild = if truncates && writer.search.is_none() {
            drop_indexes(connection, table).await?
        } else {
            None
        };
        let (copy, end_append) = append::open(writer, Arc::clone(table), truncates).await?;
        let allows_empty = *allows_empty;
        let end = finalizer(async move |writer, copied| {
            let counts = end_append(Arc::clone(&writer), copied).await?;
            // Rows that were sent may have been set aside since.
            if counts.written() + counts.unchanged == 0 && !allows_empty {
                return Err(Error::invalid(format!(
                    "the query has no rows, so this would empty {}",
                    writer.shown
                ))
                .with_help("if that is meant, SET pramen.allow_empty_overwrite = true"));
            }
            if let Some(rebuild) = rebuild {
                writer
                    .transaction
                    .connection
                    .with_memory(writer.transaction.execute(&rebuild))
                    .await?;
            }
            Ok(counts)
        });
        Ok((copy, end))
    }
}
