//! `to_uuid(text)`: the cast to `UUID`. It checks its text, and gives the usual lower-case form.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringViewArray};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use pramen_core::text::ExtensionType;

use crate::value::parse_uuid;

/// The function. Its argument must be a `Utf8View`.
pub(in crate::dialect) fn function() -> ScalarUDF {
    ToUuidFunc(Signature::exact(
        vec![DataType::Utf8View],
        Volatility::Immutable,
    ))
    .into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToUuidFunc(Signature);

impl ScalarUDFImpl for ToUuidFunc {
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
        let normalize = |text: &str| {
            parse_uuid(text)
                .map(|uuid| uuid.to_string())
                .map_err(|problem| problem.error(text))
        };
        let uuids = arrays
            .iter()
            .flat_map(|texts| texts.as_string_view())
            .map(|text| text.map(normalize).transpose());
        Ok(ColumnarValue::Array(Arc::new(
            uuids.collect::<Result<StringViewArray, _>>()?,
        )))
    }
}
