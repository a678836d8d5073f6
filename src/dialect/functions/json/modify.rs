//! Changed copies of JSON: joined, with values set or removed, or laid out on lines.

use std::collections::HashSet;

use pramen_core::error::shown;

use super::print::Layout;
use super::scan::{Kind, parse_index, position};
use super::tree::{Value, find_key};
use crate::dialect::registry::kernel::{ArrayOf, Bool, Int4, Json, Jsonb, Text};
use crate::dialect::registry::{Param, Registry, scalar};
use crate::dialect::types::Type;
use crate::value::check_json_depth;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    let concat = scalar!(|left: Jsonb, right: Jsonb| -> Jsonb {
        print_grown(&concat(Value::parse(left)?, Value::parse(right)?))?
    });
    registry.operator("||").add(concat.clone());
    // Without these, JSON from a file would be joined as text.
    for operands in [
        [Type::Json, Type::Json],
        [Type::Json, Type::Jsonb],
        [Type::Jsonb, Type::Json],
    ] {
        let mut overload = concat.clone().extension();
        overload.params = operands.map(Param::Is).into();
        registry.operator("||").add(overload);
    }
    registry
        .function(
            "jsonb_concat",
            "Two JSON objects merged, or two other values as one array.",
        )
        .add(concat);

    for delete in [
        scalar!(|json: Jsonb, key: Text| -> Jsonb { delete_keys(json, |own| own == key)? }),
        scalar!(|json: Jsonb, index: Int4| -> Jsonb { delete_index(json, index)? }),
        scalar!(|json: Jsonb, keys: ArrayOf<Text>| -> Jsonb {
            let keys: HashSet<&str> = keys.into_iter().flatten().collect();
            delete_keys(json, |own| keys.contains(own))?
        }),
    ] {
        registry.operator("-").add(delete.clone());
        registry
            .function("jsonb_delete", "JSON without a key or an element.")
            .add(delete);
    }
    let delete_path = scalar!(|json: Jsonb, path: ArrayOf<Text>| -> Jsonb {
        change(json, &path, Change::Delete)?
    });
    registry.operator("#-").add(delete_path.clone());
    registry
        .function("jsonb_delete_path", "JSON without the value at a path.")
        .add(delete_path);

    register_setters(registry);

    const STRIP_NULLS: &str = "JSON without the members of objects whose value is null.";
    registry
        .function("json_strip_nulls", STRIP_NULLS)
        .add(scalar!(|json: Json| -> Json {
            let mut value = Value::parse_as_written(json)?;
            strip_nulls(&mut value);
            value.to_text(Layout::Compact)?
        }));
    registry
        .function("jsonb_strip_nulls", STRIP_NULLS)
        .add(scalar!(|json: Jsonb| -> Jsonb {
            let mut value = Value::parse(json)?;
            strip_nulls(&mut value);
            value.to_jsonb()?
        }));
    registry
        .function("jsonb_pretty", "JSON as indented text.")
        .add(scalar!(|json: Jsonb| -> Text {
            Value::parse(json)?.to_text(Layout::Indented)?
        }));
}

fn register_setters(registry: &mut Registry) {
    let set = scalar!(
        |json: Jsonb, path: ArrayOf<Text>, new: Jsonb, creates: Bool| -> Jsonb {
            change(json, &path, Change::set(new, creates)?)?
        }
    );
    registry
        .function("jsonb_set", "JSON with a new value at a path.")
        .add(
            set.named(&["jsonb_in", "path", "replacement", "create_if_missing"])
                .with_defaults(&["true"]),
        );

    let set_lax = scalar!(|json: Jsonb,
                           path: ArrayOf<Text>,
                           new: Option<Jsonb>,
                           creates: Bool,
                           treatment: Option<Text>|
     -> Jsonb { set_lax(json, &path, new, creates, treatment)? });
    registry
        .function(
            "jsonb_set_lax",
            "jsonb_set, with a choice of what a NULL as the new value does.",
        )
        .add(
            set_lax
                .named(&[
                    "jsonb_in",
                    "path",
                    "replacement",
                    "create_if_missing",
                    "null_value_treatment",
                ])
                .with_defaults(&["true", "use_json_null"]),
        );

    let insert = scalar!(
        |json: Jsonb, path: ArrayOf<Text>, new: Jsonb, is_after: Bool| -> Jsonb {
            let value = Value::parse(new)?;
            change(json, &path, Change::Insert { value, is_after })?
        }
    );
    registry
        .function(
            "jsonb_insert",
            "JSON with one more element, or a new key, at a path.",
        )
        .add(
            insert
                .named(&["jsonb_in", "path", "replacement", "insert_after"])
                .with_defaults(&["false"]),
        );
}

/// The text of a value that may have become deeper than its parts were.
fn print_grown(value: &Value) -> Result<String> {
    let json = value.to_jsonb()?;
    check_json_depth(&json).map_err(|problem| problem.error(&json))?;
    Ok(json)
}

fn concat<'a>(left: Value<'a>, right: Value<'a>) -> Value<'a> {
    let into_elements = |value| match value {
        Value::Array(elements) => elements,
        other => vec![other],
    };
    match (left, right) {
        (Value::Object(mut members), Value::Object(more)) => {
            members.extend(more);
            Value::object(members)
        }
        (left, right) => {
            let mut elements = into_elements(left);
            elements.extend(into_elements(right));
            Value::Array(elements)
        }
    }
}

fn strip_nulls(value: &mut Value) {
    match value {
        Value::Array(elements) => elements.iter_mut().for_each(strip_nulls),
        Value::Object(members) => {
            members.retain(|(_, value)| !matches!(value, Value::Null));
            for (_, value) in members {
                strip_nulls(value);
            }
        }
        _ => {}
    }
}

