//! [`PostgresRun`]: a run's transactions, one for each database that it writes, and the little else
//! that it remembers of PostgreSQL from one statement to the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use datafusion::execution::TaskContext;
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;

use super::{Transaction, liveness_lock};
use crate::postgres::connect::{Connection, Database, Databases, READ_COMMITTED, RUN_LOCK, in_utc};
use crate::postgres::store;
use crate::run::Run;
use crate::sql::TableName;
use crate::sql::quote::Ident;
use crate::{Error, Result};

/// A [`Run`] together with its work in PostgreSQL. Operators find it among their context's
/// extensions.
#[derive(Debug)]
pub(crate) struct PostgresRun {
    pub(crate) run: Arc<Run>,
    databases: Arc<Databases>,
    transactions: Transactions,
    pub(crate) undo: Undoable,
    /// By the name of a database, the version of the schema `pramen` that it has found there.
    stores_found: Mutex<HashMap<Arc<str>, i64>>,
    /// It is no dry run, and so may migrate that schema.
    may_migrate: AtomicBool,
    /// The table that workers have filled for the write that is opened next.
    pub(crate) filled_stage: Mutex<Option<TableName>>,
}

impl std::ops::Deref for PostgresRun {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl PostgresRun {
    /// Gives `run` the means to work in `databases`. No transaction is opened yet.
    pub(crate) fn new(run: Arc<Run>, databases: Arc<Databases>) -> Arc<Self> {
        Arc::new(Self {
            run,
            databases,
            transactions: Transactions::default(),
            undo: Undoable::default(),
            stores_found: Mutex::default(),
            may_migrate: AtomicBool::new(false),
            filled_stage: Mutex::default(),
        })
    }

    /// Hands it to the operators that are executed with `config`.
    pub(crate) fn install(self: &Arc<Self>, config: &mut SessionConfig) {
        config.set_extension(Arc::clone(self));
    }

    /// The run of the statement that an operator executes in.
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

