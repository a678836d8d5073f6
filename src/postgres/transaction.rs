//! A run's transaction on one database, and its part in the commit.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::execution::TaskContext;
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;
use tokio_postgres::error::SqlState;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::connection::{Connection, GOODBYE, READ_COMMITTED};
use super::database::{Database, Databases, identity};
use super::failure::{has_code, is_statement_error};
use super::lookout::RUN_MARK;
use super::store;
use super::undo::{Step, Undoable};
use crate::run::{CommitError, Participant, Role, Run};
use crate::sql::TableName;
use crate::sql::quote::{Ident, literal};
use crate::{Error, Fault, Result};

/// The `SELECT` fails in an aborted transaction, where `COMMIT` alone would roll back without a
/// word. It also keeps an acknowledged commit from vanishing in a crash.
pub(super) const COMMIT: &str = "SELECT set_config('synchronous_commit', 'local', true) WHERE \
                                 current_setting('synchronous_commit') = 'off'; COMMIT";

/// The key of the advisory lock that a run holds for as long as it is alive.
pub(super) fn life_sign(run_id: Uuid) -> String {
    format!("({})::int8", run_id.as_u64_pair().1 as i64)
}

#[derive(Debug)]
pub(crate) struct Transaction {
    pub(super) database: Arc<Database>,
    pub(super) connection: Arc<Connection>,
    /// Tells runs that wait for its locks that it is not lost.
    _heartbeat: AbortOnDropHandle<()>,
    pub(super) run_id: Uuid,
    cancel: CancellationToken,
    /// Its place among the run's transactions. The first is the lead.
    number: u32,
    /// It commits a row in `pramen.runs`, so its outcome can be learnt afterwards.
    has_store: AtomicBool,
    /// Its name, from the moment that it may be prepared.
    prepared_as: Mutex<Option<String>>,
    /// It is prepared, and its connection is no longer its own.
    is_detached: AtomicBool,
    /// Committed tables that only this transaction's commit makes into something.
    private_tables: Mutex<Vec<TableName>>,
    /// Its writes so far, for undoing them.
    pub(super) steps: Mutex<Vec<Step>>,
}

/// A [`Run`] together with its work in PostgreSQL. It is this module's part of a statement's
/// context.
#[derive(Debug)]
pub(crate) struct PostgresRun {
    pub(crate) run: Arc<Run>,
    databases: Arc<Databases>,
    transactions: Transactions,
    pub(super) undo: Undoable,
    /// The names of the databases in which it has found the schema `pramen`.
    pub(super) stores_found: Mutex<HashSet<Arc<str>>>,
    /// The ids of the runs whose checkpoints it saw when it chose its files.
    pub(super) seen_runs: Mutex<HashSet<String>>,
    /// The table that workers have filled for the write that is opened next.
    pub(super) filled_stage: Mutex<Option<TableName>>,
}

impl std::ops::Deref for PostgresRun {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl PostgresRun {
    pub(crate) fn new(run: Arc<Run>, databases: Arc<Databases>) -> Arc<Self> {
        Arc::new(Self {
            run,
            databases,
            transactions: Transactions::default(),
            undo: Undoable::default(),
            stores_found: Mutex::default(),
            seen_runs: Mutex::default(),
            filled_stage: Mutex::default(),
        })
    }

    /// Hands it to the operators that are executed with `config`.
    pub(crate) fn install(self: &Arc<Self>, config: &mut SessionConfig) {
        config.set_extension(Arc::clone(self));
    }

    /// The one of the statement that an operator executes in.
    pub(crate) fn of(context: &TaskContext) -> Result<Arc<Self>> {
        context
            .session_config()
            .get_extension()
            .ok_or_else(|| Error::invalid("pramen is not installed in this context"))
    }

