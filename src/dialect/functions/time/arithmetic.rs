//! The operators `+`, `-`, `*` and `/` on dates, times and intervals, `age` and `justify_*`.

use datafusion::arrow::datatypes::IntervalMonthDayNano;

use super::arguments::{operands, whole_number};
use super::calendar::{
    Civil, MICROS_PER_DAY, checked_date, day_of, is_finite, is_finite_date, midnight, shifted,
    time_of,
};
use super::span::Span;
use crate::dialect::registry::kernel::{Bool, Date, Float8, Int4, Int8, Interval, Time, Timestamp};
use crate::dialect::registry::{Overload, Registry, Resolver, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    register_plus(registry);
    register_minus(registry);
    registry
        .operator("*")
        .add(scalar!(|value: Interval, factor: Float8| -> Interval {
            multiply(value, factor)?
        }))
        .add(scalar!(|factor: Float8, value: Interval| -> Interval {
            multiply(value, factor)?
        }));
    registry
        .operator("/")
        .add(scalar!(|value: Interval, divisor: Float8| -> Interval {
            divide(Span::of(value), divisor)?
        }));
    register_functions(registry);
}

fn register_plus(registry: &mut Registry) {
    let plus = registry.operator("+");
    for_both_timestamps!(Stamp => plus
        .add(scalar!(|start: Stamp, span: Interval| -> Stamp { Span::of(span).after(start)? })));
    plus.add(scalar!(|date: Date, span: Interval| -> Timestamp {
        Span::of(span).after(midnight(date)?)?
    }))
    .add(scalar!(|date: Date, days: Int4| -> Date {
        add_days(date, days.into())?
    }))
    .add(scalar!(|date: Date, time: Time| -> Timestamp {
        shifted(midnight(date)?, time)?
    }))
    .add(scalar!(|time: Time, span: Interval| -> Time {
        Span::of(span).after_time(time)
    }))
    .add(scalar!(|left: Interval, right: Interval| -> Interval {
        Span::of(left).plus(Span::of(right)).stored()?
    }))
    .add(scalar!(|date: Date, days: Int8| -> Date { add_days(date, days)? }).extension())
    .add(
        scalar!(|date: Date, days: Float8| -> Date { add_days(date, whole_number(days)?)? })
            .extension(),
    );

    let swapped = |params: [Type; 2]| {
        Overload::rewrite(params, |resolver, args| {
            let [left, right] = operands(args)?;
            resolver.call("+", [right, left])
        })
    };
    for right in [Type::Timestamptz, Type::Timestamp, Type::Date, Type::Time] {
        plus.add(swapped([Type::Interval, right]));
    }
    plus.add(swapped([Type::Int4, Type::Date]))
        .add(swapped([Type::Time, Type::Date]))
        .add(swapped([Type::Int8, Type::Date]).extension());
}

fn register_minus(registry: &mut Registry) {
    let minus = registry.operator("-");
    for_both_timestamps!(Stamp => minus
        .add(scalar!(|start: Stamp, span: Interval| -> Stamp {
            Span::of(span).negated().after(start)?
        }))
        .add(scalar!(|end: Stamp, start: Stamp| -> Interval { elapsed(end, start)? })));
    minus
        .add(scalar!(|date: Date, span: Interval| -> Timestamp {
            Span::of(span).negated().after(midnight(date)?)?
        }))
        .add(scalar!(|end: Date, start: Date| -> Int4 {
            days_between(end, start)?
        }))
        .add(scalar!(|date: Date, days: Int4| -> Date {
            add_days(date, -i64::from(days))?
        }))
        .add(scalar!(|end: Time, start: Time| -> Interval {
            Span::new(0, 0, end.saturating_sub(start)).stored()?
        }))
        .add(scalar!(|time: Time, span: Interval| -> Time {
            Span::of(span).negated().after_time(time)
        }))
        .add(scalar!(|left: Interval, right: Interval| -> Interval {
            Span::of(left).plus(Span::of(right).negated()).stored()?
        }))
        .add(scalar!(|span: Interval| -> Interval {
            Span::of(span).negated().stored()?
        }))
        .add(
            scalar!(|date: Date, days: Int8| -> Date { add_days(date, days.saturating_neg())? })
                .extension(),
        )
        .add(
            scalar!(|date: Date, days: Float8| -> Date { add_days(date, whole_number(-days)?)? })
                .extension(),
        );
}

