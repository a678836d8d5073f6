//! From a column's values as text to its type. A value that does not fit is reported, never
//! changed.
//!
//! [`convert`] makes an array of a known type, and [`TypeStats`] finds the type for a column that
//! has none yet. Neither knows which format the values come from.

mod bad_value;
mod decimal_mark;
mod json;
mod nested;
mod options;
mod type_stats;
mod value;
mod zone;

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BinaryViewBuilder, BooleanArray, BooleanBufferBuilder, PrimitiveArray,
    StringViewArray, StringViewBuilder,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type,
    Int32Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit, Time64MicrosecondType, TimeUnit,
    TimestampMicrosecondType,
};
use pramen_core::text::ExtensionType;

use self::bad_value::parse_or_record;
pub(super) use self::bad_value::{BadCell, BadRows, BadValue};
pub(super) use self::decimal_mark::{DecimalMark, evident_mark};
pub(super) use self::json::{JsonToken, read_token};
pub(super) use self::options::ParseOptions;
pub(super) use self::type_stats::TypeStats;
pub(super) use self::value::{Kind, Value};
use self::value::{is_code, may_be_code, parse_true_or_false};
pub(in crate::source) use self::zone::zone_named;
use super::column::{Column, Origin};
use crate::Result;
use crate::dialect::parse_interval;
use crate::value::number::{
    Digits, parse_decimal, parse_float, parse_integer, parse_short, round_trips,
};
use crate::value::time::parse_time;
use crate::value::{ValueError, check_json, parse_bool, parse_uuid};

const LOSES_DIGITS: ValueError = ValueError::new("has more digits than the column's type keeps");

/// An array of `column`'s type, with one entry for each of `values`. Those that do not fit are
/// added to `bad_values`, and the caller must not let their rows through.
pub(super) fn convert<'a>(
    column: &Column,
    options: &ParseOptions,
    values: impl ExactSizeIterator<Item = Value<'a>>,
    bad_values: &mut Vec<BadValue>,
) -> Result<ArrayRef> {
    const NOT_NULL: ValueError = ValueError::new("is not allowed: the column is declared NOT NULL");
    let array = convert_nullable(column, options, values, bad_values)?;
    if !column.field.is_nullable() {
        let null_rows = (0..array.len()).filter(|row| array.is_null(*row));
        bad_values.extend(null_rows.map(|row| BadValue::new(row, NOT_NULL)));
    }
    Ok(array)
}

