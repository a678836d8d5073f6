//! Inferring a column's type from its values, without loss: `00417` stays text.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use pramen_core::text::ExtensionType;

use super::decimal_mark::{DecimalMark, evident_mark};
use super::json;
use super::options::ParseOptions;
use super::value::{Value, is_code, may_be_code, parse_true_or_false};
use crate::source::kind::ColumnKind;
use crate::value::number::{Digits, parse_float, round_trips};
use crate::value::unify::{Rules, common_field_or_text};

/// A set of kinds of value, with one of the bits below for each.
type Kinds = u16;

const BOOLEAN: Kinds = 1;
/// An integer that both a double and an `i64` hold.
const INTEGER: Kinds = 1 << 1;
/// An integer that an `i64` holds, and a double may not.
const BIG_INTEGER: Kinds = 1 << 2;
/// A number with a point or an exponent, which a double prints back unchanged.
const FLOAT: Kinds = 1 << 3;
/// A number with more digits than a double or an `i64` holds.
const LONG_NUMBER: Kinds = 1 << 4;
/// NaN or an infinity.
const NOT_FINITE: Kinds = 1 << 5;
const DATE: Kinds = 1 << 6;
const TIMESTAMP: Kinds = 1 << 7;
/// A timestamp with an offset from UTC.
const ZONED: Kinds = 1 << 8;
const TEXT: Kinds = 1 << 9;
const ARRAY: Kinds = 1 << 10;
/// An object, or anything else that only a column of JSON holds.
const OBJECT: Kinds = 1 << 11;
/// A field such as `12E3`, which is a number only among fractions.
const NUMBER_OR_CODE: Kinds = 1 << 12;

const NUMBERS: Kinds = INTEGER | BIG_INTEGER | FLOAT | LONG_NUMBER | NOT_FINITE | NUMBER_OR_CODE;

/// What has been seen of a column's values: enough to choose a type that holds them all. The order
/// in which values are observed, or statistics merged, does not change that type.
#[derive(Debug, Clone, Default)]
pub(crate) struct TypeStats {
    kinds: Kinds,
    /// The most digits that any number has before its point.
    whole_digits: i64,
    /// The most digits that any number has after its point.
    scale: i64,
    /// The statistics of the elements of all arrays.
    elements: Option<Box<TypeStats>>,
}

impl TypeStats {
    /// The least that has been seen of a column of this `kind`.
    pub(crate) fn of_kind(kind: &ColumnKind) -> Self {
        let mut stats = Self::default();
        stats.kinds = match kind {
            ColumnKind::Boolean => BOOLEAN,
            ColumnKind::Integer => INTEGER,
            ColumnKind::Real | ColumnKind::Float => FLOAT,
            ColumnKind::Decimal { scale } => {
                stats.scale = i64::from(*scale);
                LONG_NUMBER
            }
            ColumnKind::Date => DATE,
            ColumnKind::Timestamp => TIMESTAMP,
            ColumnKind::Timestamptz => ZONED,
            ColumnKind::Text => TEXT,
            ColumnKind::Json | ColumnKind::Struct(_) => OBJECT,
            ColumnKind::List(element) => {
                stats.elements = Some(Box::new(Self::of_kind(element)));
                ARRAY
            }
        };
        stats
    }

    /// Whether what has been seen tells nothing of the type: only NULLs, or empty arrays.
    pub(crate) fn tells_nothing(&self) -> bool {
        let has_no_elements = self.elements.as_ref().is_none_or(|own| own.kinds == 0);
        self.kinds & !ARRAY == 0 && has_no_elements
    }

