//! The state of a rollback in one database, and the checks that all its actions share.

use std::collections::HashMap;

use uuid::Uuid;

use crate::postgres::catalog::{STAMP, Table};
use crate::postgres::connect::Connection;
use crate::postgres::store::{Columns, Step};
use crate::run::counted;
use crate::sql::quote::Ident;
use crate::{Error, Result};

/// The rollback of one run in one database, within a transaction that is open on `connection`.
pub(super) struct Rollback<'a> {
    pub(super) connection: &'a Connection,
    /// The run that is being rolled back.
    pub(super) run_id: Uuid,
    /// The later changes that would be lost, in words, from all of the run's databases.
    pub(super) conflicts: &'a mut Vec<String>,
    /// The appended rows that were deleted so far, by the OID of their table.
    pub(super) unstamped: HashMap<u32, Unstamped>,
}

/// The rows that a rollback has deleted from one table so far because they carry the run's id.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Unstamped {
    pub(super) rows: u64,
    pub(super) sum_of_hashes: i128,
    /// Some have a value in a column that was added since.
    pub(super) has_later_values: bool,
}

impl Rollback<'_> {
    /// Notes that undoing `step` would lose a later change. The rollback goes on, to find them all.
    pub(super) fn conflict(&mut self, step: &Step, what: impl std::fmt::Display) {
        self.conflicts.push(format!("{}: {what}", step.table));
    }

    /// Fails if `from`, the end of a query, has any rows. They are those that the table's triggers
    /// kept the last statement from changing, so a table without triggers is not asked.
    pub(super) async fn check_none_left(
        &self,
        step: &Step,
        table: &Table,
        from: &str,
    ) -> Result<()> {
        if !table.has_triggers {
            return Ok(());
        }
        let rows: Option<i64> = self
            .connection
            .value(&format!("SELECT count(*) FROM {from}"), &[])
            .await?;
        check_skipped(step, rows.unwrap_or(0) as u64)
    }

    /// Notes a conflict if old rows that come back belong to a run that was rolled back by force
    /// meanwhile. `stamps` is the query for their runs' ids.
    pub(super) async fn check_revived(
        &mut self,
        step: &Step,
        columns: &Columns,
        stamps: &str,
    ) -> Result<()> {
        if columns.iter().any(|(name, _)| name.as_str() == STAMP) {
            let query = format!(
                "SELECT run_id::text FROM pramen.history \
                 WHERE undone_at IS NOT NULL AND run_id IN ({stamps})"
            );
            for run_id in self.connection.column::<String>(&query, &[]).await? {
                self.conflict(
                    step,
                    format!("it would bring back rows of run {run_id}, which was rolled back"),
                );
            }
        }
        Ok(())
    }
}

/// Fails if triggers have kept any `rows` of `step` from being undone.
pub(super) fn check_skipped(step: &Step, rows: u64) -> Result<()> {
    if rows == 0 {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "triggers on {} would keep {} from being undone",
        step.table,
        counted(rows, "row")
    ))
    .with_help("disable them while the rollback runs"))
}

/// Fails unless `table` still has all of `columns`, with their types. Old values cannot come back
/// exactly into a column that has changed, with force or without.
pub(super) fn check_columns(step: &Step, table: &Table, columns: &Columns) -> Result<()> {
    let now = table.stored_columns();
    match columns.iter().find(|column| !now.contains(column)) {
        Some((name, sql_type)) => Err(Error::invalid(format!(
            "{} no longer has the column `{}` of type {sql_type}",
            step.table,
            name.as_str()
        ))
        .with_help("bring the column back as it was, and run the rollback again")),
        None => Ok(()),
    }
}

/// Those of `columns` that take a value: all but the generated ones.
pub(super) fn writable<'a>(table: &Table, columns: &'a Columns) -> Vec<&'a Ident> {
    let names = columns.iter().map(|(name, _)| name);
    names
        .filter(|name| !table.column(name).is_ok_and(|column| column.is_generated))
        .collect()
}
