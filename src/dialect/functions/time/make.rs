//! Building dates, times, timestamps and intervals from their fields.

use pramen_core::error::shown;

use super::arguments::whole_number;
use super::cache::Cache;
use super::calendar::{
    Civil, Clock, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, checked_date,
    from_signed_year, midnight, shifted, timestamp_at,
};
use super::span::{Span, whole};
use super::zone::Zone;
use crate::dialect::registry::kernel::{
    Date, Float8, Int4, Interval, Text, Time, Timestamp, Timestamptz,
};
use crate::dialect::registry::{Registry, scalar};
use crate::{Error, Result};

/// The names of the parameters of `make_timestamptz`. `make_timestamp` lacks the last.
const TIMESTAMP_FIELDS: &[&str] = &["year", "month", "mday", "hour", "min", "sec", "timezone"];

pub(super) fn register(registry: &mut Registry) {
    registry
        .function(
            "make_date",
            "The date of a year, a month and a day. A negative year is BC.",
        )
        .add(
            scalar!(|year: Int4, month: Int4, day: Int4| -> Date {
                checked_date(days(year.into(), month.into(), day.into())?)?
            })
            .named(&["year", "month", "day"]),
        )
        .add(
            scalar!(|year: Float8, month: Float8, day: Float8| -> Date {
                checked_date(days(
                    whole_number(year)?,
                    whole_number(month)?,
                    whole_number(day)?,
                )?)?
            })
            .extension(),
        );
    registry
        .function(
            "make_time",
            "The time of day of an hour, a minute and seconds.",
        )
        .add(
            scalar!(|hour: Int4, minute: Int4, seconds: Float8| -> Time {
                time(hour.into(), minute.into(), seconds)?
            })
            .named(&["hour", "min", "sec"]),
        )
        .add(
            scalar!(|hour: Float8, minute: Float8, seconds: Float8| -> Time {
                time(whole_number(hour)?, whole_number(minute)?, seconds)?
            })
            .extension(),
        );

    registry
        .function(
            "make_timestamp",
            "The timestamp of a year, a month, a day, an hour, a minute and seconds.",
        )
        .add(
            scalar!(|year: Int4,
                     month: Int4,
                     day: Int4,
                     hour: Int4,
                     min: Int4,
                     sec: Float8|
             -> Timestamp { timestamp([year, month, day, hour, min], sec)? })
            .named(&TIMESTAMP_FIELDS[..6]),
        );
    registry
        .function(
            "make_timestamptz",
            "The same as `make_timestamp`, as an instant in UTC or in a given zone.",
        )
        .add(
            scalar!(|year: Int4,
                     month: Int4,
                     day: Int4,
                     hour: Int4,
                     min: Int4,
                     sec: Float8|
             -> Timestamptz { timestamp([year, month, day, hour, min], sec)? })
            .named(&TIMESTAMP_FIELDS[..6]),
        )
        .add(
            scalar!(
                zones = |_| Cache::new(offset_or_zone),
                |year: Int4,
                 month: Int4,
                 day: Int4,
                 hour: Int4,
                 minute: Int4,
                 seconds: Float8,
                 zone: Text|
                 -> Timestamptz {
                    zones
                        .get(zone)?
                        .instant_of(timestamp([year, month, day, hour, minute], seconds)?)?
                }
            )
            .named(TIMESTAMP_FIELDS),
        );
    registry
        .function(
            "timestamptz",
            "The instant of a date and a time of day in UTC.",
        )
        .add(scalar!(|date: Date, time: Time| -> Timestamptz {
            shifted(midnight(date)?, time)?
        }));

    registry
        .function(
            "make_interval",
            "An interval of `years`, `months`, `weeks`, `days`, `hours`, `mins` and `secs`.",
        )
        .add(
            scalar!(|years: Int4,
                     months: Int4,
                     weeks: Int4,
                     days: Int4,
                     hours: Int4,
                     minutes: Int4,
                     seconds: Float8|
             -> Interval {
                let span = Span::new(
                    i64::from(years) * 12 + i64::from(months),
                    i64::from(weeks) * 7 + i64::from(days),
                    i64::from(hours) * MICROS_PER_HOUR
                        + i64::from(minutes) * MICROS_PER_MINUTE
                        + whole(micros(seconds))?,
                );
                span.stored()?
            })
            .named(&["years", "months", "weeks", "days", "hours", "mins", "secs"])
            .with_defaults(&["0"; 7]),
        );
}

fn micros(seconds: f64) -> f64 {
    (seconds * MICROS_PER_SECOND as f64).round_ties_even()
}

/// Days since 1970.
fn days(year: i64, month: i64, day: i64) -> Result<i64> {
    let days = from_signed_year(year).and_then(|year| Civil::new(year, month, day).days());
    days.ok_or_else(|| {
        Error::invalid(format!(
            "there is no date with year {year}, month {month} and day {day}"
        ))
        .with_help("to count on from a date, add days or an interval to it")
    })
}

fn time(hour: i64, minute: i64, seconds: f64) -> Result<i64> {
    let micros = micros(seconds);
    let clock = Clock {
        hour,
        minute,
        second: micros as i64 / MICROS_PER_SECOND,
        micro: micros as i64 % MICROS_PER_SECOND,
    };
    let time = clock
        .time_of_day()
        .filter(|_| (0.0..=MICROS_PER_MINUTE as f64).contains(&micros));
    time.ok_or_else(|| {
        Error::invalid(format!(
            "there is no time with hour {hour}, minute {minute} and second {seconds}"
        ))
        .with_help("for a length of time, use make_interval")
    })
}

fn timestamp(fields: [i32; 5], seconds: f64) -> Result<i64> {
    let [year, month, day, hour, minute] = fields.map(i64::from);
    timestamp_at(days(year, month, day)?, time(hour, minute, seconds)?)
}

/// Here, unlike after `AT TIME ZONE`, `+2` is east of Greenwich.
fn offset_or_zone(name: &str) -> Result<Zone> {
    if !name.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-') {
        return Zone::parse(name);
    }
    Zone::iso_offset(name).ok_or_else(|| {
        Error::invalid(format!("{} is not an offset from UTC", shown(name)))
            .with_help("write it with a sign, as in '+02:00'")
    })
}
