//! DataFusion's pushing down of filters, kept from the conditions that must stay where they are.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::simplify::Simplifier;
use crate::dialect::relational::steps;
use crate::dialect::relational::volatility::is_random;

#[derive(Debug)]
pub(super) struct PushDownFilters;

impl OptimizerRule for PushDownFilters {
    fn name(&self) -> &str {
        "push_down_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> DfResult<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::Filter(filter) => push_filter(filter, config).map(Transformed::yes),
            LogicalPlan::Join(join) if !has_random_condition(&join) => {
                PushDownFilter::new().rewrite(LogicalPlan::Join(join), config)
            }
            other => Ok(Transformed::no(other)),
        }
    }
}

fn push_filter(mut filter: Filter, config: &dyn OptimizerConfig) -> DfResult<LogicalPlan> {
    while let LogicalPlan::Filter(inner) = filter.input.as_ref() {
        let predicate = inner.predicate.clone().and(filter.predicate);
        filter = Filter::new(predicate, Arc::clone(&inner.input));
    }
    // DataFusion merges the comparisons of a column with constants, wrongly if one has its constant
    // on the left, or NULL. Pushing through a projection makes such comparisons.
    let simplifier = Simplifier::new(Arc::clone(filter.input.schema()), config);
    let predicate = simplifier.simplify(filter.predicate)?.data;

    let mut input = Arc::unwrap_or_clone(filter.input);
    let mut staying = Vec::new();
    let mut moving = Vec::new();
    for condition in split_conjunction_owned(predicate) {
        if must_stay_above(&condition, &input) {
            staying.push(condition);
        } else if condition.is_volatile() || !moving.contains(&condition) {
            moving.push(condition);
        }
    }
    if let Some(predicate) = conjunction(moving) {
        let filter = LogicalPlan::Filter(Filter::new(predicate, Arc::new(input)));
        input = PushDownFilter::new().rewrite(filter, config)?.data;
    }
    Ok(steps::filter(input, staying)?)
}

fn must_stay_above(condition: &Expr, input: &LogicalPlan) -> bool {
    match input {
        // A total has its row even if no row reaches it, and a random key would be drawn again.
        LogicalPlan::Aggregate(aggregate) => {
            let keys = &aggregate.group_expr;
            matches!(keys[..], [] | [Expr::GroupingSet(_), ..])
                || keys.iter().any(is_random)
                || is_random(condition)
        }
        LogicalPlan::Join(join) => has_random_condition(join) || is_random(condition),
        // These have one row for each row of their input.
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => false,
        _ => is_random(condition),
    }
}

fn has_random_condition(join: &Join) -> bool {
    join.filter.as_ref().is_some_and(is_random)
}
