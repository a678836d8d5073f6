//! `first_not_null(a, b, ...)`: `coalesce` as a plain function, which computes every argument for
//! every row.

use std::sync::Arc;

use datafusion::arrow::compute::is_not_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

/// The function's name in plans.
pub(in crate::dialect) const NAME: &str = "first_not_null";

/// The function. All its arguments must have one type.
pub(in crate::dialect) fn function() -> ScalarUDF {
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
