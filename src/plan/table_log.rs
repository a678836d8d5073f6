//! A table's progress in a log file, for configurations that keep checkpoints outside the database.

use std::sync::Arc;

use async_trait::async_trait;

use crate::Result;
use crate::checkpoint::{
    Amendment, CheckpointStore, Claim, Copied, LogStore, Logs, Namesake, Namesakes, Search, Unit,
};
use crate::postgres::{Database, PostgresRun, undo};
use crate::sql::TableName;

/// The log of a table. Which log that is depends on the table's OID, so that it follows a table
/// that is renamed. A new table has no OID until it is written, so each use looks it up.
#[derive(Debug)]
pub(super) struct TableLog {
    pub(super) run: Arc<PostgresRun>,
    pub(super) database: Arc<Database>,
    pub(super) name: TableName,
    pub(super) logs: Arc<Logs>,
}

impl TableLog {
    /// What the table's log calls it, and the words that follow the OID there.
    async fn target(&self) -> Result<(String, String)> {
        let table = self.database.table(&self.run, &self.name).await?;
        let oid = table.map_or(0, |table| table.oid);
        let database = self.database.identity(&self.run).await?;
        let suffix = format!(" of database {database}");
        Ok((format!("table {oid}{suffix}"), suffix))
    }

    async fn log_of(&self, target: String) -> Result<LogStore> {
        let undone = undo::undone_runs(&self.run, &self.database).await?;
        Ok(self.logs.of(target).without(undone))
    }

    async fn log(&self) -> Result<LogStore> {
        self.log_of(self.target().await?.0).await
    }
}

#[async_trait]
impl CheckpointStore for TableLog {
    fn is_transactional(&self) -> bool {
        false
    }

    async fn find(&self, name: &str, search: &Search) -> Result<Vec<Unit>> {
        self.log().await?.find(name, search).await
    }

    async fn claim(&self, claim: &Claim) -> Result<()> {
        self.log().await?.claim(claim).await
    }

    async fn amend(&self, name: &str, amendments: Vec<Amendment>) -> Result<()> {
        self.log().await?.amend(name, amendments).await
    }

    async fn adopt(&self, claim: &Claim) -> Result<()> {
        self.log().await?.adopt(claim).await
    }

    async fn copy(&self, copied: &Copied) -> Result<()> {
        self.log().await?.copy(copied).await
    }

    async fn forget(&self, units: Option<&Claim>) -> Result<()> {
        self.log().await?.forget(units).await
    }
}

#[async_trait]
impl Namesakes for TableLog {
    /// The database goes by its name, which a dump and restore keeps.
    async fn noted_name(&self) -> Result<String> {
        let database = self.database.own_name(&self.run).await?;
        Ok(format!("{} in {database}", self.name))
    }

    async fn namesakes(&self) -> Result<Vec<Namesake>> {
        let mut namesakes = self.logs.namesakes(self.noted_name().await?).await?;
        let (own, suffix) = self.target().await?;
        namesakes.retain(|namesake| namesake.id != own);
        let oid_in = |id: &str| {
            id.strip_prefix("table ")?
                .strip_suffix(&suffix)?
                .parse()
                .ok()
        };
        for namesake in &mut namesakes {
            namesake.oid = oid_in(&namesake.id);
        }
        Ok(namesakes)
    }

    async fn units_of(&self, namesake: &Namesake, name: &str) -> Result<Vec<Unit>> {
        let log = self.log_of(namesake.id.clone()).await?;
        log.find(name, &Search::All).await
    }
}
