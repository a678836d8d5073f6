//! `UPDATE` and `DELETE`, as the server runs them: alone, or against a stage.

use std::sync::Arc;

use crate::postgres::catalog::{Access, STAMP, Table, TargetName, after_check, analysis_of};
use crate::postgres::connect::{Connection, Database, in_utc};
use crate::postgres::store::Act;
use crate::postgres::transaction::{PostgresRun, Transaction};
use crate::postgres::undo::{PlannedWrite, Recording};
use crate::sql::quote::{list, literal};
use crate::sql::{Edit, EditForm, InKey, Join, TableName};
use crate::{Class, Result, TargetCounts};

/// `, _pramen_run_id = ...`, to follow an update's assignments; empty unless `table` is stamped.
pub(super) fn stamp_assignment(table: &Table, run: &PostgresRun) -> String {
    if table.is_stamped {
        format!(", {STAMP} = {}", literal(run.id))
    } else {
        String::new()
    }
}

impl Edit {
    /// Whether it is an update or a delete.
    pub(super) fn act(&self) -> Act {
        if self.assignments.is_some() {
            Act::Update
        } else {
            Act::Delete
        }
    }

    /// Its counts, if it has changed so many `rows`.
    pub(super) fn counts(&self, rows: u64) -> TargetCounts {
        let mut counts = TargetCounts::default();
        match self.assignments {
            Some(_) => counts.updated = rows,
            None => counts.deleted = rows,
        }
        counts
    }

    /// `table` under the edit's alias.
    pub(super) fn target(&self, table: &TableName) -> TargetName {
        TargetName {
            table: table.clone(),
            alias: self.alias.clone(),
        }
    }

    /// Whether the server can make sense of a delete that reads no query of ours. Nothing is run.
    pub(crate) async fn is_accepted(
        &self,
        run: &PostgresRun,
        database: &Database,
        table: &TableName,
    ) -> Result<bool> {
        let delete = format!(
            "DELETE FROM {} WHERE {}",
            self.target(table),
            self.condition
        );
        let is_in_run = Transaction::find(run, database).is_some();
        let analyze = |connection: Arc<Connection>| async move {
            // An error must not abort the run's transaction.
            let start = if is_in_run { "SAVEPOINT ask;" } else { "" };
            let is_accepted = match connection
                .run(&format!("{start} {}", analysis_of(&delete)))
                .await
            {
                Ok(_) => true,
                Err(error) if error.class() == Class::InvalidData => false,
                Err(error) => return Err(error),
            };
            if is_in_run {
                connection.send("ROLLBACK TO ask; RELEASE ask");
            }
            Ok(is_accepted)
        };
        run.with_connection(database, analyze).await
    }

    /// Runs an edit that reads no query of ours, and counts its rows in `run`.
    pub(crate) async fn run_on_server(
        &self,
        run: &Arc<PostgresRun>,
        database: &Arc<Database>,
        table: &Arc<Table>,
    ) -> Result<()> {
        if self.form == EditForm::Truncate {
            table.check_may_truncate(&database.name)?;
        }
        let transaction = Transaction::of(run, database).await?;
        table.lock(&transaction.connection, Access::Write).await?;
        let edit = async {
            let write = PlannedWrite {
                name: &table.name,
                table: Some(table),
                act: self.act(),
                matched_on: &[],
                input_bytes: None,
                checkpoints: None,
                reads_target: false,
            };
            let recording = Recording::begin(run, &transaction, write).await?;
            let edit = ServerEdit {
                edit: self,
                run,
                transaction: &transaction,
                table,
                recording: &recording,
            };
            let rows = match self.form == EditForm::Truncate {
                true => edit.truncate().await?,
                false => edit.execute("", None).await?,
            };
            recording.end(rows, rows).await.map(|()| rows)
        };
        let rows = after_check(table.check_unchanged(&transaction.connection), edit).await?;
        run.count_write(table.name.plain(&database.name), self.counts(rows));
        Ok(())
    }
}

/// An [`Edit`] of one table, in a transaction that has locked the table and begun to record.
pub(super) struct ServerEdit<'a> {
    pub(super) edit: &'a Edit,
    pub(super) run: &'a PostgresRun,
    pub(super) transaction: &'a Transaction,
    pub(super) table: &'a Table,
    pub(super) recording: &'a Recording,
}

