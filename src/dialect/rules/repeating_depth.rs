//! The limit on nesting the expressions that repeat one of their operands when they are planned.
//!
//! `coalesce` repeats each argument but the last, `BETWEEN` its value, and `CASE` its tests. The
//! time for planning doubles with each level.

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::Error;
use crate::sql::limits::SPLIT_STATEMENT_HELP;

/// `CASE`s within each other's `WHEN`s. A `BETWEEN`, or a `coalesce` that is planned as a `CASE`,
/// counts twice.
const MAX_REPEATING_DEPTH: usize = 14;

/// Fails if an expression of `step` is past the limit.
pub(super) fn check_repeating_depth(step: &LogicalPlan) -> Result<()> {
    step.apply_expressions(|expr| {
        repeating_depth(expr)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

/// Whether `call` is DataFusion's `coalesce`, by either of its names.
pub(super) fn is_coalesce(call: &ScalarFunction) -> bool {
    ["coalesce", "nvl"].contains(&call.name())
}

/// How many times the work on the innermost part of `expr` is doubled. It fails past the limit.
fn repeating_depth(expr: &Expr) -> Result<usize> {
    let mut depth = 0;
    expr.apply_children(|child| {
        depth = depth.max(repeating_depth(child)? + doublings(expr, child));
        Ok(TreeNodeRecursion::Continue)
    })?;
    if depth > MAX_REPEATING_DEPTH {
        let message = format!(
            "a test is nested too deeply in the value that it tests: \
             the limit is {MAX_REPEATING_DEPTH} for CASE, and {} for coalesce and BETWEEN",
            MAX_REPEATING_DEPTH / 2
        );
        return Err(Error::invalid(message)
            .with_help(format!(
                "compute the inner value in a subquery; or {SPLIT_STATEMENT_HELP}"
            ))
            .into());
    }
    Ok(depth)
}

/// How many times `parent` doubles the work on its operand `child`.
fn doublings(parent: &Expr, child: &Expr) -> usize {
    let is_child = |operand: &Expr| std::ptr::eq(operand, child);
    match parent {
        Expr::ScalarFunction(call)
            if is_coalesce(call) && !call.args.last().is_some_and(is_child) =>
        {
            2
        }
        Expr::Between(between) if is_child(&between.expr) => 2,
        Expr::Case(case) if case.when_then_expr.iter().any(|(test, _)| is_child(test)) => 1,
        _ => 0,
    }
}
