//! From a [`StatementPlan`](super::StatementPlan) to operators, over the files and tables that one
//! run sees now. Nothing here claims a file or changes a target.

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
    Check, FileWrite, PhysicalWrite, SpoolWrite, TableEdits, TableWrite, Work,
};
use super::history::Outlook;
use super::query::Query;
use super::run_context::RunContext;
use super::statement::{ResetPlan, WritePlan};
use super::tracker::Tracker;
use crate::catalog::Catalog;
use crate::postgres::Database;
use crate::source::{File, Source};
use crate::sql::{OnServer, TableName};
use crate::{Error, Result};

/// Plans one statement of a run.
pub(crate) struct PhysicalPlanner<'a> {
    catalog: &'a Catalog,
    context: &'a RunContext,
    state: SessionState,
    outlook: Outlook<'a>,
}

impl<'a> PhysicalPlanner<'a> {
    /// `state` must have the statement's [`StatementContext`](crate::run::StatementContext).
    pub(crate) fn new(catalog: &'a Catalog, context: &'a RunContext, state: SessionState) -> Self {
        Self {
            catalog,
            context,
            state,
            outlook: Outlook::default(),
        }
    }

    pub(crate) fn with_outlook(self, outlook: Outlook<'a>) -> Self {
        Self { outlook, ..self }
    }

    /// A write to a table, to files or to a spool, over the files that its target needs.
    pub(crate) async fn write(&self, write: &WritePlan) -> Result<PhysicalWrite> {
        write::plan(self, write).await
    }

    /// A query, a `SET`, or a write to a table in memory.
    pub(crate) async fn native(&self, statement: &Query) -> Result<NativeStatement> {
        native::plan(self, statement).await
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
        QueryPlanner::new(self, query, Requirements::default())
            .plan()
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
        planner.plan().await.map(Some)
    }
}
