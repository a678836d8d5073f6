//! `coalesce` without repeating its arguments.
//!
//! DataFusion plans `coalesce(a, b)` as `CASE WHEN a IS NOT NULL THEN a ELSE b END`, so that `b` is
//! computed only where it is needed. But `a` is then there twice, and each level of nesting doubles
//! the plan. Where the later arguments are harmless to compute for every row, a plain function does
//! instead.

use std::sync::Arc;

use datafusion::arrow::compute::is_not_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;
use crate::Error;
use crate::sql::limits::{MAX_REPEATING_DEPTH, SPLIT_IT};

const NAME: &str = "first_not_null";

/// Runs after types are coerced, so all arguments have one type.
#[derive(Debug)]
pub(super) struct PlainCoalesce;

impl AnalyzerRule for PlainCoalesce {
    fn name(&self) -> &str {
        "plain_coalesce"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|step| {
            let step = rewrite_expressions(step, rewrite)?;
            step.data.apply_expressions(|expr| {
                repeating_depth(expr).map(|_| TreeNodeRecursion::Continue)
            })?;
            Ok(step)
        })
        .data()
    }
}

fn is_coalesce(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if ["coalesce", "nvl"].contains(&call.name()))
}

/// Whether `expr` is cheap, and fails for no value.
fn is_harmless(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::Cast(cast) => {
            let is_text = |data_type: &DataType| data_type.is_string();
            let widens = cast.expr.get_type(schema).is_ok_and(|from| {
                match (&from, cast.field.data_type()) {
                    (DataType::Null, _) => true,
                    (from, DataType::Int64 | DataType::Float64) if from.is_signed_integer() => true,
                    (from, to) => is_text(from) && is_text(to),
                }
            });
            widens && is_harmless(&cast.expr, schema)
        }
        Expr::ScalarFunction(call) => {
            [NAME, "nullif", "lower", "upper", "btrim"].contains(&call.name())
                && call
                    .args
                    .iter()
                    .all(|argument| is_harmless(argument, schema))
        }
        _ => false,
    }
}

fn rewrite(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_coalesce = is_coalesce(&expr);
    match expr {
        Expr::ScalarFunction(call) if is_coalesce && call.args.len() > 1 => {
            let has_plain_type = call
                .args
                .last()
                .map(|last| last.get_type(schema))
                .transpose()?
                .is_some_and(|own| !own.is_nested() && !own.is_null());
            if has_plain_type
                && call.args[1..]
                    .iter()
                    .all(|argument| is_harmless(argument, schema))
            {
                Ok(Transformed::yes(function().call(call.args)))
            } else {
                Ok(Transformed::no(Expr::ScalarFunction(call)))
            }
        }
        other => Ok(Transformed::no(other)),
    }
}

/// How many times the work on the innermost part of `expr` is doubled. It fails past the limit.
fn repeating_depth(expr: &Expr) -> Result<usize> {
    let is_repeated = |child: &Expr| match expr {
        Expr::ScalarFunction(call) if is_coalesce(expr) => !call
            .args
            .last()
            .is_some_and(|last| std::ptr::eq(last, child)),
        Expr::Between(between) => std::ptr::eq(&*between.expr, child),
        Expr::Case(case) => case
            .when_then_expr
            .iter()
            .any(|(test, _)| std::ptr::eq(&**test, child)),
        _ => false,
    };
    let weight = if let Expr::Case(_) = expr { 1 } else { 2 };
    let mut depth = 0;
    expr.apply_children(|child| {
        depth = depth.max(repeating_depth(child)? + if is_repeated(child) { weight } else { 0 });
        Ok(TreeNodeRecursion::Continue)
    })?;
    if depth > MAX_REPEATING_DEPTH {
        let message = format!(
            "a test is nested too deeply in the value that it tests: the limit is \
             {MAX_REPEATING_DEPTH} for CASE, and {} for coalesce and BETWEEN",
            MAX_REPEATING_DEPTH / 2
        );
        return Err(Error::invalid(message)
            .with_help(format!(
                "compute the inner value in a subquery; or {SPLIT_IT}"
            ))
            .into());
    }
    Ok(depth)
}

pub(super) fn function() -> ScalarUDF {
    FirstNotNullFunc(Signature::variadic_any(Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct FirstNotNullFunc(Signature);

impl ScalarUDFImpl for FirstNotNullFunc {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments.first().cloned().unwrap_or(DataType::Null))
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<DataType> = call
            .arg_fields
            .iter()
            .map(|field| field.data_type().clone())
            .collect();
        let is_nullable = call.arg_fields.iter().all(|field| field.is_nullable());
        Ok(Arc::new(Field::new(
            NAME,
            self.return_type(&types)?,
            is_nullable,
        )))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some((first, later)) = call.args.split_first() else {
            return internal_err!("{NAME} takes arguments");
        };
        let mut values = first.to_array(call.number_rows)?;
        for argument in later {
            if values.logical_null_count() == 0 {
                break;
            }
            let is_settled = is_not_null(&values)?;
            values = match argument {
                ColumnarValue::Array(others) => zip(&is_settled, &values, others)?,
                ColumnarValue::Scalar(other) => zip(&is_settled, &values, &other.to_scalar()?)?,
            };
        }
        Ok(ColumnarValue::Array(values))
    }
}
