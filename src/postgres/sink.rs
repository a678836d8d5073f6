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
    target: Arc<PostgresTarget>,
    schema: SchemaRef,
}

impl PostgresSink {
    /// A sink for rows of `rows` into `schema.table` of the database at `address`, which is anything
    /// that `ATTACH` takes. It fails here if the columns do not fit.
    pub async fn try_new(address: &str, schema: &str, table: &str, rows: SchemaRef) -> Result<Self> {
        let databases = Arc::new(Databases::default());
        databases.attach(NAME, address, &Events::default())?;
        let context = extended(&TaskContext::default(), Arc::clone(&databases));
        let name = TableName { schema: Some(Ident::new(schema)), name: Ident::new(table) };
        let table = Databases::find(&context, NAME)?.table(&Run::of(&context), &name).await?;
        let table = table.ok_or_else(|| Error::invalid(format!("there is no table {name}")))?;
        let target = PostgresTarget::append(NAME, table, &Binding::ByName(Vec::new()), &rows)?;
        Ok(Self { databases, target: Arc::new(target), schema: rows })
    }
}

impl DisplayAs for PostgresSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PostgresSink: {}", self.target)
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
        let plan = crate::write::plan(Arc::new(input), Arc::clone(&self.target) as _, None, false);
        Ok(crate::write::read_receipts(plan.execute(0, extended(context, Arc::clone(&self.databases)))?).await?)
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