    /// The database that is attached as `name`.
    pub(crate) fn database(&self, name: &str) -> Result<Arc<Database>> {
        self.databases
            .get(name)
            .ok_or_else(|| Error::invalid(format!("no database is attached as `{name}`")))
    }
}

#[derive(Debug, Default)]
struct Transactions {
    open: Mutex<Vec<Arc<Transaction>>>,
    opening: tokio::sync::Mutex<()>,
    numbers: AtomicU32,
    names: AtomicU32,
}

impl Transaction {
    /// The transaction that `run` has on `database`, if it has written there.
    pub(crate) fn find(run: &PostgresRun, database: &Database) -> Option<Arc<Self>> {
        run.transactions
            .open
            .lock()
            .iter()
            .find(|transaction| std::ptr::eq(&*transaction.database, database))
            .cloned()
    }

    /// One for each database that `run` has written to.
    pub(super) fn all(run: &PostgresRun) -> Vec<Arc<Self>> {
        run.transactions.open.lock().clone()
    }

    /// The transaction that `run` has on `database`, opened if need be.
    pub(crate) async fn of(run: &PostgresRun, database: &Arc<Database>) -> Result<Arc<Self>> {
        let all = &run.transactions;
        let _one_at_a_time = all.opening.lock().await;
        if let Some(transaction) = Self::find(run, database) {
            return Ok(transaction);
        }
        let others = all.open.lock().clone();
        for other in &others {
            if other.database.facts().await?.instance == database.facts().await?.instance {
                let message = format!(
                    "`{}` and `{}` are one database, and two transactions there could wait for \
                     each other",
                    other.database.name, database.name
                );
                return Err(Error::invalid(message).with_help(
                    "write through one of the names, or put COMMIT; between the writes",
                ));
            }
            database.check_can_prepare().await?;
        }
        let connection = database.connect().await?;
        connection.begin(READ_COMMITTED, "");
        // The answer is awaited: were BEGIN to fail unnoticed, each statement would commit by
        // itself.
        let lock = format!("SELECT pg_advisory_xact_lock({})", life_sign(run.id));
        futures::try_join!(connection.run(&lock), database.facts_from(&connection))?;
        let transaction = Self::enlist(run, database, connection);
        all.open.lock().push(Arc::clone(&transaction));
        Ok(transaction)
    }

    /// Makes a participant of a connection that has begun a transaction.
    pub(super) fn enlist(
        run: &PostgresRun,
        database: &Arc<Database>,
        connection: Arc<Connection>,
    ) -> Arc<Self> {
        connection.send(format!(
            "SELECT pg_advisory_xact_lock_shared({}, {})",
            RUN_MARK.0, RUN_MARK.1
        ));
        let transaction = Arc::new(Self {
            database: Arc::clone(database),
            _heartbeat: connection.start_heartbeat(),
            connection,
            run_id: run.id,
            cancel: run.cancel.clone(),
            number: run.transactions.numbers.fetch_add(1, Ordering::Relaxed),
            has_store: AtomicBool::new(false),
            prepared_as: Mutex::default(),
            is_detached: AtomicBool::new(false),
            private_tables: Mutex::default(),
            steps: Mutex::default(),
        });
        run.enlist(Arc::clone(&transaction) as _);
        transaction
    }

    /// The transaction, with the schema `pramen` there for it.
    pub(super) async fn with_store(
        run: &PostgresRun,
        database: &Arc<Database>,
    ) -> Result<Arc<Self>> {
        let is_ready = Self::find(run, database).is_none();
        if is_ready && !database.has_store(run).await? {
            database
                .apart(|connection| async move { store::ensure_committed(&connection).await })
                .await?;
        }
        let transaction = Self::of(run, database).await?;
        if is_ready {
            transaction.has_store.store(true, Ordering::Relaxed);
        }
        transaction.ensure_store().await?;
        Ok(transaction)
    }

