//! Arrow results as text that PostgreSQL can read, without the casts that are being tested.

use pramen::datafusion::arrow::array::{Array, AsArray, RecordBatch};
use pramen::datafusion::arrow::compute::cast;
use pramen::datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use pramen_core::text::{ExtensionType, Printer};

use super::Rows;

/// The name of the type that PostgreSQL would have for a column, or `None` if all it can hold is
/// NULL.
pub fn type_name(field: &Field) -> Option<String> {
    if let Some(element) = element_of(field) {
        return Some(format!("{}[]", type_name(element)?.trim_end_matches("[]")));
    }
    let name = match (ExtensionType::of(field), field.data_type()) {
        (Some(ExtensionType::Json), _) => "json",
        (Some(ExtensionType::Uuid), _) => "uuid",
        (Some(ExtensionType::Numeric), _) => "numeric",
        (_, DataType::Null) => return None,
        (_, DataType::Boolean) => "bool",
        (_, DataType::Float32) => "float4",
        (_, DataType::Float64) => "float8",
        (_, own) if own.is_integer() => "int8",
        (_, own) if own.is_numeric() => "numeric",
        (_, DataType::Binary | DataType::LargeBinary | DataType::BinaryView) => "bytea",
        (_, DataType::Date32 | DataType::Date64) => "date",
        (_, DataType::Time32(_) | DataType::Time64(_)) => "time",
        (_, DataType::Timestamp(_, None)) => "timestamp",
        (_, DataType::Timestamp(_, Some(_))) => "timestamptz",
        (_, DataType::Interval(_) | DataType::Duration(_)) => "interval",
        (_, DataType::Struct(_)) => "record",
        _ => "text",
    };
    Some(name.to_owned())
}

fn element_of(field: &Field) -> Option<&FieldRef> {
    match field.data_type() {
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _) => Some(element),
        _ => None,
    }
}

pub fn rows(batches: &[RecordBatch]) -> Rows {
    let mut rows = Rows::new();
    for batch in batches {
        for row in 0..batch.num_rows() {
            let columns = batch.schema_ref().fields().iter().zip(batch.columns());
            let values = columns.map(|(field, column)| text(field, column, row));
            rows.push(values.collect());
        }
    }
    rows
}

fn text(field: &FieldRef, column: &dyn Array, row: usize) -> Option<String> {
    if column.is_null(row) {
        return None;
    }
    if let Some(element) = element_of(field) {
        let list = cast(&column.slice(row, 1), &DataType::List(element.clone())).unwrap();
        return Some(array_text(element, &list.as_list::<i32>().value(0)));
    }
    if let Some(record) = column.as_struct_opt() {
        let mut values = Vec::new();
        for (field, column) in record.fields().iter().zip(record.columns()) {
            let value = text(field, column, row).map(|value| match needs_quotes(&value, "()") {
                true => format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\"\"")),
                false => value,
            });
            values.push(value.unwrap_or_default());
        }
        return Some(format!("({})", values.join(",")));
    }
    let printed = Printer::try_new(field, column).unwrap().text(row)?;
    // PostgreSQL cannot read a record, so its fields must be in the server's own form already.
    Some(match field.data_type() {
        DataType::Boolean => printed[..1].to_owned(),
        DataType::Timestamp(..) => printed.replace('T', " ").replace('Z', "+00"),
        _ => printed,
    })
}

fn array_text(element: &FieldRef, values: &dyn Array) -> String {
    let mut texts = Vec::new();
    for index in 0..values.len() {
        texts.push(match text(element, values, index) {
            None => "NULL".to_owned(),
            Some(inner) if element_of(element).is_some() => inner,
            Some(value) if needs_quotes(&value, "{}") || value.eq_ignore_ascii_case("null") => {
                format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
            }
            Some(value) => value,
        });
    }
    format!("{{{}}}", texts.join(","))
}

/// Whether `value` needs quotes within a pair of `brackets`.
fn needs_quotes(value: &str, brackets: &str) -> bool {
    let is_special =
        |c: char| c.is_ascii_whitespace() || ",\"\\".contains(c) || brackets.contains(c);
    value.is_empty() || value.contains(is_special)
}
