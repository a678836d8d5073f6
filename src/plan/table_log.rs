//! A table's progress in a log file, for configurations that keep checkpoints outside the database.

use std::sync::Arc;

use async_trait::async_trait;

use crate::Result;
use crate::checkpoint::{Amendment, CheckpointStore, Claim, LogStore, Logs, Search, Unit};
use crate::postgres::{Database, PostgresRun, undo};
use crate::sql::TableName;

/// The log of a table. Which log that is depends on the table's OID, so that a table which is
/// dropped and made again starts afresh. A new table has no OID until it is written, so each use
/// looks it up.
#[derive(Debug)]
pub(super) struct TableLog {
    pub(super) run: Arc<PostgresRun>,
    pub(super) database: Arc<Database>,
    pub(super) name: TableName,
    pub(super) logs: Arc<Logs>,
}

impl TableLog {
    async fn log(&self) -> Result<LogStore> {
        let table = self.database.table(&self.run, &self.name).await?;
        let oid = table.map_or(0, |table| table.oid);
        let database = self.database.identity(&self.run).await?;
        let log = self.logs.of(format!("table {oid} of database {database}"));
        Ok(log.without(undo::undone_runs(&self.run, &self.database).await?))
    }
}

#[async_trait]
impl CheckpointStore for TableLog {
    fn is_transactional(&self) -> bool {
        false
    }

    async fn find(&self, name: &str, search: Search) -> Result<Vec<Unit>> {
        self.log().await?.find(name, search).await
    }

    async fn claim(&self, claim: &Claim) -> Result<()> {
        self.log().await?.claim(claim).await
    }

    async fn amend(&self, name: &str, amendments: Vec<Amendment>) -> Result<()> {
        self.log().await?.amend(name, amendments).await
    }

    async fn forget(&self, units: Option<&Claim>) -> Result<()> {
        self.log().await?.forget(units).await
    }
}
