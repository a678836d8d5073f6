//! Statements that a database runs by itself: DDL, plain updates and deletes, and
//! `postgres_execute`.

use std::sync::Arc;

use super::PhysicalPlanner;
use crate::Result;
use crate::plan::statement::WritePlan;
use crate::postgres::Database;
use crate::sql::{Destination, Edit, OnServer, ServerKind, TableName, Verb};

/// Work for a database alone.
pub(crate) enum ServerWork {
    /// An `UPDATE` or a `DELETE` that reads no query of ours.
    Edit {
        database: Arc<Database>,
        table: TableName,
        edit: Edit,
    },
    /// DDL, or `postgres_execute`.
    Statement {
        database: Arc<Database>,
        statement: OnServer,
    },
}

/// `None` if the statement has `IF NOT EXISTS`, and its object exists. Then no transaction is
/// needed.
pub(super) async fn plan(
    planner: &PhysicalPlanner<'_>,
    statement: &OnServer,
) -> Result<Option<ServerWork>> {
    let context = planner.context;
    let database = planner.catalog.resources.database(&statement.database)?;
    let exists = match &statement.kind {
        ServerKind::Rows(table, edit) => {
            return Ok(Some(ServerWork::Edit {
                database,
                table: table.clone(),
                edit: edit.clone(),
            }));
        }
        ServerKind::EnsureSchema(schema) => database.has_schema(&context.postgres, schema).await?,
        ServerKind::EnsureTable(name) => {
            let name = context.name_for_new_table(&database, name).await?;
            context.table(&database, &name).await?.is_some()
        }
        _ => false,
    };
    if exists {
        return Ok(None);
    }
    Ok(Some(ServerWork::Statement {
        database,
        statement: statement.clone(),
    }))
}

/// A `DELETE ... IN (query)` as work for the server alone, if that can run the query too. The query
/// then means just what it does there, and may refer to the row that is being deleted.
pub(super) async fn whole_delete(
    planner: &PhysicalPlanner<'_>,
    write: &WritePlan,
) -> Result<Option<ServerWork>> {
    let (
        Destination::Table(table),
        Verb::Delete {
            whole: Some(edit), ..
        },
    ) = (&write.target, &write.verb)
    else {
        return Ok(None);
    };
    let database = planner.catalog.resources.database(&table.database)?;
    if !edit
        .is_accepted(&planner.context.postgres, &database, &table.name)
        .await?
    {
        return Ok(None);
    }
    Ok(Some(ServerWork::Edit {
        database,
        table: table.name.clone(),
        edit: edit.clone(),
    }))
}