    /// Does `work` on a connection that sees what the run has written to `database`: that of its
    /// transaction there if it has one, and otherwise one from the pool.
    pub(in crate::postgres) async fn with_connection<T, F: Future<Output = Result<T>>>(
        &self,
        database: &Database,
        work: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<T> {
        match Transaction::find(self, database) {
            Some(transaction) => work(Arc::clone(&transaction.connection)).await,
            None => database.with_connection(work).await,
        }
    }

    /// Like [`Self::with_connection`], for `work` that only reads, and with times in UTC.
    pub(in crate::postgres) async fn read_in_utc<T, F: Future<Output = Result<T>>>(
        &self,
        database: &Database,
        work: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<T> {
        let is_in_run = Transaction::find(self, database).is_some();
        let read = |connection: Arc<Connection>| async move {
            if !is_in_run {
                connection.begin(&format!("{READ_COMMITTED}, READ ONLY"), "");
            }
            let result = in_utc(&connection, work(Arc::clone(&connection))).await?;
            if !is_in_run {
                connection.run("COMMIT").await?;
            }
            Ok(result)
        };
        self.with_connection(database, read).await
    }

    /// Whether the run can see the schema `pramen` in `database`.
    pub(crate) async fn has_store(&self, database: &Database) -> Result<bool> {
        Ok(self.store_version(database).await?.is_some())
    }

    /// The version of the schema `pramen` in `database`, if the run can see it. Once it can, the
    /// server is not asked again.
    pub(crate) async fn store_version(&self, database: &Database) -> Result<Option<i64>> {
        if let Some(version) = self.stores_found.lock().get(&database.name) {
            return Ok(Some(*version));
        }
        let version = self
            .with_connection(database, |connection| async move {
                store::version(&connection).await
            })
            .await?;
        if let Some(version) = version {
            self.stores_found
                .lock()
                .insert(Arc::clone(&database.name), version);
        }
        Ok(version)
    }

    /// Lets [`Self::migrated_store`] change the schema `pramen`.
    pub(crate) fn allow_migration(&self) {
        self.may_migrate.store(true, Ordering::Relaxed);
    }

    /// Like [`Self::store_version`], after migrating an earlier version. In a dry run it stays.
    ///
    /// Call it before reading the checkpoints: two transactions that had both read them would each
    /// keep the other from migrating.
    pub(crate) async fn migrated_store(&self, database: &Database) -> Result<Option<i64>> {
        let version = self.store_version(database).await?;
        let is_old = version.is_some_and(|version| version < store::FORMAT_VERSION);
        if !is_old || !self.may_migrate.load(Ordering::Relaxed) {
            return Ok(version);
        }
        match Transaction::find(self, database) {
            Some(transaction) => store::migrate(&transaction.connection).await?,
            None => {
                let migrate = |connection: Arc<Connection>| async move {
                    store::migrate_committed(&connection).await
                };
                database.with_connection(migrate).await?;
            }
        }
        self.stores_found.lock().remove(&database.name);
        self.store_version(database).await
    }

    /// A new table name that holds the run's id, by which recovery can tell whose table it is.
    pub(crate) fn private_name(&self) -> Ident {
        let number = self.transactions.names.fetch_add(1, Ordering::Relaxed);
        Ident::new(&format!("_pramen_{}_{number}", self.id.simple()))
    }

    /// Names a new scratch table for `transaction`.
    pub(crate) async fn scratch_table(&self, transaction: &Transaction) -> Result<ScratchTable> {
        let name = self.private_name();
        // Only the lead may use temporary tables: a transaction that has one cannot be prepared.
        if transaction.number == 0 {
            transaction.check_may_make_temporary_tables().await?;
            return Ok(ScratchTable {
                name: format!("pg_temp.{name}"),
                create: format!("CREATE TEMPORARY TABLE {name}"),
            });
        }
        transaction.ensure_store().await?;
        Ok(ScratchTable {
            name: format!("pramen.{name}"),
            create: format!("CREATE UNLOGGED TABLE pramen.{name}"),
        })
    }
}

/// The transactions of one run.
#[derive(Debug, Default)]
struct Transactions {
    /// The main one in each database. The extra ones of a parallel append are not among them.
    open: Mutex<Vec<Arc<Transaction>>>,
    /// Held while one is opened, so that no database gets two.
    opening: tokio::sync::Mutex<()>,
    /// The number of the next transaction.
    numbers: AtomicU32,
    /// The number of the next private table.
    names: AtomicU32,
}

/// A table for intermediate rows, which lives within one statement. It is not made yet.
pub(crate) struct ScratchTable {
    /// With its schema.
    pub(crate) name: String,
    /// `CREATE ... TABLE name`, which lacks only the columns or an `AS`.
    pub(crate) create: String,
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

    /// The main transaction in each database that `run` has written to, the lead first.
    pub(crate) fn all(run: &PostgresRun) -> Vec<Arc<Self>> {
        run.transactions.open.lock().clone()
    }

    /// The transaction that `run` has on `database`, opened if need be.
    pub(crate) async fn of(run: &PostgresRun, database: &Arc<Database>) -> Result<Arc<Self>> {
        let all = &run.transactions;
        let _one_at_a_time = all.opening.lock().await;
        if let Some(transaction) = Self::find(run, database) {
            return Ok(transaction);
        }
        for other in Self::all(run) {
            other.check_can_join(database).await?;
        }
        let connection = database.connect().await?;
        connection.begin(READ_COMMITTED, "");
        // The answer is awaited: were BEGIN to fail unnoticed, each statement would commit by
        // itself.
        let lock = format!("SELECT pg_advisory_xact_lock({})", liveness_lock(run.id));
        futures::try_join!(connection.run(&lock), database.facts_from(&connection))?;
        let transaction = Self::enlist(run, database, connection);
        all.open.lock().push(Arc::clone(&transaction));
        Ok(transaction)
    }

    async fn check_may_make_temporary_tables(&self) -> Result<()> {
        if self.database.facts().await?.has_temporary_privilege {
            return Ok(());
        }
        // It may have been granted since the facts were asked for.
        let query = "SELECT quote_ident(current_database()) \
            WHERE NOT has_database_privilege(current_database(), 'TEMPORARY')";
        let Some(name) = self.connection.value::<String>(query, &[]).await? else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "permission denied: this write stages its rows in a temporary table, and the role \
             lacks \
             TEMP in `{}`",
            self.database.name
        ))
        .with_help(format!("GRANT TEMPORARY ON DATABASE {name} TO this_role")))
    }

