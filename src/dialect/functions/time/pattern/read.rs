//! Reading a date and a time by one of PostgreSQL's patterns.
//!
//! It is as forgiving as PostgreSQL: spaces around a field are skipped, any separator matches any
//! other, and the text may end before the pattern does, or go on after it.

use super::scanner::{Number, Scanner};
use super::template::{Field, Item, Keyword, ROMAN_MONTHS, Template};
use crate::Result;
use crate::dialect::functions::time::calendar::{
    Civil, Clock, DAY_NAMES, IsoWeek, JULIAN_1970, MICROS_PER_MINUTE, MICROS_PER_SECOND,
    MONTH_NAMES, timestamp_at,
};
use crate::dialect::functions::time::cast::round_timestamp;
use crate::value::ValueError;

/// What a text says.
pub(super) struct Reading {
    /// The date as it is written, in days since 1970.
    pub(super) days: i64,
    /// Microseconds from the start of that day in UTC.
    time: i64,
    /// How many decimals the seconds are rounded to.
    precision: u8,
}

impl Reading {
    pub(super) fn instant(&self) -> Result<i64> {
        let instant = timestamp_at(self.days, self.time)?;
        match self.precision {
            0 => Ok(instant),
            digits => round_timestamp(instant, digits.into()),
        }
    }
}

pub(super) fn read(template: &Template, text: &str) -> Result<Reading> {
    let misfit = |detail: String, help| {
        let why = format!("does not fit the pattern '{}': {detail}", template.text);
        ValueError::because(why).with_help(help).error(text)
    };
    let mut scanner = Scanner::new(text);
    let mut fields = Fields::default();
    for (index, item) in template.items.iter().enumerate() {
        if scanner.rest.is_empty() {
            break;
        }
        let starts_exact = matches!(item, Item::Keyword(own) if own.field == Field::Exact);
        if !starts_exact && (index == 0 || matches!(item, Item::Keyword(_))) {
            scanner.skip_spaces();
        }
        match item {
            Item::Separator(_) => scanner.pass_separator(),
            Item::Literal(_) => scanner.pass_literal(),
            Item::Keyword(keyword) if matches!(keyword.field, Field::ZoneName | Field::Offset) => {
                let detail = format!("{} cannot be read", keyword.name);
                return Err(misfit(
                    detail,
                    "read an offset with TZH:TZM, or cast the text to timestamptz",
                ));
            }
            Item::Keyword(keyword) => {
                let is_delimited = is_delimited(keyword, template.items.get(index + 1));
                if fields.take(&mut scanner, keyword, is_delimited).is_none() {
                    let detail = format!(
                        "its {} is not valid, or is at odds with another field",
                        keyword.name
                    );
                    return Err(misfit(
                        detail,
                        "check the order and the width of the pattern's fields",
                    ));
                }
                scanner.surplus = 0;
                scanner.skip_spaces();
            }
        }
    }
    fields.finish().ok_or_else(|| {
        let help = "check the order of the fields; MI is minutes, and HH24 the hour from 0 to 23";
        misfit("there is no such date or time".to_owned(), help)
    })
}

/// Whether a number ends where its digits do. If another follows at once, it has a fixed width.
fn is_delimited(keyword: &Keyword, next: Option<&Item>) -> bool {
    use Field::*;
    let next_is_number = match next {
        Some(Item::Keyword(next)) => !matches!(
            next.field,
            HalfOfDay { .. }
                | Era { .. }
                | MonthName { .. }
                | DayName { .. }
                | RomanMonth
                | ZoneName
                | Offset
                | OffsetHours
                | Exact
        ),
        Some(Item::Literal(character)) => character.is_ascii_digit(),
        _ => false,
    };
    keyword.is_unpadded || keyword.ordinal.is_some() || !next_is_number
}

/// The fields that have been read. As in PostgreSQL, zero means that one has not.
#[derive(Debug, Default)]
struct Fields {
    year: i64,
    /// The pattern gives at most two digits of the year.
    is_short_year: bool,
    century: i64,
    bc: i64,
    month: i64,
    week: i64,
    week_of_month: i64,
    day: i64,
    /// From 1 for Sunday.
    day_of_week: i64,
    day_of_year: i64,
    julian: i64,
    hour: i64,
    pm: i64,
    has_12_hours: bool,
    minute: i64,
    second: i64,
    second_of_day: i64,
    milli: i64,
    micro: i64,
    precision: u8,
    is_west: bool,
    offset_hours: i64,
    offset_minutes: i64,
    /// Whether the date is by ISO 8601's weeks, once a field has shown that.
    is_iso: Option<bool>,
}

