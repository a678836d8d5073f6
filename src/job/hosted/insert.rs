//! A host's `INSERT` into an attached database. It is taken out of DataFusion's hands before its
//! casts can lose anything, and is run as a job of one statement when its plan is executed.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    Distinct, DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, WriteOp,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use tokio_util::sync::CancellationToken;

use super::Installed;
use crate::job::Job;
use crate::postgres::PostgresTable;
use crate::sql::quote::{Ident, list};
use crate::{Error, Result};

/// The first rule of a host's analyzer.
pub(super) struct HostRule;

impl HostRule {
    pub(super) const NAME: &str = "pramen_host";
}

impl fmt::Debug for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAME)
    }
}

impl AnalyzerRule for HostRule {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> DfResult<LogicalPlan> {
        let taken = plan.transform_down(|step| {
            let LogicalPlan::Dml(write) = &step else {
                return Ok(Transformed::no(step));
            };
            let Some(insert) = Insert::try_new(write)? else {
                return Ok(Transformed::no(step));
            };
            let (name, schema) = (write.table_name.clone(), Arc::clone(&insert.schema));
            let table = provider_as_source(Arc::new(StreamingTable::try_new(
                schema,
                vec![Arc::new(insert)],
            )?));
            let scan = LogicalPlanBuilder::scan(name, table, None)?;
            scan.project([datafusion::prelude::col("count").alias("count")])?
                .build()
                .map(Transformed::yes)
        });
        Ok(taken?.data)
    }
}

#[derive(Debug)]
struct Insert {
    /// The statement, with a stand-in for its query.
    sql: String,
    query: LogicalPlan,
    /// Of the one row that it returns.
    schema: SchemaRef,
}

impl Insert {
    /// Nothing if it is not ours.
    fn try_new(write: &DmlStatement) -> Result<Option<Self>> {
        let provider = source_as_provider(&write.target).ok();
        let table = provider
            .as_ref()
            .and_then(|provider| provider.downcast_ref::<PostgresTable>());
        let Some((database, name)) = table.map(PostgresTable::names) else {
            return Ok(None);
        };
        let verb = match write.op {
            WriteOp::Insert(InsertOp::Append) => "INSERT INTO",
            WriteOp::Insert(InsertOp::Replace) => "INSERT OR REPLACE INTO",
            WriteOp::Insert(InsertOp::Overwrite) => "INSERT OVERWRITE",
            _ => {
                return Err(Error::invalid(format!(
                    "a context cannot run {} on a database",
                    write.op
                ))
                .with_help("run it as a job"));
            }
        };
        let (columns, query) = as_written(&write.input)?;
        // With every column given, DataFusion keeps no trace of a list: take the safer reading.
        let is_whole = columns.len() == write.target.schema().fields().len();
        let columns = if is_whole {
            String::new()
        } else {
            format!("({})", list(columns))
        };
        let order = if is_ordered(&query) { "ORDER BY 1" } else { "" };
        let sql = format!(
            "{verb} {}.{name} {columns} VALUES (NULL) {order}",
            Ident::new(database)
        );
        Ok(Some(Self {
            sql,
            query,
            schema: Arc::clone(write.output_schema.inner()),
        }))
    }
}

/// Whether `query` ends in `ORDER BY`.
fn is_ordered(query: &LogicalPlan) -> bool {
    match query {
        LogicalPlan::Sort(_) => true,
        LogicalPlan::Distinct(Distinct::On(distinct)) => distinct.sort_expr.is_some(),
        LogicalPlan::Projection(_) | LogicalPlan::Limit(_) => {
            query.inputs().into_iter().all(is_ordered)
        }
        _ => false,
    }
}

fn uncast(expr: &Expr) -> &Expr {
    if let Expr::Cast(cast) = expr {
        &cast.expr
    } else {
        expr
    }
}

/// The target's columns and the query, less the casts and NULLs that DataFusion has added.
fn as_written(input: &LogicalPlan) -> Result<(Vec<Ident>, LogicalPlan)> {
    let names = input
        .schema()
        .fields()
        .iter()
        .map(|field| Ident::new(field.name()));
    let whole = || Ok((names.clone().collect(), input.clone()));
    let LogicalPlan::Projection(added) = input else {
        return whole();
    };
    let mut given = Vec::new();
    for (expr, name) in added.expr.iter().zip(names.clone()) {
        match if let Expr::Alias(alias) = expr {
            uncast(&alias.expr)
        } else {
            return whole();
        } {
            Expr::Column(column) => {
                given.push((name, added.input.schema().index_of_column(column)?))
            }
            Expr::Literal(ScalarValue::Null, _) => {}
            _ => return whole(),
        }
    }
    let query = match &*added.input {
        LogicalPlan::Values(values) => {
            let rows = values
                .values
                .iter()
                .map(|row| row.iter().map(|value| uncast(value).clone()).collect());
            LogicalPlanBuilder::values(rows.collect())?
        }
        other => LogicalPlanBuilder::new(other.clone()),
    };
    // Only a list can have changed the order.
    let was_listed = !given.is_sorted_by_key(|(_, place)| *place);
    let column =
        |(name, place): &(Ident, usize)| match Expr::from(query.schema().qualified_field(*place)) {
            column if was_listed => column.alias(name.as_str()),
            column => column,
        };
    let columns: Vec<Expr> = given.iter().map(column).collect();
    Ok((
        given.into_iter().map(|(name, _)| name).collect(),
        query.project(columns)?.build()?,
    ))
}

impl PartitionStream for Insert {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (cancel, schema) = (CancellationToken::new(), Arc::clone(&self.schema));
        let job = Job {
            planned: Some(self.query.clone()),
            ..Job::new(&self.sql)
        }
        .with_cancellation(cancel.clone());
        let count = async move {
            let installed = context
                .session_config()
                .get_extension::<Installed>()
                .unwrap_or_default();
            let gone = || Error::invalid("pramen is not installed in this context");
            let (session, host) = installed.0.as_ref().ok_or_else(gone)?;
            let mut session = session.lock().await.fork();
            let host = host.upgrade().map(|host| host.read().clone());
            let mut host = host.unwrap_or_else(|| session.state.clone());
            *host.config_mut() = context.session_config().clone();
            session.adopt(&host);
            // On a task of its own, so that a run which is dropped is still rolled back in good
            // order.
            let _cancel_if_dropped = cancel.drop_guard();
            let reports = tokio::spawn(async move { session.run(&job, &mut Vec::new()).await })
                .await
                .map_err(Error::from)?;
            let rows = reports
                .into_iter()
                .map(|report| report.error.map_or(Ok(report.counts.rows_written), Err));
            Ok(RecordBatch::try_new(
                schema,
                vec![Arc::new(UInt64Array::from(vec![
                    rows.sum::<Result<u64>>()?,
                ]))],
            )?)
        };
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            futures::stream::once(count),
        ))
    }
}
