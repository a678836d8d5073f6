//! Where DataFusion's defaults would give a wrong value, and what pramen does instead.

mod coalesce;
mod json;
mod literals;
mod overflow;
mod types;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result as DfResult};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub(crate) use self::json::with_plain_json;
use crate::Result;

pub(crate) fn build(mut builder: SessionStateBuilder) -> Result<SessionState> {
    let options = builder.config().get_or_insert_default().options_mut();
    options.execution.time_zone = Some("UTC".to_owned());
    // Our scans feed every partition themselves, and this operator's queues are not bounded.
    options.optimizer.enable_round_robin_repartition = false;
    // Our column metadata need not survive every operator.
    options.execution.skip_physical_aggregate_schema_check = true;
    let mut rules = builder.analyzer().take().unwrap_or_default().rules;
    rules.insert(0, Arc::new(literals::ExactLiterals));
    // Once more, for the casts that coercion adds in a UNION or a list.
    rules.push(Arc::new(literals::ExactLiterals));
    rules.push(Arc::new(overflow::CheckOverflow));
    rules.push(Arc::new(coalesce::PlainCoalesce));
    builder
        .expr_planners()
        .get_or_insert_default()
        .insert(0, Arc::new(json::ArrowPlanner));
    let mut state = builder
        .with_type_planner(Arc::new(types::Types))
        .with_analyzer_rules(rules)
        .build();
    datafusion_functions_json::register_all(&mut state)?;
    Ok(state)
}

/// Rewrites every expression of one step, innermost first. Each keeps its name.
fn rewrite_expressions(
    step: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> DfResult<Transformed<Expr>>,
) -> DfResult<Transformed<LogicalPlan>> {
    keeping_names(step, |expr, schema| {
        expr.transform_up(|expr| rewrite(expr, schema))
    })
}

/// Rewrites every expression of one step, outermost first. Each keeps its name.
fn rewrite_from_top(
    step: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> DfResult<Transformed<Expr>>,
) -> DfResult<Transformed<LogicalPlan>> {
    keeping_names(step, |expr, schema| {
        expr.transform_down(|expr| rewrite(expr, schema))
    })
}

fn keeping_names(
    step: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> DfResult<Transformed<Expr>>,
) -> DfResult<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&step.inputs()), NamePreserver::new(&step));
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

/// The functions that the rules put into plans, for a worker to find by their names.
#[cfg(feature = "cluster")]
pub(crate) fn inner_functions() -> impl Iterator<Item = datafusion::logical_expr::ScalarUDF> {
    use datafusion::logical_expr::Operator::{Minus, Multiply, Plus};
    [Plus, Minus, Multiply]
        .map(overflow::function)
        .into_iter()
        .chain([
            overflow::chain_function(),
            literals::to_uuid(),
            coalesce::function(),
        ])
}
