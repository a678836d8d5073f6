//! The Gregorian calendar and the clock, over the whole range of dates and timestamps.
//!
//! Years are counted as astronomers do: year 0 is 1 BC.

pub(super) use crate::value::time::MICROS_PER_DAY;
use crate::value::time::days_from_civil;
use crate::{Error, Result};

pub(super) const MICROS_PER_SECOND: i64 = 1_000_000;
pub(super) const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub(super) const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;

/// The calendar repeats every 400 years, which are this many days.
pub(super) const DAYS_PER_CYCLE: i64 = 146_097;

/// The Julian day number of 1970-01-01. Day 0, in 4714 BC, is the earliest date.
pub(super) const JULIAN_1970: i64 = 2_440_588;

/// 2000-01-01, from which PostgreSQL counts. That shows where it rounds.
pub(super) const MICROS_AT_2000: i64 = 10_957 * MICROS_PER_DAY;

/// 5874897-12-31.
const LAST_DATE: i64 = 2_145_042_905;

pub(super) const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

pub(super) const DAY_NAMES: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
];

/// A day of the calendar.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Civil {
    pub(super) year: i64,
    pub(super) month: i64,
    pub(super) day: i64,
}

impl Civil {
    pub(super) fn new(year: i64, month: i64, day: i64) -> Self {
        Self { year, month, day }
    }

    /// The day that is `days` after 1970-01-01.
    #[inline]
    pub(super) fn of(days: i64) -> Self {
        // Counting from 1 March of year 0 puts each leap day at the end of its year.
        let days = days + 719_468;
        let cycle = days.div_euclid(DAYS_PER_CYCLE);
        let quarter_days = 4 * days.rem_euclid(DAYS_PER_CYCLE) as u32 + 3;
        let century = quarter_days / 146_097;
        let in_century = (quarter_days % 146_097) | 3;
        let in_year = in_century % 1461 / 4;
        let months_since_march = (5 * in_year + 2) / 153;
        let year = century * 100 + in_century / 1461 + u32::from(months_since_march >= 10);
        Self {
            year: cycle * 400 + i64::from(year),
            month: i64::from((months_since_march + 2) % 12 + 1),
            day: i64::from(in_year - (153 * months_since_march + 2) / 5 + 1),
        }
    }

    /// Days since 1970, if there is such a day.
    pub(super) fn days(self) -> Option<i64> {
        let year = i32::try_from(self.year).ok()?;
        let month = u8::try_from(self.month).ok()?;
        let day = u8::try_from(self.day).ok()?;
        days_from_civil(year.into(), month.into(), day.into()).map(i64::from)
    }

    /// The same day of a later month, or that month's last day if it is shorter.
    pub(super) fn plus_months(self, months: i64) -> Self {
        let months = self.year * 12 + self.month - 1 + months;
        let mut moved = Self::new(months.div_euclid(12), months.rem_euclid(12) + 1, self.day);
        moved.day = moved.day.min(moved.days_in_month());
        moved
    }

    pub(super) fn days_in_month(self) -> i64 {
        let is_leap = self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0);
        match self.month {
            2 => 28 + i64::from(is_leap),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }

    /// From 1 for 1 January.
    pub(super) fn day_of_year(self) -> i64 {
        let length = |month| Self { month, ..self }.days_in_month();
        (1..self.month).map(length).sum::<i64>() + self.day
    }
}

/// `year` as people count: 1 BC is -1, and there is no year 0.
pub(super) fn signed_year(year: i64) -> i64 {
    if year > 0 { year } else { year - 1 }
}

/// The year that people call `signed`, where a negative one is BC.
pub(super) fn from_signed_year(signed: i64) -> Option<i64> {
    (signed != 0).then_some(signed + i64::from(signed < 0))
}

/// The century or the millennium of `year`, for a `length` of 100 or 1000. It is negative BC.
pub(super) fn period_of(year: i64, length: i64) -> i64 {
    signed_year((year - 1).div_euclid(length) + 1)
}

/// From 0 for Sunday to 6.
pub(super) fn weekday(days: i64) -> i64 {
    (days + 4).rem_euclid(7)
}

/// From 1 for Monday to 7.
pub(super) fn iso_weekday(days: i64) -> i64 {
    (days + 3).rem_euclid(7) + 1
}

/// A week of ISO 8601, which belongs to the year of its Thursday.
#[derive(Debug, Clone, Copy)]
pub(super) struct IsoWeek {
    pub(super) year: i64,
    pub(super) week: i64,
}