/// [`convert`], but it allows NULL whatever the column's field says.
fn convert_nullable<'a>(
    column: &Column,
    options: &ParseOptions,
    values: impl ExactSizeIterator<Item = Value<'a>>,
    bad_values: &mut Vec<BadValue>,
) -> Result<ArrayRef> {
    let data_type = column.field.data_type();
    let origin = column.origin;
    // Only a type that the user or the target gave may round a value.
    let may_round = origin == Origin::Given;
    Ok(match (data_type, ExtensionType::of(&column.field)) {
        (_, Some(ExtensionType::Json)) => {
            checked_texts(values, bad_values, |value, text| match value {
                Value::Json(_) => Ok(text.into()),
                _ => check_json(text).map(|()| text.into()),
            })
        }
        (_, Some(ExtensionType::Uuid)) => {
            checked_texts(values, bad_values, |_, text| canonical_uuid(text))
        }
        (_, Some(ExtensionType::Numeric)) => checked_texts(values, bad_values, |value, text| {
            options.number(value, origin, |plain| {
                if Digits::parse(plain).is_err() {
                    // NaN and the infinities have no digits.
                    parse_float::<f64>(plain)?;
                }
                Ok(if plain == text {
                    text.into()
                } else {
                    plain.to_owned().into()
                })
            })
        }),
        (DataType::Utf8View, _) => texts(values),
        (DataType::BinaryView, _) => binaries(values),
        (DataType::Boolean, _) => booleans(origin, values, bad_values),
        (DataType::Int16, _) => integers::<Int16Type>(column, options, values, bad_values),
        (DataType::Int32, _) => integers::<Int32Type>(column, options, values, bad_values),
        (DataType::Int64, _) => integers::<Int64Type>(column, options, values, bad_values),
        (DataType::Float32, _) => {
            primitives::<Float32Type>(data_type, values, bad_values, |value, _| {
                options.number(value, origin, parse_float)
            })
        }
        (DataType::Float64, _) => {
            primitives::<Float64Type>(data_type, values, bad_values, |value, _| {
                options.number(value, origin, |text| {
                    let number: f64 = parse_float(text)?;
                    if may_round || !number.is_finite() || round_trips(text, number) {
                        Ok(number)
                    } else {
                        Err(LOSES_DIGITS)
                    }
                })
            })
        }
        (DataType::Decimal128(precision, scale), _) => {
            primitives::<Decimal128Type>(data_type, values, bad_values, |value, _| {
                options.number(value, origin, |text| {
                    let (number, is_exact) = parse_decimal(text, *precision, *scale)?;
                    if is_exact || may_round {
                        Ok(number)
                    } else {
                        Err(LOSES_DIGITS)
                    }
                })
            })
        }
        (DataType::Date32, _) => {
            primitives::<Date32Type>(data_type, values, bad_values, |_, text| {
                options.moment(text)?.date()
            })
        }
        (DataType::Time64(TimeUnit::Microsecond), _) => {
            primitives::<Time64MicrosecondType>(data_type, values, bad_values, |_, text| {
                parse_time(text)
            })
        }
        (DataType::Timestamp(TimeUnit::Microsecond, zone), _) => {
            primitives::<TimestampMicrosecondType>(data_type, values, bad_values, |_, text| {
                let mut moment = options.moment(text)?;
                if let Some(own_zone) = options.time_zone.filter(|_| zone.is_some()) {
                    moment = zone::in_zone(moment, own_zone)?;
                }
                if moment.is_rounded && !may_round {
                    return Err(LOSES_DIGITS);
                }
                moment.timestamp(zone.is_some())
            })
        }
        (DataType::Interval(IntervalUnit::MonthDayNano), _) => {
            primitives::<IntervalMonthDayNanoType>(data_type, values, bad_values, |_, text| {
                parse_interval(text).map_err(|_| ValueError::new("is not an interval"))
            })
        }
        (DataType::List(element), _) => nested::lists(
            &column.child(element),
            options,
            values.collect(),
            bad_values,
        )?,
        (DataType::Struct(fields), _) => {
            nested::structs(column, fields, options, values.collect(), bad_values)?
        }
        _ => cast_by_arrow(data_type, values, bad_values)?,
    })
}

/// An array of numbers, dates or times, each read by `parse`.
#[inline]
fn primitives<'a, T: ArrowPrimitiveType>(
    data_type: &DataType,
    values: impl ExactSizeIterator<Item = Value<'a>>,
    bad_values: &mut Vec<BadValue>,
    parse: impl Fn(Value<'a>, &'a str) -> Result<T::Native, ValueError>,
) -> ArrayRef {
    let mut numbers = vec![T::Native::default(); values.len()];
    // It is made only when the first NULL turns up.
    let mut nulls: Option<BooleanBufferBuilder> = None;
    let rows = numbers.len();
    for (row, (value, number)) in values.zip(&mut numbers).enumerate() {
        match parse_or_record(row, value, bad_values, &parse) {
            Some(parsed) => *number = parsed,
            None => nulls
                .get_or_insert_with(|| all_valid(rows))
                .set_bit(row, false),
        }
    }
    let nulls = nulls.map(|mut nulls| nulls.finish().into());
    Arc::new(PrimitiveArray::<T>::new(numbers.into(), nulls).with_data_type(data_type.clone()))
}

fn all_valid(rows: usize) -> BooleanBufferBuilder {
    let mut bits = BooleanBufferBuilder::new(rows);
    bits.append_n(rows, true);
    bits
}

