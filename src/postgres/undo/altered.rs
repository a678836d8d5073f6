//! Changing a table's columns for a write, and changing them back.

use std::sync::Arc;

use tokio_postgres::types::Type;

use super::choice::irreversible;
use super::record::{TURNED_OFF, push};
use super::rollback::Rollback;
use crate::postgres::catalog::{Access, Alteration, Table};
use crate::postgres::connect::Database;
use crate::postgres::store::{Act, Columns, Record, Step, Widened};
use crate::postgres::transaction::{PostgresRun, Transaction, Undoable};
use crate::sql::quote::Ident;
use crate::{Error, Result};

/// Makes `alteration` to `table` in the run's transaction, and records that as a step.
pub(crate) async fn alter(
    run: &PostgresRun,
    database: &Arc<Database>,
    table: &Table,
    alteration: &Alteration,
) -> Result<()> {
    let transaction = Transaction::of(run, database).await?;
    table
        .lock(&transaction.connection, Access::ExcludeAll)
        .await?;
    // Another run may have made the same change meanwhile.
    table.check_unchanged(&transaction.connection).await?;
    transaction
        .execute(&alteration.statement(&table.name))
        .await?;

    let record = match Undoable::is_on(run) {
        true => record_of(&transaction, table, alteration).await?,
        false => irreversible(TURNED_OFF),
    };
    let shown = table.name.plain(&database.name);
    let step = Step {
        root: table.root,
        ..Step::new(table.oid, shown, Act::Alter, record)
    };
    push(run, &transaction, step);
    Ok(())
}

/// The record of `alteration`, with the new types as the server prints them.
async fn record_of(
    transaction: &Transaction,
    table: &Table,
    alteration: &Alteration,
) -> Result<Record> {
    let now = Table::with_oid(&transaction.connection, table.oid).await?;
    let now = now.ok_or_else(|| Error::internal("a table that is locked is gone"))?;
    let mut added = Columns::new();
    for (name, _) in &alteration.added {
        added.push((name.clone(), now.column(name)?.sql_type.clone()));
    }
    let mut widened = Vec::new();
    for (old, _) in &alteration.widened {
        widened.push(Widened {
            name: old.name.clone(),
            from: old.sql_type.clone(),
            to: now.column(&old.name)?.sql_type.clone(),
        });
    }
    Ok(Record::Altered { added, widened })
}

impl Rollback<'_> {
    /// Drops the `added` columns of `table`, and narrows the `widened` ones. The run's own rows are
    /// undone by now, so any value that is in the way is a later one.
    pub(super) async fn revert(
        &mut self,
        step: &Step,
        table: &Table,
        added: &Columns,
        widened: &[Widened],
    ) -> Result<()> {
        let connection = self.connection;
        table.lock(connection, Access::ExcludeAll).await?;
        // A table cannot be altered while checks of its rows are pending.
        connection.run("SET CONSTRAINTS ALL IMMEDIATE").await?;
        let alter = format!("ALTER TABLE {}", table.name);
        for (name, sql_type) in added {
            let Ok(column) = table.column(name) else {
                continue;
            };
            let has_values = self
                .has_row(table, &format!("num_nulls({name}) = 0"))
                .await?;
            let is_used = self.is_used(table, name).await?;
            if has_values || is_used || column.sql_type != *sql_type {
                let name = name.as_str();
                self.conflict(
                    step,
                    format!("the column `{name}` that it added was changed or used since"),
                );
            }
            connection
                .run(&format!("{alter} DROP COLUMN {name}"))
                .await?;
        }
        for Widened { name, from, to } in widened {
            let Ok(column) = table.column(name) else {
                continue;
            };
            let would_change = format!("{name}::{from}::text COLLATE \"C\" <> {name}::text");
            // With force the column stays as it is, since its values have nowhere else to go.
            if column.sql_type != *to || self.has_row(table, &would_change).await? {
                let name = name.as_str();
                self.conflict(
                    step,
                    format!("the column `{name}` no longer fits into {from}"),
                );
                continue;
            }
            let collation = &column.collation;
            let narrow = format!("{alter} ALTER COLUMN {name} TYPE {from}{collation}");
            connection.run(&narrow).await?;
        }
        Ok(())
    }

    /// Whether an index, a constraint or any other object depends on the column `name` of `table`.
    async fn is_used(&self, table: &Table, name: &Ident) -> Result<bool> {
        let query = "SELECT true FROM pg_catalog.pg_depend JOIN pg_catalog.pg_attribute \
            ON attrelid = refobjid AND attnum = refobjsubid \
            WHERE refclassid = 'pg_class'::regclass AND refobjid = $1 AND attname = $2 LIMIT 1";
        let name = name.as_str();
        let parameters = [(&table.oid as _, Type::OID), (&name as _, Type::TEXT)];
        Ok(self
            .connection
            .value::<bool>(query, &parameters)
            .await?
            .is_some())
    }

    /// Whether a row of `table` meets `condition`, or makes it fail.
    async fn has_row(&self, table: &Table, condition: &str) -> Result<bool> {
        let query = format!("SELECT true FROM {} WHERE {condition} LIMIT 1", table.name);
        let search = self.connection.value::<bool>(&query, &[]);
        let found = self.connection.undone_if(Error::is_of_unknown_row, search);
        Ok(found.await? != Ok(None))
    }
}
