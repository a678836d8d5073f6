//! A `SUM` that could overflow is taken in a wider type and cast back, which fails if it does not
//! fit. This is a step of the rule that checks for overflow.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, cast};

use super::walk::rewrite_bottom_up;

/// Widens the sums of one step. The plan that it returns has the same columns and types.
pub(super) fn widen_sums(step: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(step, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
        return Ok(Transformed::no(step));
    }
    let original = Arc::clone(step.schema());
    let step = rewrite_bottom_up(step, widen_sum)?;
    if !step.transformed {
        return Ok(step);
    }
    cast_back(step.data.recompute_schema()?, &original).map(Transformed::yes)
}

fn widen_sum(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Some(argument) = sum_argument(&mut expr) else {
        return Ok(Transformed::no(expr));
    };
    let wider = match argument.get_type(schema)? {
        DataType::Int64 | DataType::UInt64 if !is_widened_already(argument, schema) => {
            DataType::Decimal128(20, 0)
        }
        DataType::Decimal128(precision @ 29.., scale) => DataType::Decimal256(precision, scale),
        _ => return Ok(Transformed::no(expr)),
    };
    *argument = cast(std::mem::take(argument), wider);
    Ok(Transformed::yes(expr))
}

/// What `expr` adds up, if it is a `SUM`, with or without a window.
fn sum_argument(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => call.params.args.first_mut(),
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) if function.name() == "sum" => {
                call.params.args.first_mut()
            }
            _ => None,
        },
        _ => None,
    }
}

/// Whether `argument` is a cast of a signed integer of at most 32 bits. Up to four billion rows, a
/// sum of those cannot overflow 64.
fn is_widened_already(argument: &Expr, schema: &DFSchema) -> bool {
    let Expr::Cast(widened) = argument else {
        return false;
    };
    matches!(
        widened.expr.get_type(schema),
        Ok(DataType::Int8 | DataType::Int16 | DataType::Int32)
    )
}

/// A projection of `step` that gives each column the type that it has in `original`.
fn cast_back(step: LogicalPlan, original: &DFSchema) -> Result<LogicalPlan> {
    let mut columns = Vec::new();
    for ((table, field), (old_table, old_field)) in step.schema().iter().zip(original.iter()) {
        let column = Expr::from((table, field));
        columns.push(if field.data_type() == old_field.data_type() {
            column
        } else {
            cast(column, old_field.data_type().clone())
                .alias_qualified(old_table.cloned(), old_field.name())
        });
    }
    Ok(LogicalPlan::Projection(Projection::try_new(
        columns,
        Arc::new(step),
    )?))
}