fn integers<'a, T: ArrowPrimitiveType<Native: TryFrom<i128>>>(
    column: &Column,
    options: &ParseOptions,
    values: impl ExactSizeIterator<Item = Value<'a>>,
    bad_values: &mut Vec<BadValue>,
) -> ArrayRef {
    // In a column of integers, `1.000` may well be a thousand.
    let mut options = *options;
    if options.decimal_mark == DecimalMark::Unknown {
        options.decimal_mark = DecimalMark::MaybeComma;
    }
    let parse = |value, text| match parse_short(text) {
        Some((integer, 0)) if column.origin == Origin::Given || !is_code(text) => {
            i128::from(integer)
                .try_into()
                .map_err(|_| ValueError::OUT_OF_RANGE)
        }
        _ if column.origin == Origin::Inferred && may_be_code(value) => {
            Err(ValueError::new("may be a code, and not a number"))
        }
        _ => options.number(value, column.origin, parse_integer),
    };
    primitives::<T>(column.field.data_type(), values, bad_values, parse)
}

/// A given type takes all of PostgreSQL's spellings, and an inferred one only `true` and `false`.
fn booleans<'a>(
    origin: Origin,
    values: impl Iterator<Item = Value<'a>>,
    bad_values: &mut Vec<BadValue>,
) -> ArrayRef {
    let parse = |_, text: &str| match origin {
        Origin::Given => parse_bool(text),
        Origin::Inferred => {
            parse_true_or_false(text).ok_or(ValueError::new("is neither true nor false"))
        }
    };
    let array: BooleanArray = values
        .enumerate()
        .map(|(row, value)| parse_or_record(row, value, bad_values, parse))
        .collect();
    Arc::new(array)
}

fn texts<'a>(values: impl ExactSizeIterator<Item = Value<'a>>) -> ArrayRef {
    let mut texts = StringViewBuilder::with_capacity(values.len());
    for value in values {
        texts.append_option(value.text());
    }
    Arc::new(texts.finish())
}

/// An array of text that `check` has passed, and perhaps rewritten.
fn checked_texts<'a>(
    values: impl Iterator<Item = Value<'a>>,
    bad_values: &mut Vec<BadValue>,
    check: impl Fn(Value<'a>, &'a str) -> Result<Cow<'a, str>, ValueError>,
) -> ArrayRef {
    let array: StringViewArray = values
        .enumerate()
        .map(|(row, value)| parse_or_record(row, value, bad_values, &check))
        .collect();
    Arc::new(array)
}

/// The UUID `text`, with hyphens and in lower case.
fn canonical_uuid(text: &str) -> Result<Cow<'_, str>, ValueError> {
    let uuid = parse_uuid(text)?;
    let is_canonical = text.len() == 36 && !text.bytes().any(|byte| byte.is_ascii_uppercase());
    Ok(if is_canonical {
        text.into()
    } else {
        uuid.to_string().into()
    })
}

/// Text in PostgreSQL's form `\x0aff` is decoded; any other stands for its own bytes.
fn binaries<'a>(values: impl ExactSizeIterator<Item = Value<'a>>) -> ArrayRef {
    let mut bytes = BinaryViewBuilder::with_capacity(values.len());
    for text in values.map(Value::text) {
        let decoded = text.and_then(|text| hex::decode(text.strip_prefix("\\x")?).ok());
        bytes.append_option(decoded.as_deref().or(text.map(str::as_bytes)));
    }
    Arc::new(bytes.finish())
}

/// Leaves the rarer types to Arrow's cast, which gives NULL for a value that it cannot read.
fn cast_by_arrow<'a>(
    data_type: &DataType,
    values: impl Iterator<Item = Value<'a>>,
    bad_values: &mut Vec<BadValue>,
) -> Result<ArrayRef> {
    let texts: StringViewArray = values
        .map(|value| {
            value
                .text()
                .filter(|text| !text.is_empty() || data_type.is_string())
        })
        .collect();
    let array = cast(&texts, data_type)?;
    for row in 0..array.len() {
        if array.is_null(row) && texts.is_valid(row) {
            let reason = ValueError::because(format!("is not of type {data_type}"));
            bad_values.push(BadValue::new(row, reason));
        }
    }
    Ok(array)
}
