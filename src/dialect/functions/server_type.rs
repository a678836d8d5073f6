//! Columns of the types that only the server knows, such as enums, `citext` and `inet`.
//!
//! They are held as their text, and can always be loaded or cast to text. Enums and `citext` also
//! compare as on the server. The others do not order as their text does, so comparing is refused.

use std::collections::HashMap;

use pramen_core::error::shown;

use crate::dialect::registry::kernel::{Int4, Server, Text};
use crate::dialect::registry::{Call, Overload, Param, Registry, Returns, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::{ServerType, Type};
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    registry
        .cast(scalar!(
            own = |call| server_type(call.type_of(0)?)?,
            |text: Server| -> Text { as_text(own, text) }
        ))
        .cast(scalar!(
            own = |call| server_type(call.result)?,
            |text: Text| -> Server { checked(own, text)? }
        ))
        .sort_key(Overload::kernel(
            [Param::Is(Type::Server(Default::default()))],
            Returns::From(key_type),
            sort_keys,
        ));
}

fn server_type(ty: &Type) -> Result<&ServerType> {
    match ty {
        Type::Server(own) => Ok(own),
        _ => Err(Error::internal(format!(
            "{ty} was taken for a server's type"
        ))),
    }
}

/// The cast of an `inet` always has its mask, which its printed form may leave out.
fn as_text<'a>(own: &ServerType, text: &'a str) -> std::borrow::Cow<'a, str> {
    if own.name != "inet" || text.contains('/') {
        return text.into();
    }
    format!("{text}/{}", if text.contains(':') { 128 } else { 32 }).into()
}

/// `text`, if it is known to be a value of the type just as the server would print it.
fn checked<'a>(own: &ServerType, text: &'a str) -> Result<&'a str> {
    match &own.labels {
        Some(labels) if labels.iter().any(|label| label == text) => Ok(text),
        Some(labels) => Err(no_label(own, text).about(text, labels)),
        None if own.ignores_case() => Ok(text),
        None => Err(cannot_compute(own)),
    }
}

fn no_label(own: &ServerType, text: &str) -> Error {
    Error::invalid(format!(
        "{} is not a value of the enum {}",
        shown(text),
        own.name
    ))
    .with_help("cast the column to text, to use it with other values")
}

fn cannot_compute(own: &ServerType) -> Error {
    let ty = own.description();
    let message = format!("comparing or computing with {ty} is not supported");
    Error::invalid(message).with_help(
        "cast it to text, as in x::text; or have PostgreSQL do it, with \
         postgres_query('pg', $$...$$)",
    )
}

fn key_type(args: &[Typed]) -> Result<Type> {
    let ty = args.first().map_or(&Type::Unknown, |arg| &arg.ty);
    match server_type(ty)? {
        own if own.labels.is_some() => Ok(Type::Int4),
        own if own.ignores_case() => Ok(Type::Text),
        own => Err(cannot_compute(own)),
    }
}

/// An enum's key is the position of its label, and that of `citext` its lower case.
fn sort_keys(call: &Call) -> Result<datafusion::arrow::array::ArrayRef> {
    if server_type(call.type_of(0)?)?.labels.is_none() {
        return scalar!(|text: Server| -> Text {
            let first = |letter: char| letter.to_lowercase().next().unwrap_or(letter);
            text.chars().map(first).collect::<String>()
        })
        .as_kernel()?(call);
    }
    scalar!(
        labels = |call| Labels::of(server_type(call.type_of(0)?)?),
        |label: Server| -> Int4 { labels.position(label)? }
    )
    .as_kernel()?(call)
}

/// The position of each label of an enum.
struct Labels<'a> {
    own: &'a ServerType,
    positions: HashMap<&'a str, i32>,
}

impl<'a> Labels<'a> {
    fn of(own: &'a ServerType) -> Self {
        let labels = own.labels.iter().flatten().map(String::as_str);
        Self {
            own,
            positions: labels.zip(0..).collect(),
        }
    }

    fn position(&self, label: &str) -> Result<i32> {
        let position = self.positions.get(label).copied();
        position.ok_or_else(|| no_label(self.own, label))
    }
}