    /// Fails unless this transaction's run can open another on `database`.
    async fn check_can_join(&self, database: &Database) -> Result<()> {
        if self.database.facts().await?.instance == database.facts().await?.instance {
            let message = format!(
                "`{}` and `{}` are one database, and two transactions there could wait for each \
                 other",
                self.database.name, database.name
            );
            return Err(Error::invalid(message)
                .with_help("write through one of the names, or put COMMIT; between the writes"));
        }
        database.check_can_prepare().await
    }

    /// Makes a participant of `run` out of a connection that has begun a transaction.
    pub(crate) fn enlist(
        run: &PostgresRun,
        database: &Arc<Database>,
        connection: Arc<Connection>,
    ) -> Arc<Self> {
        connection.send(format!(
            "SELECT pg_advisory_xact_lock_shared({}, {})",
            RUN_LOCK.0, RUN_LOCK.1
        ));
        let transaction = Arc::new(Self {
            database: Arc::clone(database),
            _heartbeat: connection.start_heartbeat(),
            connection,
            run_id: run.id,
            cancel: run.cancel.clone(),
            number: run.transactions.numbers.fetch_add(1, Ordering::Relaxed),
            has_store: AtomicBool::new(false),
            is_routine: AtomicBool::new(false),
            is_awaited: AtomicBool::new(false),
            prepared_as: Mutex::default(),
            is_detached: AtomicBool::new(false),
            private_tables: Mutex::default(),
            steps: Mutex::default(),
            summary: Mutex::default(),
        });
        run.enlist(Arc::clone(&transaction) as _);
        transaction
    }

    /// Like [`Self::of`], and makes sure of the schema `pramen`. If the transaction is not open
    /// yet, the schema is committed before it, which takes no second connection.
    pub(crate) async fn with_store(
        run: &PostgresRun,
        database: &Arc<Database>,
    ) -> Result<Arc<Self>> {
        let is_new = Self::find(run, database).is_none();
        if is_new && !run.has_store(database).await? {
            database
                .with_connection(
                    |connection| async move { store::ensure_committed(&connection).await },
                )
                .await?;
        }
        let transaction = Self::of(run, database).await?;
        if is_new {
            transaction.has_store.store(true, Ordering::Relaxed);
        }
        transaction.ensure_store().await?;
        Ok(transaction)
    }
}

/// Whether a run's writes are recorded for a rollback, as `pramen.rollback` says.
#[derive(Debug, Default)]
pub(crate) struct Undoable {
    is_on: AtomicBool,
    /// It was on at some point of the run, so the run gets a row in the history.
    pub(crate) was_on: AtomicBool,
    /// The folders and files that the run writes, which no rollback can take back.
    pub(crate) exports: Mutex<Vec<String>>,
}

impl Undoable {
    /// Turns recording on or off for the run's writes from here on.
    pub(crate) fn set(run: &PostgresRun, is_on: bool) {
        run.undo.is_on.store(is_on, Ordering::Relaxed);
        run.undo.was_on.fetch_or(is_on, Ordering::Relaxed);
    }

    /// Whether the run's next write is to be recorded.
    pub(crate) fn is_on(run: &PostgresRun) -> bool {
        run.undo.is_on.load(Ordering::Relaxed)
    }

    /// Notes that the run writes files to `location`.
    pub(crate) fn note_export(run: &PostgresRun, location: String) {
        run.undo.exports.lock().push(location);
    }
}
