//! Having a database run a statement by itself, within the run's transaction.

use std::sync::Arc;

use crate::Result;
use crate::exec::attempt::Attempt;
use crate::plan::physical::ServerWork;
use crate::postgres::{Database, PostgresRun, Transaction, undo};
use crate::sql::{OnServer, ServerKind};

pub(super) async fn execute(attempt: &mut Attempt<'_>, work: &ServerWork) -> Result<()> {
    attempt.state.stats.has_written = true;
    let context = &attempt.state.context;
    match work {
        ServerWork::Edit {
            database,
            table,
            edit,
        } => {
            if edit.condition.may_test_absence() {
                context.check_nothing_is_set_aside()?;
            }
            let table = context.existing_table(database, table).await?;
            edit.run_on_server(&context.postgres, database, &table)
                .await
        }
        ServerWork::Statement {
            database,
            statement,
        } => {
            run_statement(&context.postgres, database, statement).await?;
            match &statement.kind {
                ServerKind::CreateTable(name) | ServerKind::EnsureTable(name) => {
                    attempt.planner().note_new_table(database, name).await
                }
                _ => Ok(()),
            }
        }
    }
}

/// Runs `statement`, and records how it can be undone, or why it cannot.
async fn run_statement(
    run: &PostgresRun,
    database: &Arc<Database>,
    statement: &OnServer,
) -> Result<()> {
    let transaction = Transaction::of(run, database).await?;
    let sql = statement.sql.to_string();
    if statement.kind == ServerKind::Execute {
        undo::record_irreversible(run, &transaction, "it called postgres_execute");
        return transaction.execute_confined(&sql).await;
    }
    transaction.execute_definition(&sql).await?;
    match &statement.kind {
        ServerKind::CreateTable(name) | ServerKind::EnsureTable(name) => {
            undo::record_definition(run, &transaction, name, true).await
        }
        ServerKind::CreateIndex(table) => {
            undo::record_definition(run, &transaction, table, false).await
        }
        _ => {
            undo::record_irreversible(run, &transaction, &format!("it ran {}", statement.action()));
            Ok(())
        }
    }
}
