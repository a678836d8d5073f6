//! Inferring a column's type from its values, without loss: `00417` stays text.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use pramen_core::text::ExtensionType;

use super::cells::Value;
use super::convert::Style;
use super::json;
use super::marks::{Marks, evident};
use crate::value::number::{Digits, parse_float, round_trips};

const BOOLEAN: u16 = 1;
const INTEGER: u16 = 1 << 1;
/// An integer that a double cannot hold.
const BIG_INTEGER: u16 = 1 << 2;
const FLOAT: u16 = 1 << 3;
/// A number with more digits than either can hold.
const LONG: u16 = 1 << 4;
const NOT_FINITE: u16 = 1 << 5;
const DATE: u16 = 1 << 6;
const TIMESTAMP: u16 = 1 << 7;
const ZONED: u16 = 1 << 8;
const TEXT: u16 = 1 << 9;
const ARRAY: u16 = 1 << 10;
const OBJECT: u16 = 1 << 11;

/// The kinds of value that a column was seen to hold.
#[derive(Debug, Clone, Default)]
pub(crate) struct Evidence {
    kinds: u16,
    whole_digits: i64,
    scale: i64,
    elements: Option<Box<Evidence>>,
}

/// Whether reading `text` as a number would lose something that it says: a leading zero or plus.
#[inline]
pub(super) fn is_code(text: &str) -> bool {
    matches!(
        text.trim_ascii_start().as_bytes(),
        [b'+', ..] | [b'0', b'0'..=b'9', ..] | [b'-', b'0', b'0'..=b'9', ..]
    )
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    super::BOOLEANS
        .iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(text.trim_ascii()))
        .map(|(_, value)| *value)
}

impl Evidence {
    pub(in crate::source) fn see(&mut self, value: Value, style: &Style) {
        self.kinds |= match value {
            Value::Null => 0,
            Value::Field(text) if text.trim_ascii().is_empty() || self.kinds & TEXT != 0 => 0,
            Value::Field(text) | Value::Json(text) if boolean(text).is_some() => BOOLEAN,
            Value::Field(text) => {
                // Where commas are not decimal marks, `1,2` may be a list; `1,234.5` is a number.
                let plain = if style.marks == Marks::Unknown && evident(text) != Some(b'.') {
                    Ok(text.trim_ascii().into())
                } else {
                    style.marks.plain(text)
                };
                let formatted = style
                    .date_format
                    .or(style.timestamp_format)
                    .and_then(|_| moment(text, style));
                formatted
                    .or_else(|| self.number(&plain.ok()?))
                    .or_else(|| moment(text, style))
                    .unwrap_or(TEXT)
            }
            Value::String(_) => TEXT,
            Value::Json(text) if text.starts_with('{') => OBJECT,
            Value::Json(text) if text.starts_with('[') => {
                let elements = self.elements.get_or_insert_default();
                let mut each = |element: Value| {
                    if matches!(element, Value::Json(text) if text.starts_with('[')) {
                        elements.kinds |= OBJECT
                    } else {
                        elements.see(element, style)
                    }
                };
                json::elements(text, false, &mut each).map_or(OBJECT, |()| ARRAY)
            }
            Value::Json(text) => self.number(text).unwrap_or(TEXT),
        };
    }

    fn number(&mut self, text: &str) -> Option<u16> {
        if is_code(text) {
            return None;
        }
        let Ok(digits) = Digits::parse(text) else {
            return parse_float::<f64>(text).ok().map(|_| NOT_FINITE);
        };
        self.whole_digits = self
            .whole_digits
            .max(digits.span().map_or(0, |(first, _)| first + 1));
        self.scale = self.scale.max(digits.scale());
        Some(match text.parse::<i64>() {
            Ok(integer) if integer.unsigned_abs() <= 1 << 53 => INTEGER,
            Ok(_) => BIG_INTEGER,
            Err(_)
                if text.contains(['.', 'e', 'E'])
                    && parse_float(text).is_ok_and(|value| round_trips(text, value)) =>
            {
                FLOAT
            }
            Err(_) => LONG,
        })
    }

    pub(in crate::source) fn add(&mut self, other: Self) {
        self.kinds |= other.kinds;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        other
            .elements
            .into_iter()
            .for_each(|elements| self.elements.get_or_insert_default().add(*elements));
    }

    pub(in crate::source) fn field(&self, name: &str) -> Field {
        let only = |kinds: u16| self.kinds & !kinds == 0;
        let data_type = match &self.elements {
            _ if only(NOT_FINITE) => DataType::Utf8View,
            _ if only(BOOLEAN) => DataType::Boolean,
            _ if only(INTEGER | BIG_INTEGER) => DataType::Int64,
            _ if only(INTEGER | FLOAT | NOT_FINITE) => DataType::Float64,
            _ if only(INTEGER | BIG_INTEGER | FLOAT | LONG)
                && self.whole_digits + self.scale <= 38 =>
            {
                DataType::Decimal128(38, self.scale as i8)
            }
            _ if only(DATE) => DataType::Date32,
            _ if only(DATE | TIMESTAMP) => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ if only(ZONED) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Some(elements) if only(ARRAY) && elements.is_uniform() => {
                DataType::List(Arc::new(elements.field(Field::LIST_FIELD_DEFAULT_NAME)))
            }
            _ if self.kinds & (ARRAY | OBJECT) != 0 => return ExtensionType::Json.field(name),
            _ => DataType::Utf8View,
        };
        Field::new(name, data_type, true)
    }

    /// Whether these values are all strings, or all of one other plain type.
    fn is_uniform(&self) -> bool {
        self.kinds == TEXT || !self.field("").data_type().is_string()
    }
}

fn moment(text: &str, style: &Style) -> Option<u16> {
    // Without a format only the ISO form is taken for a date; any other may be a code or a title.
    let is_iso = matches!(
        text.trim_ascii().as_bytes(),
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..]
    );
    let moment = if is_iso {
        style.moment(text).ok()?
    } else {
        style.formatted(text)?.ok()?
    };
    match (moment.time, moment.offset) {
        _ if moment.is_rounded => None,
        (_, Some(_)) => Some(ZONED),
        (Some(_), None) => Some(TIMESTAMP),
        (None, None) => Some(DATE),
    }
}
