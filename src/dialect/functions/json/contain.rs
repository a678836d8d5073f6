//! Whether one `jsonb` contains another, or has a key: `@>`, `<@`, `?`, `?|` and `?&`.

use std::borrow::Cow;
use std::collections::HashSet;

use super::order::{compare, sort_key};
use super::scan::{Kind, as_text, elements, members};
use super::tree::{LastParsed, Value};
use crate::Result;
use crate::dialect::registry::kernel::{ArrayOf, Bool, Jsonb, Text};
use crate::dialect::registry::{Param, Registry, scalar};
use crate::dialect::types::Type;

/// The most values that are each sought by going through a whole list. More are sought in a set.
const MAX_LINEAR_SEARCHES: usize = 8;

pub(super) fn register(registry: &mut Registry) {
    let forms = [
        (
            "@>",
            "jsonb_contains",
            "Whether the first JSON value contains the second, as @> says.",
            scalar!(
                parts = |_| LastParsed::new(Value::parse),
                |whole: Jsonb, part: Jsonb| -> Bool {
                    contains(&Value::parse(whole)?, parts.get(part)?)?
                }
            ),
        ),
        (
            "<@",
            "jsonb_contained",
            "Whether the second JSON value contains the first, as <@ says.",
            scalar!(
                wholes = |_| LastParsed::new(Value::parse),
                |part: Jsonb, whole: Jsonb| -> Bool {
                    contains(wholes.get(whole)?, &Value::parse(part)?)?
                }
            ),
        ),
        (
            "?",
            "jsonb_exists",
            "Whether the text is a key of a JSON object, or a string in a JSON array, as ? says.",
            scalar!(|json: Jsonb, key: Text| -> Bool {
                keys_of(json)?.iter().any(|own| own == key)
            }),
        ),
        (
            "?|",
            "jsonb_exists_any",
            "Whether jsonb_exists holds for any of the texts, as ?| says.",
            scalar!(|json: Jsonb, keys: ArrayOf<Text>| -> Bool {
                has_keys(json, &keys)?.contains(&true)
            }),
        ),
        (
            "?&",
            "jsonb_exists_all",
            "Whether jsonb_exists holds for all of the texts, as ?& says.",
            scalar!(|json: Jsonb, keys: ArrayOf<Text>| -> Bool {
                !has_keys(json, &keys)?.contains(&false)
            }),
        ),
    ];
    for (symbol, name, summary, overload) in forms {
        // JSON from a file is searched as it is, which saves printing it as `jsonb` first.
        let mut for_json = overload.clone().extension();
        for_json.params[0] = Param::Is(Type::Json);
        registry
            .operator(symbol)
            .add(overload.clone())
            .add(for_json);
        registry.function(name, summary).add(overload);
    }
}

/// The keys of an object, the strings in an array, or a string itself.
fn keys_of(json: &str) -> Result<Vec<Cow<'_, str>>> {
    let values = match Kind::of(json) {
        Kind::Object => return Ok(members(json)?.into_iter().map(|(key, _)| key).collect()),
        Kind::Array => elements(json)?,
        _ => vec![json.trim_ascii()],
    };
    let mut strings = Vec::new();
    for value in values {
        if Kind::of(value) == Kind::String {
            strings.extend(as_text(value)?);
        }
    }
    Ok(strings)
}

/// For each of `keys` that is not NULL, whether `json` has it.
fn has_keys(json: &str, keys: &[Option<&str>]) -> Result<Vec<bool>> {
    let mut own = keys_of(json)?;
    own.sort_unstable();
    let has = |key: &&str| own.binary_search(&Cow::Borrowed(*key)).is_ok();
    Ok(keys.iter().flatten().map(has).collect())
}

/// An array contains a bare scalar that is among its elements, but only at the top.
fn contains(whole: &Value, part: &Value) -> Result<bool> {
    match whole {
        Value::Array(elements) if part.is_scalar() => any_contains(elements, part),
        _ => contains_nested(whole, part),
    }
}

fn contains_nested(whole: &Value, part: &Value) -> Result<bool> {
    match (whole, part) {
        (Value::Object(_), Value::Object(wanted)) => {
            for (key, wanted) in wanted {
                match whole.get(key) {
                    Some(own) if contains_nested(own, wanted)? => {}
                    _ => return Ok(false),
                }
            }
            Ok(true)
        }
        (Value::Array(elements), Value::Array(wanted)) => contains_elements(elements, wanted),
        _ => Ok(whole.kind() == part.kind() && compare(whole, part)?.is_eq()),
    }
}

fn contains_elements(elements: &[Value], wanted: &[Value]) -> Result<bool> {
    let mut keys = None;
    if wanted.len() > MAX_LINEAR_SEARCHES {
        keys = Some(
            elements
                .iter()
                .map(sort_key)
                .collect::<Result<HashSet<_>>>()?,
        );
    }
    for part in wanted {
        let is_found = match &keys {
            Some(keys) if keys.contains(&sort_key(part)?) => true,
            _ => any_contains(elements, part)?,
        };
        if !is_found {
            return Ok(false);
        }
    }
    Ok(true)
}

fn any_contains(elements: &[Value], part: &Value) -> Result<bool> {
    for element in elements {
        if contains_nested(element, part)? {
            return Ok(true);
        }
    }
    Ok(false)
}
