//! Reading one level of JSON text. The values inside it are handed on as slices of that text.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, Peek};
use pramen_core::error::shown;

use crate::{Error, Result};

/// The kinds of JSON values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    /// The kind of the value in `json`, going by its first character.
    pub(super) fn of(json: &str) -> Self {
        match json.as_bytes().trim_ascii_start().first() {
            Some(b'{') => Self::Object,
            Some(b'[') => Self::Array,
            Some(b'"') => Self::String,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'n') => Self::Null,
            _ => Self::Number,
        }
    }

    /// What `jsonb_typeof` calls it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Number => "number",
            Self::String => "string",
            Self::Array => "array",
            Self::Object => "object",
        }
    }

    /// Fails unless `json` is of this kind.
    pub(super) fn require(self, json: &str) -> Result<()> {
        if Self::of(json) == self {
            return Ok(());
        }
        let name = self.name();
        let error = Error::invalid(format!("{} is not a JSON {name}", shown(json)));
        Err(error.with_help(format!(
            "take only the values whose jsonb_typeof is '{name}'"
        )))
    }
}

/// The error for `json`, in which the parser found `problem`.
pub(super) fn not_json(json: &str, problem: &JiterError) -> Error {
    Error::invalid(format!(
        "{} is not JSON ({})",
        shown(json),
        problem.error_type
    ))
}

/// A `string` that the parser gave for `json`. It is a part of `json` unless it had an escape, and
/// only then is it copied.
pub(super) fn detach<'a>(json: &'a str, string: &str) -> Cow<'a, str> {
    let start = string.as_ptr().addr().checked_sub(json.as_ptr().addr());
    match start.and_then(|start| json.get(start..)?.get(..string.len())) {
        Some(part) => Cow::Borrowed(part),
        None => Cow::Owned(string.to_owned()),
    }
}

/// Moves `parser` past the value of `json` that starts with `first`, and gives its text.
#[inline]
pub(super) fn take_value<'a>(
    json: &'a str,
    parser: &mut Jiter,
    first: Peek,
) -> Result<&'a str, JiterError> {
    let start = parser.current_index();
    parser.known_skip(first)?;
    Ok(json.get(start..parser.current_index()).unwrap_or_default())
}

/// The elements of the array `json`.
pub(super) fn elements(json: &str) -> Result<Vec<&str>> {
    Kind::Array.require(json)?;
    let mut parser = Jiter::new(json.as_bytes());
    let mut read = || {
        let mut elements = Vec::new();
        let mut next = parser.next_array()?;
        while let Some(first) = next {
            elements.push(take_value(json, &mut parser, first)?);
            next = parser.array_step()?;
        }
        Ok(elements)
    };
    read().map_err(|problem| not_json(json, &problem))
}

/// The keys and the values of the object `json`, as they are written.
pub(super) fn members(json: &str) -> Result<Vec<(Cow<'_, str>, &str)>> {
    Kind::Object.require(json)?;
    let mut parser = Jiter::new(json.as_bytes());
    let mut read = || {
        let mut members = Vec::new();
        let mut next = parser.next_object()?.map(|key| detach(json, key));
        while let Some(key) = next {
            let first = parser.peek()?;
            members.push((key, take_value(json, &mut parser, first)?));
            next = parser.next_key()?.map(|key| detach(json, key));
        }
        Ok(members)
    };
    read().map_err(|problem| not_json(json, &problem))
}

/// One value as SQL text: a string without its quotes and escapes, nothing for a null, and any
/// other as it is written. There must be no space around it.
#[inline]
pub(super) fn as_text(json: &str) -> Result<Option<Cow<'_, str>>> {
    let Some(quoted) = json.strip_prefix('"') else {
        return Ok((json != "null").then_some(Cow::Borrowed(json)));
    };
    if let Some(plain) = quoted.strip_suffix('"')
        && !plain.contains('\\')
    {
        return Ok(Some(Cow::Borrowed(plain)));
    }
    match Jiter::new(json.as_bytes()).next_str() {
        Ok(string) => Ok(Some(Cow::Owned(string.to_owned()))),
        Err(problem) => Err(not_json(json, &problem)),
    }
}

/// The index in an array that an element of a path spells, if it spells one.
pub(super) fn parse_index(step: &str) -> Option<i64> {
    let digits = step.trim_start_matches([' ', '\t', '\n', '\r', '\x0b', '\x0c']);
    digits.parse::<i32>().ok().map(i64::from)
}

/// The position of `index` among `length` elements. A negative one counts from the end.
pub(super) fn position(index: i64, length: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 {
        length.checked_sub(distance)
    } else {
        (distance < length).then_some(distance)
    }
}