impl Fields {
    fn take(&mut self, scanner: &mut Scanner, keyword: &Keyword, is_delimited: bool) -> Option<()> {
        self.note_calendar(keyword.field)?;
        let width = |digits: usize| (!is_delimited).then_some(digits);
        let mut number = |digits| Some(scanner.number(width(digits))?.value);
        let cut =
            |is_short: bool| move |name: &'static str| if is_short { &name[..3] } else { name };
        let (field, value) = match keyword.field {
            Field::Hour12 | Field::Hour24 => {
                self.has_12_hours |= keyword.field == Field::Hour12;
                (&mut self.hour, number(2)?)
            }
            Field::Minute => (&mut self.minute, number(2)?),
            Field::Second => (&mut self.second, number(2)?),
            Field::SecondOfDay => (&mut self.second_of_day, number(keyword.name.len())?),
            Field::Fraction(3) => (&mut self.milli, decimals(scanner.number(width(3))?, 3)),
            Field::Fraction(digits) => (
                &mut self.micro,
                decimals(scanner.number(width(digits.into()))?, 6),
            ),
            Field::RoundedFraction(digits) => {
                self.precision = digits;
                (
                    &mut self.micro,
                    decimals(scanner.number(width(digits.into()))?, 6),
                )
            }
            Field::HalfOfDay { has_dots } => {
                self.has_12_hours = true;
                (
                    &mut self.pm,
                    scanner.word(if has_dots {
                        ["a.m.", "p.m."]
                    } else {
                        ["am", "pm"]
                    })?,
                )
            }
            Field::Era { has_dots } => (
                &mut self.bc,
                scanner.word(if has_dots {
                    ["a.d.", "b.c."]
                } else {
                    ["ad", "bc"]
                })?,
            ),
            Field::Year(digits) | Field::IsoYear(digits) => {
                self.is_short_year = digits <= 2;
                let year = scanner.number(width(digits.into()))?;
                let is_whole = digits == 4 || year.length >= 4;
                (
                    &mut self.year,
                    if is_whole {
                        year.value
                    } else {
                        nearest_to_2020(year.value)
                    },
                )
            }
            Field::YearWithComma => {
                self.is_short_year = false;
                let thousands = scanner.number(None)?.value;
                scanner.word([","])?;
                (
                    &mut self.year,
                    thousands * 1000 + scanner.number(Some(3))?.value,
                )
            }
            Field::Century => (&mut self.century, number(2)?),
            // A quarter does not say which of its days is meant.
            Field::Quarter => (&mut 0, number(1)?),
            Field::Month => (&mut self.month, number(2)?),
            Field::MonthName { is_short } => (
                &mut self.month,
                scanner.word(MONTH_NAMES.map(cut(is_short)))? + 1,
            ),
            Field::RomanMonth => (&mut self.month, scanner.word(ROMAN_MONTHS)? + 1),
            Field::WeekOfYear | Field::IsoWeek => (&mut self.week, number(2)?),
            Field::WeekOfMonth => (&mut self.week_of_month, number(1)?),
            Field::Day => (&mut self.day, number(2)?),
            Field::DayName { is_short } => (
                &mut self.day_of_week,
                scanner.word(DAY_NAMES.map(cut(is_short)))? + 1,
            ),
            Field::DayOfWeek => (&mut self.day_of_week, number(1)?),
            Field::IsoDayOfWeek => (
                &mut self.day_of_week,
                number(1).filter(|day| *day >= 0)?.min(7) % 7 + 1,
            ),
            Field::DayOfYear | Field::IsoDayOfYear => (&mut self.day_of_year, number(3)?),
            Field::Julian => (&mut self.julian, number(1)?),
            Field::OffsetHours => {
                self.is_west = scanner.sign();
                (&mut self.offset_hours, scanner.number(width(2))?.value)
            }
            Field::OffsetMinutes => (&mut self.offset_minutes, number(2)?),
            Field::Exact => {
                scanner.is_exact = true;
                return Some(());
            }
            Field::ZoneName | Field::Offset => return None,
        };
        if keyword.ordinal.is_some() && has_ordinal(keyword.field) {
            scanner.skip_char();
            scanner.skip_char();
        }
        let earlier = std::mem::replace(field, value);
        (earlier == 0 || earlier == value).then_some(())
    }

