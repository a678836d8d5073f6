//! Dates, times and intervals as text.

use super::calendar::{Civil, Clock, date_of, is_finite, is_finite_date, signed_year, time_of};
use super::span::Span;

/// How a timestamp is laid out.
#[derive(Debug, Clone, Copy)]
pub(super) struct Style {
    /// Stands between the date and the time.
    separator: char,
    /// Follows the time.
    offset: &'static str,
}

impl Style {
    pub(super) const LOCAL: Self = Self {
        separator: ' ',
        offset: "",
    };
    pub(super) const UTC: Self = Self {
        separator: ' ',
        offset: "+00",
    };
    pub(super) const ISO_LOCAL: Self = Self {
        separator: 'T',
        offset: "",
    };
    pub(super) const ISO_UTC: Self = Self {
        separator: 'T',
        offset: "+00:00",
    };
}

/// Prints one value after another into the same buffer.
#[derive(Debug, Default)]
pub(super) struct Printer {
    text: String,
}

impl Printer {
    pub(super) fn date(&mut self, date: i32) -> &str {
        if !is_finite_date(date) {
            return infinity(date > 0);
        }
        let civil = Civil::of(date.into());
        self.text.clear();
        self.push_day(civil);
        self.push_era(civil);
        &self.text
    }

    pub(super) fn time(&mut self, time: i64) -> &str {
        self.text.clear();
        self.push_clock(time);
        &self.text
    }

    pub(super) fn timestamp(&mut self, timestamp: i64, style: Style) -> &str {
        if !is_finite(timestamp) {
            return infinity(timestamp > 0);
        }
        let civil = Civil::of(date_of(timestamp).into());
        self.text.clear();
        self.push_day(civil);
        self.text.push(style.separator);
        self.push_clock(time_of(timestamp));
        self.text.push_str(style.offset);
        self.push_era(civil);
        &self.text
    }

    /// As in `1 year 2 mons -3 days +04:05:06`: a part after a negative one always has a sign.
    pub(super) fn interval(&mut self, span: Span) -> &str {
        self.text.clear();
        let mut follows_negative = false;
        for (count, unit) in [
            (span.months / 12, " year"),
            (span.months % 12, " mon"),
            (span.days, " day"),
        ] {
            if count != 0 {
                self.start_part(count, follows_negative);
                push_padded(&mut self.text, count.abs(), 0);
                self.text.push_str(unit);
                if count != 1 {
                    self.text.push('s');
                }
                follows_negative = count < 0;
            }
        }
        if span.micros != 0 || self.text.is_empty() {
            self.start_part(span.micros, follows_negative);
            self.push_clock(span.micros.abs());
        }
        &self.text
    }

    fn start_part(&mut self, count: i64, follows_negative: bool) {
        if !self.text.is_empty() {
            self.text.push(' ');
        }
        if count < 0 {
            self.text.push('-');
        } else if follows_negative {
            self.text.push('+');
        }
    }

    fn push_day(&mut self, civil: Civil) {
        push_padded(&mut self.text, signed_year(civil.year).abs(), 4);
        for part in [civil.month, civil.day] {
            self.text.push('-');
            push_padded(&mut self.text, part, 2);
        }
    }

    fn push_era(&mut self, civil: Civil) {
        if civil.year <= 0 {
            self.text.push_str(" BC");
        }
    }

    fn push_clock(&mut self, micros: i64) {
        let clock = Clock::of(micros);
        push_padded(&mut self.text, clock.hour, 2);
        for part in [clock.minute, clock.second] {
            self.text.push(':');
            push_padded(&mut self.text, part, 2);
        }
        if clock.micro != 0 {
            self.text.push('.');
            push_padded(&mut self.text, clock.micro, 6);
            self.text.truncate(self.text.trim_end_matches('0').len());
        }
    }
}

fn infinity(is_positive: bool) -> &'static str {
    if is_positive { "infinity" } else { "-infinity" }
}

/// Appends `number`, with zeros after any sign to make `width` characters in all.
#[inline]
pub(super) fn push_padded(text: &mut String, number: i64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number.unsigned_abs());
    if number < 0 {
        text.push('-');
    }
    for _ in digits.len() + usize::from(number < 0)..width {
        text.push('0');
    }
    text.push_str(digits);
}
