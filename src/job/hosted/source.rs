//! A checkpointed source as a table of a host. Its columns are settled when it is created, and its
//! files are listed for each statement.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::TableReference;
use datafusion::error::Result as DfResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::schema_with;
use crate::job::statements::source_of;
use crate::source::{Depth, FileTable, Selection, Source, plain_option};

pub(super) fn add_factories(factories: &mut HashMap<String, Arc<dyn TableProviderFactory>>) {
    for format in ["PARQUET", "CSV", "JSON", "NDJSON", "ARROW"] {
        let hosts = factories.remove(format);
        factories.insert(format.to_owned(), Arc::new(Factory(hosts)));
    }
}

/// The files behind `provider`, if it is one of these tables.
pub(in crate::job) fn files_of(provider: &Arc<dyn TableProvider>) -> Option<Arc<FileTable>> {
    provider
        .downcast_ref::<HostedSource>()
        .map(|source| Arc::clone(&source.0))
}

/// The source behind a host's table `reference`, if that is one of these tables.
pub(in crate::job) async fn source_named(
    state: &SessionState,
    reference: &TableReference,
) -> Option<Arc<Source>> {
    let table = schema_with(state, reference)?
        .table(reference.table())
        .await
        .ok()??;
    files_of(&table).map(|table| Arc::clone(&table.source))
}

/// Leaves a table with no `checkpoint` to the host's own factory.
#[derive(Debug)]
struct Factory(Option<Arc<dyn TableProviderFactory>>);

#[async_trait]
impl TableProviderFactory for Factory {
    async fn create(
        &self,
        state: &dyn Session,
        table: &CreateExternalTable,
    ) -> DfResult<Arc<dyn TableProvider>> {
        if let Some(hosts) = self.0.as_ref().filter(|_| {
            !table
                .options
                .keys()
                .any(|key| plain_option(key) == "checkpoint")
        }) {
            return hosts.create(state, table).await;
        }
        let source = source_of(
            table.name.table(),
            table,
            table.options.clone().into_iter().collect(),
        )?;
        let files = Selection::of(
            source
                .files(&Default::default(), &Default::default())
                .await?,
        );
        Ok(Arc::new(HostedSource(Arc::new(
            FileTable::try_new(source, files, &HashSet::new(), true, Depth::Sample).await?,
        ))))
    }
}

#[derive(Debug)]
struct HostedSource(Arc<FileTable>);

#[async_trait]
impl TableProvider for HostedSource {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DfResult<Vec<TableProviderFilterPushDown>> {
        self.0.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let files = Selection::of(
            self.0
                .source
                .files(&Default::default(), &Default::default())
                .await?,
        );
        self.0
            .with_selection(files)
            .scan(session, projection, filters, limit)
            .await
    }
}
