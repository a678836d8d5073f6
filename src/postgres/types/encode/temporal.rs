//! The binary forms of dates, times, timestamps and intervals. The least and the greatest value of
//! a date or a timestamp stand for the infinities, and pass unchanged.

use std::ops::Range;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};

use super::scalar::{numbers, texts};
use super::wire::{Misfits, Wire};
use crate::Result;
use crate::postgres::types::pg_type::{EPOCH_DAYS, EPOCH_MICROS, PgType};
use crate::value::ValueError;
use crate::value::time::{
    HAS_TIME, MICROS_PER_DAY, ParsedDateTime, days_to_micros, nanos_to_micros, parse_time,
};

/// The days and the microseconds that the server takes, counted from 2000.
const DATES: Range<i32> = -2_451_545..2_145_031_949;
const TIMESTAMPS: Range<i64> = -211_813_488_000_000_000..9_223_371_331_200_000_000;

#[inline]
fn date(days: i32) -> Result<[u8; 4], ValueError> {
    let shifted = if matches!(days, i32::MIN | i32::MAX) {
        Some(days)
    } else {
        days.checked_sub(EPOCH_DAYS)
            .filter(|days| DATES.contains(days))
    };
    shifted
        .map(i32::to_be_bytes)
        .ok_or(ValueError::OUT_OF_RANGE)
}

#[inline]
fn timestamp(micros: i64) -> Result<[u8; 8], ValueError> {
    let shifted = if matches!(micros, i64::MIN | i64::MAX) {
        Some(micros)
    } else {
        micros
            .checked_sub(EPOCH_MICROS)
            .filter(|micros| TIMESTAMPS.contains(micros))
    };
    shifted
        .map(i64::to_be_bytes)
        .ok_or(ValueError::OUT_OF_RANGE)
}

/// The date of a timestamp that has no time of day.
fn date_of_midnight(micros: i64) -> Result<[u8; 4], ValueError> {
    match micros {
        i64::MIN => date(i32::MIN),
        i64::MAX => date(i32::MAX),
        _ if micros % MICROS_PER_DAY == 0 => date((micros / MICROS_PER_DAY) as i32),
        _ => Err(HAS_TIME.with_help("CAST it AS DATE in the query to drop the time")),
    }
}

fn time(micros: i64) -> Result<[u8; 8], ValueError> {
    (0..=MICROS_PER_DAY)
        .contains(&micros)
        .then(|| micros.to_be_bytes())
        .ok_or(ValueError::OUT_OF_RANGE)
}

fn interval(months: i32, days: i32, micros: i64) -> [u8; 16] {
    (u128::from(micros as u64) << 64 | u128::from(days as u32) << 32 | u128::from(months as u32))
        .to_be_bytes()
}

/// Brings the counts of `unit` in `array` to microseconds, and has `convert` give their binary
/// form.
fn from_micros<const N: usize>(
    array: &ArrayRef,
    unit: TimeUnit,
    misfits: &mut Misfits,
    convert: impl Fn(i64) -> Result<[u8; N], ValueError>,
) -> Result<Wire> {
    let narrow = if array.data_type().primitive_width() == Some(4) {
        &cast(array, &DataType::Int32)?
    } else {
        array
    };
    let counts = cast(narrow, &DataType::Int64)?;
    Ok(Wire::fixed(
        array,
        numbers::<Int64Type>(&counts),
        misfits,
        |count| {
            let micros = match unit {
                TimeUnit::Second => count.checked_mul(1_000_000),
                TimeUnit::Millisecond => count.checked_mul(1000),
                TimeUnit::Microsecond => Some(count),
                TimeUnit::Nanosecond => Some(nanos_to_micros(count)),
            };
            convert(micros.ok_or(ValueError::OUT_OF_RANGE)?)
        },
    ))
}

/// Converts `array` to the binary form of `pg_type`; `None` if the two types cannot go together.
/// The session's time zone is UTC, so a timestamp is the same count with a zone or without.
pub(super) fn convert(
    array: &ArrayRef,
    pg_type: &PgType,
    misfits: &mut Misfits,
) -> Result<Option<Wire>> {
    Ok(Some(match (array.data_type(), pg_type) {
        (DataType::Date32, PgType::Date) => {
            Wire::fixed(array, numbers::<Date32Type>(array), misfits, date)
        }
        (DataType::Date64, PgType::Date) => {
            from_micros(array, TimeUnit::Millisecond, misfits, date_of_midnight)?
        }
        (DataType::Timestamp(unit, _), PgType::Date) => {
            from_micros(array, *unit, misfits, date_of_midnight)?
        }
        (DataType::Utf8View, PgType::Date) => Wire::fixed(array, texts(array), misfits, |text| {
            date(ParsedDateTime::parse(text)?.date()?)
        }),

        (DataType::Date32, PgType::Timestamp { .. }) => {
            Wire::fixed(array, numbers::<Date32Type>(array), misfits, |days| {
                timestamp(days_to_micros(days)?)
            })
        }
        (DataType::Date64, PgType::Timestamp { .. }) => {
            from_micros(array, TimeUnit::Millisecond, misfits, timestamp)?
        }
        (DataType::Timestamp(unit, _), PgType::Timestamp { .. }) => {
            from_micros(array, *unit, misfits, timestamp)?
        }
        (DataType::Utf8View, PgType::Timestamp { has_zone }) => {
            Wire::fixed(array, texts(array), misfits, |text| {
                timestamp(ParsedDateTime::parse(text)?.timestamp(*has_zone)?)
            })
        }

        (DataType::Time32(unit) | DataType::Time64(unit), PgType::Time) => {
            from_micros(array, *unit, misfits, time)?
        }
        (DataType::Utf8View, PgType::Time) => {
            Wire::fixed(array, texts(array), misfits, |text| time(parse_time(text)?))
        }

        (DataType::Duration(unit), PgType::Interval) => {
            from_micros(array, *unit, misfits, |micros| Ok(interval(0, 0, micros)))?
        }
        (DataType::Interval(_), PgType::Interval) => {
            let spans = cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            Wire::fixed(
                array,
                numbers::<IntervalMonthDayNanoType>(&spans),
                misfits,
                |span| {
                    Ok(interval(
                        span.months,
                        span.days,
                        nanos_to_micros(span.nanoseconds),
                    ))
                },
            )
        }
        _ => return Ok(None),
    }))
}