/// Reads `json`, which must be an array or an object.
fn parse_container(json: &str) -> Result<Value<'_>> {
    let value = Value::parse(json)?;
    if value.is_scalar() {
        let message = format!(
            "{} is a JSON scalar, which has no parts to change",
            shown(json)
        );
        let help = "take only the values whose jsonb_typeof is 'object' or 'array'";
        return Err(Error::invalid(message).with_help(help));
    }
    Ok(value)
}

/// An object without the keys, or an array without the strings, that are `unwanted`.
fn delete_keys(json: &str, unwanted: impl Fn(&str) -> bool) -> Result<String> {
    let mut value = parse_container(json)?;
    match &mut value {
        Value::Object(members) => members.retain(|(key, _)| !unwanted(key)),
        Value::Array(elements) => elements.retain(|own| !own.as_str().is_some_and(&unwanted)),
        _ => {}
    }
    value.to_jsonb()
}

fn delete_index(json: &str, index: i32) -> Result<String> {
    Kind::Array.require(json)?;
    change(json, &[Some(&index.to_string())], Change::Delete)
}

fn set_lax(
    json: &str,
    path: &[Option<&str>],
    new: Option<&str>,
    creates: bool,
    treatment: Option<&str>,
) -> Result<String> {
    match (new, treatment) {
        (Some(new), Some(_)) => change(json, path, Change::set(new, creates)?),
        (None, Some("use_json_null")) => change(json, path, Change::set("null", creates)?),
        (None, Some("delete_key")) => change(json, path, Change::Delete),
        (None, Some("return_target")) => Value::parse(json)?.to_jsonb(),
        (None, Some("raise_exception")) => Err(Error::invalid("the new JSON value is NULL")
            .with_help("give a null_value_treatment other than 'raise_exception' to allow it")),
        (_, other) => {
            let given = other.map_or("NULL".into(), |other| shown(other).to_string());
            let help = "write 'use_json_null', 'delete_key', 'return_target' or 'raise_exception'";
            Err(Error::invalid(format!("{given} is not a null_value_treatment")).with_help(help))
        }
    }
}

/// What is done at the end of a path.
enum Change<'a> {
    Delete,
    /// Replaces what is there. If nothing is, it adds the value only if it `creates`.
    Set {
        value: Value<'a>,
        creates: bool,
    },
    Insert {
        value: Value<'a>,
        is_after: bool,
    },
}

impl<'a> Change<'a> {
    fn set(json: &'a str, creates: bool) -> Result<Self> {
        Ok(Self::Set {
            value: Value::parse(json)?,
            creates,
        })
    }

    /// The value to add where the last step of the path finds nothing.
    fn into_addition(self) -> Option<Value<'a>> {
        match self {
            Self::Set { value, creates } => creates.then_some(value),
            Self::Insert { value, .. } => Some(value),
            Self::Delete => None,
        }
    }
}

/// `json` after `change` at `path`. It is as before if a step other than the last finds nothing.
fn change<'a>(json: &'a str, path: &[Option<&'a str>], change: Change<'a>) -> Result<String> {
    let mut value = parse_container(json)?;
    let is_empty = match &value {
        Value::Array(elements) => elements.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => false,
    };
    let can_add = matches!(
        change,
        Change::Set { creates: true, .. } | Change::Insert { .. }
    );
    // With nothing to do, the path is not even checked.
    if can_add || !is_empty {
        change_at(&mut value, path, change)?;
    }
    print_grown(&value)
}

fn change_at<'a>(
    target: &mut Value<'a>,
    path: &[Option<&'a str>],
    change: Change<'a>,
) -> Result<()> {
    let Some((step, rest)) = path.split_first() else {
        return Ok(());
    };
    let step = step.ok_or_else(|| Error::invalid("an element of a JSON path is NULL"))?;
    match target {
        Value::Object(members) => match (find_key(members, step), change) {
            (Ok(at), change) if !rest.is_empty() => change_at(&mut members[at].1, rest, change)?,
            (Ok(at), Change::Delete) => drop(members.remove(at)),
            (Ok(at), Change::Set { value, .. }) => members[at].1 = value,
            (Ok(_), Change::Insert { .. }) => {
                let message = format!("the JSON object has the key {} already", shown(step));
                return Err(Error::invalid(message).with_help("jsonb_set replaces a value"));
            }
            (Err(at), change) => {
                if rest.is_empty()
                    && let Some(value) = change.into_addition()
                {
                    members.insert(at, (step.into(), value));
                }
            }
        },
        Value::Array(elements) => {
            let index = parse_index(step).ok_or_else(|| {
                let step = shown(step);
                Error::invalid(format!(
                    "a path has {step} where it needs the index in a JSON array"
                ))
            })?;
            match (position(index, elements.len()), change) {
                (Some(at), change) if !rest.is_empty() => {
                    change_at(&mut elements[at], rest, change)?
                }
                (Some(at), Change::Delete) => drop(elements.remove(at)),
                (Some(at), Change::Set { value, .. }) => elements[at] = value,
                (Some(at), Change::Insert { value, is_after }) => {
                    elements.insert(at + usize::from(is_after), value);
                }
                (None, change) => {
                    if rest.is_empty()
                        && let Some(value) = change.into_addition()
                    {
                        let nearer_end = if index < 0 { 0 } else { elements.len() };
                        elements.insert(nearer_end, value);
                    }
                }
            }
        }
        _ => {}
    }
    Ok(())
}
