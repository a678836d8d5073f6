//! `coalesce` without repeating its arguments.
//!
//! DataFusion plans `coalesce(a, b)` as `CASE WHEN a IS NOT NULL THEN a ELSE b END`, so that `b` is
//! computed only where it is needed. But `a` is then there twice, and each level of nesting doubles
//! the plan. Where the later arguments are harmless to compute for every row, a plain function does
//! instead.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

use super::repeating_depth::{check_repeating_depth, is_coalesce};
use super::walk::rewrite_bottom_up;
use crate::dialect::functions::first_not_null;

/// Functions that are cheap, and that fail for no value.
const HARMLESS_FUNCTIONS: [&str; 5] = [first_not_null::NAME, "nullif", "lower", "upper", "btrim"];

/// Replaces `coalesce` where it can, and refuses what is still nested too deeply. It must run after
/// types are coerced, so that all arguments have one type.
#[derive(Debug)]
pub(super) struct PlainCoalesce;

impl AnalyzerRule for PlainCoalesce {
    fn name(&self) -> &str {
        "plain_coalesce"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|step| {
            let step = rewrite_bottom_up(step, rewrite)?;
            check_repeating_depth(&step.data)?;
            Ok(step)
        })
        .data()
    }
}

fn rewrite(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    Ok(match expr {
        Expr::ScalarFunction(call) if is_replaceable(&call, schema)? => {
            Transformed::yes(first_not_null::function().call(call.args))
        }
        other => Transformed::no(other),
    })
}

/// Whether `call` is a `coalesce` of a plain type, with nothing but harmless arguments after the
/// first.
fn is_replaceable(call: &ScalarFunction, schema: &DFSchema) -> Result<bool> {
    let [_, .., last] = &call.args[..] else {
        return Ok(false);
    };
    if !is_coalesce(call) {
        return Ok(false);
    }
    let data_type = last.get_type(schema)?;
    let has_plain_type = !data_type.is_nested() && !data_type.is_null();
    Ok(has_plain_type
        && call.args[1..]
            .iter()
            .all(|argument| is_harmless(argument, schema)))
}

/// Whether `expr` is cheap, and fails for no value.
fn is_harmless(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::Cast(cast) => {
            let from = cast.expr.get_type(schema);
            from.is_ok_and(|from| never_fails(&from, cast.field.data_type()))
                && is_harmless(&cast.expr, schema)
        }
        Expr::ScalarFunction(call) => {
            HARMLESS_FUNCTIONS.contains(&call.name())
                && call
                    .args
                    .iter()
                    .all(|argument| is_harmless(argument, schema))
        }
        _ => false,
    }
}

/// Whether a cast between these types is known to take every value.
fn never_fails(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Null, _) => true,
        (from, DataType::Int64 | DataType::Float64) => from.is_signed_integer(),
        (from, to) => from.is_string() && to.is_string(),
    }
}
