//! Whether evaluating something twice gives the same result.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan};
use pramen_udfs::is_model_call;

use super::shared_node::{as_shared, unshared};
use crate::Result;

/// Whether `expr` calls a function such as `random()`. A model call does not count: it is declared
/// volatile so that it stays where it is, but its answer for an input is recorded.
pub(crate) fn is_random(expr: &Expr) -> bool {
    let found = expr.exists(|part| Ok(part.is_volatile_node() && !is_model_call(part)));
    found.unwrap_or(true)
}

/// Whether `plan`, which has no shared parts, gives the same values again and at no cost in calls.
pub(crate) fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let hazards = Hazards::of(plan)?;
    Ok(!hazards.is_random && !hazards.calls_models)
}

/// Whether any part of `plan` calls a function such as `random()`.
pub(crate) fn has_random(plan: &LogicalPlan) -> Result<bool> {
    Ok(Hazards::of(&unshared(plan.clone())?)?.is_random)
}

/// What speaks against executing a plan twice. Its parts that are shared already do not count.
#[derive(Default)]
pub(super) struct Hazards {
    pub(super) is_random: bool,
    /// It may pick other rows among equals, or add up floats in another order.
    pub(super) depends_on_row_order: bool,
    pub(super) calls_models: bool,
}

impl Hazards {
    pub(super) fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut found = Self::default();
        plan.apply_with_subqueries(|step| {
            if as_shared(step).is_some() {
                return Ok(TreeNodeRecursion::Jump);
            }
            found.depends_on_row_order |= depends_on_row_order(step);
            step.apply_expressions(|expr| {
                found.is_random |= is_random(expr);
                found.calls_models |= expr.exists(|part| Ok(is_model_call(part)))?;
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        Ok(found)
    }

    pub(super) fn any(&self) -> bool {
        self.is_random || self.depends_on_row_order || self.calls_models
    }
}

/// Whether the result of `step` may change with the order in which its input arrives.
fn depends_on_row_order(step: &LogicalPlan) -> bool {
    match step {
        LogicalPlan::Limit(_) | LogicalPlan::Window(_) => true,
        LogicalPlan::Distinct(distinct) => matches!(distinct, Distinct::On(_)),
        LogicalPlan::Sort(sort) => sort.fetch.is_some(),
        LogicalPlan::Aggregate(aggregate) => aggregate.aggr_expr.iter().any(|expr| {
            let data_type = expr.get_type(aggregate.input.schema());
            let is_exact = data_type.is_ok_and(|found| found.is_integer() || found.is_decimal());
            match expr.clone().unalias() {
                Expr::AggregateFunction(call) => match call.func.name() {
                    "count" | "min" | "max" | "bool_and" | "bool_or" => false,
                    "sum" | "avg" => !is_exact,
                    _ => true,
                },
                _ => true,
            }
        }),
        _ => false,
    }
}
