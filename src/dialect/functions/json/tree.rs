//! A parsed JSON value, which borrows what it can from its text.

use std::borrow::Cow;
use std::cmp::Ordering;

use jiter::{Jiter, JiterError, Peek};

use super::scan::{Kind, detach, not_json, take_value};
use crate::Result;
use crate::value::check_json_depth;

/// A key of an object, and its value.
pub(super) type Member<'a> = (Cow<'a, str>, Value<'a>);

#[derive(Debug, Clone)]
pub(super) enum Value<'a> {
    Null,
    Bool(bool),
    /// As it was written, so that no digit is lost.
    Number(Cow<'a, str>),
    String(Cow<'a, str>),
    Array(Vec<Value<'a>>),
    /// Its keys are distinct and in `jsonb`'s order, unless it was parsed as written.
    Object(Vec<Member<'a>>),
}

impl<'a> Value<'a> {
    /// Reads `json` as `jsonb`.
    pub(super) fn parse(json: &'a str) -> Result<Self> {
        Parser::parse(json, Self::object)
    }

    /// Reads `json`, and leaves the members of its objects as they are.
    pub(super) fn parse_as_written(json: &'a str) -> Result<Self> {
        Parser::parse(json, Self::Object)
    }

    /// The `jsonb` object of `members`. Of those with equal keys, the last is kept.
    pub(super) fn object(mut members: Vec<Member<'a>>) -> Self {
        if !members.is_sorted_by(|(a, _), (b, _)| compare_keys(a, b).is_lt()) {
            members.reverse();
            members.sort_by(|(a, _), (b, _)| compare_keys(a, b));
            members.dedup_by(|(a, _), (b, _)| a == b);
        }
        Self::Object(members)
    }

    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Null => Kind::Null,
            Self::Bool(_) => Kind::Boolean,
            Self::Number(_) => Kind::Number,
            Self::String(_) => Kind::String,
            Self::Array(_) => Kind::Array,
            Self::Object(_) => Kind::Object,
        }
    }

    pub(super) fn is_scalar(&self) -> bool {
        !matches!(self, Self::Array(_) | Self::Object(_))
    }

    /// Its text, if it is a string.
    pub(super) fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(string) => Some(string),
            _ => None,
        }
    }

    /// The value of `key`, if this is an object that has it.
    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        match self {
            Self::Object(members) => Some(&members[find_key(members, key).ok()?].1),
            _ => None,
        }
    }
}

/// `jsonb` has shorter keys first.
fn compare_keys(a: &str, b: &str) -> Ordering {
    a.len().cmp(&b.len()).then_with(|| a.cmp(b))
}

/// The position of `key` among `members`, or else where it would go.
pub(super) fn find_key(members: &[Member], key: &str) -> Result<usize, usize> {
    members.binary_search_by(|(own, _)| compare_keys(own, key))
}

struct Parser<'a> {
    json: &'a str,
    tokens: Jiter<'a>,
    make_object: fn(Vec<Member<'a>>) -> Value<'a>,
}

impl<'a> Parser<'a> {
    fn parse(json: &'a str, make_object: fn(Vec<Member<'a>>) -> Value<'a>) -> Result<Value<'a>> {
        // This bounds the recursion of everything that walks a value.
        check_json_depth(json).map_err(|problem| problem.error(json))?;
        let mut parser = Self {
            json,
            tokens: Jiter::new(json.as_bytes()),
            make_object,
        };
        let value = parser.next_value();
        let whole = value.and_then(|value| parser.tokens.finish().map(|()| value));
        whole.map_err(|problem| not_json(json, &problem))
    }

    fn next_value(&mut self) -> Result<Value<'a>, JiterError> {
        let json = self.json;
        Ok(match self.tokens.peek()? {
            Peek::Null => self.tokens.known_null().map(|()| Value::Null)?,
            first @ (Peek::True | Peek::False) => Value::Bool(self.tokens.known_bool(first)?),
            Peek::String => Value::String(detach(json, self.tokens.known_str()?)),
            Peek::Array => {
                let mut elements = Vec::new();
                let mut next = self.tokens.known_array()?;
                while next.is_some() {
                    elements.push(self.next_value()?);
                    next = self.tokens.array_step()?;
                }
                Value::Array(elements)
            }
            Peek::Object => {
                let mut members = Vec::new();
                let mut next = self.tokens.known_object()?.map(|key| detach(json, key));
                while let Some(key) = next {
                    members.push((key, self.next_value()?));
                    next = self.tokens.next_key()?.map(|key| detach(json, key));
                }
                (self.make_object)(members)
            }
            first => Value::Number(take_value(json, &mut self.tokens, first)?.into()),
        })
    }
}

/// What the last row's text was parsed into, so that a constant is parsed once for a batch.
pub(super) struct LastParsed<'a, T> {
    parse: fn(&'a str) -> Result<T>,
    last: Option<(&'a str, T)>,
}

impl<'a, T> LastParsed<'a, T> {
    pub(super) fn new(parse: fn(&'a str) -> Result<T>) -> Self {
        Self { parse, last: None }
    }

    pub(super) fn get(&mut self, text: &'a str) -> Result<&T> {
        let entry = match self.last.take() {
            Some(last) if std::ptr::eq(last.0, text) || last.0 == text => last,
            _ => (text, (self.parse)(text)?),
        };
        Ok(&self.last.insert(entry).1)
    }
}
