//! Files, tables and checkpoints as one run sees them.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::history::History;
use super::pending_ddl::PendingDdl;
use super::progress::RunProgress;
use super::settling::SettlingFiles;
use crate::catalog::{Access, Resources};
use crate::checkpoint::Logs;
use crate::export::PendingFiles;
use crate::postgres::{Database, PostgresRun, Table};
use crate::run::{Run, counted};
use crate::source::{File, Listings, Source};
use crate::sql::TableName;
use crate::{Error, Result};

/// All that one attempt at a run has seen and begun, which each of its statements is planned
/// against.
pub(crate) struct RunContext {
    pub(crate) run: Arc<Run>,
    /// Its transactions.
    pub(crate) postgres: Arc<PostgresRun>,
    /// The files that it has written, and not yet published.
    pub(crate) exports: Arc<PendingFiles>,
    pub(crate) access: Access,
    /// What its statements have done to tables so far.
    pub(crate) history: History,
    pub(super) logs: Arc<Logs>,
    pub(super) progress: RunProgress,
    pub(super) pending_ddl: Arc<PendingDdl>,
    /// Set under `--watch`, where files may still be growing, and a source may have none yet.
    pub(super) settling: Option<Arc<SettlingFiles>>,
    /// The paths of the bad files that its statements have left out so far.
    pub(super) left_out_files: Mutex<HashSet<String>>,
    listings: Listings,
}

impl RunContext {
    pub(crate) fn new(resources: &Resources, run: Arc<Run>, access: Access) -> Self {
        let log_folder = match &resources.checkpoint_folder {
            Some(folder) => folder.clone(),
            None => resources.config.state_dir().join("checkpoints"),
        };
        let postgres = PostgresRun::new(Arc::clone(&run), Arc::clone(&resources.databases));
        if access == Access::ReadWrite {
            postgres.allow_migration();
        }
        Self {
            postgres,
            exports: PendingFiles::new(&run, resources.export_folder()),
            logs: Logs::new(Arc::clone(&run), log_folder, access == Access::ReadOnly),
            history: History::default(),
            progress: RunProgress::default(),
            pending_ddl: Arc::default(),
            settling: None,
            left_out_files: Mutex::default(),
            listings: Listings::default(),
            access,
            run,
        }
    }

    /// Has the run see its databases as they would be after `pending_ddl`.
    pub(crate) fn with_pending_ddl(self, pending_ddl: Arc<PendingDdl>) -> Self {
        Self {
            pending_ddl,
            ..self
        }
    }

    pub(crate) fn with_settling(self, settling: Option<Arc<SettlingFiles>>) -> Self {
        Self { settling, ..self }
    }

    /// Lets the run read the files that it has itself written at the location of `source`.
    pub(super) async fn publish_own_files(&self, source: &Source) -> Result<()> {
        self.exports.publish_within(&source.location).await
    }

    /// The files of `source`. They are listed once, so that all the run's statements see the same
    /// ones.
    pub(super) async fn files(&self, source: &Source) -> Result<Arc<[File]>> {
        if self.settling.is_some() && source.location.is_standard_input() {
            return Err(Error::invalid(
                "--watch cannot read standard input, as each pass would load its rows again",
            ));
        }
        source.files(&self.listings, &self.run).await
    }

    /// The table `name` of `database`, if there is one.
    pub(super) async fn table(
        &self,
        database: &Database,
        name: &TableName,
    ) -> Result<Option<Arc<Table>>> {
        let pending = self.pending_ddl.statements(&database.name);
        if pending.is_empty() {
            database.table(&self.postgres, name).await
        } else {
            database.table_after(&pending, name).await
        }
    }

    /// Fails if the run has set a row or a file aside, for a statement that may pick rows by their
    /// absence from a table.
    pub(crate) fn check_nothing_is_set_aside(&self) -> Result<()> {
        let rows = self.run.counts.lock().rows_rejected;
        let files = self.left_out_files.lock().len() as u64;
        let what = match (rows, files) {
            (0, 0) => return Ok(()),
            (0, _) => counted(files, "file"),
            _ => counted(rows, "row"),
        };
        Err(Error::invalid(format!(
            "the run has set aside {what}, which this statement's subquery may take for absent"
        ))
        .with_help("mend the input, or move the statement into a job of its own"))
    }

    /// The table `name` of `database`, or an error that suggests another name.
    pub(crate) async fn existing_table(
        &self,
        database: &Database,
        name: &TableName,
    ) -> Result<Arc<Table>> {
        if let Some(table) = self.table(database, name).await? {
            return Ok(table);
        }
        let tables = database.tables(&self.postgres).await.unwrap_or_default();
        let names = tables.iter().map(|(other, _)| other.name.as_str());
        let own = name.name.as_str();
        Err(
            Error::invalid(format!("there is no table {}", name.plain(&database.name)))
                .with_help("names are read in lower case unless they are in double quotes")
                .about(own, names.filter(|other| *other != own)),
        )
    }

    /// Whether `table`, which was looked up as `name`, can be read. Pending DDL may have made it
    /// up, or changed its columns.
    pub(super) async fn is_readable(
        &self,
        database: &Database,
        name: &TableName,
        table: &Table,
    ) -> Result<bool> {
        if self.pending_ddl.statements(&database.name).is_empty() {
            return Ok(true);
        }
        let real = database.table(&self.postgres, name).await?;
        Ok(real.is_some_and(|real| real.oid == table.oid && table.reads_as(&real)))
    }

    /// Whether `table` is on the server, and has not just been made up from pending DDL.
    pub(super) async fn exists(&self, database: &Database, table: &Table) -> Result<bool> {
        if self.pending_ddl.statements(&database.name).is_empty() {
            return Ok(true);
        }
        let real = database.table(&self.postgres, &table.name).await?;
        Ok(real.is_some_and(|real| real.oid == table.oid && real.keys == table.keys))
    }

    /// `name` in the schema that a new table of that name would go into.
    pub(super) async fn name_for_new_table(
        &self,
        database: &Database,
        name: &TableName,
    ) -> Result<TableName> {
        let schema = match &name.schema {
            Some(schema) => Some(schema.clone()),
            None => database.current_schema(&self.postgres).await?,
        };
        Ok(TableName {
            schema,
            name: name.name.clone(),
        })
    }
}
