//! A model's JSON answers as a column of the fields' types.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, StringArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use pramen_core::error::shown;
use serde_json::value::RawValue;

/// JSON documents as a column of `data_type`, or why one of them does not fit it.
pub(super) fn build(documents: &[Option<&str>], data_type: &DataType) -> Result<ArrayRef, String> {
    let documents: Vec<Option<&str>> = documents
        .iter()
        .map(|document| document.filter(|text| *text != "null"))
        .collect();
    match data_type {
        DataType::Struct(fields) => build_structs(&documents, fields),
        DataType::List(element) => build_lists(&documents, element),
        _ => build_scalars(&documents, data_type),
    }
}

/// Every object must have a member for each of `fields`, though it may be null.
fn build_structs(documents: &[Option<&str>], fields: &Fields) -> Result<ArrayRef, String> {
    let objects: Vec<Option<HashMap<String, &RawValue>>> = parse_each(documents, "an object")?;
    let mut columns = Vec::with_capacity(fields.len());
    for field in fields {
        let in_field = |why: &str| format!("`{}`: {why}", field.name());
        let mut members = Vec::with_capacity(objects.len());
        for object in &objects {
            members.push(
                match object.as_ref().map(|object| object.get(field.name())) {
                    Some(Some(member)) => Some(member.get()),
                    Some(None) => return Err(in_field("it is missing")),
                    None => None,
                },
            );
        }
        columns.push(build(&members, field.data_type()).map_err(|why| in_field(&why))?);
    }
    let structs = StructArray::try_new(fields.clone(), columns, Some(nulls(documents)));
    Ok(Arc::new(structs.map_err(|error| error.to_string())?))
}

fn build_lists(documents: &[Option<&str>], element: &FieldRef) -> Result<ArrayRef, String> {
    let lists: Vec<Option<Vec<&RawValue>>> = parse_each(documents, "an array")?;
    let lengths = lists.iter().map(|list| list.as_ref().map_or(0, Vec::len));
    let elements: Vec<Option<&str>> = lists
        .iter()
        .flatten()
        .flatten()
        .map(|element| Some(element.get()))
        .collect();
    let lists = ListArray::try_new(
        Arc::clone(element),
        OffsetBuffer::from_lengths(lengths),
        build(&elements, element.data_type())?,
        Some(nulls(documents)),
    );
    Ok(Arc::new(lists.map_err(|error| error.to_string())?))
}

/// Casts each value from its text, so that a number never loses digits in a double.
fn build_scalars(documents: &[Option<&str>], data_type: &DataType) -> Result<ArrayRef, String> {
    let texts: StringArray = if data_type.is_numeric() {
        documents
            .iter()
            .map(|document| document.map(|text| digits(text, data_type)))
            .collect()
    } else if *data_type == DataType::Boolean {
        parse_each::<bool>(documents, "true or false")?
            .into_iter()
            .map(|value| value.map(|value| value.to_string()))
            .collect()
    } else {
        parse_each::<String>(documents, "a string")?
            .into_iter()
            .collect()
    };
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(&texts, data_type, &strict).map_err(|error| error.to_string())
}

/// The text of a number, which a model may have quoted, or have written as `7.0` for an integer.
fn digits<'a>(document: &'a str, data_type: &DataType) -> &'a str {
    let number = document.trim_matches('"');
    if data_type.is_integer() {
        number.strip_suffix(".0").unwrap_or(number)
    } else {
        number
    }
}

fn nulls(documents: &[Option<&str>]) -> NullBuffer {
    documents.iter().map(Option::is_some).collect()
}

/// Parses each document as a `T`, which an error describes as `expected`.
fn parse_each<'a, T: serde::Deserialize<'a>>(
    documents: &[Option<&'a str>],
    expected: &str,
) -> Result<Vec<Option<T>>, String> {
    let parse = |text: &'a str| {
        serde_json::from_str(text).map_err(|_| format!("{} is not {expected}", shown(text)))
    };
    documents
        .iter()
        .map(|document| document.map(parse).transpose())
        .collect()
}
