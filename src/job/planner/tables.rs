//! Opening a statement's tables, and having DataFusion plan it over them.

use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, TableProvider,
};
use datafusion::common::TableReference;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::{MemTable, ViewTable, provider_as_source, source_as_provider};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::{Asked, Input, Opened, Planner, Tables};
use crate::Result;
use crate::job::statements::query_statement;
use crate::job::{hosted, planning_thread};
use crate::postgres::PostgresTable;
use crate::source::{Depth, FileTable, Selection, Source};
use crate::spool::{Spool, SpoolTable};

impl Planner<'_> {
    pub(super) async fn open(&self, depth: Depth) -> Result<Tables> {
        let (run, mut tables) = (&self.attempt.run, Tables::new());
        for (reference, input) in &self.inputs {
            let opened = match input {
                Input::Source(source) => {
                    let selection = self.selection(reference, source).await?;
                    Opened::Files(Arc::new(
                        FileTable::try_new(
                            Arc::clone(source),
                            selection,
                            &self.references.words,
                            self.references.has_wildcard,
                            depth,
                        )
                        .await?,
                    ))
                }
                Input::Attached(database, name) => {
                    let table = Self::existing_table(self.attempt, database, name).await?;
                    let is_real = self.attempt.imagined.is_none()
                        || database
                            .table(run, name)
                            .await?
                            .is_some_and(|real| real.oid == table.oid && table.reads_as(&real));
                    match PostgresTable::provisional(database, table) {
                        provider if is_real => {
                            Opened::Postgres(Arc::clone(database), Arc::new(provider))
                        }
                        provider => Opened::Other(Arc::new(MemTable::try_new(
                            provider.schema(),
                            vec![Vec::new()],
                        )?)),
                    }
                }
                Input::Spool(spool) => {
                    let sending = self
                        .attempt
                        .part
                        .sending
                        .filter(|_| self.is_drained(reference));
                    self.expire(std::slice::from_ref(spool)).await?;
                    let table = SpoolTable::try_new(
                        spool,
                        sending.map(|sending| Arc::clone(&sending.delivery)),
                    );
                    Opened::Spool(Arc::new(table.await?))
                }
                Input::Spools(all, open) => {
                    self.expire(open).await?;
                    Opened::Other(all.table().await?)
                }
                Input::Hosted(schema) => match schema.table(reference.table()).await? {
                    Some(table) => Opened::Other(table),
                    None => continue,
                },
                Input::Settled(table) => Opened::Other(Arc::new(
                    table.with_selection(self.selection(reference, &table.source).await?),
                )),
                Input::Other(provider) => Opened::Other(Arc::clone(provider)),
            };
            tables.insert(reference.clone(), opened);
        }
        Ok(tables)
    }

    async fn selection(&self, reference: &TableReference, source: &Source) -> Result<Selection> {
        if let Some(selection) = self.selections.get(reference) {
            return Ok(selection.clone());
        }
        self.attempt
            .run
            .exports
            .publish_within(&source.location)
            .await?;
        Ok(Selection::of(
            source
                .files(&self.attempt.run.listings, &self.attempt.run.events)
                .await?,
        ))
    }

    /// No query sees a row that has expired. A drain sees to its own spool.
    async fn expire(&self, spools: &[Arc<Spool>]) -> Result<()> {
        for spool in spools
            .iter()
            .filter(|_| self.attempt.imagined.is_none() && self.attempt.part.sending.is_none())
        {
            spool.expire(&self.attempt.run).await?;
        }
        Ok(())
    }

    pub(super) async fn plan_over(&self, tables: &Tables) -> Result<LogicalPlan, DataFusionError> {
        let statement = match &self.asked {
            Asked::Text(statement) => statement,
            Asked::Planned(plan) => {
                let rebound = plan.clone().transform_up_with_subqueries(|mut step| {
                    if let LogicalPlan::TableScan(scan) = &mut step
                        && let Some(Opened::Other(table)) = tables.get(&scan.table_name)
                        && hosted::files_of(&source_as_provider(&scan.source)?).is_some()
                    {
                        scan.source = provider_as_source(Arc::clone(table));
                    }
                    Ok(Transformed::yes(step))
                });
                return Ok(rebound?.data);
            }
        };
        let (mut state, catalogs) = (
            self.state.clone(),
            Arc::new(MemoryCatalogProviderList::new()),
        );
        state.register_catalog_list(Arc::clone(&catalogs) as _);
        let defaults = self.state.config_options().catalog.clone();
        let register = move |reference: &TableReference, table: Arc<dyn TableProvider>| {
            let name = reference
                .clone()
                .resolve(&defaults.default_catalog, &defaults.default_schema);
            let catalog: Arc<dyn CatalogProvider> = catalogs
                .catalog(&name.catalog)
                .unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()));
            let schema = catalog
                .schema(&name.schema)
                .unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
            schema.register_table(name.table.to_string(), table)?;
            catalog.register_schema(&name.schema, schema)?;
            catalogs.register_catalog(name.catalog.to_string(), catalog);
            Ok::<_, DataFusionError>(())
        };
        for (reference, opened) in tables {
            match opened.clone() {
                Opened::Files(table) => register(reference, table)?,
                Opened::Postgres(_, table) => register(reference, table)?,
                Opened::Spool(table) => register(reference, table)?,
                Opened::Other(table) => register(reference, table)?,
            }
        }
        let views = self.views.clone();
        let statement = statement.clone();
        let plan = async move {
            for (reference, view) in &views {
                let mut plan = state
                    .statement_to_plan(query_statement(&view.query))
                    .await?;
                if !view.columns.is_empty() {
                    let names = view.columns.iter().map(Some).chain(std::iter::repeat(None));
                    let columns: Vec<Expr> = plan
                        .schema()
                        .iter()
                        .zip(names)
                        .map(|(column, name)| {
                            name.into_iter().fold(Expr::from(column), Expr::alias)
                        })
                        .collect();
                    plan = LogicalPlanBuilder::new(plan).project(columns)?.build()?;
                }
                register(reference, Arc::new(ViewTable::new(plan, None)))?;
            }
            state.statement_to_plan(statement).await
        };
        planning_thread::run(plan).await?
    }
}
