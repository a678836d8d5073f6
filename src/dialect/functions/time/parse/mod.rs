//! Dates, times and intervals from the text that SQL casts.
//!
//! This takes more than the file readers do: `3/4/2030` is 4 March, as it is to PostgreSQL.

mod datetime;
mod interval;
mod tokens;

use self::datetime::{Reading, Wanted};
pub(super) use self::interval::{IntervalFields, read_interval};
use super::calendar::{checked_date, midnight, timestamp_at};
use super::zone::Zone;
use crate::Result;
use crate::value::ValueError;
use crate::value::time::{MICROS_PER_DAY, ParsedDateTime, parse_time};

pub(super) fn read_date(text: &str) -> Result<i32> {
    match read(text, "a date")? {
        Reading::Infinite(date) => Ok(date),
        Reading::Finite { days, .. } => checked_date(days).map_err(|_| out_of_range(text)),
    }
}

/// Reads a timestamp. Unless `has_zone`, any zone in the text is ignored.
pub(super) fn read_timestamp(text: &str, has_zone: bool) -> Result<i64> {
    match read(text, "a timestamp")? {
        Reading::Infinite(date) => midnight(date),
        Reading::Finite { days, time, zone } => {
            let local = days.saturating_mul(MICROS_PER_DAY).saturating_add(time);
            let offset = match zone {
                Some(zone) if has_zone => zone.offset_of_local(local),
                _ => 0,
            };
            timestamp_at(days, time - offset).map_err(|_| out_of_range(text))
        }
    }
}

pub(super) fn read_time(text: &str) -> Result<i64> {
    // The quick way, for `10:30:00` with at most six decimals.
    if let [_, _, b':', _, _, b':', rest @ ..] = text.as_bytes()
        && rest.len() <= "00.000000".len()
        && let Ok(time) = parse_time(text)
    {
        return Ok(time);
    }
    match datetime::read(text, Wanted::Time) {
        Some(Reading::Finite { time, .. }) => Ok(time),
        _ => Err(ValueError::new("is not a time of day")
            .with_help("write it as in '14:30:00'")
            .error(text)),
    }
}

#[inline]
fn read(text: &str, what: &str) -> Result<Reading> {
    read_iso(text)
        .or_else(|| datetime::read(text, Wanted::Date))
        .ok_or_else(|| unreadable(text, what))
}

/// The quick way, for `2030-03-04` and `2030-03-04 10:30:00+01`. The file readers and PostgreSQL
/// agree on those, unless there is something to round.
#[inline]
fn read_iso(text: &str) -> Option<Reading> {
    let [b'1'..=b'9', _, _, _, b'-', _, _, b'-', _, _, rest @ ..] = text.as_bytes() else {
        return None;
    };
    if !matches!(rest, [] | [_, _, _, b':', _, _, b':', ..]) {
        return None;
    }
    let parsed = ParsedDateTime::parse(text).ok()?;
    (!parsed.is_rounded).then(|| Reading::Finite {
        days: parsed.days.into(),
        time: parsed.time.unwrap_or(0),
        zone: parsed
            .offset
            .map(|seconds| Zone::Fixed(i64::from(seconds) * 1_000_000)),
    })
}

#[cold]
fn unreadable(text: &str, what: &str) -> crate::Error {
    let lower = text.to_ascii_lowercase();
    let is_relative = ["now", "today", "tomorrow", "yesterday"]
        .iter()
        .any(|word| lower.split_whitespace().any(|own| own == *word));
    let help = if is_relative {
        "now, today, tomorrow and yesterday are read only alone and as literals; write \
         current_date + time '10:00'"
    } else {
        "write it as in '2030-03-04 14:30:00', or give its form: to_date(x, 'DD/MM/YYYY') or \
         to_timestamp(x, 'DD/MM/YYYY HH24:MI')"
    };
    ValueError::because(format!("is not {what}"))
        .with_help(help)
        .error(text)
}

#[cold]
fn out_of_range(text: &str) -> crate::Error {
    ValueError::OUT_OF_RANGE
        .with_help("dates run from 4714 BC to the year 5874897, and timestamps to the year 294246")
        .error(text)
}
