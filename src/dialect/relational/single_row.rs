//! The functions that fail when a scalar subquery has more than one row.
//!
//! They are evaluated where the subquery stood, so only a row that needs its value can fail.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::dialect::typed::scalar_at;
use crate::{Error, Result};

/// Whether the count `rows` is 1. It fails if it is more.
pub(super) fn is_single_row(rows: Expr) -> Expr {
    SingleRowFunc::udf(Argument::Count).call(vec![rows])
}

/// The element of the list `values`, or NULL if it has none. It fails if it has more.
pub(super) fn single_value(values: Expr) -> Expr {
    SingleRowFunc::udf(Argument::Values).call(vec![values])
}

/// Both functions, for a session that must find them by name in a plan that it is sent.
pub(super) fn functions() -> [Arc<ScalarUDF>; 2] {
    [Argument::Count, Argument::Values].map(|argument| Arc::new(SingleRowFunc::udf(argument)))
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Argument {
    Count,
    Values,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SingleRowFunc {
    argument: Argument,
    signature: Signature,
}

impl SingleRowFunc {
    fn udf(argument: Argument) -> ScalarUDF {
        ScalarUDF::new_from_impl(Self {
            argument,
            signature: Signature::any(1, Volatility::Immutable),
        })
    }

    fn run(&self, input: &ArrayRef) -> Result<ArrayRef> {
        match self.argument {
            Argument::Count => {
                let counts = input.as_primitive_opt::<Int64Type>().ok_or_else(misused)?;
                let flags = counts
                    .iter()
                    .map(|rows| is_one(rows.unwrap_or(0)).map(Some));
                Ok(Arc::new(flags.collect::<Result<BooleanArray>>()?))
            }
            Argument::Values => {
                let lists = input.as_list_opt::<i32>().ok_or_else(misused)?;
                let index = |row: usize| {
                    let has_value = lists.is_valid(row) && is_one(lists.value_length(row).into())?;
                    Ok(has_value.then(|| lists.value_offsets()[row].unsigned_abs()))
                };
                let indices: UInt32Array = (0..lists.len()).map(index).collect::<Result<_>>()?;
                Ok(take(lists.values(), &indices, None)?)
            }
        }
    }
}

fn is_one(rows: i64) -> Result<bool> {
    if rows > 1 {
        return Err(
            Error::invalid("a subquery that is used as a value gave more than one row")
                .with_help("aggregate its rows, or choose one with ORDER BY and LIMIT 1"),
        );
    }
    Ok(rows == 1)
}

fn misused() -> Error {
    Error::invalid("this function is only for pramen's own use")
}

impl ScalarUDFImpl for SingleRowFunc {
    fn name(&self) -> &str {
        match self.argument {
            Argument::Count => "__is_single_row",
            Argument::Values => "__single_value",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> DfResult<DataType> {
        match (&self.argument, types) {
            (Argument::Count, _) => Ok(DataType::Boolean),
            (Argument::Values, [DataType::List(element)]) => Ok(element.data_type().clone()),
            _ => Err(misused().into()),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        Ok(match call.args.first().ok_or_else(misused)? {
            ColumnarValue::Scalar(value) if call.number_rows > 0 => {
                let result = self.run(&value.to_array()?)?;
                ColumnarValue::Scalar(scalar_at(&result, 0)?)
            }
            other => ColumnarValue::Array(self.run(&other.to_array(call.number_rows)?)?),
        })
    }
}
