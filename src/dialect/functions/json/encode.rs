//! Values of any type as JSON, written as `to_json` writes them.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ListArray, StringViewArray, StringViewBuilder, StructArray,
};

use super::print::{as_jsonb, write_string};
use crate::dialect::registry::kernel::downcast;
use crate::dialect::registry::{Call, Registry, compact};
use crate::dialect::types::Type;
use crate::value::check_json_depth;
use crate::{Error, Result};

/// Writes the values of one column.
pub(super) struct Encoder {
    values: ArrayRef,
    form: Form,
}

/// How the values of a type are written. A scalar is written from its text.
enum Form {
    /// The text is JSON already.
    Json(StringViewArray),
    Bool(StringViewArray),
    /// NaN and the infinities become strings.
    Number(StringViewArray),
    String(StringViewArray),
    /// The text is changed to ISO 8601's form.
    Timestamp(StringViewArray),
    Array(ListArray, Box<Encoder>),
    Record(Vec<(String, Encoder)>),
}

impl Encoder {
    pub(super) fn try_new(
        registry: &'static Registry,
        values: &ArrayRef,
        ty: &Type,
    ) -> Result<Self> {
        let (values, ty) = registry.normalize(values, ty)?;
        let texts = || registry.print(&values, &ty);
        let form = match &ty {
            Type::Json | Type::Jsonb => Form::Json(texts()?),
            Type::Bool => {
                let words = registry.cast_array(&values, &ty, &Type::Text)?;
                Form::Bool(downcast::<StringViewArray>(&words)?.clone())
            }
            Type::Timestamp | Type::Timestamptz => Form::Timestamp(texts()?),
            Type::Array(element) => {
                let lists = compact(downcast(&values)?)?;
                let elements = Self::try_new(registry, lists.values(), element)?;
                Form::Array(lists, Box::new(elements))
            }
            Type::Record(types) => {
                let records: &StructArray = downcast(&values)?;
                let mut fields = Vec::new();
                for ((name, ty), column) in types.iter().zip(records.columns()) {
                    fields.push((name.clone(), Self::try_new(registry, column, ty)?));
                }
                Form::Record(fields)
            }
            Type::Other(field) => Form::Json(pramen_core::json::to_json(field, &values)?),
            ty if ty.is_number() => Form::Number(texts()?),
            _ => Form::String(texts()?),
        };
        let values = match &form {
            // These know their NULLs even where the type keeps no record of them.
            Form::Json(texts) | Form::String(texts) => Arc::new(texts.clone()),
            _ => values,
        };
        Ok(Self { values, form })
    }

    /// The encoder of the argument of `call` at `index`.
    pub(super) fn of_argument(call: &Call, index: usize) -> Result<Self> {
        Self::try_new(call.registry, call.arg(index)?, call.type_of(index)?)
    }

    /// Where `row` is among the values. A single one stands for every row.
    fn index(&self, row: usize) -> usize {
        if self.values.len() == 1 { 0 } else { row }
    }

    pub(super) fn is_null(&self, row: usize) -> bool {
        self.values.is_null(self.index(row))
    }

    /// Whether its values are arrays or records.
    pub(super) fn is_nested(&self) -> bool {
        matches!(self.form, Form::Array(..) | Form::Record(_))
    }

    /// For arrays, the encoder of all their elements, and which of those are in `row`.
    pub(super) fn elements(&self, row: usize) -> Result<(&Self, Range<usize>)> {
        match &self.form {
            Form::Array(lists, elements) => Ok((elements, range_of(lists, self.index(row)))),
            _ => Err(Error::internal("a value was taken for an array")),
        }
    }

    /// For records, the encoder of the field at `index`.
    pub(super) fn field(&self, index: usize) -> Result<&Self> {
        match &self.form {
            Form::Record(fields) if index < fields.len() => Ok(&fields[index].1),
            _ => Err(Error::internal("a value was taken for a record")),
        }
    }

