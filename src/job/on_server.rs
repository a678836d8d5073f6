//! Statements that a database runs as they stand: DDL, plain updates and deletes, and
//! `postgres_execute`.

use std::sync::Arc;

use super::Session;
use super::planner::Planner;
use super::runs::Attempt;
use crate::Result;
use crate::postgres::{Transaction, undo};
use crate::sql::secrets::without_secrets;
use crate::sql::{Destination, OnServer, ServerKind, TableName, Verb, Write};

impl Session {
    /// A `DELETE ... IN (query)` as a statement for the server alone, if that can run its query
    /// too. The query then means just what it does there, and may refer to the row that is being
    /// deleted.
    pub(super) async fn wholly_on_server(
        &self,
        write: &Write,
        attempt: &Attempt<'_>,
    ) -> Result<Option<OnServer>> {
        let (
            Destination::Table(table),
            Verb::Delete {
                whole: Some(edit), ..
            },
        ) = (&write.destination, &write.verb)
        else {
            return Ok(None);
        };
        let database = self.attached(&table.database)?;
        let is_accepted = edit
            .is_accepted(&attempt.run, &database, &table.name)
            .await?;
        let kind = ServerKind::Rows(table.name.clone(), edit.clone());
        Ok(is_accepted.then(|| OnServer {
            database: table.database.clone(),
            sql: String::new(),
            kind,
        }))
    }

    pub(super) async fn on_server(
        &self,
        server: &OnServer,
        written: &str,
        attempt: &mut Attempt<'_>,
    ) -> Result<()> {
        let (database, run) = (self.attached(&server.database)?, Arc::clone(&attempt.run));
        let is_there = match &server.kind {
            ServerKind::EnsureSchema(schema) => database.has_schema(&run, schema).await?,
            ServerKind::EnsureTable(name) => {
                let name = TableName {
                    schema: if name.schema.is_some() {
                        name.schema.clone()
                    } else {
                        database.current_schema(&run).await?
                    },
                    ..name.clone()
                };
                Planner::table(attempt, &database, &name).await?.is_some()
            }
            _ => false,
        };
        if is_there {
            return Ok(());
        }
        attempt.tally.has_written = true;
        if let Some(imagined) = &mut attempt.imagined {
            self.events
                .progress(format!("would run: {}", without_secrets(written)));
            if !matches!(server.kind, ServerKind::Rows(..)) {
                imagined.push((
                    database.name.to_string(),
                    (server.kind != ServerKind::Anything).then(|| server.sql.clone()),
                ));
            }
            return Ok(());
        }
        if let ServerKind::Rows(name, edit) = &server.kind {
            let rows = edit
                .run_alone(
                    &run.postgres,
                    &database,
                    &Planner::existing_table(attempt, &database, name).await?,
                )
                .await?;
            run.counts.lock().rows_written += rows;
            return Ok(());
        }
        let transaction = Transaction::of(&run, &database).await?;
        if server.kind == ServerKind::Anything {
            undo::record_irreversible(&run, &transaction, "it called postgres_execute");
            return transaction.execute_confined(&server.sql).await;
        }
        transaction.execute_definition(&server.sql).await?;
        match &server.kind {
            ServerKind::Table(name) | ServerKind::EnsureTable(name) => {
                undo::record_definition(&run, &transaction, name, true).await?
            }
            ServerKind::Index(name) => {
                undo::record_definition(&run, &transaction, name, false).await?
            }
            _ => {
                let start: Vec<&str> = server.sql.split_whitespace().take(2).collect();
                undo::record_irreversible(
                    &run,
                    &transaction,
                    &format!("it ran {}", start.join(" ").to_uppercase()),
                );
            }
        }
        Ok(())
    }
}
