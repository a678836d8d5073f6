//! Arrow values of any type as text.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef};

use crate::error::Result;
pub use crate::extension_type::{
    DIMENSION, ExtensionType, SQL_TYPE_KEY, ServerType, list_element, sql_type_name,
};
use crate::json::to_json;
use crate::scalar::ScalarPrinter;

/// Prints the values of one array in forms that PostgreSQL reads back. Nested values are JSON.
pub struct Printer<'a> {
    form: Form<'a>,
    nulls: Option<NullBuffer>,
}

enum Form<'a> {
    /// Each value is printed when it is asked for.
    Scalars(ScalarPrinter<'a>),
    /// Nested values and dictionaries are printed all at once.
    Texts(StringViewArray),
}

impl<'a> Printer<'a> {
    /// A printer for `array`, whose column is `field`.
    pub fn try_new(field: &FieldRef, array: &'a dyn Array) -> Result<Self> {
        let form = match array.data_type() {
            DataType::Dictionary(_, values) => {
                let field = field
                    .as_ref()
                    .clone()
                    .with_data_type(values.as_ref().clone());
                Form::Texts(to_text(&Arc::new(field), &cast(array, values)?)?)
            }
            other if other.is_nested() => Form::Texts(to_json(field, array)?),
            _ => Form::Scalars(ScalarPrinter::try_new(array)?),
        };
        Ok(Self {
            form,
            nulls: array.logical_nulls(),
        })
    }

    /// Whether the value in `row` is NULL.
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends the value in `row`, which is not NULL.
    pub fn write(&self, row: usize, out: &mut String) -> Result<()> {
        match &self.form {
            Form::Scalars(printer) => printer.write(row, out)?,
            Form::Texts(texts) => out.push_str(texts.value(row)),
        }
        Ok(())
    }

    /// The value in `row`, or `None` if it is NULL. A date past any calendar is described in words.
    pub fn text(&self, row: usize) -> Option<String> {
        if self.is_null(row) {
            return None;
        }
        Some(match &self.form {
            Form::Scalars(printer) => printer.text(row),
            Form::Texts(texts) => texts.value(row).to_owned(),
        })
    }
}

/// Each value of `array` as text; NULL stays NULL.
pub fn to_text(field: &FieldRef, array: &ArrayRef) -> Result<StringViewArray> {
    if array.data_type().is_string() {
        return Ok(cast(array, &DataType::Utf8View)?.as_string_view().clone());
    }
    let printer = Printer::try_new(field, array)?;
    let mut texts = StringViewBuilder::with_capacity(array.len());
    let mut text = String::new();
    for row in 0..array.len() {
        if printer.is_null(row) {
            texts.append_null();
        } else {
            text.clear();
            printer.write(row, &mut text)?;
            texts.try_append_value(&text)?;
        }
    }
    Ok(texts.finish())
}
