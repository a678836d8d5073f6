//! Rounding down: `date_trunc` to a unit, and `date_bin` to a multiple of any interval.

use super::cache::Cache;
use super::calendar::{
    Civil, MICROS_PER_DAY, checked_timestamp, day_of, is_finite, iso_weekday, midnight, shifted,
    timestamp_at, timestamp_out_of_range,
};
use super::span::Span;
use super::unit::{Unit, wrong_unit};
use super::zone::Zone;
use crate::dialect::registry::kernel::{Date, Interval, Text, Time, Timestamp, Timestamptz};
use crate::dialect::registry::{Function, Registry, scalar};
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    add_date_trunc(registry.function(
        "date_trunc",
        "The start of the year, month, day or other unit that a value is in, perhaps in a zone.",
    ));
    add_date_trunc(registry.function("datetrunc", "The same as `date_trunc`."));

    let date_bin = registry.function(
        "date_bin",
        "The start of the bin that a timestamp is in, given the bins' length and one's start.",
    );
    for_both_timestamps!(Stamp => date_bin
        .add(scalar!(|stride: Interval, value: Stamp, origin: Stamp| -> Stamp {
            bin(Span::of(stride), value, origin)?
        }))
        .add(scalar!(|stride: Interval, value: Stamp| -> Stamp {
            bin(Span::of(stride), value, 0)?
        }).extension()));
    date_bin
        .add(
            scalar!(|stride: Interval, date: Date| -> Timestamp {
                bin(Span::of(stride), midnight(date)?, 0)?
            })
            .extension(),
        )
        .add(
            scalar!(|stride: Interval, time: Time| -> Time {
                bin_time(Span::of(stride), time, 0)?
            })
            .extension(),
        )
        .add(
            scalar!(|stride: Interval, time: Time, origin: Time| -> Time {
                bin_time(Span::of(stride), time, origin)?
            })
            .extension(),
        );
}

fn add_date_trunc(function: &mut Function) {
    for_both_timestamps!(Stamp => function.add(
        scalar!(units = |_| Cache::new(timestamp_unit), |unit: Text, value: Stamp| -> Stamp {
            truncate(value, *units.get(unit)?)?
        })
    ));
    function
        .add(scalar!(
            units = |_| Cache::new(Unit::parse),
            |unit: Text, span: Interval| -> Interval {
                let span = truncate_interval(Span::of(span), *units.get(unit)?);
                span.ok_or_else(|| wrong_unit(unit, "an interval"))?
                    .stored()?
            }
        ))
        .add(scalar!(
            caches = |_| (
                Cache::new(timestamp_unit),
                Cache::new(|name| Ok(Zone::parse(name)?.with_summer_time()))
            ),
            |unit: Text, instant: Timestamptz, zone: Text| -> Timestamptz {
                let (units, zones) = &mut caches;
                truncate_in_zone(instant, *units.get(unit)?, zones.get(zone)?)?
            }
        ));
}

/// What a timestamp is rounded down to a multiple of.
#[derive(Debug, Clone, Copy)]
enum Step {
    Micros(i64),
    Day,
    Week,
    /// The periods start in January of `first_year`.
    Months {
        count: i64,
        first_year: i64,
    },
}

fn timestamp_unit(name: &str) -> Result<Step> {
    let unit = Unit::parse(name)?;
    Ok(match unit {
        Unit::Day => Step::Day,
        Unit::Week => Step::Week,
        _ if let Some(micros) = unit.micros() => Step::Micros(micros),
        _ => Step::Months {
            count: unit
                .months()
                .ok_or_else(|| wrong_unit(name, "date_trunc"))?,
            // The 21st century starts in 2001, but the 2020s start in 2020.
            first_year: i64::from(matches!(unit, Unit::Century | Unit::Millennium)),
        },
    })
}

#[inline]
fn truncate(timestamp: i64, step: Step) -> Result<i64> {
    if !is_finite(timestamp) {
        return Ok(timestamp);
    }
    let days = day_of(timestamp);
    let first_day = match step {
        Step::Micros(micros) => return shifted(timestamp, -timestamp.rem_euclid(micros)),
        Step::Day => days,
        Step::Week => days + 1 - iso_weekday(days),
        Step::Months { count: 1, .. } => days + 1 - Civil::of(days).day,
        Step::Months { count, first_year } => {
            let civil = Civil::of(days);
            let excess = ((civil.year - first_year) * 12 + civil.month - 1).rem_euclid(count);
            let first = Civil { day: 1, ..civil }.plus_months(-excess);
            first.days().ok_or_else(timestamp_out_of_range)?
        }
    };
    timestamp_at(first_day, 0)
}

/// A day starts at the zone's midnight, whatever the offset was then. An hour keeps its offset.
fn truncate_in_zone(instant: i64, step: Step, zone: &Zone) -> Result<i64> {
    let offset = zone.offset_at(instant);
    let local = truncate(shifted(instant, offset)?, step)?;
    match step {
        Step::Micros(_) => shifted(local, -offset),
        _ => zone.instant_of(local),
    }
}

/// `span` without its fields below `unit`.
fn truncate_interval(span: Span, unit: Unit) -> Option<Span> {
    Some(match unit {
        Unit::Day => Span { micros: 0, ..span },
        _ if let Some(step) = unit.micros() => Span {
            micros: span.micros - span.micros % step,
            ..span
        },
        _ => Span::new(span.months - span.months % unit.months()?, 0, 0),
    })
}

/// The latest timestamp up to `value` that is a whole number of strides from `origin`.
#[inline]
fn bin(stride: Span, value: i64, origin: i64) -> Result<i64> {
    if !is_finite(value) {
        return Ok(value);
    }
    let length = i64::try_from(stride.length())
        .ok()
        .filter(|length| *length > 0);
    let distance = value.checked_sub(origin).filter(|_| is_finite(origin));
    match (length, distance) {
        (_, None) => Err(Error::invalid("the origin of date_bin is out of range")
            .with_help("give one near the values, such as timestamp '2000-01-01'")),
        (Some(length), Some(distance)) if stride.months == 0 => {
            checked_timestamp(i128::from(value) - i128::from(distance.rem_euclid(length)))
        }
        (Some(_), _) if stride.days == 0 && stride.micros == 0 => {
            bin_months(stride.months, value, origin)
        }
        _ => Err(bad_stride()),
    }
}

/// [`bin`] for a stride of months, which PostgreSQL does not take.
fn bin_months(stride: i64, value: i64, origin: i64) -> Result<i64> {
    let last = Civil::of(day_of(value));
    let first = Civil::of(day_of(origin));
    let months = (last.year - first.year) * 12 + last.month - first.month;
    let months = months - months.rem_euclid(stride);
    match Span::new(months, 0, 0).after(origin)? {
        start if start <= value => Ok(start),
        _ => Span::new(months - stride, 0, 0).after(origin),
    }
}

fn bin_time(stride: Span, time: i64, origin: i64) -> Result<i64> {
    if stride.months != 0 {
        return Err(bad_stride());
    }
    Ok(bin(stride, time, origin)?.rem_euclid(MICROS_PER_DAY))
}

#[cold]
fn bad_stride() -> Error {
    Error::invalid("the stride of date_bin is not positive, or mixes months with other units")
        .with_help("give one such as interval '15 minutes' or interval '3 months'")
}
