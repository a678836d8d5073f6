//! Editing the rows of files that have moved, changed or gone, before a write adds its own.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;

use crate::Result;
use crate::plan::physical::TableEdits;
use crate::postgres::PostgresRun;
use crate::write::{Sink, Target};

/// Runs `edits` in the transaction of `run`.
pub(super) async fn apply(edits: &TableEdits, run: &Arc<PostgresRun>) -> Result<()> {
    for edit in &edits.edits {
        edit.run_on_server(run, &edits.database, &edits.table)
            .await?;
    }
    Ok(())
}

/// A target whose edits wait until it is opened, so that they hold no locks while models answer.
#[derive(Debug)]
pub(super) struct EditedTarget {
    pub(super) edits: TableEdits,
    pub(super) target: Arc<dyn Target>,
}

impl fmt::Display for EditedTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.target, f)
    }
}

#[async_trait]
impl Target for EditedTarget {
    fn name(&self) -> String {
        self.target.name()
    }

    async fn before_reading(&self, context: &TaskContext) -> Result<()> {
        self.target.before_reading(context).await
    }

    async fn open(&self, schema: SchemaRef, context: &TaskContext) -> Result<Box<dyn Sink>> {
        apply(&self.edits, &PostgresRun::of(context)?).await?;
        self.target.open(schema, context).await
    }
}
