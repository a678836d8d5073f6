//! Integer arithmetic that fails where DataFusion's would wrap around.
//!
//! The checks are put in as functions: constant folding would wrap before a flag on an operator
//! applied.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::optimizer::AnalyzerRule;

use super::walk::{rewrite_bottom_up, rewrite_top_down};
use super::widen_sums::widen_sums;
use crate::dialect::functions::checked_arithmetic::{Operation, chain_function, function};

/// A chain with fewer operators gets one call for each.
const MIN_CHAIN_LENGTH: usize = 8;

/// Checks integer `+`, `-`, `*` and `SUM`. It must run after types are coerced, so that both
/// operands have one type.
#[derive(Debug)]
pub(super) struct CheckOverflow;

impl AnalyzerRule for CheckOverflow {
    fn name(&self) -> &str {
        "check_overflow"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|step| {
            rewrite_top_down(step, check_chain)?
                .transform_data(|step| rewrite_bottom_up(step, check_operator))?
                .transform_data(widen_sums)
        })
        .data()
    }
}

fn integer_type(expr: &Expr, schema: &DFSchema) -> Option<DataType> {
    expr.get_type(schema).ok().filter(DataType::is_integer)
}

/// Makes a checked call of one operator on integers. `-a` becomes `0 - a`.
fn check_operator(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let call = match &expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if let Some(operation) = Operation::of(*op)
                && integer_type(right, schema).is_some()
                && integer_type(left, schema).is_some() =>
        {
            function(operation).call(vec![(**left).clone(), (**right).clone()])
        }
        Expr::Negative(operand) if let Some(data_type) = integer_type(operand, schema) => {
            let zero = lit(ScalarValue::new_zero(&data_type)?);
            function(Operation::Subtract).call(vec![zero, (**operand).clone()])
        }
        _ => return Ok(Transformed::no(expr)),
    };
    Ok(Transformed::yes(call))
}

/// Makes one call of a long chain such as `a + b - c + ...`. Calls within each other take cubic
/// time to plan.
fn check_chain(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    // The tree leans left, so its operations are met last first.
    let mut steps = Vec::new();
    let mut first = &expr;
    while let Expr::BinaryExpr(BinaryExpr { left, op, right }) = first
        && let Some(operation) = Operation::of(*op)
        && integer_type(right, schema).is_some()
    {
        steps.push((operation, &**right));
        first = left;
    }
    if steps.len() < MIN_CHAIN_LENGTH || integer_type(first, schema).is_none() {
        return Ok(Transformed::no(expr));
    }
    let mut arguments = vec![first.clone()];
    let mut signs = String::new();
    for (operation, operand) in steps.into_iter().rev() {
        arguments.push(operand.clone());
        signs.push(operation.sign());
    }
    arguments.push(lit(signs));
    Ok(Transformed::yes(chain_function().call(arguments)))
}
