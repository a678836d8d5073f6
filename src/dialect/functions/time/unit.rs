//! The units of time, by all the names that SQL has for them.

use pramen_core::error::shown;

use super::calendar::{MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use crate::{Error, Result};

/// A unit of an interval, or a field of a date or a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    /// Only `extract` and `date_part` take this one and those after it.
    Nanosecond,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Julian,
    Epoch,
    /// The offset from UTC, or its hours or minutes.
    Offset,
}

/// Only this many letters of a name count.
const SIGNIFICANT_LETTERS: usize = 10;

impl Unit {
    /// Its length in microseconds, if it is an hour or less.
    pub(super) fn micros(self) -> Option<i64> {
        Some(match self {
            Self::Microsecond => 1,
            Self::Millisecond => 1000,
            Self::Second => MICROS_PER_SECOND,
            Self::Minute => MICROS_PER_MINUTE,
            Self::Hour => MICROS_PER_HOUR,
            _ => return None,
        })
    }

    /// Its length in months, if it is a month or more.
    pub(super) fn months(self) -> Option<i64> {
        Some(match self {
            Self::Month => 1,
            Self::Quarter => 3,
            Self::Year => 12,
            Self::Decade => 120,
            Self::Century => 1200,
            Self::Millennium => 12_000,
            _ => return None,
        })
    }

    /// The unit called `name`, which is in lower case.
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name.get(..SIGNIFICANT_LETTERS).unwrap_or(name) {
            "nanosecond" => Self::Nanosecond,
            "microsecon" | "us" | "usec" | "usecs" | "usecond" | "useconds" => Self::Microsecond,
            "millisecon" | "ms" | "msec" | "msecs" | "msecond" | "mseconds" => Self::Millisecond,
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Second,
            "minute" | "minutes" | "m" | "mm" | "min" | "mins" => Self::Minute,
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::Hour,
            "day" | "days" | "d" => Self::Day,
            "week" | "weeks" | "w" => Self::Week,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "quarter" | "quarters" | "qtr" => Self::Quarter,
            "year" | "years" | "y" | "yr" | "yrs" => Self::Year,
            "decade" | "decades" | "dec" | "decs" => Self::Decade,
            "century" | "centuries" | "c" | "cent" => Self::Century,
            "millennium" | "millennia" | "mil" | "mils" => Self::Millennium,
            "dow" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" => Self::DayOfYear,
            "isoyear" => Self::IsoYear,
            "julian" | "j" | "jd" => Self::Julian,
            "epoch" => Self::Epoch,
            "timezone" | "timezone_h" | "timezone_m" => Self::Offset,
            _ => return None,
        })
    }

    /// The unit that an argument names, in any letter case.
    pub(super) fn parse(name: &str) -> Result<Self> {
        Self::named(&name.to_ascii_lowercase()).ok_or_else(|| {
            Error::invalid(format!("{} is not a unit of time", shown(name)))
                .with_help("write one such as year, quarter, month, week, day, hour or second")
        })
    }
}

/// The error for the unit `name`, which does not apply to `what`.
pub(super) fn wrong_unit(name: &str, what: &str) -> Error {
    Error::invalid(format!("the unit {} does not apply to {what}", shown(name)))
        .with_help("use another unit, or cast the value to a type that has this one")
}
