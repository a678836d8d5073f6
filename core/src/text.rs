//! Arrow values as text, and what a column of text stands for.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::error::Result;
use crate::json::to_json;

const EXTENSION: &str = "ARROW:extension:name";

/// A SQL type that Arrow lacks, and that a text column therefore carries in its metadata.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExtensionType {
    /// A JSON document.
    Json,
    /// A UUID, in its usual lower-case form.
    Uuid,
    /// A number with any count of digits.
    Numeric,
}

impl ExtensionType {
    fn extension(self) -> &'static str {
        match self {
            Self::Json => "arrow.json",
            Self::Uuid => "pramen.uuid",
            Self::Numeric => "pramen.numeric",
        }
    }

    /// What `field` stands for, if it is more than text.
    pub fn of(field: &Field) -> Option<Self> {
        let name = field
            .metadata()
            .get(EXTENSION)
            .filter(|_| field.data_type().is_string())?;
        [Self::Json, Self::Uuid, Self::Numeric]
            .into_iter()
            .find(|meaning| meaning.extension() == name)
    }

    /// A text column with this meaning.
    pub fn field(self, name: &str) -> Field {
        Field::new(name, DataType::Utf8View, true)
            .with_metadata([(EXTENSION.to_owned(), self.extension().to_owned())].into())
    }
}

/// Prints the values of one array in forms that PostgreSQL reads back. Nested values are JSON.
pub struct Printer<'a> {
    form: Form<'a>,
    nulls: Option<NullBuffer>,
}

enum Form<'a> {
    Plain(ArrayFormatter<'a>),
    Bytes(ArrayFormatter<'a>),
    /// Dates and timestamps, with their raw numbers and the one that means infinity.
    Instants(ArrayFormatter<'a>, ArrayRef, i64),
    Texts(StringViewArray),
}

impl<'a> Printer<'a> {
    /// A printer for `array`, whose column is `field`.
    pub fn try_new(field: &FieldRef, array: &'a dyn Array) -> Result<Self> {
        const OPTIONS: FormatOptions<'static> = FormatOptions::new().with_display_error(false);
        let formatter = || ArrayFormatter::try_new(array, &OPTIONS);
        let form = match array.data_type() {
            DataType::Date32 => Form::Instants(
                formatter()?,
                cast(array, &DataType::Int64)?,
                i32::MAX.into(),
            ),
            DataType::Timestamp(..) => {
                Form::Instants(formatter()?, cast(array, &DataType::Int64)?, i64::MAX)
            }

            DataType::Dictionary(_, values) => {
                let field = Arc::new(
                    field
                        .as_ref()
                        .clone()
                        .with_data_type(values.as_ref().clone()),
                );
                Form::Texts(to_text(&field, &cast(array, values)?)?)
            }
            other if other.is_nested() => Form::Texts(to_json(field, array)?),
            other if other.is_binary() => Form::Bytes(formatter()?),
            _ => Form::Plain(formatter()?),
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
            Form::Plain(formatter) => formatter.value(row).write(out)?,
            Form::Bytes(formatter) => {
                out.push_str("\\x");
                formatter.value(row).write(out)?;
            }
            Form::Instants(formatter, numbers, infinity) => {
                match numbers.as_primitive::<Int64Type>().value(row) {
                    number if number == *infinity => out.push_str("infinity"),
                    number if number == -infinity - 1 => out.push_str("-infinity"),
                    _ => formatter.value(row).write(out)?,
                }
            }
            Form::Texts(texts) => out.write_str(texts.value(row)).unwrap_or_default(),
        }
        Ok(())
    }

    /// The value in `row`; nothing if it is NULL. A date past any calendar is described in words.
    pub fn text(&self, row: usize) -> Option<String> {
        let mut text = String::new();
        (!self.is_null(row)).then(|| {
            self.write(row, &mut text)
                .map_or_else(|error| error.message().to_owned(), |()| text)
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
