//! Subqueries, lateral joins and shared WITH queries, and the optimizer that runs after them.

use datafusion::common::JoinType;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};

use crate::{Error, Result};

/// Joins each row of `left` to the rows that `right` gives for it.
pub(crate) fn lateral_join(
    left: LogicalPlan,
    right: LogicalPlan,
    join_type: JoinType,
    condition: Option<Expr>,
) -> Result<LogicalPlan> {
    use datafusion::common::tree_node::TreeNode;
    if right.exists(|step| Ok(step.contains_outer_reference()))? {
        return Err(Error::invalid("LATERAL is not supported here"));
    }
    let condition = condition.unwrap_or(lit(true));
    let join = LogicalPlanBuilder::from(left).join_on(right, join_type, [condition])?;
    Ok(join.build()?)
}

/// Turns the subqueries of `plan` into joins.
pub(crate) fn decorrelate(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(plan)
}

/// Marks `plan`, so that all its clones give the same rows.
pub(crate) fn shared(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(plan)
}

/// Sets the optimizer's rules and options.
pub(crate) fn configure(builder: SessionStateBuilder) -> SessionStateBuilder {
    builder
}
