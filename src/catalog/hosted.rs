//! Tables in a host's catalog, as our jobs see them. One that the host created with the option
//! `checkpoint` is a source of ours: its columns are settled then, and its files are listed for
//! each statement.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{SchemaProvider, Session, TableProvider};
use datafusion::common::TableReference;
use datafusion::error::Result as DfResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::Result;
use crate::run::Run;
use crate::source::{FileTable, InferenceScope, Listings, Selection, Source};

/// The host's schema that has the table `reference`, if any has.
pub(crate) fn schema_with(
    state: &SessionState,
    reference: &TableReference,
) -> Option<Arc<dyn SchemaProvider>> {
    let schema = state.schema_for_ref(reference.clone()).ok()?;
    schema.table_exist(reference.table()).then_some(schema)
}

/// The files behind `provider`, if it is a [`HostedSource`].
pub(crate) fn files_of(provider: &Arc<dyn TableProvider>) -> Option<Arc<FileTable>> {
    let source = provider.downcast_ref::<HostedSource>()?;
    Some(Arc::clone(&source.table))
}

/// A checkpointed source as a table of a host. The host's own queries read all of its files.
#[derive(Debug)]
pub(crate) struct HostedSource {
    table: Arc<FileTable>,
}

impl HostedSource {
    /// Settles the columns of `source` from the files that it has now.
    pub(crate) async fn try_new(source: Arc<Source>) -> Result<Self> {
        let files = all_files(&source).await?;
        let table = FileTable::try_new(
            source,
            files,
            &HashSet::new(),
            true,
            &[],
            InferenceScope::Sample,
        )
        .await?;
        Ok(Self {
            table: Arc::new(table),
        })
    }
}

/// A host's query is part of no run, so it has a listing of its own, and nobody hears its notices.
async fn all_files(source: &Source) -> Result<Selection> {
    let run = Run::detached();
    let files = source.files(&Listings::default(), &run).await?;
    source.unpack(Selection::of(files), &run).await
}

#[async_trait]
impl TableProvider for HostedSource {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DfResult<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let table = self
            .table
            .with_selection(all_files(&self.table.source).await?);
        table.scan(session, projection, filters, limit).await
    }
}
