//! Attached databases in a host's catalog.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::error::Result as DfResult;
use datafusion::prelude::SessionContext;

use crate::catalog::Resources;
use crate::postgres::{PostgresRun, PostgresTable};
use crate::run::Run;
use crate::sql::TableName;
use crate::sql::quote::Ident;
use crate::{Error, Result};

/// Serves `name.schema.table`, and `name.table` where the host's default catalog takes a new
/// schema.
pub(super) fn register(
    context: &SessionContext,
    resources: &Arc<Resources>,
    name: &str,
) -> Result<()> {
    match context.catalog(name) {
        Some(known) if known.is::<AttachedDatabase>() => return Ok(()),
        Some(_) => {
            return Err(Error::invalid(format!(
                "the host has a catalog `{name}` already"
            )));
        }
        None => {}
    }
    let database = Arc::new(AttachedDatabase {
        resources: Arc::clone(resources),
        database: name.to_owned(),
        schema: None,
    });
    context.register_catalog(name, Arc::clone(&database) as _);
    let default = context.catalog(&context.copied_config().options().catalog.default_catalog);
    if let Some(catalog) = default.filter(|catalog| catalog.schema(name).is_none()) {
        // A catalog that takes no new schemas still has the name in three parts.
        let _ = catalog.register_schema(name, database);
    }
    Ok(())
}

/// A database, or one of its schemas. Nothing is listed, for these traits cannot wait for a server.
#[derive(Clone)]
struct AttachedDatabase {
    resources: Arc<Resources>,
    database: String,
    schema: Option<Ident>,
}

impl fmt::Debug for AttachedDatabase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.database)
    }
}

impl CatalogProvider for AttachedDatabase {
    fn schema_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(Self {
            schema: Some(Ident::new(name)),
            ..self.clone()
        }))
    }
}

#[async_trait]
impl SchemaProvider for AttachedDatabase {
    fn table_names(&self) -> Vec<String> {
        Vec::new()
    }

    async fn table(&self, name: &str) -> DfResult<Option<Arc<dyn TableProvider>>> {
        let database = self.resources.database(&self.database)?;
        let run = PostgresRun::new(Run::detached(), Arc::clone(&self.resources.databases));
        let name = TableName {
            schema: self.schema.clone(),
            name: Ident::new(name),
        };
        let Some(table) = database.table(&run, &name).await? else {
            return Ok(None);
        };
        // A host's own operators cannot compute with a numeric that is held as text.
        let table = PostgresTable::new(&database, table);
        Ok(Some(Arc::new(
            table.with_decimals(&database, &run, |_| true).await?,
        )))
    }

    fn table_exist(&self, _: &str) -> bool {
        false
    }
}
