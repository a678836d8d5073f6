//! The write to PostgreSQL as a DataFusion `DataSink`.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::sink::DataSink;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use parking_lot::Mutex;

use super::catalog::TableName;
use super::database::Databases;
use super::quote::Ident;
use super::write::{Binding, PostgresTarget};
use crate::run::{Run, extended};
use crate::{Error, Events, Result};

const NAME: &str = "postgres";

/// Appends rows to a PostgreSQL table, matching columns by name. Each `write_all` is one run: all of
/// its rows become visible together, or none do.
#[derive(Debug)]
pub struct PostgresSink {
    databases: Arc<Databases>,
    table: TableName,
    schema: SchemaRef,
}

impl PostgresSink {
    /// A sink for rows of `rows` into `schema.table` of the database at `address`, which is anything
    /// that `ATTACH` takes. It fails here if the columns do not fit.
    pub async fn try_new(address: &str, schema: &str, table: &str, rows: SchemaRef) -> Result<Self> {
        let databases = Arc::new(Databases::default());
        databases.attach(NAME, address, &Events::default())?;
        let table = TableName { schema: Some(Ident::new(schema)), name: Ident::new(table) };
        let this = Self { databases, table, schema: rows };
        this.target(&extended(&TaskContext::default(), Arc::clone(&this.databases))).await?;
        Ok(this)
    }

    /// The append to the table as it is now.
    async fn target(&self, context: &TaskContext) -> Result<PostgresTarget> {
        let table = Databases::find(context, NAME)?.table(&Run::of(context), &self.table).await?;
        let table = table.ok_or_else(|| Error::invalid(format!("there is no table {}", self.table)))?;
        PostgresTarget::append(NAME, table, &Binding::ByName(Vec::new()), &self.schema)
    }
}

impl DisplayAs for PostgresSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PostgresSink: append to {}", self.table.plain(NAME))
    }
}

#[async_trait]
impl DataSink for PostgresSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, data: SendableRecordBatchStream, context: &Arc<TaskContext>) -> DfResult<u64> {
        let rows = Arc::new(Once { schema: data.schema(), rows: Mutex::new(Some(data)) });
        let input = StreamingTableExec::try_new(Arc::clone(&self.schema), vec![rows], None, [], false, None)?;
        let context = extended(context, Arc::clone(&self.databases));
        let plan = crate::write::plan(Arc::new(input), Arc::new(self.target(&context).await?), None, false);
        Ok(crate::write::read_receipts(plan.execute(0, context)?).await?)
    }
}

struct Once {
    schema: SchemaRef,
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Once")
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.rows.lock().take().unwrap_or_else(|| {
            Box::pin(datafusion::physical_plan::EmptyRecordBatchStream::new(Arc::clone(&self.schema)))
        })
    }
}
