//! Putting a [`RejectExec`] wherever an operator computes something that can fail for one row.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DfResult;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;

use crate::Result;
use crate::dialect::{COLLECTING_AGGREGATE, can_fail};
use crate::run::RejectExec;

type Plan = Arc<dyn ExecutionPlan>;

/// The column that says whether a row passes a filter.
const PASSES: &str = "_pramen_passes";

pub(in crate::plan::physical::query) fn with_rejecting_operators(plan: Plan) -> Result<Plan> {
    let plan = plan.transform_up(|step| {
        if let Some(projection) = step.downcast_ref::<ProjectionExec>()
            && (projection.expr().iter()).any(|column| can_fail_for_a_row(&column.expr))
            && !(projection.expr().iter()).any(|column| finishes_aggregate(&column.expr))
        {
            return Ok(Transformed::yes(RejectExec::plan(projection.clone())));
        }
        match step.downcast_ref::<FilterExec>() {
            Some(filter)
                if can_fail_for_a_row(filter.predicate())
                    && !finishes_aggregate(filter.predicate()) =>
            {
                over_computed_condition(filter).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(step)),
        }
    })?;
    Ok(plan.data)
}

/// The failure of a constant is the statement's own, and no row's.
fn can_fail_for_a_row(expr: &Arc<dyn PhysicalExpr>) -> bool {
    can_fail(expr) && !collect_columns(expr).is_empty()
}

/// Whether `expr` makes an aggregate's result from a group's collected values. If that fails, there
/// is no telling which of them is bad.
fn finishes_aggregate(expr: &Arc<dyn PhysicalExpr>) -> bool {
    let columns = collect_columns(expr);
    let is_collected = |column: &Column| column.name().contains(COLLECTING_AGGREGATE);
    can_fail(expr) && columns.iter().any(is_collected)
}

/// `filter`, with its condition computed by a [`RejectExec`] beneath it.
fn over_computed_condition(filter: &FilterExec) -> DfResult<Plan> {
    let schema = filter.input().schema();
    let width = schema.fields().len();
    let mut columns: Vec<(Arc<dyn PhysicalExpr>, String)> = Vec::new();
    for (index, field) in schema.fields().iter().enumerate() {
        let column = Column::new(field.name(), index);
        columns.push((Arc::new(column), field.name().clone()));
    }
    columns.push((Arc::clone(filter.predicate()), PASSES.to_owned()));
    let computed = ProjectionExec::try_new(columns, Arc::clone(filter.input()))?;
    let mut builder = FilterExecBuilder::from(filter)
        .with_input(RejectExec::plan(computed))
        .with_predicate(Arc::new(Column::new(PASSES, width)));
    if filter.projection().is_none() {
        builder = builder.apply_projection(Some((0..width).collect()))?;
    }
    Ok(Arc::new(builder.build()?))
}
