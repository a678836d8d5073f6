//! Taking a host's `INSERT` out of DataFusion's hands. In the host's plan it becomes a table of one
//! row, and reading that row runs the write.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::col;
use tokio_util::sync::CancellationToken;

use super::insert;
use super::link::{INSERT_RULE, catalog_for_write};
use crate::plan::StatementPlan;
use crate::{Result, exec};

/// The first rule of a host's analyzer, so that it sees an insert before its casts are folded in.
#[derive(Debug)]
pub(super) struct InsertRule {
    /// The host has taken the dialect, so the queries of its inserts get it too.
    pub(super) has_dialect: bool,
}

impl AnalyzerRule for InsertRule {
    fn name(&self) -> &str {
        INSERT_RULE
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> DfResult<LogicalPlan> {
        let plan = plan.transform_down(|node| take_over(node, self.has_dialect))?;
        Ok(plan.data)
    }
}

fn take_over(node: LogicalPlan, has_dialect: bool) -> DfResult<Transformed<LogicalPlan>> {
    let LogicalPlan::Dml(write) = &node else {
        return Ok(Transformed::no(node));
    };
    let Some(plan) = insert::plan(write, has_dialect)? else {
        return Ok(Transformed::no(node));
    };
    let schema = Arc::clone(write.output_schema.inner());
    let count = RowCount {
        plan: Arc::new(plan),
        schema: Arc::clone(&schema),
    };
    let table = StreamingTable::try_new(schema, vec![Arc::new(count)])?;
    let scan = LogicalPlanBuilder::scan(
        write.table_name.clone(),
        provider_as_source(Arc::new(table)),
        None,
    )?;
    Ok(Transformed::yes(
        scan.project([col("count").alias("count")])?.build()?,
    ))
}

/// The one row that an insert returns.
struct RowCount {
    plan: Arc<StatementPlan>,
    schema: SchemaRef,
}

impl fmt::Debug for RowCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowCount").finish_non_exhaustive()
    }
}

impl PartitionStream for RowCount {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let plan = Arc::clone(&self.plan);
        let schema = Arc::clone(&self.schema);
        let row = async move {
            let count = UInt64Array::from(vec![run(plan, &context).await?]);
            Ok(RecordBatch::try_new(schema, vec![Arc::new(count)])?)
        };
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            futures::stream::once(row),
        ))
    }
}

/// Executes `plan` as one run, and returns the count of rows that it wrote.
async fn run(plan: Arc<StatementPlan>, context: &TaskContext) -> Result<u64> {
    let mut catalog = catalog_for_write(context).await?;
    let cancel = CancellationToken::new();
    let _cancel_if_dropped = cancel.clone().drop_guard();
    // On a task of its own, so that a run which the host drops is still rolled back in good order.
    let report =
        tokio::spawn(async move { exec::run_plan(&mut catalog, &plan, cancel).await }).await?;
    match report.error {
        Some(error) => Err(error),
        None => Ok(report.counts.rows_written),
    }
}
