//! A literal takes the type of what it stands beside: `price * 1.1` stays a decimal, a UUID may be
//! written in capitals, and a timestamp may be compared with the year 9999.
//!
//! The same walk puts in our cast to `UUID` and our `named_struct`.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, FieldRef, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Cast, Expr, ExprSchemable, LogicalPlan, Operator, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use pramen_core::text::ExtensionType;

use super::walk::rewrite_bottom_up;
use crate::dialect::functions::{named_struct, to_uuid};
use crate::value::number::Digits;
use crate::value::parse_uuid;

/// Functions whose arguments are all coerced to one type.
const SAME_TYPE_FUNCTIONS: [&str; 5] = ["coalesce", "nvl", "nullif", "greatest", "least"];

/// Converts literals. It must run before types are coerced, which would make a float of the
/// decimal.
#[derive(Debug)]
pub(super) struct ExactLiterals;

impl AnalyzerRule for ExactLiterals {
    fn name(&self) -> &str {
        "exact_literals"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        // Once a step has changed, the types of any later one may have changed too.
        let mut has_changed = false;
        plan.transform_up_with_subqueries(|step| {
            let step = rewrite_bottom_up(step, |expr, schema| Ok(rewrite(expr, schema)))?;
            has_changed |= step.transformed;
            if has_changed {
                step.map_data(LogicalPlan::recompute_schema)
            } else {
                Ok(step)
            }
        })
        .data()
    }
}

fn rewrite(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let has_changed = match &mut expr {
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::And | Operator::Or | Operator::StringConcat,
            ..
        }) => false,
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => harmonise(vec![left, right], schema),
        Expr::Between(Between {
            expr, low, high, ..
        }) => harmonise(vec![expr, low, high], schema),
        Expr::InList(list) => harmonise(
            list.list.iter_mut().chain([&mut *list.expr]).collect(),
            schema,
        ),
        Expr::ScalarFunction(call) if SAME_TYPE_FUNCTIONS.contains(&call.name()) => {
            harmonise(call.args.iter_mut().collect(), schema)
        }
        Expr::ScalarFunction(call) => named_struct::replace_builtin(call),
        Expr::Case(case) => harmonise_case(case, schema),
        Expr::Cast(cast) if cast.field.data_type().is_decimal() => {
            convert_all(vec![&mut cast.expr], as_decimal)
        }
        Expr::Cast(cast) if is_uuid(&cast.field) => {
            let text = Cast::new(std::mem::take(&mut cast.expr), DataType::Utf8View);
            expr = to_uuid::function().call(vec![Expr::Cast(text)]);
            true
        }
        _ => false,
    };
    Transformed::new_transformed(expr, has_changed)
}

/// A `CASE` has two groups of operands: what it tests, and what it may give.
fn harmonise_case(case: &mut Case, schema: &DFSchema) -> bool {
    let mut tests = Vec::new();
    let mut results = Vec::new();
    for (test, result) in &mut case.when_then_expr {
        tests.push(&mut **test);
        results.push(&mut **result);
    }
    tests.extend(case.expr.as_deref_mut());
    results.extend(case.else_expr.as_deref_mut());
    let tests_changed = harmonise(tests, schema);
    let results_changed = harmonise(results, schema);
    tests_changed || results_changed
}

/// Makes the literals among `operands` like the others, and returns whether any changed.
fn harmonise(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let has_convertible_literal = operands
        .iter()
        .any(|operand| as_decimal(operand).is_some() || as_uuid(operand).is_some());
    if !has_convertible_literal {
        return harmonise_timestamps(operands, schema);
    }
    let fields: Vec<FieldRef> = operands
        .iter()
        .filter_map(|operand| operand.to_field(schema).ok())
        .map(|(_, field)| field)
        .collect();
    if fields.iter().any(|field| field.data_type().is_decimal()) {
        convert_all(operands, as_decimal)
    } else if fields.iter().any(is_uuid) {
        convert_all(operands, as_uuid)
    } else {
        false
    }
}

/// Replaces each operand that `convert` takes, and returns whether there was one.
fn convert_all(operands: Vec<&mut Expr>, convert: fn(&Expr) -> Option<Expr>) -> bool {
    let mut has_changed = false;
    for operand in operands {
        if let Some(converted) = convert(operand) {
            *operand = converted;
            has_changed = true;
        }
    }
    has_changed
}

/// Casts the strings and dates among `operands` to the type of a timestamp among them, and returns
/// whether there were any. DataFusion would read them in nanoseconds, which end in the year 2262.
fn harmonise_timestamps(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let types: Vec<DataType> = operands
        .iter()
        .map(|operand| operand.get_type(schema).unwrap_or(DataType::Null))
        .collect();
    let Some(timestamp) = types
        .iter()
        .find(|own| matches!(own, DataType::Timestamp(TimeUnit::Microsecond, _)))
    else {
        return false;
    };
    let mut has_changed = false;
    for (operand, data_type) in operands.into_iter().zip(&types) {
        if data_type.is_string() || *data_type == DataType::Date32 {
            *operand = cast(std::mem::take(operand), timestamp.clone());
            has_changed = true;
        }
    }
    has_changed
}

/// A float literal as the decimal that was written, if that fits a `Decimal128`. The float has lost
/// no digit: a literal that it could not hold was made a decimal when it was parsed.
fn as_decimal(expr: &Expr) -> Option<Expr> {
    let Expr::Literal(ScalarValue::Float64(Some(value)), _) = expr else {
        return None;
    };
    let text = format!("{value:e}");
    let digits = Digits::parse(&text).ok()?;
    let scale = digits.scale().max(1);
    let whole_digits = digits.span().map_or(1, |(first, _)| first.max(0) + 1);
    let precision = whole_digits + scale;
    if precision > i64::from(DECIMAL128_MAX_PRECISION) {
        return None;
    }
    let unscaled = digits.scaled(scale).ok()?.0;
    Some(lit(ScalarValue::Decimal128(
        Some(unscaled),
        precision as u8,
        scale as i8,
    )))
}

/// A string literal that is a UUID in an unusual form, in the usual one.
fn as_uuid(expr: &Expr) -> Option<Expr> {
    let text = expr.as_literal()?.try_as_str()??;
    let usual = parse_uuid(text).ok()?.to_string();
    (usual != text).then(|| lit(usual))
}

fn is_uuid(field: &FieldRef) -> bool {
    ExtensionType::of(field) == Some(ExtensionType::Uuid)
}
