//! What the dialect tells the rest of pramen about its types and its functions.

use datafusion::arrow::array::{ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::Field;

use super::functions::REGISTRY;
use super::types::Type;
use crate::Result;

/// PostgreSQL's name for the type of a column.
pub(crate) fn type_name(field: &Field) -> String {
    Type::of(field).to_string()
}

/// The text that PostgreSQL would send for each of the `values` of a column.
pub(crate) fn print_column(field: &Field, values: &ArrayRef) -> Result<StringViewArray> {
    REGISTRY.print(values, &Type::of(field))
}