    /// Takes one more value into account. NULL and a blank field tell nothing.
    pub(crate) fn observe(&mut self, value: Value, options: &ParseOptions) {
        self.kinds |= match value {
            Value::Null => 0,
            Value::Field(text) if text.trim_ascii().is_empty() || self.kinds & TEXT != 0 => 0,
            Value::Field(text) | Value::Json(text) if parse_true_or_false(text).is_some() => {
                BOOLEAN
            }
            Value::Field(text) => match self.observe_field(text, options) {
                FLOAT if may_be_code(value) => NUMBER_OR_CODE,
                kind => kind,
            },
            // As text, a time would lose its zone.
            Value::String(text) if options.time_zone.is_some() => moment_kind(text, options)
                .filter(|kind| *kind == ZONED)
                .unwrap_or(TEXT),
            Value::String(_) => TEXT,
            Value::Json(text) if text.starts_with('{') => OBJECT,
            Value::Json(text) if text.starts_with('[') => self.observe_array(text, options),
            Value::Json(text) => self.observe_number(text).unwrap_or(TEXT),
        };
    }

    fn observe_field(&mut self, text: &str, options: &ParseOptions) -> Kinds {
        // A format of the source's comes first, as `%Y%m%d` matches what is also a number.
        let has_format = options.date_format.is_some() || options.timestamp_format.is_some();
        if has_format && let Some(kind) = moment_kind(text, options) {
            return kind;
        }
        // Where commas are not decimal marks, `1,2` may be a list; `1,234.5` is a number.
        let mark = options.decimal_mark;
        let plain = if mark == DecimalMark::Unknown && evident_mark(text) != Some(b'.') {
            Ok(text.trim_ascii().into())
        } else {
            mark.normalize(text)
        };
        plain
            .ok()
            .and_then(|plain| self.observe_number(&plain))
            .or_else(|| moment_kind(text, options))
            .unwrap_or(TEXT)
    }

    fn observe_array(&mut self, text: &str, options: &ParseOptions) -> Kinds {
        let elements = self.elements.get_or_insert_default();
        let mut observe = |element: Value| match element {
            // A list of lists is never inferred.
            Value::Json(text) if text.starts_with('[') => elements.kinds |= OBJECT,
            _ => elements.observe(element, options),
        };
        json::elements(text, false, &mut observe).map_or(OBJECT, |()| ARRAY)
    }

    /// The kind of number that `text` is, if it is one. Its digits are counted.
    fn observe_number(&mut self, text: &str) -> Option<Kinds> {
        if is_code(text) {
            return None;
        }
        let Ok(digits) = Digits::parse(text) else {
            return parse_float::<f64>(text).ok().map(|_| NOT_FINITE);
        };
        let whole_digits = digits.span().map_or(0, |(first, _)| first + 1);
        self.whole_digits = self.whole_digits.max(whole_digits);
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
            Err(_) => LONG_NUMBER,
        })
    }

    /// Takes into account all the values that `other` has seen.
    pub(crate) fn merge(&mut self, other: Self) {
        self.kinds |= other.kinds;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        if let Some(elements) = other.elements {
            self.elements.get_or_insert_default().merge(*elements);
        }
    }

    /// A column called `name` that holds every value seen. It is text if there was none.
    pub(crate) fn field(&self, name: &str) -> Field {
        let of = |data_type| Field::new(name, data_type, true);
        let timestamp = |zone| of(DataType::Timestamp(TimeUnit::Microsecond, zone));
        [
            BOOLEAN, NUMBERS, DATE, TIMESTAMP, ZONED, TEXT, ARRAY, OBJECT,
        ]
        .into_iter()
        .filter(|kinds| self.kinds & kinds != 0)
        .map(|kinds| match kinds {
            BOOLEAN => of(DataType::Boolean),
            NUMBERS => of(self.number_type()),
            DATE => of(DataType::Date32),
            TIMESTAMP => timestamp(None),
            ZONED => timestamp(Some("UTC".into())),
            TEXT => of(DataType::Utf8View),
            ARRAY if let Some(element) = self.list_element() => {
                of(DataType::List(Arc::new(element)))
            }
            _ => ExtensionType::Json.field(name),
        })
        .reduce(|a, b| common_field_or_text(&a, &b, Rules::Inferred))
        .unwrap_or_else(|| of(DataType::Utf8View))
    }

    /// The type for the numbers that were seen. It depends on their digits, and not just on the
    /// type of each: a double holds `1` and `0.5`, but not `9007199254740993` and `0.5`.
    fn number_type(&self) -> DataType {
        let only = |kinds: Kinds| self.kinds & NUMBERS & !kinds == 0;
        if only(NOT_FINITE) {
            // With no other number beside it, `NaN` or `inf` is as likely to be a word.
            DataType::Utf8View
        } else if only(INTEGER | BIG_INTEGER) {
            DataType::Int64
        } else if self.kinds & (NUMBER_OR_CODE | FLOAT) == NUMBER_OR_CODE {
            DataType::Utf8View
        } else if only(INTEGER | FLOAT | NOT_FINITE | NUMBER_OR_CODE) {
            DataType::Float64
        } else if self.kinds & NOT_FINITE == 0 && self.whole_digits + self.scale <= 38 {
            DataType::Decimal128(38, self.scale as i8)
        } else {
            DataType::Utf8View
        }
    }

    /// The element of a list that holds the arrays, if their elements are all strings or all of one
    /// other plain type.
    fn list_element(&self) -> Option<Field> {
        let elements = self.elements.as_ref()?;
        let field = elements.field(Field::LIST_FIELD_DEFAULT_NAME);
        (elements.kinds == TEXT || !field.data_type().is_string()).then_some(field)
    }
}

