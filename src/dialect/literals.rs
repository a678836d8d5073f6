//! A literal takes the type of what it stands beside: `price * 1.1` stays a decimal, a UUID may be
//! written in capitals, and a timestamp may be compared with the year 9999.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringViewArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Cast, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator,
    ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
    lit,
};
use datafusion::optimizer::AnalyzerRule;
use pramen_core::text::ExtensionType;

use super::rewrite_expressions;
use crate::value::number::Digits;
use crate::value::parse_uuid;

/// Must run before types are coerced, which would make a float of the decimal.
#[derive(Debug)]
pub(super) struct ExactLiterals;

impl AnalyzerRule for ExactLiterals {
    fn name(&self) -> &str {
        "exact_literals"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut has_changed = false;
        plan.transform_up_with_subqueries(|step| {
            let step = rewrite_expressions(step, |expr, schema| Ok(rewrite(expr, schema)))?;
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

/// A float literal as the decimal that was written: the parser has seen to it that the float holds
/// it.
fn as_decimal(expr: &Expr) -> Option<Expr> {
    let Expr::Literal(ScalarValue::Float64(Some(value)), _) = expr else {
        return None;
    };
    let text = format!("{value:e}");
    let digits = Digits::parse(&text).ok()?;
    let (scale, whole) = (
        digits.scale().max(1),
        digits.span().map_or(1, |(first, _)| first.max(0) + 1),
    );
    (whole + scale <= 38).then_some(lit(ScalarValue::Decimal128(
        Some(digits.scaled(scale).ok()?.0),
        (whole + scale) as u8,
        scale as i8,
    )))
}

fn as_uuid(expr: &Expr) -> Option<Expr> {
    let text = expr.as_literal()?.try_as_str()??;
    Some(parse_uuid(text).ok()?.to_string())
        .filter(|usual| usual != text)
        .map(lit)
}

/// Makes the literals among `operands` like the others. Says whether any changed.
fn harmonise(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    if !operands
        .iter()
        .any(|operand| as_decimal(operand).or_else(|| as_uuid(operand)).is_some())
    {
        return harmonise_moments(operands, schema);
    }
    let fields: Vec<FieldRef> = operands
        .iter()
        .filter_map(|operand| Some(operand.to_field(schema).ok()?.1))
        .collect();
    let convert = match () {
        () if fields.iter().any(|field| field.data_type().is_decimal()) => as_decimal,
        () if fields
            .iter()
            .any(|field| ExtensionType::of(field) == Some(ExtensionType::Uuid)) =>
        {
            as_uuid
        }
        () => return false,
    };
    operands
        .into_iter()
        .filter_map(|operand| convert(operand).map(|converted| *operand = converted))
        .count()
        > 0
}

/// Beside a timestamp, DataFusion reads a string or a date in nanoseconds, which end in the year
/// 2262.
fn harmonise_moments(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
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
    let others = operands
        .into_iter()
        .zip(&types)
        .filter(|(_, own)| own.is_string() || **own == DataType::Date32);
    others
        .map(|(operand, _)| *operand = cast(std::mem::take(operand), timestamp.clone()))
        .count()
        > 0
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
        Expr::ScalarFunction(call)
            if ["coalesce", "nvl", "nullif", "greatest", "least"].contains(&call.name()) =>
        {
            harmonise(call.args.iter_mut().collect(), schema)
        }
        Expr::Case(Case {
            expr,
            when_then_expr,
            else_expr,
        }) => {
            let (tests, results): (Vec<&mut Expr>, Vec<&mut Expr>) = when_then_expr
                .iter_mut()
                .map(|(test, result)| (&mut **test, &mut **result))
                .unzip();
            harmonise(
                tests.into_iter().chain(expr.as_deref_mut()).collect(),
                schema,
            ) | harmonise(
                results
                    .into_iter()
                    .chain(else_expr.as_deref_mut())
                    .collect(),
                schema,
            )
        }
        Expr::Cast(Cast {
            expr: operand,
            field,
        }) if field.data_type().is_decimal() => as_decimal(operand)
            .map(|decimal| **operand = decimal)
            .is_some(),
        Expr::Cast(Cast {
            expr: operand,
            field,
        }) if ExtensionType::of(field) == Some(ExtensionType::Uuid) => {
            let text = Expr::Cast(Cast::new(std::mem::take(operand), DataType::Utf8View));
            expr = to_uuid().call(vec![text]);
            true
        }
        other => super::json::with_own_named_struct(other),
    };
    Transformed::new_transformed(expr, has_changed)
}

pub(super) fn to_uuid() -> ScalarUDF {
    UuidFunc(Signature::exact(
        vec![DataType::Utf8View],
        Volatility::Immutable,
    ))
    .into()
}

/// The cast to `UUID`: it checks its text, and gives the usual form.
#[derive(Debug, PartialEq, Eq, Hash)]
struct UuidFunc(Signature);

impl ScalarUDFImpl for UuidFunc {
    fn name(&self) -> &str {
        "to_uuid"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(ExtensionType::Uuid.field(self.name())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let usual = |text: &str| {
            parse_uuid(text)
                .map(|uuid| uuid.to_string())
                .map_err(|misfit| misfit.error(text))
        };
        let uuids = arrays
            .iter()
            .flat_map(|texts| texts.as_string_view())
            .map(|text| text.map(usual).transpose());
        Ok(ColumnarValue::Array(Arc::new(
            uuids.collect::<Result<StringViewArray, _>>()?,
        )))
    }
}
