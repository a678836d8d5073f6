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
use backon::Retryable;
use tokio_postgres::error::SqlState;

use super::{Transaction, witness};
use crate::postgres::connect::{
    COMMIT, Connection, SHUTDOWN_GRACE, database_identity, has_code, is_statement_error,
};
use crate::postgres::store;
use crate::run::{CommitError, Participant, Role};
use crate::sql::quote::literal;
use crate::{Error, Fault, Result};

/// How long an abort may take to roll back what is prepared, and to drop its private tables.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(10);

#[async_trait]
impl Participant for Transaction {
    fn role(&self) -> Role {
        Role::Transaction
    }

    async fn lead(&self) -> Result<String> {
        self.is_awaited.store(true, Ordering::Relaxed);
        self.ensure_store().await?;
        database_identity(&self.connection).await
    }

    async fn witness(&self) -> Result<String> {
        self.is_awaited.store(true, Ordering::Relaxed);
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
            Some(name) => {
                let finish = |connection: Arc<Connection>| async move {
                    finish_prepared(&connection, name, true).await
                };
                self.retry_on_new_connection(finish).await?;
                Ok(())
            }
            None => self.decide().await,
        }
    }

    async fn abort(&self) {
        if !self.is_detached.load(Ordering::Relaxed) {
            self.connection.close();
        }
        let prepared_as = &self.prepared_as.lock().clone();
        let tables = &self.private_tables.lock().clone();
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
        let timeout = if self.cancel.is_cancelled() {
            SHUTDOWN_GRACE
        } else {
            SWEEP_TIMEOUT
        };
        // Recovery sweeps whatever this leaves.
        let _ = tokio::time::timeout(timeout, sweep).await;
    }
}

impl Transaction {
    /// Commits the lead, which decides the run. A cancellation that arrives meanwhile is passed on
    /// to the server, and the answer gets a moment to come.
    async fn decide(&self) -> Result<(), CommitError> {
        let has_store = self.has_store.load(Ordering::Relaxed);
        let summary = self.summary.lock().clone();
        let summary = summary.as_deref();
        let statements = if self.is_routine.load(Ordering::Relaxed) {
            let is_awaited = self.is_awaited.load(Ordering::Relaxed);
            format!(
                "{}; {COMMIT}",
                store::record_routine_commit(self.run_id, summary, is_awaited)
            )
        } else if has_store {
            format!("{}; {COMMIT}", store::record_commit(self.run_id, summary))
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
                return Err(self.refused_commit(&error).into());
            }
            Some(Err(error)) => self.connection.failure(&error),
            None => Error::cancelled(),
        };
        self.connection.close();
        self.learn_outcome(cause, has_store).await
    }

    /// The error for a commit that the server has refused, and so certainly has not made.
    fn refused_commit(&self, error: &tokio_postgres::Error) -> Error {
        let table = error
            .as_db_error()
            .and_then(|reported| reported.schema().zip(reported.table()));
        if self.cancel.is_cancelled() {
            Error::cancelled()
        } else if table == Some(("pramen", "runs")) {
            Error::external(
                Fault::Contention,
                "recovery took this run for dead, and aborted it",
            )
        } else {
            self.connection.failure(error)
        }
    }

    /// Settles a commit whose answer was lost for `cause`. Only one that `has_store` has left a row
    /// to ask; the outcome of any other stays in doubt.
    async fn learn_outcome(&self, cause: Error, has_store: bool) -> Result<(), CommitError> {
        let fenced = if has_store {
            self.retry_on_new_connection(|connection| async move {
                store::fence(&connection, self.run_id).await
            })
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

    /// Does `work` on a connection outside the run, and retries for a few seconds in case the
    /// server is restarting. It gives up shortly after the run is cancelled.
    async fn retry_on_new_connection<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl Fn(Arc<Connection>) -> F,
    ) -> Result<T> {
        let pauses = [50, 250, 1000, 2000].map(Duration::from_millis);
        let attempts = (|| self.database.with_connection(&work)).retry(pauses.into_iter());
        let given_up = async {
            self.cancel.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            result = attempts => result,
            () = given_up => Err(Error::cancelled()),
        }
    }
}

/// Commits or rolls back the prepared transaction `name`. Returns `false` if someone else has
/// finished it. While another session is busy with it, this waits.
pub(super) async fn finish_prepared(
    connection: &Connection,
    name: &str,
    commit: bool,
) -> Result<bool> {
    const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
    let verb = if commit { "COMMIT" } else { "ROLLBACK" };
    let statement = format!("{verb} PREPARED {}", literal(name));
    let started = Instant::now();
    loop {
        match connection.try_run(&statement).await {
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
