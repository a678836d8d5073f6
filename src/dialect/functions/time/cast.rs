//! Casts among dates, times, timestamps, intervals and text, and their type modifiers.
//!
//! The session's zone is UTC, so a `timestamp` and a `timestamptz` convert without change.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, TimestampMicrosecondArray};

use super::arguments::operands;
use super::calendar::{
    MICROS_AT_2000, checked_date, checked_timestamp, date_of, is_finite, midnight, time_of,
};
use super::parse::{IntervalFields, read_date, read_interval, read_time, read_timestamp};
use super::print::{Printer, Style};
use super::span::Span;
use crate::dialect::registry::kernel::{
    Date, Decimal, Int4, Int8, Interval, Text, Time, Timestamp, Timestamptz, downcast,
};
use crate::dialect::registry::{Call, Overload, Param, Registry, Returns, scalar};
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    register_text(registry);
    register_conversions(registry);
    register_modifiers(registry);
    registry.sort_key(scalar!(|value: Interval| -> Decimal {
        Span::of(value).length()
    }));
}

fn register_text(registry: &mut Registry) {
    registry
        .cast(scalar!(|text: Text| -> Date { read_date(text)? }))
        .cast(scalar!(|text: Text| -> Time { read_time(text)? }))
        .cast(scalar!(|text: Text| -> Timestamp {
            read_timestamp(text, false)?
        }))
        .cast(scalar!(|text: Text| -> Timestamptz {
            read_timestamp(text, true)?
        }))
        .cast(scalar!(|text: Text| -> Interval {
            read_interval(text, IntervalFields::ALL)?.stored()?
        }));

    /// An overload that prints a `$marker`.
    macro_rules! printer {
        ($marker:ty, |$out:ident, $value:ident| $text:expr) => {
            scalar!($out = |_| Printer::default(), |$value: $marker| -> Text {
                $text
            })
        };
    }
    let date = printer!(Date, |out, value| out.date(value));
    let time = printer!(Time, |out, value| out.time(value));
    registry
        .cast(date.clone())
        .cast(time.clone())
        .cast(printer!(Timestamp, |out, value| out.timestamp(value, Style::LOCAL)))
        .cast(printer!(Timestamptz, |out, value| out.timestamp(value, Style::UTC)))
        .cast(printer!(Interval, |out, value| out.interval(Span::of(value))));
    registry
        .internal("iso_8601")
        .add(date)
        .add(time)
        .add(printer!(Timestamp, |out, value| out
            .timestamp(value, Style::ISO_LOCAL)))
        .add(printer!(Timestamptz, |out, value| out
            .timestamp(value, Style::ISO_UTC)));
}

fn register_conversions(registry: &mut Registry) {
    registry
        .cast(Overload::kernel(
            [Type::Timestamp],
            Returns::Is(Type::Timestamptz),
            relabel,
        ))
        .cast(Overload::kernel(
            [Type::Timestamptz],
            Returns::Is(Type::Timestamp),
            relabel,
        ))
        .cast(scalar!(|time: Time| -> Interval {
            Span::new(0, 0, time).stored()?
        }))
        .cast(scalar!(|value: Interval| -> Time {
            Span::of(value).after_time(0)
        }));
    for_both_timestamps!(Stamp => registry
    .cast(scalar!(|date: Date| -> Stamp { midnight(date)? }))
    .cast(scalar!(|value: Stamp| -> Date { date_of(value) }))
    .cast(scalar!(|value: Stamp| -> Option<Time> {
        is_finite(value).then(|| time_of(value))
    })));

    // PostgreSQL has no casts to and from integers. They count microseconds or days since 1970.
    for_both_timestamps!(Stamp => registry
        .cast(scalar!(|micros: Int8| -> Stamp { checked_timestamp(micros.into())? }))
        .cast(scalar!(|value: Stamp| -> Int8 { value })));
    registry
        .cast(scalar!(|days: Int4| -> Date { checked_date(days.into())? }))
        .cast(scalar!(|days: Int8| -> Date { checked_date(days)? }))
        .cast(scalar!(|date: Date| -> Int4 { date }))
        .cast(scalar!(|date: Date| -> Int8 { i64::from(date) }));

    registry
        .function("date", "The value cast to a date.")
        .add(Overload::rewrite([Param::Written], |resolver, args| {
            let [value] = operands(args)?;
            resolver.cast(value, &Type::Date)
        }));
}

/// The same timestamps, with or without a zone as the result has it.
fn relabel(call: &Call) -> Result<ArrayRef> {
    let values = call.column(0)?;
    let values: &TimestampMicrosecondArray = downcast(&values)?;
    Ok(Arc::new(
        values.clone().with_data_type(call.result.data_type()),
    ))
}

fn register_modifiers(registry: &mut Registry) {
    let fit_precision = registry.internal("fit_precision");
    for_both_timestamps!(Stamp => fit_precision.add(scalar!(|value: Stamp, digits: Int4| -> Stamp {
        round_timestamp(value, digits)?
    })));
    fit_precision
        .add(scalar!(|time: Time, digits: Int4| -> Time {
            round_micros(time.into(), digits) as i64
        }))
        .add(scalar!(|value: Interval, digits: Int4| -> Interval {
            let mut span = Span::of(value);
            span.micros = round_micros(span.micros.into(), digits) as i64;
            span.stored()?
        }));
    // The text of a literal whose type has the fields from `first` to `last`.
    let length = scalar!(|value: Interval| -> Int8 { exact_length(Span::of(value))? });
    registry.internal("interval_length").add(length);
    registry.internal("read_interval").add(scalar!(|text: Text,
                                                    first: Text,
                                                    last: Text|
     -> Interval {
        read_interval(text, IntervalFields::between(first, last)?)?.stored()?
    }));
}

/// `timestamp` with `digits` decimals in its seconds. A half goes away from the year 2000.
pub(super) fn round_timestamp(timestamp: i64, digits: i32) -> Result<i64> {
    if !is_finite(timestamp) {
        return Ok(timestamp);
    }
    let origin = i128::from(MICROS_AT_2000);
    checked_timestamp(origin + round_micros(i128::from(timestamp) - origin, digits))
}

/// `micros` with `digits` decimals in its seconds. A half goes away from zero.
fn round_micros(micros: i128, digits: i32) -> i128 {
    let step = 10_i128.pow(6 - digits.clamp(0, 6) as u32);
    micros.signum() * ((micros.abs() + step / 2) / step * step)
}

/// The microseconds in `span`, whose days count 24 hours each.
fn exact_length(span: Span) -> Result<i64> {
    let length = i64::try_from(span.length()).ok();
    length.filter(|_| span.months == 0).ok_or_else(|| {
        Error::invalid("Parquet cannot hold an interval of months or years")
            .with_help("cast it to text")
    })
}
