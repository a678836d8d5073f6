//! The only ways that a name or a value gets into SQL for the server.

use std::fmt;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// PostgreSQL cuts longer names short without an error.
const MAX_NAME_BYTES: usize = 63;

/// A name that can only be written quoted.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Ident(String);

impl Ident {
    /// `name` as the server would store it: cut to 63 bytes, at the end of a character.
    pub(crate) fn new(name: &str) -> Self {
        Self(name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned())
    }

    /// The bare name: for comparing and for messages, never for SQL.
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Display for Ident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.replace('"', "\"\""))
    }
}

/// A string literal that reads the same whatever `standard_conforming_strings` is.
pub(crate) fn literal(text: impl Display) -> String {
    let text = text.to_string().replace('\'', "''");
    if text.contains('\\') {
        format!("E'{}'", text.replace('\\', "\\\\"))
    } else {
        format!("'{text}'")
    }
}

/// `items`, with `separator` between each two.
pub(crate) fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

/// `items`, separated by commas.
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    joined(items, ", ")
}

/// A list of the form `relation."a", relation."b"`. `relation` must be SQL already.
pub(crate) fn qualified<'a>(relation: &str, names: impl IntoIterator<Item = &'a Ident>) -> String {
    list(names.into_iter().map(|name| format!("{relation}.{name}")))
}
