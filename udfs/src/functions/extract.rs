//! `ai.extract`: a struct of typed fields. The fields' SQL types become a JSON schema for the
//! model, and its JSON answers become a column of those types.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, StringArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{ArrayElemTypeDef, ExactNumberInfo, Ident, TimezoneInfo};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use pramen_core::error::shown;
use pramen_core::{Error, Result};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::answer::{RawAnswer, Shape, mismatch, object_schema, texts, unfenced};
use super::arguments::Arguments;
use super::{AiFunction, Definition, Prompt};

/// The recorded value is the JSON object as the model wrote it.
pub(super) struct Extract;

impl AiFunction for Extract {
    fn definition(&self) -> &'static Definition {
        &Definition {
            name: "ai.extract",
            stored_name: "Extract",
            parameters: &["input", "fields", "instruction"],
            required: 2,
            usage: "ai.extract(input, 'name TYPE, ...' [, instruction])",
            description: "A struct of these SQL types, \
                          with NULL for what the input does not state.",
        }
    }

    fn return_type(&self, literals: &[Option<&ScalarValue>]) -> Result<DataType> {
        if let Some(Some(literal)) = literals.get(1)
            && let Some(Some(columns)) = literal.try_as_str()
        {
            return Ok(DataType::Struct(parse_fields(columns)?));
        }
        Err(
            Error::invalid("the fields of ai.extract must be a string literal")
                .with_help(self.definition().usage),
        )
    }

    fn prompt(&self, arguments: &Arguments) -> Result<Prompt> {
        let instruction = arguments.text(1)?;
        let columns = arguments.text(0)?.unwrap_or_default();
        let fields = parse_fields(&columns)?;
        let text = format!(
            "Extract fields from the user's message. \
             Use null for a field that it does not state. {}",
            instruction.as_deref().unwrap_or_default()
        );
        Ok(Prompt {
            text: text.trim_end().to_owned(),
            instruction,
            schema: Some(schema(&fields)),
            key_parts: describe(&fields),
            fields: columns,
            ..Prompt::default()
        })
    }

    fn validate(&self, shape: &Shape, answer: RawAnswer) -> Result<Vec<u8>, String> {
        let text = answer.into_text()?;
        let document = unfenced(&text);
        let built = parse_fields(&shape.fields)
            .map_err(|error| error.message().to_owned())
            .and_then(|fields| build(&[Some(document)], &DataType::Struct(fields)));
        match built {
            Ok(row) if row.is_valid(0) => Ok(document.as_bytes().to_vec()),
            Ok(_) => Err(mismatch(&text, "an object")),
            Err(why) => Err(mismatch(&text, &format!("the fields asked for ({why})"))),
        }
    }

    fn to_array(&self, data_type: &DataType, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
        build(&texts(values).collect::<Vec<_>>(), data_type).map_err(Error::invalid)
    }
}

/// Reads a list of columns, such as `total DECIMAL(12,2), due DATE`.
fn parse_fields(text: &str) -> Result<Fields> {
    let parsed = Parser::new(&GenericDialect)
        .try_with_sql(text)
        .and_then(|mut parser| {
            let columns = parser.parse_comma_separated(|parser| {
                Ok((parser.parse_identifier()?, parser.parse_data_type()?))
            })?;
            parser.expect_token(&Token::EOF)?;
            Ok(columns)
        });
    let wrong = |why: String| {
        Error::invalid(format!("cannot read the fields {}: {why}", shown(text)))
            .with_help("write them as columns: 'total DECIMAL(12,2), due DATE, tags TEXT[]'")
    };
    let columns = parsed.map_err(|error| wrong(error.to_string()))?;
    to_fields(columns.iter().map(|(name, sql_type)| (name, sql_type))).map_err(wrong)
}

/// Names are folded to lower case unless they are quoted, as in SQL.
fn to_fields<'a>(
    columns: impl Iterator<Item = (&'a Ident, &'a ast::DataType)>,
) -> Result<Fields, String> {
    let mut fields: Vec<Field> = Vec::new();
    for (name, sql_type) in columns {
        let name = if name.quote_style.is_some() {
            name.value.clone()
        } else {
            name.value.to_lowercase()
        };
        if fields.iter().any(|field| *field.name() == name) {
            return Err(format!("`{name}` is there twice"));
        }
        fields.push(Field::new(name, to_type(sql_type)?, true));
    }
    Ok(fields.into())
}

