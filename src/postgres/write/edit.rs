//! `UPDATE` and `DELETE`, as the server runs them: alone, or against a stage.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::postgres::catalog::Table;
use crate::postgres::database::Database;
use crate::postgres::locks::{Access, after_check};
use crate::postgres::quote::{Ident, list, literal};
use crate::postgres::transaction::{Transaction, in_utc};
use crate::postgres::undo::{Act, Recording, STAMP};
use crate::run::Run;

/// How a statement uses its query's rows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Join {
    None,
    /// `FROM (query) name`.
    From(Ident),
    /// `(columns) IN (query)`.
    In(Vec<Ident>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Edit {
    /// The name that the table's columns go by.
    pub(crate) alias: Ident,
    /// Nothing for a delete.
    pub(crate) assignments: Option<String>,
    pub(crate) condition: String,
    pub(crate) join: Join,
}

/// One more assignment, if the table has the column for runs' ids.
pub(super) fn stamping(table: &Table, run: &Run) -> String {
    if table.is_stamped { format!(", {STAMP} = {}", literal(run.id)) } else { String::new() }
}

impl Edit {
    pub(super) fn act(&self) -> Act {
        if self.assignments.is_some() { Act::Update } else { Act::Delete }
    }

    /// Runs one that reads no query of ours, and returns the count of its rows.
    pub(crate) async fn run_alone(&self, run: &Arc<Run>, database: &Arc<Database>, table: &Arc<Table>) -> Result<u64> {
        let transaction = Transaction::of(run, database).await?;
        table.lock(&transaction.connection, Access::Write).await?;
        let edit = async {
            let recording = Recording::begin((run, &transaction), (&table.name, Some(table)), self.act(), &[]).await?;
            let rows = self.run((run, &transaction), table, "", &recording).await?;
            recording.end(rows).await.map(|()| rows)
        };
        after_check(table.check_unchanged(&transaction.connection), edit).await
    }

    pub(super) async fn run(
        &self,
        (run, transaction): (&Run, &Transaction),
        table: &Table,
        stage: &str,
        recording: &Recording,
    ) -> Result<u64> {
        let Self { alias, assignments, condition, join } = self;
        let (from, condition) = match join {
            Join::None => (String::new(), condition.clone()),
            Join::From(name) => (format!("FROM {stage} AS {name}"), condition.clone()),
            Join::In(keys) => (String::new(), format!("{condition} AND ({}) IN (SELECT * FROM {stage})", list(keys))),
        };
        let statement = |condition: &str| match assignments {
            Some(values) => format!(
                "UPDATE {} AS {alias} SET {values}{} {from} WHERE {condition}",
                table.name,
                stamping(table, run)
            ),
            None => format!("DELETE FROM {} AS {alias} WHERE {condition}", table.name),
        };
        let edit = async {
            let journal = match recording.journal() {
                None => return transaction.execute(&statement(&condition)).await,
                Some(journal) if assignments.is_none() => {
                    return transaction.execute(&journal.deleting(&statement(&condition), alias)).await;
                }
                Some(journal) => journal,
            };
            // Without a join the condition is evaluated only once, in case it is volatile.
            let (wanted, is_due) = match join {
                Join::From(_) => (
                    format!("EXISTS (SELECT {from} WHERE {condition})"),
                    format!("{condition} AND {}", journal.is_captured(alias)),
                ),
                _ => (condition.clone(), journal.is_captured(alias)),
            };
            let captured = transaction.execute(&journal.capture(alias, &wanted)).await?;
            let rows = transaction.execute(&journal.writing(&statement(&is_due), alias)).await?;
            if rows != captured {
                journal.doubt();
            }
            Ok(rows)
        };
        in_utc(&transaction.connection, edit).await
    }
}
