//! From a [`StatementPlan`](super::StatementPlan) to operators, over the files and tables that one
//! run sees now. Nothing here claims a file or changes a target.

mod bad_files;
mod native;
mod query;
mod reset;
mod server;
mod write;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::execution::SessionState;

pub(crate) use self::native::{MemoryWrite, NativeStatement};
pub(crate) use self::query::PhysicalQuery;
use self::query::{QueryPlanner, Requirements};
pub(crate) use self::reset::CheckpointReset;
pub(crate) use self::server::ServerWork;
pub(crate) use self::write::{
    Check, Evolution, FileWrite, PhysicalWrite, SpoolWrite, TableEdits, TableWrite, Work,
};
use super::history::Outlook;
use super::query::Query;
use super::run_context::RunContext;
use super::statement::{ResetPlan, WritePlan};
use super::tracker::Tracker;
use crate::catalog::Catalog;
use crate::postgres::{Alteration, Database};
use crate::source::{BadFiles, File, InferenceScope, Source};
use crate::sql::{Destination, OnServer, TableName};
use crate::{Error, Result};

/// Plans one statement of a run.
#[derive(Clone)]
pub(crate) struct PhysicalPlanner<'a> {
    catalog: &'a Catalog,
    context: &'a RunContext,
    state: SessionState,
    outlook: Outlook<'a>,
    /// Every query must be able to say which record a bad row comes from.
    names_bad_rows: bool,
    /// How much of its sources a query reads to learn their columns, at first.
    inference: InferenceScope,
    /// The files that the statement leaves out, for being unreadable.
    bad_files: Arc<BadFiles>,
}

impl<'a> PhysicalPlanner<'a> {
    /// `state` must have the statement's [`StatementContext`](crate::run::StatementContext).
    pub(crate) fn new(catalog: &'a Catalog, context: &'a RunContext, state: SessionState) -> Self {
        Self {
            catalog,
            context,
            state,
            outlook: Outlook::default(),
            names_bad_rows: false,
            inference: InferenceScope::Sample,
            bad_files: Arc::default(),
        }
    }

    pub(crate) fn with_outlook(self, outlook: Outlook<'a>) -> Self {
        Self { outlook, ..self }
    }

    pub(crate) fn naming_bad_rows(self, names_bad_rows: bool) -> Self {
        Self {
            names_bad_rows,
            ..self
        }
    }

    /// A write to a table, to files or to a spool, over the files that its target needs.
    pub(crate) async fn write(&self, write: &WritePlan) -> Result<PhysicalWrite> {
        let plan = || write::plan(self, write);
        self.without_bad_files(plan, |own| own.work.query(), self.max_bad_rows(write))
            .await
    }

    /// What `pramen.evolve_schema` may have to do for `write`; `None` if it writes no rows to a
    /// table that exists. The query is planned for the table as `supposed` would leave it.
    pub(crate) async fn evolution(
        &self,
        write: &WritePlan,
        supposed: &Alteration,
    ) -> Result<Option<Evolution>> {
        let plan = || write::evolution(self, write, supposed.clone());
        let max_bad_rows = self.max_bad_rows(write);
        self.without_bad_files(plan, |own| Some(&own.as_ref()?.write.query), max_bad_rows)
            .await
    }

    /// Only a table has a place for bad rows.
    fn max_bad_rows(&self, write: &WritePlan) -> u64 {
        match write.target {
            Destination::Table(_) => self.catalog.settings().max_rejects,
            Destination::Files(_) | Destination::Spool(_) => 0,
        }
    }

    /// A query, a `SET`, or a write to a table in memory.
    pub(crate) async fn native(&self, statement: &Query) -> Result<NativeStatement> {
        let plan = || native::plan(self, statement);
        self.without_bad_files(plan, NativeStatement::query, 0)
            .await
    }

    /// A statement for a database to run by itself; `None` if what it would create is there
    /// already.
    pub(crate) async fn server(&self, statement: &OnServer) -> Result<Option<ServerWork>> {
        server::plan(self, statement).await
    }

    /// Notes that a statement has made the table `name`, which is therefore no restored backup.
    pub(crate) async fn note_new_table(
        &self,
        database: &Arc<Database>,
        name: &TableName,
    ) -> Result<()> {
        let name = self.context.name_for_new_table(database, name).await?;
        let tracker = Tracker::of_table(self.context, self.catalog, database, &name, None);
        tracker.note_made().await
    }

    /// The files that a `RESET CHECKPOINT` may forget.
    pub(crate) async fn reset(&self, reset: &ResetPlan) -> Result<CheckpointReset> {
        reset::plan(self, reset).await
    }

    /// A query over all the files of its sources.
    pub(crate) async fn query(&self, query: &Query) -> Result<PhysicalQuery> {
        let planner = QueryPlanner::new(self, query, Requirements::default());
        self.without_bad_files(|| planner.plan(), |own| Some(own), 0)
            .await
    }

    /// The query of an `ASSERT`.
    pub(crate) async fn assertion(&self, query: &Query) -> Result<PhysicalQuery> {
        let query = self.query(query).await?;
        match query
            .plan
            .schema()
            .fields()
            .first()
            .map(|field| field.data_type())
        {
            Some(DataType::Boolean | DataType::Null) => Ok(query),
            _ => Err(Error::invalid(
                "ASSERT needs a condition that is true or false",
            )),
        }
    }

    /// The columns that `query` gives.
    pub(crate) async fn columns(&self, query: &Query) -> Result<SchemaRef> {
        let plan = QueryPlanner::new(self, query, Requirements::default())
            .logical(None)
            .await?;
        Ok(Arc::clone(plan.schema().inner()))
    }

    /// Whether each source of `query` declares its columns, or has files to learn them from.
    pub(crate) async fn knows_columns(&self, query: &Query) -> bool {
        QueryPlanner::new(self, query, Requirements::default())
            .can_open_tables()
            .await
    }

    /// A query in which each source has only the files that `files_of` gives for it, or else all
    /// its files. `None` if `files_of` gives no file at all.
    pub(crate) async fn query_over(
        &self,
        query: &Query,
        files_of: impl Fn(&Source) -> Option<Arc<[File]>>,
    ) -> Result<Option<PhysicalQuery>> {
        let requirements = Requirements {
            keeps_order: true,
            ..Requirements::default()
        };
        let mut planner = QueryPlanner::new(self, query, requirements);
        planner.restrict_files(files_of);
        if !planner.has_due_files() {
            return Ok(None);
        }
        let plan = self.without_bad_files(|| planner.plan(), |own| Some(own), 0);
        plan.await.map(Some)
    }
}
