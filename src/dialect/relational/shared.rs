//! A plan that is evaluated once, however many of its clones a query has.
//!
//! [`SharedNode`] marks it while the query is checked. [`PlanShared`] then turns each clone into a
//! scan of a [`SharedTable`], which any query planner can plan and no rule can look into.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNodeCore,
};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;

use super::shared_exec::{SharedExec, SharedRows};
use super::steps;
use crate::{Error, Result};

/// Marks `plan`, so that all its clones give the same rows from one evaluation.
pub(crate) fn shared(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(SharedNode::plan(ShareId::next(), plan))
}

pub(super) fn as_shared(plan: &LogicalPlan) -> Option<&SharedNode> {
    match plan {
        LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
        _ => None,
    }
}

/// What the clones of a shared plan have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct ShareId(u64);

impl ShareId {
    pub(super) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct SharedNode {
    pub(super) id: ShareId,
    pub(super) input: LogicalPlan,
}

impl SharedNode {
    pub(super) fn plan(id: ShareId, input: LogicalPlan) -> LogicalPlan {
        let node = Arc::new(Self { id, input });
        LogicalPlan::Extension(Extension { node })
    }
}

impl UserDefinedLogicalNodeCore for SharedNode {
    fn name(&self) -> &str {
        "Shared"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "Shared")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        let input = inputs.pop();
        Ok(Self {
            id: self.id,
            input: input.ok_or_else(|| Error::internal("a shared plan lost its input"))?,
        })
    }
}

/// The rule that replaces each [`SharedNode`]. It must come before any rule that could make the
/// clones differ.
#[derive(Debug)]
pub(super) struct PlanShared;

impl OptimizerRule for PlanShared {
    fn name(&self) -> &str {
        "plan_shared"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> DfResult<Transformed<LogicalPlan>> {
        let mut tables: HashMap<ShareId, Arc<SharedTable>> = HashMap::new();
        plan.transform_up_with_subqueries(|step| {
            let Some(node) = as_shared(&step) else {
                return Ok(Transformed::no(step));
            };
            let table = tables.entry(node.id);
            let table = table.or_insert_with(|| Arc::new(SharedTable::new(node.input.clone())));
            let source = provider_as_source(Arc::clone(table) as _);
            let scan = LogicalPlanBuilder::scan("shared", source, None)?.build()?;
            let columns = steps::columns(scan.schema());
            Ok(Transformed::yes(steps::project_as(
                scan,
                columns,
                step.schema(),
            )?))
        })
    }
}

#[derive(Debug)]
struct SharedTable {
    plan: LogicalPlan,
    /// The plan's columns, named by position because a table's have no qualifiers.
    schema: SchemaRef,
    rows: Arc<SharedRows>,
}

impl SharedTable {
    fn new(plan: LogicalPlan) -> Self {
        let mut fields = Vec::new();
        for (index, field) in plan.schema().fields().iter().enumerate() {
            let field = Field::clone(field).with_name(format!("column{}", index + 1));
            fields.push(field.with_nullable(true));
        }
        Self {
            plan,
            schema: Arc::new(Schema::new(fields)),
            rows: Arc::default(),
        }
    }
}

#[async_trait]
impl TableProvider for SharedTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let input = session.create_physical_plan(&self.plan).await?;
        let all = || (0..self.schema.fields().len()).collect();
        let projection = projection.cloned().unwrap_or_else(all);
        let rows = Arc::clone(&self.rows);
        Ok(Arc::new(SharedExec::try_new(
            input,
            &self.schema,
            projection,
            rows,
        )?))
    }
}
