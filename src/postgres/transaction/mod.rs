//! A run's transactions, and how they end together.
//!
//! A [`PostgresRun`] (in `run`) opens one [`Transaction`] on each database that it writes, and more
//! for a parallel append. `commit` ends them all one way, by two-phase commit if there are several.
//! After a crash, `recovery` finishes what was left prepared, and `witness` tells whether a run
//! committed. `lookup` reads the catalog as a run sees it.

mod commit;
mod contents;
mod lookup;
mod recovery;
mod run;
mod witness;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use pramen_core::Reject;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

pub use self::recovery::Recovered;
pub(crate) use self::recovery::recover;
pub(super) use self::run::ScratchTable;
pub(crate) use self::run::{PostgresRun, Undoable};
pub(crate) use self::witness::has_committed;
use super::connect::{Connection, Database};
use super::store;
use super::store::Step;
use crate::Result;
use crate::sql::TableName;
use crate::sql::quote::literal;

/// SQL for the key of the advisory lock that a run's transaction holds. Recovery takes a run for
/// dead if it can get that lock.
pub(super) fn liveness_lock(run_id: Uuid) -> String {
    format!("({})::int8", run_id.as_u64_pair().1 as i64)
}

/// An open transaction of a run. It is a participant of the run, which commits or aborts it.
#[derive(Debug)]
pub(crate) struct Transaction {
    pub(crate) database: Arc<Database>,
    pub(in crate::postgres) connection: Arc<Connection>,
    /// Tells runs that wait for its locks that it is not lost.
    _heartbeat: AbortOnDropHandle<()>,
    pub(crate) run_id: Uuid,
    /// The run's cancellation.
    cancel: CancellationToken,
    /// Its index among the run's transactions. Number 0 is the lead, whose commit decides the run.
    number: u32,
    /// The schema `pramen` is known to be there. A lead then commits a row in `pramen.runs`, from
    /// which its outcome can be learnt afterwards.
    has_store: AtomicBool,
    /// It records checkpoints, as a job does that runs again and again.
    is_routine: AtomicBool,
    /// Other work waits for its outcome, perhaps long after a crash.
    is_awaited: AtomicBool,
    /// Its name, from the moment that it may be prepared.
    prepared_as: Mutex<Option<String>>,
    /// It is prepared, and its connection has gone back to the pool.
    is_detached: AtomicBool,
    /// Tables that other connections have committed for it, and that are dropped if it aborts.
    private_tables: Mutex<Vec<TableName>>,
    /// Its writes so far, for undoing them.
    pub(crate) steps: Mutex<Vec<Step>>,
    /// What the lead's row in `pramen.runs` is to say of the run, as JSON.
    pub(in crate::postgres) summary: Mutex<Option<String>>,
}

impl Transaction {
    /// Makes the schema `pramen`, unless it is there.
    pub(crate) async fn ensure_store(&self) -> Result<()> {
        if !self.has_store.load(Ordering::Relaxed) {
            if !store::exists(&self.connection).await? {
                // A second connection commits it at once. If there is none, as behind a full
                // pooler, or if that fails, it is made in this transaction.
                if let Some(connection) = self.database.spare_connection().await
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

    /// Adds `rejects`, which are of a write to `target`, to `pramen.rejects`.
    pub(crate) async fn add_rejects(
        &self,
        target: &str,
        rejects: impl Iterator<Item = Result<Reject>> + Send,
    ) -> Result<()> {
        self.ensure_store().await?;
        store::add_rejects(&self.connection, self.run_id, target, rejects).await
    }

    /// Notes that it records checkpoints, and so has the schema `pramen` in its latest version.
    pub(super) fn note_routine(&self) {
        self.is_routine.store(true, Ordering::Relaxed);
    }

    /// Takes charge of a private table that another connection commits: it is dropped if the run
    /// aborts.
    pub(crate) fn adopt_table(&self, table: TableName) {
        self.private_tables.lock().push(table);
    }

    /// Runs statements, and returns the count of rows of the last.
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
}
