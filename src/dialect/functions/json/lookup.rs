//! Finding a key, an index or a path in JSON text. This runs over every row of most loads, so it
//! scans the text and builds nothing.

use std::borrow::Cow;

use jiter::{Jiter, Peek};
use pramen_core::error::shown;

use super::print::{as_jsonb, jsonb_as_text};
use super::scan::{Kind, as_text, elements, members, parse_index, position, take_value};
use crate::dialect::registry::Call;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// Finds values for one call. Where the text is not JSON, it finds nothing.
pub(super) struct Lookup {
    /// The type of what is searched: `json`, `jsonb` or `text`.
    operand: Type,
    result: Type,
}

impl Lookup {
    pub(super) fn new(call: &Call) -> Self {
        Self {
            operand: call.types.first().cloned().unwrap_or(Type::Json),
            result: call.result.clone(),
        }
    }

    /// What was `found`, in the form of the call's result.
    #[inline]
    pub(super) fn finish<'a>(&self, found: Option<&'a str>) -> Result<Option<Cow<'a, str>>> {
        let Some(json) = found else {
            return Ok(None);
        };
        match (&self.operand, &self.result) {
            (Type::Jsonb, Type::Text) => jsonb_as_text(json),
            (_, Type::Text) => as_text(json),
            (_, Type::Jsonb) => as_jsonb(json).map(Some),
            _ => Ok(Some(Cow::Borrowed(json))),
        }
    }

    /// The value of `key`. In plain text, a key that spells an index also finds an element.
    #[inline]
    pub(super) fn key<'a>(&mut self, json: &'a str, key: &str) -> Option<&'a str> {
        if matches!(self.operand, Type::Text) && Kind::of(json) == Kind::Array {
            return element(json, parse_index(key)?);
        }
        self.last_value(json, key)
    }

    /// The element at `index`. For `jsonb`, a scalar is an array of one.
    pub(super) fn index<'a>(&self, json: &'a str, index: i64) -> Option<&'a str> {
        match Kind::of(json) {
            Kind::Array => element(json, index),
            Kind::Object => None,
            _ => {
                (self.operand == Type::Jsonb && matches!(index, 0 | -1)).then(|| json.trim_ascii())
            }
        }
    }

    /// The value at the end of `path`.
    pub(super) fn path<'a>(
        &mut self,
        json: &'a str,
        path: &[Option<&str>],
    ) -> Result<Option<&'a str>> {
        let found = self.follow(json, path);
        let has_inner_negative = path.iter().skip(1).flatten().any(|step| step.contains('-'));
        if has_inner_negative && self.operand == Type::Json {
            let steps = as_postgres_counts(json, path);
            let steps: Vec<Option<&str>> = steps.iter().map(Option::as_deref).collect();
            if self.follow(json, &steps) != found {
                let message = format!(
                    "PostgreSQL would count a negative index from the wrong array in the json {}",
                    shown(json)
                );
                let help = "cast it to jsonb, or take one step at a time: j -> 'a' -> -1";
                return Err(Error::invalid(message).with_help(help));
            }
        }
        Ok(found)
    }

    /// Takes the steps of `path`. The parser refuses deep nesting, which bounds the recursion.
    fn follow<'a>(&mut self, json: &'a str, path: &[Option<&str>]) -> Option<&'a str> {
        let Some((step, rest)) = path.split_first() else {
            return self.whole(json);
        };
        let step = (*step)?;
        let follow_rest = |lookup: &mut Self, value: &'a str| match rest {
            [] => Some(value),
            _ => lookup.follow(value, rest),
        };
        if Kind::of(json) == Kind::Array {
            return follow_rest(self, element(json, parse_index(step)?)?);
        }
        if self.operand == Type::Jsonb {
            let value = self.last_value(json, step)?;
            return follow_rest(self, value);
        }
        // `json` keeps all the values of a repeated key, and the last that leads somewhere counts.
        let mut found = None;
        self.visit_values(json, step, |lookup, value| {
            found = follow_rest(lookup, value).or(found)
        });
        found
    }

    /// What an empty path finds. `json` keeps the space before a scalar that is given as written.
    fn whole<'a>(&self, json: &'a str) -> Option<&'a str> {
        let mut parser = Jiter::new(json.as_bytes());
        let first = parser.peek().ok()?;
        let value = take_value(json, &mut parser, first).ok()?;
        let is_scalar_as_written = match Kind::of(value) {
            Kind::Number | Kind::Boolean => true,
            Kind::String | Kind::Null => self.result != Type::Text,
            Kind::Array | Kind::Object => false,
        };
        if is_scalar_as_written && self.operand == Type::Json {
            return json.get(..parser.current_index());
        }
        Some(value)
    }

    #[inline]
    fn last_value<'a>(&mut self, json: &'a str, key: &str) -> Option<&'a str> {
        let mut found = None;
        self.visit_values(json, key, |_, value| found = Some(value));
        found
    }

    /// Calls `visit` with each value that `key` has in the object `json`.
    #[inline]
    fn visit_values<'a>(
        &mut self,
        json: &'a str,
        key: &str,
        mut visit: impl FnMut(&mut Self, &'a str),
    ) -> Option<()> {
        let mut parser = Jiter::new(json.as_bytes());
        if parser.peek().ok()? != Peek::Object {
            return None;
        }
        let mut may_repeat = false;
        let mut is_wanted = parser.known_object().ok()?? == key;
        loop {
            let first = parser.peek().ok()?;
            if is_wanted {
                visit(self, take_value(json, &mut parser, first).ok()?);
                may_repeat = may_repeat || may_have_key(json.get(parser.current_index()..)?, key);
                if !may_repeat {
                    return Some(());
                }
            } else {
                parser.known_skip(first).ok()?;
            }
            is_wanted = parser.next_key().ok()?? == key;
        }
    }
}