    /// Fails if the fields of ISO 8601's weeks are mixed with those of months.
    fn note_calendar(&mut self, field: Field) -> Option<()> {
        use Field::*;
        let is_iso = match field {
            IsoYear(_) | IsoWeek | IsoDayOfWeek | IsoDayOfYear => true,
            Year(_)
            | YearWithComma
            | Month
            | MonthName { .. }
            | RomanMonth
            | WeekOfYear
            | WeekOfMonth
            | Day
            | DayOfWeek
            | DayOfYear => false,
            _ => return Some(()),
        };
        (*self.is_iso.get_or_insert(is_iso) == is_iso).then_some(())
    }

    fn finish(&self) -> Option<Reading> {
        if !(0..=15).contains(&self.offset_hours) || !(0..60).contains(&self.offset_minutes) {
            return None;
        }
        let offset = (self.offset_hours * 60 + self.offset_minutes) * MICROS_PER_MINUTE;
        Some(Reading {
            days: self.date()?.days()?,
            time: self.time()? + if self.is_west { offset } else { -offset },
            precision: self.precision,
        })
    }

    fn time(&self) -> Option<i64> {
        let of_day = Clock::of(self.second_of_day * MICROS_PER_SECOND);
        let mut clock = Clock {
            hour: given_or(self.hour, of_day.hour),
            minute: given_or(self.minute, of_day.minute),
            second: given_or(self.second, of_day.second),
            micro: self.milli * 1000 + self.micro,
        };
        if self.has_12_hours {
            clock.hour = (1..=12)
                .contains(&clock.hour)
                .then_some(clock.hour % 12 + 12 * self.pm)?;
        }
        let is_valid = clock.hour < 24 && clock.second < 60 && clock.micro < MICROS_PER_SECOND;
        clock.time_of_day().filter(|_| is_valid)
    }

    /// The year, where 1 BC is 0. That is also the year if none is given.
    fn year(&self) -> Option<i64> {
        if self.century == 0 || (self.year != 0 && !self.is_short_year) {
            let signed = if self.bc == 1 { -self.year } else { self.year };
            return Some(signed + i64::from(signed < 0));
        }
        // A century runs from its year 1 to its year 100.
        let in_century = if self.year == 0 {
            1
        } else {
            given_or(self.year % 100, 100)
        };
        (self.century > 0 && self.bc == 0).then_some((self.century - 1) * 100 + in_century)
    }

    /// The fields that come later here overrule those before them.
    fn date(&self) -> Option<Civil> {
        let is_iso = self.is_iso == Some(true);
        let mut date = Civil::new(self.year()?, 1, 1);
        let mut day_of_year = self.day_of_year;
        if self.julian != 0 {
            date = Civil::of((self.julian > 0).then_some(self.julian - JULIAN_1970)?);
        }
        if self.week != 0 && is_iso {
            let monday = IsoWeek {
                year: date.year,
                week: self.week,
            }
            .monday()?;
            date = Civil::of(monday + (given_or(self.day_of_week, 2) + 5) % 7);
        } else if self.week != 0 {
            day_of_year = (self.week - 1) * 7 + 1;
        }
        date.month = given_or(self.month, date.month);
        date.day = match self.week_of_month {
            0 => given_or(self.day, date.day),
            week => (week - 1) * 7 + 1,
        };
        if day_of_year == 0 || (date.month > 1 && date.day > 1) {
            return Some(date);
        }
        if date.year == 0 && self.bc == 0 {
            return None;
        }
        if is_iso {
            let first = IsoWeek {
                year: date.year,
                week: 1,
            }
            .monday()?;
            return Some(Civil::of(first + day_of_year - 1));
        }
        let counted = Civil::of(Civil::new(date.year, 1, 1).days()? + day_of_year - 1);
        let month = if date.month > 1 {
            date.month
        } else {
            counted.month
        };
        let day = if date.day > 1 { date.day } else { counted.day };
        (counted.year == date.year).then_some(Civil::new(date.year, month, day))
    }
}

/// Whether `TH` after `field` stands for two letters of the text.
fn has_ordinal(field: Field) -> bool {
    use Field::*;
    !matches!(
        field,
        HalfOfDay { .. }
            | Era { .. }
            | MonthName { .. }
            | DayName { .. }
            | RomanMonth
            | OffsetHours
            | OffsetMinutes
    )
}

fn given_or(field: i64, default: i64) -> i64 {
    if field == 0 { default } else { field }
}

/// The digits after a point, as a count of units with `places` decimals.
fn decimals(number: Number, places: usize) -> i64 {
    number.value * 10_i64.pow(places.saturating_sub(number.length) as u32)
}

/// The year that ends in `digits` and is nearest to 2020.
fn nearest_to_2020(digits: i64) -> i64 {
    match digits {
        ..70 | 100..520 => digits + 2000,
        70..100 => digits + 1900,
        _ => digits + 1000,
    }
}