impl ServerEdit<'_> {
    /// Empties the table, and returns how many rows it had.
    async fn truncate(&self) -> Result<u64> {
        let Self {
            transaction, table, ..
        } = *self;
        let connection = &transaction.connection;
        // Readers go on while the rows are counted or kept.
        table.lock(connection, Access::ExcludeWriters).await?;
        let rows = match self.recording.journal() {
            Some(journal) => transaction.execute(&journal.capture_all()).await?,
            None if table.is_readable => {
                let count = format!("SELECT count(*) FROM {}", table.name);
                connection.value::<i64>(&count, &[]).await?.unwrap_or(0) as u64
            }
            None => 0,
        };
        table.lock(connection, Access::ExcludeAll).await?;
        transaction
            .execute(&format!("TRUNCATE {}", table.name))
            .await?;
        Ok(rows)
    }

    /// Runs it, and returns the count of its rows. `stage` names the table that holds the query's
    /// rows, and is ignored if the edit joins none. Rows must meet `extra_condition` as well as the
    /// edit's own.
    pub(super) async fn execute(&self, stage: &str, extra_condition: Option<&str>) -> Result<u64> {
        let Self {
            edit,
            run,
            transaction,
            table,
            recording,
        } = *self;
        let Edit {
            assignments, join, ..
        } = edit;
        let target = &edit.target(&table.name);
        let mut condition = match extra_condition {
            Some(extra) => format!("{} AND {extra}", edit.condition),
            None => edit.condition.to_string(),
        };
        if let Some(test) = test_against(stage, join) {
            condition = format!("{condition} AND {test}");
        }
        let from = match join {
            Join::From { alias, .. } => format!("FROM {stage} AS {alias}"),
            _ => String::new(),
        };
        let statement = |condition: &str| match assignments {
            Some(values) => format!(
                "UPDATE {target} SET {values}{} {from} WHERE {condition}",
                stamp_assignment(table, run)
            ),
            None => format!("DELETE FROM {target} WHERE {condition}"),
        };
        let execute = async {
            let journal = match recording.journal() {
                None => return transaction.execute(&statement(&condition)).await,
                Some(journal) if assignments.is_none() => {
                    return transaction
                        .execute(&journal.deleting(&statement(&condition), target))
                        .await;
                }
                Some(journal) => journal,
            };
            // Without a join the condition is evaluated only once, in case it is volatile.
            let (wanted, is_due) = match join {
                Join::From { .. } => (
                    format!("EXISTS (SELECT {from} WHERE {condition})"),
                    format!("{condition} AND {}", journal.is_captured(target)),
                ),
                _ => (condition.clone(), journal.is_captured(target)),
            };
            let captured = transaction
                .execute(&journal.capture(target, &wanted))
                .await?;
            let rows = transaction
                .execute(&journal.writing(&statement(&is_due), target))
                .await?;
            if rows != captured {
                journal.mark_in_doubt();
            }
            Ok(rows)
        };
        in_utc(&transaction.connection, execute).await
    }
}

/// SQL that is true of a row that passes the `IN` or the `EXISTS` of `join`, against `stage`.
pub(super) fn test_against(stage: &str, join: &Join) -> Option<String> {
    match join {
        Join::None | Join::From { .. } => None,
        Join::Exists {
            alias,
            condition,
            is_negated,
        } => {
            let not = if *is_negated { "NOT " } else { "" };
            Some(format!(
                "{not}EXISTS (SELECT FROM {stage} AS {alias} WHERE {condition})"
            ))
        }
        Join::In { keys, is_negated } => {
            let own = list(keys.iter().map(|key| &key.value));
            let staged = list((0..keys.len()).map(InKey::staged_name));
            let is_in = format!("({own}) IN (SELECT {staged} FROM {stage})");
            if !is_negated {
                return Some(is_in);
            }
            // The server takes quadratic time over a large NOT IN, and only NULLs need one.
            Some(format!(
                "NOT EXISTS (SELECT FROM {stage} WHERE ({own}) = ({staged})) \
                 AND CASE WHEN num_nulls({own}) = 0 \
                     AND NOT EXISTS (SELECT FROM {stage} WHERE num_nulls({staged}) > 0) \
                 THEN true ELSE NOT {is_in} END"
            ))
        }
    }
}
