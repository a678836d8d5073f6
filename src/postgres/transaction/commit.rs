//! A transaction's part in its run's commit.
//!
//! Every transaction but the lead is prepared first, under a name that holds the run's id and the
//! identity of the lead's database. The lead's plain `COMMIT` then decides the run, and the
//! prepared ones follow. If the answer to that `COMMIT` is lost, the fence in `pramen.runs` settles
//! the outcome.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio_postgres::error::SqlState;

use super::{Transaction, witness};
use crate::postgres::connect::{
    COMMIT, Connection, SHUTDOWN_GRACE, database_identity, has_code, is_statement_error,
};
use crate::postgres::store;
use crate::run::{CommitError, Participant, Role};
use crate::sql::quote::literal;
use crate::{Error, Fault, Result};

#[async_trait]
impl Participant for Transaction {
    fn role(&self) -> Role {
        Role::Transaction
    }

    async fn lead(&self) -> Result<String> {
        self.ensure_store().await?;
        database_identity(&self.connection).await
    }

    async fn witness(&self) -> Result<String> {
        witness::record(
            &self.connection,
            self.run_id,
            self.has_store.load(Ordering::Relaxed),
        )
        .await
    }

    async fn prepare(&self, lead: &str) -> Result<()> {
        let name = format!("pramen:{}:{}:{lead}", self.run_id, self.number);
        *self.prepared_as.lock() = Some(name.clone());
        // The `SELECT` fails in an aborted transaction, where `PREPARE` would not.
        self.connection
            .run(&format!("SELECT; PREPARE TRANSACTION {}", literal(name)))
            .await?;
        self.is_detached.store(true, Ordering::Relaxed);
        self.database.release(Arc::clone(&self.connection));
        Ok(())
    }

    async fn commit(&self) -> Result<(), CommitError> {
        let prepared_as = self.prepared_as.lock().clone();
        match &prepared_as {
            Some(name) => Ok(self
                .insist(|connection| async move { finish_prepared(&connection, name, true).await })
                .await
                .map(drop)?),
            None => self.decide().await,
        }
    }

    async fn abort(&self) {
        if !self.is_detached.load(Ordering::Relaxed) {
            self.connection.close();
        }
        let (prepared_as, tables) = (
            &self.prepared_as.lock().clone(),
            &self.private_tables.lock().clone(),
        );
        if prepared_as.is_none() && tables.is_empty() {
            return;
        }
        let sweep = self.database.with_connection(|connection| async move {
            if let Some(name) = prepared_as {
                finish_prepared(&connection, name, false).await?;
            }
            for table in tables {
                connection
                    .run(&format!("DROP TABLE IF EXISTS {table}"))
                    .await?;
            }
            Ok(())
        });
        // Recovery sweeps whatever this leaves.
        let _ = tokio::time::timeout(
            if self.cancel.is_cancelled() {
                SHUTDOWN_GRACE
            } else {
                Duration::from_secs(10)
            },
            sweep,
        )
        .await;
    }
}

impl Transaction {
    /// The lead's commit, which is the run's decision.
    async fn decide(&self) -> Result<(), CommitError> {
        let has_store = self.has_store.load(Ordering::Relaxed);
        let statements = if has_store {
            format!("{}; {COMMIT}", store::record_commit(self.run_id))
        } else {
            COMMIT.to_owned()
        };
        let mut commit = std::pin::pin!(self.connection.try_run(&statements));
        let outcome = match self.cancel.run_until_cancelled(&mut commit).await {
            Some(outcome) => Some(outcome),
            None => tokio::time::timeout(SHUTDOWN_GRACE, async {
                tokio::join!(self.connection.cancel(), commit).1
            })
            .await
            .ok(),
        };
        let cause = match outcome {
            Some(Ok(_)) => {
                if !self.cancel.is_cancelled() {
                    self.database.release(Arc::clone(&self.connection));
                }
                return Ok(());
            }
            Some(Err(error)) if is_statement_error(&error) => {
                return Err(match error
                    .as_db_error()
                    .and_then(|said| said.schema().zip(said.table()))
                {
                    _ if self.cancel.is_cancelled() => Error::cancelled(),
                    Some(("pramen", "runs")) => Error::external(
                        Fault::Contention,
                        "recovery took this run for dead, and aborted it",
                    ),
                    _ => self.connection.failure(&error),
                }
                .into());
            }
            Some(Err(error)) => self.connection.failure(&error),
            None => Error::cancelled(),
        };
        self.connection.close();
        let fenced = if has_store {
            self.insist(|connection| async move { store::fence(&connection, self.run_id).await })
                .await
                .ok()
        } else {
            None
        };
        match fenced {
            Some(true) => Ok(()),
            Some(false) => Err(cause.into()),
            None => {
                let advice = if has_store {
                    format!(
                        "a checkpointed load is safe to run again; pramen.runs will hold run {} \
                         if it committed",
                        self.run_id
                    )
                } else {
                    "look at the table before you run this again".to_owned()
                };
                Err(CommitError {
                    error: cause
                        .map_text(|text| format!("{text}, during COMMIT: the outcome is unknown"))
                        .with_help(advice),
                    in_doubt: true,
                })
            }
        }
    }

    /// Does `work` on a new connection, for a few seconds if the server is restarting.
    async fn insist<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl Fn(Arc<Connection>) -> F,
    ) -> Result<T> {
        let attempts = async {
            for pause in [50, 250, 1000, 2000] {
                match self.database.with_connection(&work).await {
                    Ok(done) => return Ok(done),
                    Err(_) => tokio::time::sleep(Duration::from_millis(pause)).await,
                }
            }
            self.database.with_connection(&work).await
        };
        let impatience = async {
            self.cancel.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            result = attempts => result,
            () = impatience => Err(Error::cancelled()),
        }
    }
}

/// Commits or rolls back a prepared transaction, unless someone else has done so or is doing so.
pub(super) async fn finish_prepared(
    connection: &Connection,
    name: &str,
    commit: bool,
) -> Result<bool> {
    const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
    let started = Instant::now();
    loop {
        match connection
            .try_run(&format!(
                "{} PREPARED {}",
                if commit { "COMMIT" } else { "ROLLBACK" },
                literal(name)
            ))
            .await
        {
            Ok(_) => return Ok(true),
            Err(error) if has_code(&error, &SqlState::UNDEFINED_OBJECT) => return Ok(false),
            Err(error) if has_code(&error, &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE) => {
                if started.elapsed() > BUSY_TIMEOUT {
                    return Err(Error::external(
                        Fault::Timeout,
                        connection.failure(&error).message(),
                    ));
                }
                tokio::time::sleep(Duration::from_millis(10)).await
            }
            Err(error) => return Err(connection.failure(&error)),
        }
    }
}
