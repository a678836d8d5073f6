//! The fields of `ai.extract` as a JSON schema, and the check of what their types do not enforce.

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use pramen_core::error::shown;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::fields::{Kind, Member};
use crate::functions::answer::object_schema;
use crate::functions::labels::find_name;

/// The JSON schema of an object with `members`.
pub(super) fn schema(members: &[Member]) -> Value {
    object_schema(
        members
            .iter()
            .map(|member| (member.name.as_str(), member_schema(member))),
    )
}

fn member_schema(member: &Member) -> Value {
    let mut schema = kind_schema(&member.kind);
    if !member.is_required {
        schema["type"] = json!([schema["type"], "null"]);
        if let Some(Value::Array(values)) = schema.get_mut("enum") {
            values.push(Value::Null);
        }
    }
    if let Some(comment) = &member.comment {
        schema["description"] = match schema["description"].as_str() {
            Some(form) => json!(format!("{comment} ({form})")),
            None => json!(comment),
        };
    }
    schema
}

fn kind_schema(kind: &Kind) -> Value {
    let text = |form: &str| json!({"type": "string", "description": form});
    match kind {
        Kind::Struct(members) => schema(members),
        Kind::List(element) => json!({"type": "array", "items": kind_schema(element)}),
        Kind::Enum(values) => json!({"type": "string", "enum": values}),
        Kind::Scalar(DataType::Boolean) => json!({"type": "boolean"}),
        Kind::Scalar(DataType::Date32) => text("YYYY-MM-DD"),
        Kind::Scalar(DataType::Time64(_)) => text("HH:MM:SS"),
        Kind::Scalar(DataType::Timestamp(_, None)) => text("YYYY-MM-DDTHH:MM:SS"),
        Kind::Scalar(DataType::Timestamp(_, Some(_))) => text("YYYY-MM-DDTHH:MM:SS+HH:MM"),
        Kind::Scalar(other) if other.is_integer() => json!({"type": "integer"}),
        Kind::Scalar(other) if other.is_numeric() => json!({"type": "number"}),
        Kind::Scalar(_) => json!({"type": "string"}),
    }
}

/// Whether `kind` has an `ENUM` or a `NOT NULL` anywhere.
fn has_constraints(kind: &Kind) -> bool {
    match kind {
        Kind::Scalar(_) => false,
        Kind::Enum(_) => true,
        Kind::List(element) => has_constraints(element),
        Kind::Struct(members) => members
            .iter()
            .any(|member| member.is_required || has_constraints(&member.kind)),
    }
}

/// `document`, which has the types of `kind`, with the values of enums spelled as they are
/// declared; or the constraint that it breaks. Numbers keep their digits.
pub(super) fn conform(document: &str, kind: &Kind) -> Result<String, String> {
    let unreadable = |error: serde_json::Error| error.to_string();
    match kind {
        _ if document == "null" || !has_constraints(kind) => Ok(document.to_owned()),
        Kind::Scalar(_) => Ok(document.to_owned()),
        Kind::Enum(values) => {
            let text: String = serde_json::from_str(document).map_err(unreadable)?;
            match find_name(values.iter().map(String::as_str), &text) {
                Some(value) => Ok(json!(value).to_string()),
                None => Err(format!("{} is not in its ENUM", shown(&text))),
            }
        }
        Kind::List(element) => {
            let list: Vec<&RawValue> = serde_json::from_str(document).map_err(unreadable)?;
            let list = list.iter().map(|value| conform(value.get(), element));
            Ok(format!(
                "[{}]",
                list.collect::<Result<Vec<_>, _>>()?.join(",")
            ))
        }
        Kind::Struct(members) => {
            let object: HashMap<String, &RawValue> =
                serde_json::from_str(document).map_err(unreadable)?;
            let mut pairs = Vec::with_capacity(members.len());
            for Member {
                name,
                kind,
                is_required,
                ..
            } in members
            {
                let value = object.get(name).map_or("null", |value| value.get());
                if *is_required && value == "null" {
                    return Err(format!("`{name}`: it is null, and is declared NOT NULL"));
                }
                let value = conform(value, kind).map_err(|why| format!("`{name}`: {why}"))?;
                pairs.push(format!("{}:{value}", json!(name)));
            }
            Ok(format!("{{{}}}", pairs.join(",")))
        }
    }
}
