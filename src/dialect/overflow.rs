//! Integer arithmetic that fails where DataFusion's would wrap around.
//!
//! The checks are put in as functions: constant folding would wrap before a flag on an operator
//! applied.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Datum};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection,
    ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
    lit,
};
use datafusion::optimizer::AnalyzerRule;

use super::{rewrite_expressions, rewrite_from_top};

/// Runs after types are coerced, so both operands have one type.
#[derive(Debug)]
pub(super) struct CheckOverflow;

impl AnalyzerRule for CheckOverflow {
    fn name(&self) -> &str {
        "check_overflow"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|step| {
            rewrite_from_top(step, checked_chain)?
                .transform_data(|step| rewrite_expressions(step, checked))?
                .transform_data(widen_sums)
        })
        .data()
    }
}

fn checked(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let integer_type = |expr: &Expr| expr.get_type(schema).ok().filter(DataType::is_integer);
    let (operator, operands) = match &expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) if integer_type(right).is_some() && integer_type(left).is_some() => {
            (*op, vec![(**left).clone(), (**right).clone()])
        }
        Expr::Negative(operand) => match integer_type(operand) {
            Some(data_type) => (
                Operator::Minus,
                vec![lit(ScalarValue::new_zero(&data_type)?), (**operand).clone()],
            ),
            None => return Ok(Transformed::no(expr)),
        },
        _ => return Ok(Transformed::no(expr)),
    };
    Ok(Transformed::yes(function(operator).call(operands)))
}

/// One call for a long chain such as `a + b - c + ...`. Calls within each other take cubic time to
/// plan.
fn checked_chain(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    const SHORTEST_CHAIN: usize = 8;
    let is_integer = |expr: &Expr| expr.get_type(schema).is_ok_and(|own| own.is_integer());
    let mut steps = Vec::new();
    let mut first = &expr;
    while let Expr::BinaryExpr(BinaryExpr {
        left,
        op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
        right,
    }) = first
        && is_integer(right)
    {
        steps.push((op, &**right));
        first = left;
    }
    if steps.len() < SHORTEST_CHAIN || !is_integer(first) {
        return Ok(Transformed::no(expr));
    }
    let operators: String = steps
        .iter()
        .rev()
        .map(|(operator, _)| operator.to_string())
        .collect();
    let operands = [first]
        .into_iter()
        .chain(steps.iter().rev().map(|(_, operand)| *operand))
        .cloned();
    Ok(Transformed::yes(
        chain_function().call(operands.chain([lit(operators)]).collect()),
    ))
}

pub(super) fn chain_function() -> ScalarUDF {
    CheckedFunc {
        operator: None,
        signature: Signature::variadic_any(Volatility::Immutable),
    }
    .into()
}

pub(super) fn function(operator: Operator) -> ScalarUDF {
    CheckedFunc {
        operator: Some(operator),
        signature: Signature::any(2, Volatility::Immutable),
    }
    .into()
}

/// Takes each `SUM` that could overflow in a wider type, and casts it back, which fails if it does
/// not fit.
fn widen_sums(step: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(step, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
        return Ok(Transformed::no(step));
    }
    let before = Arc::clone(step.schema());
    let step = rewrite_expressions(step, |mut expr, schema| {
        let argument = match &mut expr {
            Expr::AggregateFunction(call) if call.func.name() == "sum" => {
                call.params.args.first_mut()
            }
            Expr::WindowFunction(call) if matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(function) if function.name() == "sum") => {
                call.params.args.first_mut()
            }
            _ => None,
        };
        let Some(argument) = argument else {
            return Ok(Transformed::no(expr));
        };
        // Up to four billion rows, signed integers of 32 bits cannot overflow 64.
        let is_narrow = matches!(argument, Expr::Cast(widened) if widened.expr.get_type(schema).is_ok_and(|own| own.is_signed_integer() && own.primitive_width() <= Some(4)));
        let wider = match argument.get_type(schema)? {
            DataType::Int64 | DataType::UInt64 if !is_narrow => DataType::Decimal128(20, 0),
            DataType::Decimal128(precision @ 29.., scale) => DataType::Decimal256(precision, scale),
            _ => return Ok(Transformed::no(expr)),
        };
        *argument = cast(std::mem::take(argument), wider);
        Ok(Transformed::yes(expr))
    })?;
    if !step.transformed {
        return Ok(step);
    }
    let step = step.data.recompute_schema()?;
    let columns = step
        .schema()
        .iter()
        .zip(before.iter())
        .map(|(now, (table, field))| match Expr::from(now) {
            column if now.1.data_type() == field.data_type() => column,
            column => cast(column, field.data_type().clone())
                .alias_qualified(table.cloned(), field.name()),
        });
    let columns = columns.collect();
    Ok(Transformed::yes(LogicalPlan::Projection(
        Projection::try_new(columns, Arc::new(step))?,
    )))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedFunc {
    /// Nothing for a chain, whose last argument is a text with the sign of each step.
    operator: Option<Operator>,
    signature: Signature,
}

impl ScalarUDFImpl for CheckedFunc {
    fn name(&self) -> &str {
        match self.operator {
            Some(Operator::Plus) => "checked_add",
            Some(Operator::Minus) => "checked_subtract",
            Some(_) => "checked_multiply",
            None => "checked_chain",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        Ok(operands.first().cloned().unwrap_or(DataType::Null))
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<DataType> = call
            .arg_fields
            .iter()
            .map(|field| field.data_type().clone())
            .collect();
        Ok(Arc::new(Field::new(
            self.name(),
            self.return_type(&types)?,
            call.arg_fields.iter().any(|field| field.is_nullable()),
        )))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (signs, operands) = match (self.operator, &call.args[..]) {
            (Some(operator), operands) => (operator.to_string(), operands),
            (None, [operands @ .., ColumnarValue::Scalar(signs)]) => (signs.to_string(), operands),
            _ => return internal_err!("a chain ends in its signs"),
        };
        let Some((first, others)) = operands.split_first() else {
            return internal_err!("{} takes operands", self.name());
        };
        signs
            .chars()
            .zip(others)
            .try_fold(first.clone(), |left, (sign, right)| {
                let kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError> = match sign
                {
                    '+' => numeric::add,
                    '-' => numeric::sub,
                    _ => numeric::mul,
                };
                datafusion::physical_expr_common::datum::apply(&left, right, kernel)
            })
    }
}
