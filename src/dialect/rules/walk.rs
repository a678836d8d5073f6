//! Rewriting the expressions of one step of a plan, without changing the names of its columns.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// Applies `rewrite` to every expression of `step`, innermost first. It is given the schema of the
/// step's inputs.
pub(super) fn rewrite_bottom_up(
    step: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    keeping_names(step, |expr, schema| {
        expr.transform_up(|expr| rewrite(expr, schema))
    })
}

/// Applies `rewrite` to every expression of `step`, outermost first. It is given the schema of the
/// step's inputs.
pub(super) fn rewrite_top_down(
    step: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    keeping_names(step, |expr, schema| {
        expr.transform_down(|expr| rewrite(expr, schema))
    })
}

fn keeping_names(
    step: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let schema = merge_schema(&step.inputs());
    let names = NamePreserver::new(&step);
    let named = |expr: Expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr, &schema)?.update_data(|expr| name.restore(expr)))
    };
    // Each member of a ROLLUP is a column of its own.
    step.map_expressions(|expr| {
        if matches!(expr, Expr::GroupingSet(_)) {
            expr.map_children(named)
        } else {
            named(expr)
        }
    })
}