impl IsoWeek {
    pub(super) fn of(days: i64) -> Self {
        let thursday = Civil::of(days + 4 - iso_weekday(days));
        Self {
            year: thursday.year,
            week: (thursday.day_of_year() - 1) / 7 + 1,
        }
    }

    /// Its first day, in days since 1970.
    pub(super) fn monday(self) -> Option<i64> {
        let in_first_week = Civil::new(self.year, 1, 4).days()?;
        Some(in_first_week + 1 - iso_weekday(in_first_week) + (self.week - 1) * 7)
    }
}

/// A length of time in the units of a clock. All have the sign of the whole.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Clock {
    pub(super) hour: i64,
    pub(super) minute: i64,
    pub(super) second: i64,
    pub(super) micro: i64,
}

impl Clock {
    pub(super) fn of(micros: i64) -> Self {
        Self {
            hour: micros / MICROS_PER_HOUR,
            minute: micros / MICROS_PER_MINUTE % 60,
            second: micros / MICROS_PER_SECOND % 60,
            micro: micros % MICROS_PER_SECOND,
        }
    }

    /// The whole length, if minutes and seconds are in range. A leap second is.
    pub(super) fn micros(self) -> Option<i64> {
        let is_valid = (0..60).contains(&self.minute)
            && (0..=60).contains(&self.second)
            && (0..=MICROS_PER_SECOND).contains(&self.micro);
        if !is_valid {
            return None;
        }
        let rest = self.minute * MICROS_PER_MINUTE + self.second * MICROS_PER_SECOND + self.micro;
        self.hour.checked_mul(MICROS_PER_HOUR)?.checked_add(rest)
    }

    /// Microseconds since midnight, if it is a time from 00:00 to 24:00.
    pub(super) fn time_of_day(self) -> Option<i64> {
        self.micros()
            .filter(|micros| self.hour >= 0 && *micros <= MICROS_PER_DAY)
    }
}

pub(super) fn is_finite_date(date: i32) -> bool {
    date != i32::MIN && date != i32::MAX
}

pub(super) fn is_finite(timestamp: i64) -> bool {
    timestamp != i64::MIN && timestamp != i64::MAX
}

/// The day of a finite timestamp, in days since 1970.
pub(super) fn day_of(timestamp: i64) -> i64 {
    timestamp.div_euclid(MICROS_PER_DAY)
}

/// The time of day of a finite timestamp.
pub(super) fn time_of(timestamp: i64) -> i64 {
    timestamp.rem_euclid(MICROS_PER_DAY)
}

/// `days` as a finite date.
#[inline]
pub(super) fn checked_date(days: i64) -> Result<i32> {
    if (-JULIAN_1970..=LAST_DATE).contains(&days) {
        return Ok(days as i32);
    }
    Err(Error::invalid("a date is out of range")
        .with_help("dates run from 4714 BC to the year 5874897"))
}

/// `micros` as a finite timestamp.
#[inline]
pub(super) fn checked_timestamp(micros: i128) -> Result<i64> {
    match i64::try_from(micros) {
        Ok(micros) if (-JULIAN_1970 * MICROS_PER_DAY..i64::MAX).contains(&micros) => Ok(micros),
        _ => Err(timestamp_out_of_range()),
    }
}

/// The timestamp that is `micros` after the start of the day `days`.
#[inline]
pub(super) fn timestamp_at(days: i64, micros: i64) -> Result<i64> {
    checked_timestamp(i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(micros))
}

/// The timestamp that is `micros` later. An infinity stays one.
#[inline]
pub(super) fn shifted(timestamp: i64, micros: i64) -> Result<i64> {
    if !is_finite(timestamp) {
        return Ok(timestamp);
    }
    checked_timestamp(i128::from(timestamp) + i128::from(micros))
}

/// The timestamp at which `date` starts. An infinity stays one.
#[inline]
pub(super) fn midnight(date: i32) -> Result<i64> {
    match date {
        i32::MIN => Ok(i64::MIN),
        i32::MAX => Ok(i64::MAX),
        _ => timestamp_at(date.into(), 0),
    }
}

/// The date of `timestamp`. An infinity stays one.
#[inline]
pub(super) fn date_of(timestamp: i64) -> i32 {
    match timestamp {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => day_of(timestamp) as i32,
    }
}

#[cold]
pub(super) fn timestamp_out_of_range() -> Error {
    Error::invalid("a timestamp is out of range")
        .with_help("timestamps run from 4714 BC to the year 294246")
}
