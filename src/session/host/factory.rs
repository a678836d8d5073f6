//! A host's `CREATE EXTERNAL TABLE`, which makes a source of ours if it has the option
//! `checkpoint`.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::CreateExternalTable;

use crate::catalog::hosted::HostedSource;
use crate::catalog::source_of;
use crate::source::{Format, canonical_option};

/// Puts our factory in front of the host's, for each format that we read.
pub(super) fn add_factories(factories: &mut HashMap<String, Arc<dyn TableProviderFactory>>) {
    for format in Format::all_names() {
        let fallback = factories.remove(format);
        factories.insert(format.to_owned(), Arc::new(SourceFactory { fallback }));
    }
}

#[derive(Debug)]
struct SourceFactory {
    /// The host's own factory, which keeps the tables that have no `checkpoint`.
    fallback: Option<Arc<dyn TableProviderFactory>>,
}

#[async_trait]
impl TableProviderFactory for SourceFactory {
    async fn create(
        &self,
        state: &dyn Session,
        table: &CreateExternalTable,
    ) -> DfResult<Arc<dyn TableProvider>> {
        let has_checkpoint = table
            .options
            .keys()
            .any(|key| canonical_option(key) == "checkpoint");
        if !has_checkpoint && let Some(fallback) = &self.fallback {
            return fallback.create(state, table).await;
        }
        let options = table.options.clone().into_iter().collect();
        let source = source_of(table.name.table(), table, options)?;
        Ok(Arc::new(HostedSource::try_new(source).await?))
    }
}
