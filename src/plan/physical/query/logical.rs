//! Having DataFusion make a query's logical plan over tables that are open.

use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    TableProvider,
};
use datafusion::common::TableReference;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::{ViewTable, provider_as_source, source_as_provider};
use datafusion::error::Result as DfResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::tables::Tables;
use crate::catalog::{View, hosted};
use crate::plan::query::{Body, Query, statement_of};
use crate::plan::thread;

/// The plan of `query`, in which each name stands for its entry in `tables`.
pub(super) async fn plan(
    query: &Query,
    state: &SessionState,
    tables: &Tables,
) -> DfResult<LogicalPlan> {
    let statement = match &query.body {
        Body::Syntax(statement) => statement.clone(),
        Body::Planned(plan) => return with_chosen_files(plan, tables),
    };
    // A catalog with nothing but this statement's tables.
    let mut state = state.clone();
    state.register_catalog_list(Arc::new(MemoryCatalogProviderList::new()));
    for (name, table) in tables {
        register(&state, name, table.provider())?;
    }
    let views = query.views.clone();
    let plan = async move {
        for (name, view) in &views {
            let table = ViewTable::new(plan_view(&state, view).await?, None);
            register(&state, name, Arc::new(table))?;
        }
        state.statement_to_plan(*statement).await
    };
    thread::run(plan).await?
}

/// A host's `plan`, in which each checkpointed table has the files that were chosen for it.
fn with_chosen_files(plan: &LogicalPlan, tables: &Tables) -> DfResult<LogicalPlan> {
    let rebound = plan.clone().transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::TableScan(scan) = &mut node
            && let Some(table) = tables.get(&scan.table_name)
            && hosted::files_of(&source_as_provider(&scan.source)?).is_some()
        {
            scan.source = provider_as_source(table.provider());
        }
        Ok(Transformed::yes(node))
    })?;
    Ok(rebound.data)
}

async fn plan_view(state: &SessionState, view: &View) -> DfResult<LogicalPlan> {
    let plan = state.statement_to_plan(statement_of(&view.query)).await?;
    if view.columns.is_empty() {
        return Ok(plan);
    }
    let rename = |(index, column)| match view.columns.get::<usize>(index) {
        Some(name) => Expr::from(column).alias(name),
        None => Expr::from(column),
    };
    let columns: Vec<Expr> = plan.schema().iter().enumerate().map(rename).collect();
    LogicalPlanBuilder::new(plan).project(columns)?.build()
}

/// Adds `table` to the catalogs of `state`, with its catalog and schema if they are new.
fn register(
    state: &SessionState,
    name: &TableReference,
    table: Arc<dyn TableProvider>,
) -> DfResult<()> {
    let defaults = &state.config_options().catalog;
    let name = name
        .clone()
        .resolve(&defaults.default_catalog, &defaults.default_schema);
    let catalogs = state.catalog_list();
    let catalog: Arc<dyn CatalogProvider> = catalogs
        .catalog(&name.catalog)
        .unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()));
    let schema = catalog
        .schema(&name.schema)
        .unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
    schema.register_table(name.table.to_string(), table)?;
    catalog.register_schema(&name.schema, schema)?;
    catalogs.register_catalog(name.catalog.to_string(), catalog);
    Ok(())
}
