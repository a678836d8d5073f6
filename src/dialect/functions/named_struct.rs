//! `named_struct`, whose members remember that they hold JSON, so that it is not encoded twice.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

/// Makes a call of DataFusion's `named_struct` one of ours, and returns whether `call` changed.
///
/// Registering ours would not do: `{a: 1}` does not find the function by its name.
pub(in crate::dialect) fn replace_builtin(call: &mut ScalarFunction) -> bool {
    if call.name() != "named_struct" || call.func.inner().is::<NamedStructFunc>() {
        return false;
    }
    call.func = Arc::new(NamedStructFunc(Arc::clone(&call.func)).into());
    true
}

/// Wraps DataFusion's function, and copies each value's metadata to its member of the struct.
#[derive(Debug, PartialEq, Eq, Hash)]
struct NamedStructFunc(Arc<ScalarUDF>);

impl ScalarUDFImpl for NamedStructFunc {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        // The arguments are names and values, in turn.
        let values = call.arg_fields.iter().skip(1).step_by(2);
        let field = self.0.return_field_from_args(call)?;
        let DataType::Struct(members) = field.data_type() else {
            return Ok(field);
        };
        let members = members.iter().zip(values).map(|(member, value)| {
            member
                .as_ref()
                .clone()
                .with_metadata(value.metadata().clone())
        });
        Ok(Arc::new(
            field
                .as_ref()
                .clone()
                .with_data_type(DataType::Struct(members.collect())),
        ))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.inner().invoke_with_args(call)
    }
}
