//! The fields of `ai.extract`: from SQL types to a JSON schema, and from answers to a column.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, StringArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{ArrayElemTypeDef, ExactNumberInfo, Ident, TimezoneInfo};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use pramen_core::error::shown;
use pramen_core::{Error, Result};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// Reads `total DECIMAL(12,2), due DATE`.
pub(crate) fn parse_fields(text: &str) -> Result<Fields> {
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

/// The types in words that no upgrade of Arrow changes, for the ledger's key.
pub(super) fn describe(fields: &Fields) -> Vec<Value> {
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

pub(super) fn schema(fields: &Fields) -> Value {
    super::object(fields.iter().map(|field| {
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

/// JSON documents as a column. Numbers are read from their digits, never through a double.
pub(super) fn build(documents: &[Option<&str>], data_type: &DataType) -> Result<ArrayRef, String> {
    let documents: Vec<Option<&str>> = documents
        .iter()
        .map(|document| document.filter(|text| *text != "null"))
        .collect();
    let nulls = Some(
        documents
            .iter()
            .map(Option::is_some)
            .collect::<NullBuffer>(),
    );
    let array: Result<ArrayRef, _> = match data_type {
        DataType::Struct(fields) => {
            let objects: Vec<Option<HashMap<String, &RawValue>>> =
                parse_each(&documents, "an object")?;
            let column = |field: &Arc<Field>| {
                let members = objects.iter().map(|object| {
                    object
                        .as_ref()
                        .map(|object| {
                            object
                                .get(field.name())
                                .map(|member| member.get())
                                .ok_or("it is missing")
                        })
                        .transpose()
                });
                let members = members
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(str::to_owned);
                members
                    .and_then(|members| build(&members, field.data_type()))
                    .map_err(|why| format!("`{}`: {why}", field.name()))
            };
            StructArray::try_new(
                fields.clone(),
                fields.iter().map(column).collect::<Result<_, _>>()?,
                nulls,
            )
            .map(|array| Arc::new(array) as _)
        }
        DataType::List(element) => {
            let lists: Vec<Option<Vec<&RawValue>>> = parse_each(&documents, "an array")?;
            let offsets = OffsetBuffer::from_lengths(
                lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)),
            );
            let elements: Vec<Option<&str>> = lists
                .iter()
                .flatten()
                .flatten()
                .map(|element| Some(element.get()))
                .collect();
            ListArray::try_new(
                Arc::clone(element),
                offsets,
                build(&elements, element.data_type())?,
                nulls,
            )
            .map(|array| Arc::new(array) as _)
        }
        _ => {
            let texts: StringArray = if data_type.is_numeric() {
                let whole = |text: &'_ str| {
                    text.strip_suffix(".0")
                        .filter(|_| data_type.is_integer())
                        .unwrap_or(text)
                        .to_owned()
                };
                documents
                    .iter()
                    .map(|document| document.map(|text| whole(text.trim_matches('"'))))
                    .collect()
            } else if *data_type == DataType::Boolean {
                parse_each::<bool>(&documents, "true or false")?
                    .into_iter()
                    .map(|value| value.map(|value| value.to_string()))
                    .collect()
            } else {
                parse_each::<String>(&documents, "a string")?
                    .into_iter()
                    .collect()
            };
            cast_with_options(
                &texts,
                data_type,
                &CastOptions {
                    safe: false,
                    ..CastOptions::default()
                },
            )
        }
    };
    array.map_err(|error| error.to_string())
}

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
