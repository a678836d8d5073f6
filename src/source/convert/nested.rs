//! Lists and structs, from values that are JSON arrays and objects. Their elements and members are
//! gathered first, and then converted as columns of their own.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, NullBufferBuilder, StructArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{Field, Fields};
use pramen_core::text::ExtensionType;

use super::bad_value::{BadValue, parse_or_record};
use super::json::Member;
use super::options::ParseOptions;
use super::value::Value;
use super::{convert_nullable, json};
use crate::Result;
use crate::source::column::Column;
use crate::value::ValueError;
use crate::value::name::folded;

/// A value from inside JSON text. It is owned, as a string with escapes is not in the text as it
/// stands.
#[derive(Clone)]
enum Child {
    Null,
    String(String),
    Json(String),
}

impl Child {
    fn new(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::String(text) => Self::String(text.to_owned()),
            Value::Field(text) | Value::Json(text) => Self::Json(text.to_owned()),
        }
    }

    fn value(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::String(text) => Value::String(text),
            Self::Json(text) => Value::Json(text),
        }
    }
}

fn is_json(field: &Field) -> bool {
    ExtensionType::of(field) == Some(ExtensionType::Json)
}

/// An array of lists of `element`. A list with a bad element is a bad value.
pub(super) fn lists(
    element: &Column,
    options: &ParseOptions,
    values: Vec<Value>,
    bad_values: &mut Vec<BadValue>,
) -> Result<ArrayRef> {
    let is_raw = is_json(&element.field);
    let mut elements = Vec::new();
    let mut lengths = Vec::new();
    let mut nulls = NullBufferBuilder::new(values.len());
    for (row, value) in values.into_iter().enumerate() {
        let start = elements.len();
        let read = parse_or_record(row, value, bad_values, |_, text| {
            json::elements(text, is_raw, &mut |value| elements.push(Child::new(value)))
        });
        nulls.append(read.is_some());
        lengths.push(elements.len() - start);
    }
    let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
    let mut bad_elements = Vec::new();
    let array = convert_nullable(
        element,
        options,
        elements.iter().map(Child::value),
        &mut bad_elements,
    )?;
    for bad in bad_elements {
        let row = offsets.partition_point(|offset| *offset as usize <= bad.row) - 1;
        bad_values.push(bad.in_list(row));
    }
    let field = Arc::clone(&element.field);
    Ok(Arc::new(ListArray::try_new(
        field,
        offsets,
        array,
        nulls.finish(),
    )?))
}

/// An array for `column`, a struct of `fields`. Keys that it lacks are ignored, and members that an
/// object lacks are NULL. An object with a bad member, or with a key twice, is a bad value.
pub(super) fn structs(
    column: &Column,
    fields: &Fields,
    options: &ParseOptions,
    values: Vec<Value>,
    bad_values: &mut Vec<BadValue>,
) -> Result<ArrayRef> {
    let member_for = |key: &str| {
        let names = || fields.iter().map(|field| field.name());
        let index = names()
            .position(|name| name == key)
            .or_else(|| names().position(|name| folded(name) == folded(key)))?;
        Some(Member {
            index,
            is_raw: is_json(&fields[index]),
        })
    };
    let rows = values.len();
    let mut nulls = NullBufferBuilder::new(rows);
    let mut members: Vec<Vec<Child>> = vec![Vec::new(); fields.len()];
    for (row, value) in values.into_iter().enumerate() {
        let read = parse_or_record(row, value, bad_values, |_, text| {
            json::members(text, member_for, &mut |index, value| {
                members[index].push(Child::new(value))
            })
        });
        nulls.append(read.is_some());
        if members.iter().any(|member| member.len() > row + 1) {
            bad_values.push(BadValue::new(row, ValueError::new("has a key twice")));
        }
        for member in &mut members {
            member.resize(row + 1, Child::Null);
        }
    }
    let mut arrays = Vec::new();
    for (field, member) in fields.iter().zip(members) {
        let mut bad_members = Vec::new();
        let values = member.iter().map(Child::value);
        arrays.push(convert_nullable(
            &column.child(field),
            options,
            values,
            &mut bad_members,
        )?);
        for BadValue { row, reason } in bad_members {
            let reason = format!("has a member `{}` that {}", field.name(), reason.why());
            bad_values.push(BadValue::new(row, ValueError::because(reason)));
        }
    }
    let array = StructArray::try_new_with_length(fields.clone(), arrays, nulls.finish(), rows)?;
    Ok(Arc::new(array))
}