fn register_functions(registry: &mut Registry) {
    let function = registry.function(
        "age",
        "The years, months, days and time from the second timestamp to the first, or from one to \
         today.",
    );
    for_both_timestamps!(Stamp => function.add(scalar!(|end: Stamp, start: Stamp| -> Interval {
        age(end, start)?.stored()?
    })));
    function
        .add(Overload::rewrite([Type::Timestamptz], age_today))
        .add(Overload::rewrite([Type::Timestamp], age_today));

    registry
        .function("justify_hours", "An interval with every 24 hours as a day.")
        .add(scalar!(|span: Interval| -> Interval {
            Span::of(span).with_hours_as_days().stored()?
        }));
    registry
        .function("justify_days", "An interval with every 30 days as a month.")
        .add(scalar!(|span: Interval| -> Interval {
            Span::of(span).with_days_as_months().stored()?
        }));
    registry
        .function(
            "justify_interval",
            "An interval with its hours as days, its days as months, and one sign.",
        )
        .add(scalar!(|span: Interval| -> Interval {
            Span::of_length(Span::of(span).length())
                .with_days_as_months()
                .stored()?
        }));

    let function = registry.function(
        "isfinite",
        "Whether a date or a timestamp is not an infinity.",
    );
    for_both_timestamps!(Stamp => function
        .add(scalar!(|value: Stamp| -> Bool { is_finite(value) })));
    function
        .add(scalar!(|date: Date| -> Bool { is_finite_date(date) }))
        .add(scalar!(|_span: Interval| -> Bool { true }));
}

#[inline]
fn add_days(date: i32, days: i64) -> Result<i32> {
    if !is_finite_date(date) {
        return Ok(date);
    }
    checked_date(days.saturating_add(date.into()))
}

#[inline]
fn days_between(end: i32, start: i32) -> Result<i32> {
    end.checked_sub(start)
        .filter(|_| is_finite_date(end) && is_finite_date(start))
        .ok_or_else(infinite_difference)
}

#[inline]
fn elapsed(end: i64, start: i64) -> Result<IntervalMonthDayNano> {
    if !is_finite(end) || !is_finite(start) {
        return Err(infinite_difference());
    }
    Span::of_length(i128::from(end) - i128::from(start)).stored()
}

#[cold]
fn infinite_difference() -> Error {
    Error::invalid("an infinite date or timestamp cannot be subtracted")
        .with_help("leave those values out with isfinite(x)")
}

fn multiply(value: IntervalMonthDayNano, factor: f64) -> Result<IntervalMonthDayNano> {
    Span::of(value).scaled(|part| part * factor)?.stored()
}

pub(super) fn divide(span: Span, divisor: f64) -> Result<IntervalMonthDayNano> {
    if divisor == 0.0 {
        return Err(
            Error::invalid("division by zero").with_help("divide by nullif(x, 0) to get NULL")
        );
    }
    span.scaled(|part| part / divisor)?.stored()
}

/// Subtracts field by field. A month that is borrowed has the length of the earlier one.
fn age(end: i64, start: i64) -> Result<Span> {
    if !is_finite(end) || !is_finite(start) {
        return Err(infinite_difference());
    }
    if end < start {
        return Ok(age(start, end)?.negated());
    }
    let last = Civil::of(day_of(end));
    let first = Civil::of(day_of(start));
    let mut span = Span::new(
        (last.year - first.year) * 12 + last.month - first.month,
        last.day - first.day,
        time_of(end) - time_of(start),
    );
    if span.micros < 0 {
        span = span.plus(Span::new(0, -1, MICROS_PER_DAY));
    }
    if span.days < 0 {
        span = span.plus(Span::new(-1, first.days_in_month(), 0));
    }
    Ok(span)
}

fn age_today(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    let [start] = operands(args)?;
    let today = resolver.cast(resolver.call("current_date", [])?, &start.ty)?;
    resolver.call("age", [today, start])
}