/// The Arrow type of a field, or why no field can have `sql_type`.
fn to_type(sql_type: &ast::DataType) -> Result<DataType, String> {
    use ast::DataType as Sql;
    Ok(match sql_type {
        Sql::Text | Sql::String(None) | Sql::Varchar(None) => DataType::Utf8View,
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::SmallInt(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) => DataType::Int32,
        Sql::BigInt(_) => DataType::Int64,
        Sql::Real => DataType::Float32,
        Sql::Float(_) | Sql::Double(_) | Sql::DoublePrecision => DataType::Float64,
        Sql::Decimal(digits) | Sql::Numeric(digits) => match *digits {
            ExactNumberInfo::None => DataType::Decimal128(38, 10),
            ExactNumberInfo::Precision(precision @ 1..=38) => {
                DataType::Decimal128(precision as u8, 0)
            }
            ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale)
                if (0..=precision as i64).contains(&scale) =>
            {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            _ => {
                return Err(format!(
                    "{sql_type} needs a precision of at most 38, and a scale within it"
                ));
            }
        },
        Sql::Date => DataType::Date32,
        Sql::Time(None, TimezoneInfo::None) => DataType::Time64(TimeUnit::Microsecond),
        Sql::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        Sql::Timestamp(None, _) => DataType::Timestamp(TimeUnit::Microsecond, None),
        Sql::Array(
            ArrayElemTypeDef::SquareBracket(element, None)
            | ArrayElemTypeDef::AngleBracket(element),
        ) => DataType::new_list(to_type(element)?, true),
        Sql::Struct(members, _)
            if !members.is_empty() && members.iter().all(|member| member.field_name.is_some()) =>
        {
            DataType::Struct(to_fields(members.iter().filter_map(|member| {
                Some((member.field_name.as_ref()?, &member.field_type))
            }))?)
        }
        other => return Err(format!("{other} cannot be extracted")),
    })
}

/// For the ledger's key, the widths and scales that the JSON schema does not show, in a form that
/// no upgrade of Arrow changes.
fn describe(fields: &Fields) -> Vec<Value> {
    fn one(data_type: &DataType) -> Value {
        match data_type {
            DataType::Struct(fields) => json!(describe(fields)),
            DataType::List(element) => one(element.data_type()),
            DataType::Decimal128(precision, scale) => json!([precision, scale]),
            other => json!(other.primitive_width()),
        }
    }
    fields.iter().map(|field| one(field.data_type())).collect()
}

/// The JSON schema of an object with `fields`, each of which may be null.
fn schema(fields: &Fields) -> Value {
    object_schema(fields.iter().map(|field| {
        (
            field.name().as_str(),
            nullable(type_schema(field.data_type())),
        )
    }))
}

fn nullable(mut schema: Value) -> Value {
    schema["type"] = json!([schema["type"], "null"]);
    schema
}

fn type_schema(data_type: &DataType) -> Value {
    let text = |form: &str| json!({"type": "string", "description": form});
    match data_type {
        DataType::Struct(fields) => schema(fields),
        DataType::List(element) => {
            json!({"type": "array", "items": type_schema(element.data_type())})
        }
        DataType::Boolean => json!({"type": "boolean"}),
        DataType::Date32 => text("YYYY-MM-DD"),
        DataType::Time64(_) => text("HH:MM:SS"),
        DataType::Timestamp(_, None) => text("YYYY-MM-DDTHH:MM:SS"),
        DataType::Timestamp(_, Some(_)) => text("YYYY-MM-DDTHH:MM:SS+HH:MM"),
        other if other.is_integer() => json!({"type": "integer"}),
        other if other.is_numeric() => json!({"type": "number"}),
        _ => json!({"type": "string"}),
    }
}

/// JSON documents as a column of `data_type`, or why one of them does not fit it.
fn build(documents: &[Option<&str>], data_type: &DataType) -> Result<ArrayRef, String> {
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
