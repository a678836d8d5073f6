//! Taking one JSON value apart, with numbers and nested values left as they are written. Any format
//! may hold such a value: a CSV field can be `[1, 2]` too.

use std::ops::Range;

use jiter::{Jiter, JiterError, Peek};

use super::value::{Kind, Value};
use crate::value::ValueError;

/// A JSON value that the parser has passed.
pub(crate) enum JsonToken {
    Null,
    /// The value stands at this range of the parser's text. For [`Kind::String`], the range is
    /// inside the quotes.
    Span(Kind, Range<usize>),
    /// A string that had escapes, without them.
    Unescaped(String),
}

impl JsonToken {
    /// The value, given the `text` that it was read from.
    fn value<'a>(&'a self, text: &'a str) -> Value<'a> {
        let at = |span: &Range<usize>| text.get(span.clone()).unwrap_or_default();
        match self {
            Self::Null => Value::Null,
            Self::Span(Kind::String, span) => Value::String(at(span)),
            Self::Span(_, span) => Value::Json(at(span)),
            Self::Unescaped(text) => Value::String(text),
        }
    }
}

/// Reads the parser's next value. With `is_raw`, a string too is left as it is written.
#[inline]
pub(crate) fn read_token(parser: &mut Jiter, is_raw: bool) -> Result<JsonToken, JiterError> {
    let peek = parser.peek()?;
    let start = parser.current_index();
    if peek != Peek::String || is_raw {
        parser.known_skip(peek)?;
        return Ok(if peek == Peek::Null {
            JsonToken::Null
        } else {
            JsonToken::Span(Kind::Json, start..parser.current_index())
        });
    }
    if !parser.known_bytes()?.contains(&b'\\') {
        return Ok(JsonToken::Span(
            Kind::String,
            start + 1..parser.current_index() - 1,
        ));
    }
    let unescaped = Jiter::new(parser.slice_to_current(start))
        .next_str()?
        .to_owned();
    Ok(JsonToken::Unescaped(unescaped))
}

/// Gives each element of the array `text` to `visit`. See [`read_token`] for `is_raw`.
pub(super) fn elements(
    text: &str,
    is_raw: bool,
    visit: &mut dyn FnMut(Value),
) -> Result<(), ValueError> {
    let mut parser = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let mut walk = || {
        let mut next = parser.next_array()?;
        while next.is_some() {
            visit(read_token(&mut parser, is_raw)?.value(text));
            next = parser.array_step()?;
        }
        parser.finish()
    };
    walk().map_err(|_| ValueError::new("is not a JSON array"))
}

/// Where the value of an object's key goes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Member {
    /// The index of the struct's field.
    pub(super) index: usize,
    /// The field holds JSON, so a string keeps its quotes.
    pub(super) is_raw: bool,
}

/// Gives `visit` the values of the object `text` whose keys `member_for` knows, each with the index
/// of its member.
pub(super) fn members(
    text: &str,
    member_for: impl Fn(&str) -> Option<Member>,
    visit: &mut dyn FnMut(usize, Value),
) -> Result<(), ValueError> {
    let mut parser = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let mut walk = || {
        let mut next = parser.next_object()?.map(&member_for);
        while let Some(member) = next {
            let token = read_token(&mut parser, member.is_none_or(|member| member.is_raw))?;
            if let Some(member) = member {
                visit(member.index, token.value(text));
            }
            next = parser.next_key()?.map(&member_for);
        }
        parser.finish()
    };
    walk().map_err(|_| ValueError::new("is not a JSON object"))
}
