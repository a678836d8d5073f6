//! Rules that only decide when, or on what, another rewrite runs.

use std::sync::Arc;

use datafusion::common::FunctionalDependencies;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::Rule;
use crate::dialect::relational::decorrelate::{decorrelate, needs_decorrelation};

/// Turns subqueries into joins in a plan that a host made with DataFusion's own planner.
#[derive(Debug)]
pub(super) struct Decorrelate;

impl OptimizerRule for Decorrelate {
    fn name(&self) -> &str {
        "decorrelate"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> DfResult<Transformed<LogicalPlan>> {
        Ok(match needs_decorrelation(&plan)? {
            true => Transformed::yes(decorrelate(plan)?),
            false => Transformed::no(plan),
        })
    }
}

/// Runs a rule on a plan that does not say which columns are keys.
///
/// DataFusion goes on believing that the columns of a `GROUP BY` are a key after `unnest`, an outer
/// join or `ROLLUP` has repeated them, and then drops a `DISTINCT`, a group or a sort key.
#[derive(Debug)]
pub(super) struct ForgetDependencies {
    rule: Rule,
}

impl ForgetDependencies {
    pub(super) fn before(rule: Rule) -> Self {
        Self { rule }
    }
}

impl OptimizerRule for ForgetDependencies {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> DfResult<Transformed<LogicalPlan>> {
        if self.rule.apply_order().is_none() {
            let plan = plan.transform_up_with_subqueries(forget_dependencies)?;
            return self.rule.rewrite(plan.data, config);
        }
        plan.transform_up_with_subqueries(|step| {
            let step = self.rule.rewrite(forget_dependencies(step)?.data, config)?;
            step.transform_data(forget_dependencies)
        })
    }
}

fn forget_dependencies(mut step: LogicalPlan) -> DfResult<Transformed<LogicalPlan>> {
    let schema = match &mut step {
        LogicalPlan::Projection(step) => &mut step.schema,
        LogicalPlan::SubqueryAlias(step) => &mut step.schema,
        LogicalPlan::Aggregate(step) => &mut step.schema,
        LogicalPlan::Window(step) => &mut step.schema,
        LogicalPlan::Join(step) => &mut step.schema,
        LogicalPlan::Union(step) => &mut step.schema,
        LogicalPlan::Unnest(step) => &mut step.schema,
        LogicalPlan::RecursiveQuery(step) => &mut step.schema,
        LogicalPlan::Distinct(Distinct::On(step)) => &mut step.schema,
        LogicalPlan::TableScan(step) => &mut step.projected_schema,
        _ => return Ok(Transformed::no(step)),
    };
    if schema.functional_dependencies().is_empty() {
        return Ok(Transformed::no(step));
    }
    let none = FunctionalDependencies::empty();
    *schema = Arc::new(schema.as_ref().clone().with_functional_dependencies(none)?);
    Ok(Transformed::yes(step))
}

/// DataFusion's rewriting of `DISTINCT` aggregates as two groupings, for `count` alone. It applies
/// the aggregates beside them to their own results, whose types they need not take.
#[derive(Debug)]
pub(super) struct CountDistinctByGrouping;

impl OptimizerRule for CountDistinctByGrouping {
    fn name(&self) -> &str {
        "count_distinct_by_grouping"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> DfResult<Transformed<LogicalPlan>> {
        let is_count = |expr: &Expr| match expr.clone().unalias() {
            Expr::AggregateFunction(call) => call.func.name() == "count",
            _ => false,
        };
        match &plan {
            LogicalPlan::Aggregate(step) if step.aggr_expr.iter().all(is_count) => {
                SingleDistinctToGroupBy::new().rewrite(plan, config)
            }
            _ => Ok(Transformed::no(plan)),
        }
    }
}
