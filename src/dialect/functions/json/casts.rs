//! The casts to and from `json` and `jsonb`, and their sort keys.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, StringViewArray};
use pramen_core::error::shown;

use super::encode::to_json;
use super::order::sort_key;
use super::print::as_jsonb;
use super::scan::Kind;
use super::tree::Value;
use crate::dialect::registry::kernel::{Bytea, Json, Jsonb, Text};
use crate::dialect::registry::{Call, Overload, Registry, Returns, scalar};
use crate::dialect::types::Type;
use crate::value::check_json;
use crate::{Error, Result};

const NUMBER_TYPES: [Type; 6] = [
    Type::Int2,
    Type::Int4,
    Type::Int8,
    Type::Float4,
    Type::Float8,
    Type::Numeric,
];

pub(super) fn register(registry: &mut Registry) {
    registry
        .cast(scalar!(|text: Text| -> Json {
            check_json(text).map_err(|problem| problem.error(text))?;
            text
        }))
        .cast(scalar!(|text: Text| -> Jsonb { read_jsonb(text)? }))
        .cast(scalar!(|json: Json| -> Jsonb { as_jsonb(json)? }))
        .cast(scalar!(|json: Jsonb| -> Json { as_jsonb(json)? }))
        .cast(scalar!(|json: Jsonb| -> Text { as_jsonb(json)? }))
        .sort_key(scalar!(|json: Json| -> Bytea {
            sort_key(&Value::parse(json)?)?
        }))
        .sort_key(scalar!(|json: Jsonb| -> Bytea {
            sort_key(&Value::parse(json)?)?
        }));

    // PostgreSQL has only the casts from `jsonb` among these. A cast is found by the kind of its
    // types, so one array, one record and one other type stand for all.
    let others = [
        Type::Bool,
        Type::array(Type::Unknown),
        Type::Record(Vec::new()),
        Type::other(&Type::Unknown.field("")),
    ];
    for json in [Type::Json, Type::Jsonb] {
        registry.cast(Overload::kernel(
            [json.clone()],
            Returns::Is(Type::Bool),
            to_bool,
        ));
        for number in NUMBER_TYPES {
            registry.cast(Overload::kernel(
                [json.clone()],
                Returns::Is(number),
                to_number,
            ));
        }
        for from in NUMBER_TYPES.iter().chain(&others) {
            registry.cast(Overload::kernel(
                [from.clone()],
                Returns::Is(json.clone()),
                to_json,
            ));
        }
    }
}

fn read_jsonb(text: &str) -> Result<Cow<'_, str>> {
    const NUL: &str = r"\u0000";
    let printed = as_jsonb(text)?;
    if printed.contains(NUL) && printed.replace(r"\\", "").contains(NUL) {
        let message = format!("{} has {NUL}, which jsonb cannot hold", shown(text));
        return Err(Error::invalid(message).with_help("cast it to json, or replace() the escape"));
    }
    Ok(printed)
}

/// The argument of `call`, printed as `jsonb`. All its values must be of the kind `wanted`.
fn scalars(call: &Call, wanted: Kind) -> Result<StringViewArray> {
    let printed = call.registry.print(call.arg(0)?, &Type::Jsonb)?;
    for json in printed.iter().flatten() {
        let kind = Kind::of(json);
        if kind != wanted {
            let to = call.result;
            let message = format!(
                "the JSON {} {} cannot be cast to {to}",
                kind.name(),
                shown(json)
            );
            let help = format!("cast its text, as in (j ->> 'key')::{to}");
            return Err(Error::invalid(message).with_help(help));
        }
    }
    Ok(printed)
}

fn to_bool(call: &Call) -> Result<ArrayRef> {
    let words = scalars(call, Kind::Boolean)?;
    let values = words.iter().map(|word| word.map(|word| word == "true"));
    Ok(Arc::new(values.collect::<BooleanArray>()))
}

fn to_number(call: &Call) -> Result<ArrayRef> {
    let numbers: ArrayRef = Arc::new(scalars(call, Kind::Number)?);
    call.registry
        .cast_array(&numbers, &Type::Numeric, call.result)
}