    pub(super) async fn ensure_store(&self) -> Result<()> {
        if !self.has_store.load(Ordering::Relaxed) {
            if !store::exists(&self.connection).await? {
                // Failing that, as with a pooler that has no connection to spare, it is made in
                // here.
                if let Some(connection) = self.database.spare().await
                    && store::ensure_committed(&connection).await.is_ok()
                {
                    self.database.release(connection);
                }
                store::ensure(&self.connection).await?;
            }
            self.has_store.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// A new name for a scratch table, and the statement that starts to create it.
    pub(super) async fn scratch(&self, run: &PostgresRun) -> Result<(String, String)> {
        let name = Self::private_name(run);
        // Only the lead may use temporary tables: they cannot be prepared.
        if self.number == 0 {
            return Ok((
                format!("pg_temp.{name}"),
                format!("CREATE TEMPORARY TABLE {name}"),
            ));
        }
        self.ensure_store().await?;
        Ok((
            format!("pramen.{name}"),
            format!("CREATE UNLOGGED TABLE pramen.{name}"),
        ))
    }

    /// A table name that says which run owns it.
    pub(super) fn private_name(run: &PostgresRun) -> Ident {
        Ident::new(&format!(
            "_pramen_{}_{}",
            run.id.simple(),
            run.transactions.names.fetch_add(1, Ordering::Relaxed)
        ))
    }

    pub(super) fn own(&self, table: TableName) {
        self.private_tables.lock().push(table);
    }

    /// Runs the user's own statements, and returns the count of rows of the last.
    pub(crate) async fn execute(&self, statements: &str) -> Result<u64> {
        Ok(self.connection.run(statements).await?.pop().unwrap_or(0))
    }

    /// Runs the user's DDL, which may need a lock that keeps readers out.
    pub(crate) async fn execute_definition(&self, statement: &str) -> Result<()> {
        self.connection
            .run_in_short_tries(statement, "a lock that this statement needs")
            .await
    }

    /// Runs any text as one PL/pgSQL `EXECUTE`, which cannot end the transaction.
    pub(crate) async fn execute_confined(&self, statements: &str) -> Result<()> {
        self.execute(&format!(
            "DO {}",
            literal(format!("BEGIN EXECUTE {}; END", literal(statements)))
        ))
        .await
        .map(drop)
    }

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
            None => tokio::time::timeout(GOODBYE, async {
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
                match self.database.apart(&work).await {
                    Ok(done) => return Ok(done),
                    Err(_) => tokio::time::sleep(Duration::from_millis(pause)).await,
                }
            }
            self.database.apart(&work).await
        };
        let impatience = async {
            self.cancel.cancelled().await;
            tokio::time::sleep(GOODBYE).await;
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

/// Does `work` with the server reading and printing times in UTC. Outside it, defaults and triggers
/// get the server's own zone, as they do with any other client.
pub(super) async fn in_utc<T>(
    connection: &Connection,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    connection.send("SET LOCAL TimeZone = 'UTC'");
    let result = work.await?;
    connection.send("SET LOCAL TimeZone TO DEFAULT");
    Ok(result)
}

#[async_trait]
impl Participant for Transaction {
    fn role(&self) -> Role {
        Role::Transaction
    }

    async fn lead(&self) -> Result<String> {
        self.ensure_store().await?;
        identity(&self.connection).await
    }

    async fn witness(&self) -> Result<String> {
        super::witness::of(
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
        let sweep = self.database.apart(|connection| async move {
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
                GOODBYE
            } else {
                Duration::from_secs(10)
            },
            sweep,
        )
        .await;
    }
}

impl Database {
    pub(crate) async fn check_can_prepare(&self) -> Result<()> {
        if self.facts().await?.max_prepared_transactions > 0 {
            return Ok(());
        }
        let error = Error::invalid(format!(
            "this run needs two-phase commit, and `{}` has max_prepared_transactions = 0",
            self.name
        ));
        Err(error.with_help(
            "raise that setting on the server; or write to one database on one connection in each \
             run, with COMMIT; between them",
        ))
    }
}
