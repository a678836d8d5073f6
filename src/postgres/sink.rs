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

use super::connect::Databases;
use super::transaction::PostgresRun;
use super::write::PostgresTarget;
use crate::run::{Run, StatementContext, with_config};
use crate::sql::quote::Ident;
use crate::sql::{Binding, TableName};
use crate::{Error, Events, Result};

/// The name under which the sink attaches its one database, and by which its errors call it.
const DATABASE_NAME: &str = "postgres";

/// Appends rows to a PostgreSQL table, matching columns by name. Each `write_all` is one run: all
/// of its rows become visible together, or none do.
#[derive(Debug)]
pub struct PostgresSink {
    databases: Arc<Databases>,
    table: TableName,
    schema: SchemaRef,
}

impl PostgresSink {
    /// A sink for rows of `rows` into `schema.table` of the database at `address`, which is
    /// anything that `ATTACH` takes. It fails here if the columns do not fit.
    pub async fn try_new(
        address: &str,
        schema: &str,
        table: &str,
        rows: SchemaRef,
    ) -> Result<Self> {
        let databases = Arc::new(Databases::default());
        databases.attach(DATABASE_NAME, address, &Events::default())?;
        let table = TableName {
            schema: Some(Ident::new(schema)),
            name: Ident::new(table),
        };
        let sink = Self {
            databases,
            table,
            schema: rows,
        };
        sink.target(&sink.new_run()).await?;
        Ok(sink)
    }

    fn new_run(&self) -> Arc<PostgresRun> {
        PostgresRun::new(Run::detached(), Arc::clone(&self.databases))
    }

    /// The append to the table as it is now.
    async fn target(&self, run: &PostgresRun) -> Result<PostgresTarget> {
        let table = run.database(DATABASE_NAME)?.table(run, &self.table).await?;
        let table =
            table.ok_or_else(|| Error::invalid(format!("there is no table {}", self.table)))?;
        PostgresTarget::append(
            DATABASE_NAME,
            table,
            &Binding::ByName(Vec::new()),
            &self.schema,
        )
    }
}

impl DisplayAs for PostgresSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "PostgresSink: append to {}",
            self.table.plain(DATABASE_NAME)
        )
    }
}

#[async_trait]
impl DataSink for PostgresSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        data: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> DfResult<u64> {
        let rows = Arc::new(SingleStream {
            schema: data.schema(),
            rows: Mutex::new(Some(data)),
        });
        let input = StreamingTableExec::try_new(
            Arc::clone(&self.schema),
            vec![rows],
            None,
            [],
            false,
            None,
        )?;
        let run = self.new_run();
        let context = with_config(context, |config| {
            StatementContext::new(Arc::clone(&run.run), None).install(config);
            run.install(config);
        });
        let plan = crate::write::plan(
            Arc::new(input),
            Arc::new(self.target(&run).await?),
            None,
            false,
        );
        let rows = crate::write::read_receipts(plan.execute(0, context)?).await;
        match &rows {
            Ok(_) => run.commit().await?,
            Err(_) => run.abort().await,
        }
        Ok(rows?)
    }
}

/// A partition that gives the caller's stream the first time that it is executed, and then no rows.
struct SingleStream {
    schema: SchemaRef,
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

impl fmt::Debug for SingleStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SingleStream")
    }
}

impl PartitionStream for SingleStream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.rows.lock().take().unwrap_or_else(|| {
            Box::pin(datafusion::physical_plan::EmptyRecordBatchStream::new(
                Arc::clone(&self.schema),
            ))
        })
    }
}
