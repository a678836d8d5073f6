//! The state of a rollback in one database, and the checks that all its actions share.

use std::collections::HashMap;

use uuid::Uuid;

use crate::postgres::catalog::{STAMP, Table};
use crate::postgres::connect::Connection;
use crate::postgres::store::{Columns, Step};
use crate::run::counted;
use crate::sql::quote::Ident;
use crate::{Error, Result};

pub(super) struct Undoing<'a> {
    pub(super) connection: &'a Connection,
    pub(super) run_id: Uuid,
    pub(super) conflicts: &'a mut Vec<String>,
    /// The appended rows deleted so far, by table.
    pub(super) unstamped: HashMap<u32, Unstamped>,
}

/// The rows that an undo has deleted from one table so far, for their stamp.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Unstamped {
    pub(super) rows: u64,
    pub(super) sum_of_hashes: i128,
    /// Some have a value in a column that was added since.
    pub(super) has_later_values: bool,
}

impl Undoing<'_> {
    pub(super) fn conflict(&mut self, step: &Step, what: impl std::fmt::Display) {
        self.conflicts.push(format!("{}: {what}", step.table));
    }

    /// Fails if the table's triggers have left any rows `from` there.
    pub(super) async fn check_obeyed(&self, step: &Step, table: &Table, from: &str) -> Result<()> {
        if !table.has_triggers {
            return Ok(());
        }
        let rows: Option<i64> = self
            .connection
            .value(&format!("SELECT count(*) FROM {from}"), &[])
            .await?;
        check_skipped(step, rows.unwrap_or(0) as u64)
    }

    /// Old rows may be those of a run that was forced out from under this one.
    pub(super) async fn check_revived(
        &mut self,
        step: &Step,
        columns: &Columns,
        stamps: &str,
    ) -> Result<()> {
        if columns.iter().any(|(name, _)| name.as_str() == STAMP) {
            let query = format!(
                "SELECT run_id::text FROM pramen.history WHERE undone_at IS NOT NULL AND run_id \
                 IN ({stamps})"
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

/// Old values cannot come back exactly into a column that has changed, with force or without.
pub(super) fn has_columns(step: &Step, table: &Table, columns: &Columns) -> Result<()> {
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

/// The columns that take a value.
pub(super) fn writable<'a>(table: &Table, columns: &'a Columns) -> Vec<&'a Ident> {
    let names = columns.iter().map(|(name, _)| name);
    names
        .filter(|name| !table.column(name).is_ok_and(|column| column.is_generated))
        .collect()
}
