//! Taking one JSON value apart, with numbers and nested values left as they are written.

use std::ops::Range;

use jiter::{Jiter, JiterError, Peek};

use crate::source::text::cells::{Kind, Value};
use crate::value::Misfit;

pub(super) enum Read {
    Null,
    /// It is in the text as it stands.
    Written(Kind, Range<usize>),
    Unescaped(String),
}

/// With `is_raw`, a string is left as it is written too.
#[inline]
pub(super) fn read_value(parser: &mut Jiter, is_raw: bool) -> Result<Read, JiterError> {
    let peek = parser.peek()?;
    let start = parser.current_index();
    if peek != Peek::String || is_raw {
        parser.known_skip(peek)?;
        return Ok(if peek == Peek::Null {
            Read::Null
        } else {
            Read::Written(Kind::Json, start..parser.current_index())
        });
    }
    if !parser.known_bytes()?.contains(&b'\\') {
        return Ok(Read::Written(
            Kind::String,
            start + 1..parser.current_index() - 1,
        ));
    }
    Ok(Read::Unescaped(
        Jiter::new(parser.slice_to_current(start))
            .next_str()?
            .to_owned(),
    ))
}

fn visit(text: &str, read: &Read, each: impl FnOnce(Value)) {
    each(match read {
        Read::Null => Value::Null,
        Read::Written(Kind::String, span) => {
            Value::String(text.get(span.clone()).unwrap_or_default())
        }
        Read::Written(_, span) => Value::Json(text.get(span.clone()).unwrap_or_default()),
        Read::Unescaped(text) => Value::String(text),
    });
}

/// Gives each element of the array `text` to `each`.
pub(in crate::source::text) fn elements(
    text: &str,
    is_raw: bool,
    each: &mut dyn FnMut(Value),
) -> Result<(), Misfit> {
    let mut parser = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let mut walk = || {
        let mut next = parser.next_array()?;
        while next.is_some() {
            visit(text, &read_value(&mut parser, is_raw)?, &mut *each);
            next = parser.array_step()?;
        }
        parser.finish()
    };
    walk().map_err(|_| Misfit::new("is not a JSON array"))
}

/// Gives `each` the members of the object `text` for whose keys `wanted` has a place, and whether
/// their values are to be left raw.
pub(in crate::source::text) fn members(
    text: &str,
    wanted: impl Fn(&str) -> Option<(usize, bool)>,
    each: &mut dyn FnMut(usize, Value),
) -> Result<(), Misfit> {
    let mut parser = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let mut walk = || {
        let mut next = parser.next_object()?.map(&wanted);
        while let Some(member) = next {
            let read = read_value(&mut parser, member.is_none_or(|(_, is_raw)| is_raw))?;
            if let Some((place, _)) = member {
                visit(text, &read, |value| each(place, value));
            }
            next = parser.next_key()?.map(&wanted);
        }
        parser.finish()
    };
    walk().map_err(|_| Misfit::new("is not a JSON object"))
}
