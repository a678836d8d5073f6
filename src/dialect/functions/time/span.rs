//! An interval as it is computed with: months, days and microseconds, which do not convert exactly.

use datafusion::arrow::datatypes::IntervalMonthDayNano;

use super::calendar::{
    Civil, MICROS_PER_DAY, MICROS_PER_SECOND, day_of, is_finite, shifted, time_of, timestamp_at,
    timestamp_out_of_range,
};
use crate::value::time::nanos_to_micros;
use crate::{Error, Result};

/// Where months must be compared with days, each has this many.
pub(super) const DAYS_PER_MONTH: i64 = 30;

/// An interval. Its parts have room to spare, so sums of a few stored ones cannot overflow;
/// [`Self::stored`] checks their range.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) months: i64,
    pub(super) days: i64,
    pub(super) micros: i64,
}

impl Span {
    pub(super) fn new(months: i64, days: i64, micros: i64) -> Self {
        Self {
            months,
            days,
            micros,
        }
    }

    #[inline]
    pub(super) fn of(stored: IntervalMonthDayNano) -> Self {
        let micros = nanos_to_micros(stored.nanoseconds);
        Self::new(stored.months.into(), stored.days.into(), micros)
    }

    /// The interval as Arrow holds it.
    #[inline]
    pub(super) fn stored(self) -> Result<IntervalMonthDayNano> {
        let months = i32::try_from(self.months);
        let days = i32::try_from(self.days);
        match (months, days, self.micros.checked_mul(1000)) {
            (Ok(months), Ok(days), Some(nanos)) => {
                Ok(IntervalMonthDayNano::new(months, days, nanos))
            }
            _ => Err(interval_out_of_range()),
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self::new(
            self.months + other.months,
            self.days + other.days,
            self.micros + other.micros,
        )
    }

    pub(super) fn negated(self) -> Self {
        Self::new(
            self.months.saturating_neg(),
            self.days.saturating_neg(),
            self.micros.saturating_neg(),
        )
    }

    /// Its length in microseconds, by which intervals are compared.
    pub(super) fn length(self) -> i128 {
        let days = self.months * DAYS_PER_MONTH + self.days;
        i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(self.micros)
    }

    /// Applies `scale` to each part. A fraction of a month becomes days, and one of a day time.
    pub(super) fn scaled(self, scale: impl Fn(f64) -> f64) -> Result<Self> {
        const SECONDS_PER_DAY: f64 = 86_400.0;
        let to_six_places = |number: f64| (number * 1e6).round_ties_even() / 1e6;
        let months = scale(self.months as f64);
        let days = scale(self.days as f64);
        let spilled_days = to_six_places(months.fract() * DAYS_PER_MONTH as f64);
        let day_fraction = days.fract() + spilled_days - spilled_days.trunc();
        let seconds = to_six_places(day_fraction * SECONDS_PER_DAY);
        let carried_days = (seconds / SECONDS_PER_DAY).trunc();
        let seconds = seconds - carried_days * SECONDS_PER_DAY;
        let micros = scale(self.micros as f64) + seconds * MICROS_PER_SECOND as f64;
        Ok(Self::new(
            whole(months.trunc())?,
            whole(days.trunc() + carried_days + spilled_days.trunc())?,
            whole(micros.round_ties_even())?,
        ))
    }

    /// With every 24 hours as a day, and one sign for the days and the time.
    pub(super) fn with_hours_as_days(self) -> Self {
        Self {
            months: self.months,
            ..Self::of_length(Self { months: 0, ..self }.length())
        }
    }

    /// With every 30 days as a month, and one sign for the months and the days.
    pub(super) fn with_days_as_months(self) -> Self {
        let days = self.months * DAYS_PER_MONTH + self.days;
        Self::new(days / DAYS_PER_MONTH, days % DAYS_PER_MONTH, self.micros)
    }

    /// The days and the time that `micros` make.
    pub(super) fn of_length(micros: i128) -> Self {
        let day = i128::from(MICROS_PER_DAY);
        Self::new(0, (micros / day) as i64, (micros % day) as i64)
    }

    /// The timestamp that is this long after `start`: first the months, then the days and the time.
    #[inline]
    pub(super) fn after(self, start: i64) -> Result<i64> {
        if !is_finite(start) || (self.months == 0 && self.days == 0) {
            return shifted(start, self.micros);
        }
        let mut days = day_of(start);
        if self.months != 0 {
            let moved = Civil::of(days).plus_months(self.months);
            days = moved.days().ok_or_else(timestamp_out_of_range)?;
        }
        timestamp_at(days + self.days, time_of(start) + self.micros)
    }

    /// The time of day that is this long after `time`, around the clock.
    pub(super) fn after_time(self, time: i64) -> i64 {
        time_of(time_of(time) + self.micros)
    }
}

/// A float without a fraction, as a part of an interval.
pub(super) fn whole(number: f64) -> Result<i64> {
    if number.abs() < 1e18 {
        Ok(number as i64)
    } else {
        Err(interval_out_of_range())
    }
}

#[cold]
pub(super) fn interval_out_of_range() -> Error {
    Error::invalid("an interval is out of range").with_help(
        "its hours, minutes and seconds may come to 292 years; give a longer time in days or \
         months",
    )
}
