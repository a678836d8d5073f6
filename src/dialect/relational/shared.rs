//! Which WITH queries are evaluated once, and how that is planned.
//!
//! A [`SharedNode`] marks such a plan while the query is checked. [`PlanShared`] then turns each
//! clone into a scan of a [`SharedTable`], which any query planner can plan and no rule can look
//! into.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::error::Result as DfResult;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;

use super::outer::reads_work_table;
use super::shared_exec::{SharedExec, SharedRows};
use super::shared_node::{ShareId, SharedNode, as_shared};
use super::steps;
use super::volatility::Hazards;
use crate::{Error, Result};

/// Marks the WITH query `plan` to be evaluated once for all its readers, if it was declared
/// `MATERIALIZED` or they could otherwise see different rows.
pub(crate) fn shared(plan: LogicalPlan, is_materialized: bool) -> Result<LogicalPlan> {
    let hazards = Hazards::of(&plan)?;
    // Sharing computes every row, so a model would be asked about rows that no reader keeps.
    let is_wanted = (is_materialized || hazards.depends_on_row_order) && !hazards.calls_models;
    if !(hazards.is_random || is_wanted) || reads_work_table(&plan)? {
        return Ok(plan);
    }
    Ok(SharedNode::plan(ShareId::next(), plan))
}

/// `plan` without the marks on plans that are read only once, whose rows can then stream.
pub(super) fn without_needless_sharing(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut readers: HashMap<ShareId, usize> = HashMap::new();
    let mut count = |step: &LogicalPlan| {
        if let Some(node) = as_shared(step) {
            *readers.entry(node.id).or_default() += 1;
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|step| {
        if let LogicalPlan::RecursiveQuery(query) = step {
            // It is executed again for each round.
            query.recursive_term.apply_with_subqueries(&mut count)?;
        }
        count(step)
    })?;
    let plan = plan.transform_up_with_subqueries(|step| {
        Ok(match as_shared(&step) {
            Some(node) if readers.get(&node.id) == Some(&1) => Transformed::yes(node.input.clone()),
            _ => Transformed::no(step),
        })
    })?;
    Ok(plan.data)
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
        // The input is optimized with the rest of the query, and some rules cannot run twice.
        let state = session.as_any().downcast_ref::<SessionState>();
        let state = state.ok_or_else(|| Error::internal("a shared plan has no session"))?;
        let state = SessionStateBuilder::new_from_existing(state.clone())
            .with_physical_optimizer_rules(Vec::new())
            .build();
        let input = state.create_physical_plan(&self.plan).await?;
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
