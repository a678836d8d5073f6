//! Integer `+`, `-` and `*` that fail where DataFusion's operators would wrap around.
//!
//! `checked_add`, `checked_subtract` and `checked_multiply` take two operands. `checked_chain`
//! applies several operations from left to right: `checked_chain(a, b, c, '+-')` is `a + b - c`.
//! All the operands of a call must have one type.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::physical_expr_common::datum;

/// An operation on two integers that can overflow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::dialect) enum Operation {
    Add,
    Subtract,
    Multiply,
}

impl Operation {
    /// The operation that `operator` stands for, if it is one of these.
    pub(in crate::dialect) fn of(operator: Operator) -> Option<Self> {
        match operator {
            Operator::Plus => Some(Self::Add),
            Operator::Minus => Some(Self::Subtract),
            Operator::Multiply => Some(Self::Multiply),
            _ => None,
        }
    }

    /// The character that stands for it in the last argument of `checked_chain`.
    pub(in crate::dialect) fn sign(self) -> char {
        match self {
            Self::Add => '+',
            Self::Subtract => '-',
            Self::Multiply => '*',
        }
    }

    fn from_sign(sign: char) -> Result<Self> {
        match sign {
            '+' => Ok(Self::Add),
            '-' => Ok(Self::Subtract),
            '*' => Ok(Self::Multiply),
            _ => internal_err!("a chain has the unknown sign {sign}"),
        }
    }

    fn apply(self, left: &ColumnarValue, right: &ColumnarValue) -> Result<ColumnarValue> {
        match self {
            Self::Add => datum::apply(left, right, numeric::add),
            Self::Subtract => datum::apply(left, right, numeric::sub),
            Self::Multiply => datum::apply(left, right, numeric::mul),
        }
    }
}

/// The function of two operands for `operation`.
pub(in crate::dialect) fn function(operation: Operation) -> ScalarUDF {
    CheckedFunc {
        operation: Some(operation),
        signature: Signature::any(2, Volatility::Immutable),
    }
    .into()
}

/// `checked_chain`.
pub(in crate::dialect) fn chain_function() -> ScalarUDF {
    CheckedFunc {
        operation: None,
        signature: Signature::variadic_any(Volatility::Immutable),
    }
    .into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedFunc {
    /// `None` for a chain.
    operation: Option<Operation>,
    signature: Signature,
}

impl ScalarUDFImpl for CheckedFunc {
    fn name(&self) -> &str {
        match self.operation {
            Some(Operation::Add) => "checked_add",
            Some(Operation::Subtract) => "checked_subtract",
            Some(Operation::Multiply) => "checked_multiply",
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
        match (self.operation, &call.args[..]) {
            (Some(operation), [left, right]) => operation.apply(left, right),
            (None, [first, others @ .., ColumnarValue::Scalar(signs)])
                if let Some(Some(signs)) = signs.try_as_str() =>
            {
                let mut result = first.clone();
                for (sign, operand) in signs.chars().zip(others) {
                    result = Operation::from_sign(sign)?.apply(&result, operand)?;
                }
                Ok(result)
            }
            _ => internal_err!("{} was given the wrong arguments", self.name()),
        }
    }
}
