//! A run's transactions, and how they end together.
//!
//! A [`PostgresRun`] (in `run`) opens one [`Transaction`] on each database that it writes, and more
//! for a parallel append. `commit` ends them all one way, by two-phase commit if there are several.
//! After a crash, `recovery` finishes what was left prepared, and `witness` tells whether a run
//! committed. `lookup` reads the catalog as a run sees it.

mod commit;
mod lookup;
mod recovery;
mod run;
mod witness;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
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

/// The key of the advisory lock that a run holds for as long as it is alive.
pub(super) fn liveness_lock(run_id: Uuid) -> String {
    format!("({})::int8", run_id.as_u64_pair().1 as i64)
}

#[derive(Debug)]
pub(crate) struct Transaction {
    pub(crate) database: Arc<Database>,
    pub(crate) connection: Arc<Connection>,
    /// Tells runs that wait for its locks that it is not lost.
    _heartbeat: AbortOnDropHandle<()>,
    pub(crate) run_id: Uuid,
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
    pub(crate) steps: Mutex<Vec<Step>>,
}

impl Transaction {
    pub(crate) async fn ensure_store(&self) -> Result<()> {
        if !self.has_store.load(Ordering::Relaxed) {
            if !store::exists(&self.connection).await? {
                // Failing that, as with a pooler that has no connection to spare, it is made in
                // here.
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

    pub(crate) fn own(&self, table: TableName) {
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
}
