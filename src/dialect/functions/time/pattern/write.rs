//! Laying out a timestamp or an interval by one of PostgreSQL's patterns.

use super::template::{Case, Field, Item, Keyword, ROMAN_MONTHS, Template};
use crate::dialect::functions::time::calendar::{
    Civil, Clock, DAY_NAMES, IsoWeek, JULIAN_1970, MONTH_NAMES, day_of, iso_weekday, period_of,
    signed_year, time_of, weekday,
};
use crate::dialect::functions::time::print::push_padded;
use crate::dialect::functions::time::span::Span;
use crate::{Error, Result};

/// The width of `September` and of `Wednesday`.
const NAME_WIDTH: usize = 9;

/// What `to_char` is given.
#[derive(Debug, Clone, Copy)]
pub(super) enum Subject {
    Timestamp { micros: i64, has_zone: bool },
    Time(i64),
    Interval(Span),
}

pub(super) fn write(template: &Template, subject: Subject, out: &mut String) -> Result<()> {
    let parts = Parts::of(subject);
    for item in &template.items {
        let keyword = match item {
            Item::Keyword(keyword) => keyword,
            Item::Separator(character) | Item::Literal(character) => {
                out.push(*character);
                continue;
            }
        };
        let piece = parts.piece(keyword).ok_or_else(|| {
            Error::invalid(format!(
                "an interval or a time has no field {}",
                keyword.name
            ))
            .with_help("use YYYY, MM, DD, HH24, MI and SS, and put other text in double quotes")
        })?;
        piece.write(keyword, out);
    }
    Ok(())
}

/// The value of one keyword, and the width that it fills unless the keyword has `FM`.
enum Piece {
    Number(i64, usize),
    /// A number that always fills its width.
    Digits(i64, usize),
    /// A year with a comma before its last three digits.
    Thousands(i64),
    Word(&'static str, usize),
}

impl Piece {
    /// A number of `digits` digits beside its sign.
    fn signed(number: i64, digits: usize) -> Self {
        Self::Number(number, digits + usize::from(number < 0))
    }

    fn write(self, keyword: &Keyword, out: &mut String) {
        let start = out.len();
        match self {
            Self::Number(number, _) if keyword.is_unpadded => push_padded(out, number, 0),
            Self::Number(number, width) | Self::Digits(number, width) => {
                push_padded(out, number, width)
            }
            Self::Thousands(year) => {
                push_padded(out, year / 1000, 0);
                out.push(',');
                push_padded(out, year % 1000, 3);
            }
            Self::Word(word, width) => {
                push_in_case(out, word, keyword.case);
                if !keyword.is_unpadded {
                    out.extend(std::iter::repeat_n(' ', width.saturating_sub(word.len())));
                }
                return;
            }
        }
        if let Some(case) = keyword.ordinal {
            let suffix = match out.as_bytes()[start..] {
                [.., b'1', _] => "th",
                [.., b'1'] => "st",
                [.., b'2'] => "nd",
                [.., b'3'] => "rd",
                _ => "th",
            };
            push_in_case(out, suffix, case);
        }
    }
}

fn push_in_case(out: &mut String, word: &str, case: Case) {
    let start = out.len();
    out.push_str(word);
    match case {
        Case::Upper => out[start..].make_ascii_uppercase(),
        Case::Lower => out[start..].make_ascii_lowercase(),
        Case::Capitalized => {}
    }
}

/// A subject, taken apart.
struct Parts {
    /// For an interval, its years, months and days.
    civil: Civil,
    clock: Clock,
    /// Days since 1970. An interval has none.
    days: Option<i64>,
    has_zone: bool,
}

impl Parts {
    fn of(subject: Subject) -> Self {
        match subject {
            Subject::Timestamp { micros, has_zone } => Self {
                civil: Civil::of(day_of(micros)),
                clock: Clock::of(time_of(micros)),
                days: Some(day_of(micros)),
                has_zone,
            },
            Subject::Time(micros) => Self::of(Subject::Interval(Span::new(0, 0, micros))),
            Subject::Interval(span) => Self {
                civil: Civil::new(span.months / 12, span.months % 12, span.days),
                clock: Clock::of(span.micros),
                days: None,
                has_zone: false,
            },
        }
    }

