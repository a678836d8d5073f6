//! The limit on nesting the expressions that repeat one of their operands when they are planned.
//!
//! `coalesce` repeats each argument but the last, `BETWEEN` its value, and `CASE` its tests. The
//! time for planning doubles with each level.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::sql::limits::SPLIT_STATEMENT_HELP;
use crate::{Error, Result};

/// `CASE`s within each other's `WHEN`s. A `BETWEEN`, or a `coalesce` that is planned as a `CASE`,
/// counts twice.
const MAX_REPEATING_DEPTH: usize = 14;

/// The most operators in an expression that the binder itself writes out twice.
const MAX_REPEATED_SIZE: usize = 2000;

/// Fails if an expression anywhere in `plan` is past the limit.
pub(super) fn check(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|step| {
        step.apply_expressions(|expr| {
            repeating_depth(expr)?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(())
}

/// Fails if `expr`, which is about to be written out twice, is too large for that.
pub(super) fn check_repeated(expr: &Expr) -> Result<()> {
    let mut size = 0;
    expr.apply(|_| {
        size += 1;
        Ok(TreeNodeRecursion::Continue)
    })?;
    if size > MAX_REPEATED_SIZE {
        return Err(too_deep());
    }
    Ok(())
}

fn too_deep() -> Error {
    let message = format!(
        "a test is nested too deeply in the value that it tests: \
         the limit is {MAX_REPEATING_DEPTH} for CASE, and {} for coalesce and BETWEEN",
        MAX_REPEATING_DEPTH / 2
    );
    Error::invalid(message).with_help(format!(
        "compute the inner value in a subquery; or {SPLIT_STATEMENT_HELP}"
    ))
}

/// Whether `call` is DataFusion's `coalesce`, by either of its names.
fn is_coalesce(call: &ScalarFunction) -> bool {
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
        return Err(too_deep());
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
