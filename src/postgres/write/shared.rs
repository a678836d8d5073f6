//! A private table that workers fill, each in a transaction of its own, and that the run then moves
//! into the target or renames. Every attempt has a new one, so a worker that was given up on can
//! add nothing to it.

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::copy::CopyIn;
use super::{PostgresTarget, create, stage};
use crate::postgres::connect::{Database, READ_COMMITTED};
use crate::postgres::store;
use crate::postgres::transaction::{PostgresRun, Transaction};
use crate::postgres::types::Encoding;
use crate::run::StatementContext;
use crate::run::stream::Batches;
use crate::sql::TableName;
use crate::sql::quote::{Ident, list, literal};
use crate::{Error, Fault, Result};

/// All that a worker needs to know to fill the table. It is sent with the worker's task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SharedStage {
    /// The attached name.
    pub(crate) database: String,
    table: TableName,
    encodings: Vec<Encoding>,
    /// The run's id, for a last column that the query does not have.
    stamp: Option<Uuid>,
}

impl PostgresTarget {
    /// The attached name of the database that is written.
    pub(crate) fn database(&self) -> &str {
        &self.database
    }

    /// Makes the table that this write will take its rows from. It fails, and harms nothing, if no
    /// other connection could make it: its types or its schema may be the run's own, and not
    /// committed.
    pub(crate) async fn share(
        &self,
        run: &PostgresRun,
        database: &Arc<Database>,
    ) -> Result<SharedStage> {
        let stamp = self.stamp(run);
        let encodings = self.encodings_with(stamp);
        let name = run.private_name();
        if self.table().is_none() && database.facts().await?.publishes_all {
            return Err(Error::invalid("a publication takes every new table"));
        }
        // A new table is filled in its own schema, and then only renamed.
        let schema = match self.table() {
            Some(_) => Some(Ident::new("pramen")),
            None => self.name.schema.clone(),
        };
        let table = TableName { schema, name };
        let create = self.shared_definition(&table, &encodings)?;
        // Its lock tells recovery that the table is in use.
        let transaction = Transaction::of(run, database).await?;
        let connection = database.spare_connection().await;
        let connection = connection.ok_or_else(|| {
            Error::external(Fault::Throttled, "the server has no connection to spare")
        })?;
        if self.table().is_some() {
            store::ensure_committed(&connection).await?;
        }
        connection
            .run(&format!("SET LOCAL lock_timeout = '1s'; {create}"))
            .await?;
        transaction.adopt_table(table.clone());
        database.release(connection);
        *run.filled_stage.lock() = Some(table.clone());
        Ok(SharedStage {
            database: self.database.clone(),
            table,
            encodings,
            stamp,
        })
    }

    /// The statement that creates the shared table `name`: as the new table itself, or as a stage
    /// for an existing one.
    fn shared_definition(&self, name: &TableName, encodings: &[Encoding]) -> Result<String> {
        if self.table().is_none() {
            return Ok(create::definition(name, encodings));
        }
        let types = self.staged_types(encodings)?;
        let columns = list(stage::columns(encodings, &types, stage::on_arrival));
        Ok(format!(
            "CREATE UNLOGGED TABLE {name} ({columns}) WITH (autovacuum_enabled = off)"
        ))
    }
}

impl SharedStage {
    /// Copies `partitions` in and commits. Returns how many rows were stored.
    pub(crate) async fn fill(
        self: Arc<Self>,
        partitions: Vec<Batches>,
        context: &TaskContext,
    ) -> Result<u64> {
        let database = PostgresRun::of(context)?.database(&self.database)?;
        let statement = StatementContext::of(context)?;
        let connection = database.connect().await?;
        // The run's own commit comes later in the log, and waits for this one too.
        connection.begin(READ_COMMITTED, "SET LOCAL synchronous_commit = off");
        let connections = [Arc::clone(&connection)];
        let copy = CopyIn::start(&connections, &self.table, &self.encodings, false).await?;
        let copy = Arc::new(copy);
        let send = |batches| {
            let stage = Arc::clone(&self);
            let copy = Arc::clone(&copy);
            let rejects = Arc::clone(&statement.rejects);
            async move {
                SpawnedTask::spawn(async move {
                    copy.send(batches, &stage.encodings, stage.stamp, &rejects)
                        .await
                })
                .await?
            }
        };
        futures::future::try_join_all(partitions.into_iter().map(send)).await?;
        let rows = copy.finish().await?;
        connection.run("COMMIT").await?;
        database.release(connection);
        Ok(rows)
    }

    /// Drops the table, even if a frozen worker is still copying into it. Recovery sweeps whatever
    /// this leaves.
    pub(crate) async fn discard(&self, database: &Database) {
        let statements = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_catalog.pg_locks \
                 JOIN pg_catalog.pg_stat_activity a USING (pid)
             WHERE relation = to_regclass({}) AND database = datid \
                 AND datname = current_database() AND mode = 'RowExclusiveLock' \
                 AND usename = session_user;
             SET LOCAL lock_timeout = '2s'; DROP TABLE IF EXISTS {}",
            literal(self.table.to_string()),
            self.table
        );
        let _ = database
            .with_connection(|connection| async move { connection.run(&statements).await })
            .await;
    }
}