/// The kind of date or timestamp that `text` is, if it is one that can be read exactly.
fn moment_kind(text: &str, options: &ParseOptions) -> Option<Kinds> {
    // Without a format only the ISO form is taken for a date; any other may be a code or a title.
    let is_iso = matches!(
        text.trim_ascii().as_bytes(),
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..]
    );
    let moment = if is_iso {
        options.moment(text).ok()?
    } else {
        options.moment_by_format(text)?.ok()?
    };
    match (moment.time, moment.offset) {
        _ if moment.is_rounded => None,
        (_, Some(_)) => Some(ZONED),
        (Some(_), None) if options.time_zone.is_some() => Some(ZONED),
        (Some(_), None) => Some(TIMESTAMP),
        (None, None) => Some(DATE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inferred<'a>(values: impl IntoIterator<Item = Value<'a>>) -> Field {
        let mut stats = TypeStats::default();
        for value in values {
            stats.observe(value, &ParseOptions::PLAIN);
        }
        stats.field("c")
    }

    #[test]
    fn fields_get_a_type_that_changes_none_of_them() {
        let local = DataType::Timestamp(TimeUnit::Microsecond, None);
        for (texts, expected) in [
            (["1", "-2"], DataType::Int64),
            (["1", "0.5"], DataType::Float64),
            (["9007199254740993", "0.5"], DataType::Decimal128(38, 1)),
            (["1", "00417"], DataType::Utf8View),
            (["1", "true"], DataType::Utf8View),
            (["NaN", ""], DataType::Utf8View),
            (["2030-03-04", "2030-03-04 10:00"], local),
            (["2030-03-04", "2030-03-04 10:00Z"], DataType::Utf8View),
        ] {
            let field = inferred(texts.map(Value::Field));
            assert_eq!(field, Field::new("c", expected, true), "{texts:?}");
        }
    }

    #[test]
    fn arrays_are_lists_only_if_their_elements_agree() {
        let list = inferred(["[1]", "[2.5, null]"].map(Value::Json));
        assert_eq!(
            *list.data_type(),
            DataType::new_list(DataType::Float64, true)
        );
        for texts in [
            ["[1]", "[true]"],
            ["[1]", "2"],
            ["[[1]]", "[[2]]"],
            ["{}", "2"],
        ] {
            let field = inferred(texts.map(Value::Json));
            assert_eq!(field, ExtensionType::Json.field("c"), "{texts:?}");
        }
    }
}