    /// Appends the value in `row`.
    pub(super) fn write(&self, row: usize, out: &mut String) {
        self.write_separated(row, ",", out);
    }

    /// Appends the value in `row`, with `separator` between its outermost elements or fields.
    pub(super) fn write_separated(&self, row: usize, separator: &str, out: &mut String) {
        if self.is_null(row) {
            return out.push_str("null");
        }
        let row = self.index(row);
        match &self.form {
            Form::Json(texts) | Form::Bool(texts) => out.push_str(texts.value(row)),
            Form::Number(texts) if is_finite(texts.value(row)) => out.push_str(texts.value(row)),
            Form::Number(texts) | Form::String(texts) => write_string(texts.value(row), out),
            Form::Timestamp(texts) => write_timestamp(texts.value(row), out),
            Form::Array(lists, elements) => {
                out.push('[');
                for (index, element) in range_of(lists, row).enumerate() {
                    if index > 0 {
                        out.push_str(separator);
                    }
                    elements.write(element, out);
                }
                out.push(']');
            }
            Form::Record(fields) => {
                out.push('{');
                for (index, (name, field)) in fields.iter().enumerate() {
                    if index > 0 {
                        out.push_str(separator);
                    }
                    write_string(name, out);
                    out.push(':');
                    field.write(row, out);
                }
                out.push('}');
            }
        }
    }

    /// Appends the value in `row` as the key of an object, and the colon that follows it.
    pub(super) fn write_key(&self, row: usize, out: &mut String) -> Result<()> {
        if self.is_null(row) {
            return Err(Error::invalid("the key of a JSON object is NULL")
                .with_help("leave it out, or give it a name with coalesce"));
        }
        match &self.form {
            Form::Bool(texts) | Form::Number(texts) | Form::String(texts) => {
                write_string(texts.value(self.index(row)), out);
            }
            Form::Timestamp(_) => self.write(row, out),
            Form::Json(_) | Form::Array(..) | Form::Record(_) => {
                let message = "the key of a JSON object cannot be an array, a record or JSON";
                return Err(Error::invalid(message).with_help("cast it to text, or use ->>"));
            }
        }
        out.push_str(" : ");
        Ok(())
    }
}

fn range_of(lists: &ListArray, row: usize) -> Range<usize> {
    let offsets = lists.value_offsets();
    offsets[row] as usize..offsets[row + 1] as usize
}

fn is_finite(number: &str) -> bool {
    number.ends_with(|last: char| last.is_ascii_digit())
}

/// Appends a printed timestamp with a `T` before its time, and with the minutes of any offset.
fn write_timestamp(printed: &str, out: &mut String) {
    let Some((date, rest)) = printed.split_once(' ') else {
        return write_string(printed, out);
    };
    let (time, era) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
    let minutes = if time.ends_with("+00") { ":00" } else { "" };
    out.extend(["\"", date, "T", time, minutes, era, "\""]);
}

/// The result of `call`, which is `json` or `jsonb`. For each row, `write` appends the JSON; or it
/// appends nothing, for NULL.
pub(super) fn write_rows(
    call: &Call,
    mut write: impl FnMut(usize, &mut String) -> Result<()>,
) -> Result<ArrayRef> {
    let mut results = StringViewBuilder::with_capacity(call.rows);
    let mut json = String::new();
    for row in 0..call.rows {
        json.clear();
        write(row, &mut json)?;
        if json.is_empty() {
            results.append_null();
        } else if *call.result == Type::Jsonb {
            results.try_append_value(as_jsonb(&json)?)?;
        } else {
            check_json_depth(&json).map_err(|problem| problem.error(&json))?;
            results.try_append_value(&json)?;
        }
    }
    Ok(Arc::new(results.finish()))
}

/// The kernel of `to_json` and `to_jsonb`.
pub(super) fn to_json(call: &Call) -> Result<ArrayRef> {
    let values = Encoder::of_argument(call, 0)?;
    write_rows(call, |row, out| {
        if !values.is_null(row) {
            values.write(row, out);
        }
        Ok(())
    })
}
