//! Whether evaluating something twice gives the same result.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, Volatility};

use super::shared::as_shared;
use crate::Result;

/// Whether `expr` calls a function such as `random()`. A model call does not count: it is declared
/// volatile so that it stays where it is, but its answer for an input is recorded.
pub(super) fn is_random(expr: &Expr) -> bool {
    let is_random_call = |part: &Expr| match part {
        Expr::ScalarFunction(call) => {
            call.func.signature().volatility == Volatility::Volatile
                && !call.name().starts_with("ai.")
        }
        _ => false,
    };
    expr.exists(|part| Ok(is_random_call(part))).unwrap_or(true)
}

/// Whether two executions of `plan` are sure to give the same rows, and to call no model.
pub(super) fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let mut is_repeatable = true;
    plan.apply_with_subqueries(|step| {
        if as_shared(step).is_some() {
            return Ok(TreeNodeRecursion::Jump);
        }
        is_repeatable &= !depends_on_row_order(step);
        is_repeatable &= !step.expressions().iter().any(Expr::is_volatile);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_repeatable)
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
                    "count" | "bool_and" | "bool_or" => false,
                    "sum" | "min" | "max" => !is_exact,
                    _ => true,
                },
                _ => true,
            }
        }),
        _ => false,
    }
}
