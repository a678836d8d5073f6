//! Opening the tables that a query reads: listing files, sampling their columns, and reading
//! definitions from a database.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::MemTable;

use super::QueryPlanner;
use crate::Result;
use crate::plan::query::Input;
use crate::postgres::{Database, PostgresTable};
use crate::source::{FileTable, InferenceScope, Selection, Source};
use crate::spool::SpoolTable;
use crate::sql::AttachedTable;

/// A table whose columns are known. The first three kinds may still change their columns' types to
/// suit the query.
#[derive(Clone)]
pub(super) enum OpenTable {
    Files(Arc<FileTable>),
    Postgres(Arc<Database>, Arc<PostgresTable>),
    Spool(Arc<SpoolTable>),
    Fixed(Arc<dyn TableProvider>),
}

/// By the name that the query reads it under.
pub(super) type Tables = BTreeMap<TableReference, OpenTable>;

impl OpenTable {
    pub(super) fn provider(&self) -> Arc<dyn TableProvider> {
        match self.clone() {
            Self::Files(table) => table,
            Self::Postgres(_, table) => table,
            Self::Spool(table) => table,
            Self::Fixed(table) => table,
        }
    }
}

/// Opens every input of the query. `depth` says how much of a source is read to learn its columns.
pub(super) async fn open(planner: &QueryPlanner<'_>, depth: InferenceScope) -> Result<Tables> {
    let query = planner.query;
    let catalog = planner.planner.catalog;
    let mut tables = Tables::new();
    for (name, input) in &query.inputs {
        let table = match input {
            Input::Source(source) => {
                let files = selection(planner, name, source).await?;
                let references = &query.references;
                let table = FileTable::try_new(
                    Arc::clone(source),
                    files,
                    &references.words,
                    references.has_wildcard,
                    &planner.requirements.target_columns,
                    depth,
                );
                OpenTable::Files(Arc::new(table.await?))
            }
            Input::Settled(table) => {
                let files = selection(planner, name, &table.source).await?;
                OpenTable::Fixed(Arc::new(table.with_selection(files)))
            }
            Input::Attached(table) => open_attached(planner, table).await?,
            Input::ServerQuery(call) => {
                let database = catalog.resources.database(&call.database)?;
                let run = &planner.planner.context.postgres;
                let table = PostgresTable::of_query(&database, run, &call.sql).await?;
                OpenTable::Fixed(Arc::new(table))
            }
            Input::Spool(spool) => {
                let table = SpoolTable::try_new(spool, query.delivery_of(name).cloned());
                OpenTable::Spool(Arc::new(table.await?))
            }
            Input::SpoolList(_) => OpenTable::Fixed(catalog.resources.spools.table().await?),
            Input::Ledger => {
                let ledger = catalog
                    .resources
                    .ledger(&catalog.settings(), planner.planner.context.access);
                OpenTable::Fixed(pramen_udfs::ledger::ledger_table(ledger)?)
            }
            Input::Hosted(schema) => match schema.table(name.table()).await? {
                Some(table) => OpenTable::Fixed(table),
                None => continue,
            },
            Input::Ready(table) | Input::Memory(table, _) | Input::Derived(table, _) => {
                OpenTable::Fixed(Arc::clone(table))
            }
        };
        tables.insert(name.clone(), table);
    }
    Ok(tables)
}

/// The files that have been chosen for `source`, or else all of them.
async fn selection(
    planner: &QueryPlanner<'_>,
    name: &TableReference,
    source: &Source,
) -> Result<Selection> {
    let context = planner.planner.context;
    let selection = match planner.selections.get(name) {
        Some(selection) => selection.clone(),
        None => {
            context.publish_own_files(source).await?;
            Selection::of(context.files(source).await?)
        }
    };
    let selection = selection.without(source, &planner.planner.bad_files);
    source.unpack(selection, &context.run).await
}

/// A table that only pending DDL would make is read as if it were empty.
async fn open_attached(planner: &QueryPlanner<'_>, named: &AttachedTable) -> Result<OpenTable> {
    let context = planner.planner.context;
    let database = planner
        .planner
        .catalog
        .resources
        .database(&named.database)?;
    let table = context.existing_table(&database, &named.name).await?;
    let is_readable = context.is_readable(&database, &named.name, &table).await?;
    let provider = PostgresTable::new(&database, table);
    if is_readable {
        return Ok(OpenTable::Postgres(database, Arc::new(provider)));
    }
    let empty = MemTable::try_new(provider.schema(), vec![Vec::new()])?;
    Ok(OpenTable::Fixed(Arc::new(empty)))
}