    /// The value of `keyword`, unless only a timestamp has one and this is an interval.
    fn piece(&self, keyword: &Keyword) -> Option<Piece> {
        let Clock {
            hour,
            minute,
            second,
            micro,
        } = self.clock;
        let Civil { year, month, day } = self.civil;
        let name = |name: &'static str, is_short| match is_short {
            true => Piece::Word(&name[..3], 0),
            false if keyword.is_translated => Piece::Word(name, 0),
            false => Piece::Word(name, NAME_WIDTH),
        };
        Some(match keyword.field {
            Field::Hour12 if hour % 12 == 0 => Piece::Number(12, 2 + usize::from(hour < 0)),
            Field::Hour12 => Piece::signed(hour % 12, 2),
            Field::Hour24 => Piece::signed(hour, 2),
            Field::Minute => Piece::signed(minute, 2),
            Field::Second => Piece::signed(second, 2),
            Field::Fraction(digits) | Field::RoundedFraction(digits) => {
                Piece::Digits(micro / 10_i64.pow(6 - u32::from(digits)), digits.into())
            }
            Field::SecondOfDay => Piece::Number((hour * 60 + minute) * 60 + second, 0),
            Field::HalfOfDay { has_dots } => {
                let words = if has_dots {
                    ["A.M.", "P.M."]
                } else {
                    ["AM", "PM"]
                };
                Piece::Word(words[usize::from(hour % 24 >= 12)], 0)
            }
            Field::Era { has_dots } => {
                let words = if has_dots {
                    ["A.D.", "B.C."]
                } else {
                    ["AD", "BC"]
                };
                self.days
                    .map(|_| Piece::Word(words[usize::from(year <= 0)], 0))?
            }
            Field::Year(digits) => last_digits(self.shown_year(year), digits),
            Field::IsoYear(digits) => {
                last_digits(self.shown_year(IsoWeek::of(self.days?).year), digits)
            }
            Field::YearWithComma => Piece::Thousands(self.shown_year(year)),
            Field::Century if self.days.is_none() => Piece::signed(year / 100, 2),
            Field::Century => Piece::signed(period_of(year, 100), 2),
            Field::Quarter if month == 0 => Piece::Word("", 0),
            Field::Quarter => Piece::Number((month - 1) / 3 + 1, 0),
            Field::Month => Piece::signed(month, 2),
            Field::MonthName { is_short } => self
                .days
                .map(|_| name(MONTH_NAMES[month as usize - 1], is_short))?,
            Field::RomanMonth => self.roman_month(),
            Field::WeekOfYear => Piece::Number((self.day_of_year()? - 1) / 7 + 1, 2),
            Field::WeekOfMonth => Piece::Number((day - 1) / 7 + 1, 0),
            Field::IsoWeek => Piece::Number(IsoWeek::of(self.days?).week, 2),
            Field::Day => Piece::Number(day, 2),
            Field::DayName { is_short } => name(DAY_NAMES[weekday(self.days?) as usize], is_short),
            Field::DayOfWeek => Piece::Number(weekday(self.days?) + 1, 0),
            Field::IsoDayOfWeek => Piece::Number(iso_weekday(self.days?), 0),
            Field::DayOfYear => Piece::Number(self.day_of_year()?, 3),
            Field::IsoDayOfYear => Piece::Number(
                (IsoWeek::of(self.days?).week - 1) * 7 + iso_weekday(self.days?),
                3,
            ),
            Field::Julian => Piece::Number(self.days? + JULIAN_1970, 0),
            Field::ZoneName => self
                .days
                .map(|_| Piece::Word(if self.has_zone { "UTC" } else { "" }, 0))?,
            Field::Offset if keyword.is_unpadded => self.days.map(|_| Piece::Word("+0", 0))?,
            Field::Offset | Field::OffsetHours => self.days.map(|_| Piece::Word("+00", 0))?,
            Field::OffsetMinutes => self.days.map(|_| Piece::Word("00", 0))?,
            Field::Exact => Piece::Word("", 0),
        })
    }

    /// A year BC is shown without a sign.
    fn shown_year(&self, year: i64) -> i64 {
        match self.days {
            Some(_) => signed_year(year).abs(),
            None => year,
        }
    }

    fn day_of_year(&self) -> Option<i64> {
        self.days.map(|_| self.civil.day_of_year())
    }

    /// The months of a negative interval count back from December.
    fn roman_month(&self) -> Piece {
        let month = match (self.civil.month, self.civil.year) {
            (0, 0) => return Piece::Word("", 0),
            (0, 1..) => 12,
            (0, _) => 1,
            (month @ ..0, _) => 13 + month,
            (month, _) => month,
        };
        Piece::Word(ROMAN_MONTHS[month as usize - 1], "VIII".len())
    }
}

/// The last `digits` digits of `year`, or all of them for four.
fn last_digits(year: i64, digits: u8) -> Piece {
    let width = usize::from(digits) + usize::from(year < 0);
    match digits {
        4 => Piece::Number(year, width),
        1 => Piece::Number(year % 10, 0),
        _ => Piece::Number(year % 10_i64.pow(digits.into()), width),
    }
}