/// Whether `key` may occur in `text`, in quotes or with escapes. This is much quicker than parsing
/// on to the end of an object, only to learn that its keys do not repeat.
fn may_have_key(text: &str, key: &str) -> bool {
    let text = text.as_bytes();
    let (Some(first), Some(last)) = (key.bytes().next(), key.bytes().next_back()) else {
        return true;
    };
    let Some(closings) = text.get(key.len() + 1..) else {
        return false;
    };
    let starts = text.iter().zip(&text[1..]);
    let ends = text[key.len()..].iter().zip(closings);
    // Without branches, the compiler checks many positions at once.
    let mut is_found = false;
    for ((opening, start), (end, closing)) in starts.zip(ends) {
        is_found |= (*opening == b'"') & (*start == first) & (*end == last) & (*closing == b'"');
    }
    is_found || memchr::memchr(b'\\', text).is_some()
}

/// The element of the array `json` at `index`, which counts from the end if it is negative.
fn element(json: &str, index: i64) -> Option<&str> {
    if index < 0 {
        let elements = elements(json).ok()?;
        return Some(elements[position(index, elements.len())?]);
    }
    let mut parser = Jiter::new(json.as_bytes());
    let mut first = parser.next_array().ok()??;
    for _ in 0..index {
        parser.known_skip(first).ok()?;
        first = parser.array_step().ok()??;
    }
    take_value(json, &mut parser, first).ok()
}

/// `path` with its negative indexes as PostgreSQL resolves them for `json`: against the first array
/// at their depth that is long enough, whether or not that is on the path.
fn as_postgres_counts(json: &str, path: &[Option<&str>]) -> Vec<Option<String>> {
    let mut steps = Vec::new();
    let mut level = vec![json];
    for step in path {
        let mut negative = step.and_then(parse_index).filter(|index| *index < 0);
        let mut step = step.map(str::to_owned);
        let mut next_level = Vec::new();
        for value in level {
            match Kind::of(value) {
                Kind::Array => {
                    let elements = elements(value).unwrap_or_default();
                    if let Some(at) = negative.and_then(|index| position(index, elements.len())) {
                        step = Some(at.to_string());
                        negative = None;
                    }
                    next_level.extend(elements);
                }
                Kind::Object => {
                    let members = members(value).unwrap_or_default();
                    next_level.extend(members.into_iter().map(|(_, value)| value));
                }
                _ => {}
            }
        }
        steps.push(step);
        level = next_level;
    }
    steps
}
