//! Reading a date and a time in any of PostgreSQL's forms.
//!
//! What a token means depends on its shape and on which fields are known already. No field may be
//! given twice. Where the order is in doubt, it is month, day, year.

use super::tokens::{self, Kind, Token, fraction_micros, integer, split_fraction};
use crate::dialect::functions::time::calendar::{
    Civil, Clock, DAY_NAMES, JULIAN_1970, MICROS_PER_DAY, MONTH_NAMES,
};
use crate::dialect::functions::time::zone::Zone;

/// What the text must have at least.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Date,
    Time,
}

/// What a text says.
#[derive(Debug)]
pub(super) enum Reading {
    /// One of the two infinite dates.
    Infinite(i32),
    Finite {
        /// Since 1970.
        days: i64,
        /// Microseconds since midnight.
        time: i64,
        zone: Option<Zone>,
    },
}

pub(super) fn read(text: &str, wanted: Wanted) -> Option<Reading> {
    let text = text.trim_ascii().to_ascii_lowercase();
    match (text.as_str(), wanted) {
        ("infinity", Wanted::Date) => return Some(Reading::Infinite(i32::MAX)),
        ("-infinity", Wanted::Date) => return Some(Reading::Infinite(i32::MIN)),
        ("epoch", Wanted::Date) => {
            return Some(Reading::Finite {
                days: 0,
                time: 0,
                zone: None,
            });
        }
        _ => {}
    }
    let tokens = tokens::split(&text, |word| Word::named(word).is_some())?;
    let mut fields = Fields::default();
    for (index, token) in tokens.iter().enumerate() {
        // Only a first token that something follows can be the date of a time.
        let may_be_date = index == 0 && starts_with_date(&tokens);
        fields.is_past_date = wanted == Wanted::Time && !may_be_date;
        fields.take(*token)?;
    }
    fields.finish(wanted)
}

fn starts_with_date(tokens: &[Token]) -> bool {
    match tokens {
        [first, second, ..] if first.kind == Kind::Joined => {
            second.kind == Kind::Clock
                || tokens.last().is_some_and(|last| last.kind == Kind::Joined)
        }
        _ => false,
    }
}

/// A word other than the name of a zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Word {
    Month(i64),
    /// It adds nothing: a day of the week, `at` or `on`.
    Filler,
    HalfOfDay {
        is_pm: bool,
    },
    Era {
        is_bc: bool,
    },
    Midnight,
    /// `T`, before a time.
    TimeLabel,
    /// `J`, before the number of a Julian day.
    JulianLabel,
}

impl Word {
    fn named(word: &str) -> Option<Self> {
        let is_short_for =
            |name: &&str| name.eq_ignore_ascii_case(word) || name[..3].eq_ignore_ascii_case(word);
        Some(match word {
            "t" => Self::TimeLabel,
            "j" | "jd" | "julian" => Self::JulianLabel,
            "am" | "pm" => Self::HalfOfDay {
                is_pm: word == "pm",
            },
            "ad" | "bc" => Self::Era {
                is_bc: word == "bc",
            },
            "allballs" => Self::Midnight,
            "sept" => Self::Month(9),
            "at" | "on" | "tues" | "weds" | "thur" | "thurs" => Self::Filler,
            _ if DAY_NAMES.iter().any(is_short_for) => Self::Filler,
            _ => Self::Month(MONTH_NAMES.iter().position(is_short_for)? as i64 + 1),
        })
    }
}

/// The fields that have been read so far.
#[derive(Debug, Default)]
struct Fields {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    julian_day: Option<i64>,
    clock: Option<Clock>,
    zone: Option<Zone>,
    is_pm: Option<bool>,
    is_bc: Option<bool>,
    /// The year has one or two digits, so it lacks its century.
    is_short_year: bool,
    has_month_name: bool,
    /// No more tokens can belong to the date.
    is_past_date: bool,
    /// The label that the next token follows.
    label: Option<Word>,
}

/// Sets a field that must not be set yet.
fn set<T>(field: &mut Option<T>, value: T) -> Option<()> {
    field.replace(value).is_none().then_some(())
}

impl Fields {
    fn has_month_and_day(&self) -> bool {
        (self.month.is_some() && self.day.is_some())
            || self.day_of_year.is_some()
            || self.julian_day.is_some()
    }

    fn has_whole_date(&self) -> bool {
        self.is_past_date
            || self.julian_day.is_some()
            || (self.year.is_some() && self.has_month_and_day())
    }

    fn has_no_date(&self) -> bool {
        !self.is_past_date
            && self
                .year
                .or(self.month)
                .or(self.day)
                .or(self.julian_day)
                .is_none()
    }

    fn take(&mut self, Token { kind, text }: Token) -> Option<()> {
        match (kind, self.label.take()) {
            (Kind::Number | Kind::Joined, Some(Word::JulianLabel)) => {
                let number = self.take_offset_at_end(text)?;
                self.take_julian_day(number)
            }
            (Kind::Number | Kind::Joined, Some(Word::TimeLabel)) => {
                let digits = self.take_offset_at_end(text)?;
                self.take_packed_time(digits)
            }
            (Kind::Clock, None | Some(Word::TimeLabel)) => {
                set(&mut self.clock, tokens::clock(text, false)?)
            }
            (_, Some(_)) => None,
            (Kind::Signed { is_negative }, None) => {
                let sign = if is_negative { '-' } else { '+' };
                set(&mut self.zone, Zone::iso_offset(&format!("{sign}{text}"))?)
            }
            (Kind::Joined, None) if !self.is_past_date && !self.has_month_and_day() => {
                self.take_joined_date(text)
            }
            (Kind::Joined, None) if text.starts_with(|c: char| c.is_ascii_digit()) => {
                let digits = self.take_offset_at_end(text)?;
                self.has_whole_date()
                    .then(|| self.take_packed_time(digits))?
            }
            (Kind::Joined, None) => set(&mut self.zone, Zone::named(text)?),
            (Kind::Number, None) => self.take_number(text),
            (Kind::Word, None) => self.take_word(text),
        }
    }

    /// Takes the `-08` of `103000-08`, if it is there, and gives the rest.
    fn take_offset_at_end<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        let Some(start) = text.find('-') else {
            return Some(text);
        };
        set(&mut self.zone, Zone::iso_offset(&text[start..])?)?;
        Some(&text[..start])
    }

    fn take_julian_day(&mut self, text: &str) -> Option<()> {
        let (day, fraction) = split_fraction(text)?;
        if let Some(fraction) = fraction {
            set(
                &mut self.clock,
                Clock::of((fraction * MICROS_PER_DAY as f64) as i64),
            )?;
        }
        self.has_no_date()
            .then(|| set(&mut self.julian_day, integer(day)?))?
    }

    fn take_word(&mut self, text: &str) -> Option<()> {
        let Some(word) = Word::named(text) else {
            return set(
                &mut self.zone,
                Zone::abbreviated(text).or_else(|| Zone::named(text))?,
            );
        };
        match word {
            Word::Month(month) => {
                // In `4 March`, the 4 was first taken for the month.
                if !self.has_month_name && self.day.is_none() {
                    self.day = self.month.take();
                }
                self.has_month_name = true;
                set(&mut self.month, month)
            }
            Word::Filler => Some(()),
            Word::HalfOfDay { is_pm } => set(&mut self.is_pm, is_pm),
            Word::Era { is_bc } => set(&mut self.is_bc, is_bc),
            Word::Midnight => {
                set(&mut self.zone, Zone::Fixed(0))?;
                set(&mut self.clock, Clock::default())
            }
            Word::TimeLabel | Word::JulianLabel => set(&mut self.label, word),
        }
    }

    fn take_number(&mut self, text: &str) -> Option<()> {
        if self.has_whole_date() {
            self.take_packed_time(text)
        } else if text.contains('.') && self.has_no_date() {
            self.take_joined_date(text)
        } else if text.contains('.') {
            self.take_packed_time(text)
        } else if text.len() >= 6 && self.has_no_date() {
            self.take_packed_date(text)
        } else if text.len() >= 6 && self.clock.is_none() {
            None
        } else {
            self.take_date_part(text, self.has_month_name)
        }
    }

    /// Takes `20300304` or `300304`.
    fn take_packed_date(&mut self, digits: &str) -> Option<()> {
        let packed = integer(digits)?;
        self.is_short_year = digits.len() == 6;
        self.year = Some(packed / 10_000);
        self.month = Some(packed / 100 % 100);
        set(&mut self.day, packed % 100)
    }

    /// Takes `1030`, `103000` or `103000.5`.
    fn take_packed_time(&mut self, text: &str) -> Option<()> {
        let (digits, fraction) = split_fraction(text)?;
        let packed = match digits.len() {
            4 => integer(digits)? * 100,
            6 => integer(digits)?,
            _ => return None,
        };
        let clock = Clock {
            hour: packed / 10_000,
            minute: packed / 100 % 100,
            second: packed % 100,
            micro: fraction_micros(fraction),
        };
        set(&mut self.clock, clock)
    }

    /// Takes `2030-03-04`, `3/4/30`, `4-mar-2030` or `2030.063`, which must complete the date.
    fn take_joined_date(&mut self, text: &str) -> Option<()> {
        let parts = text
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|part| !part.is_empty());
        let is_name = |part: &&str| part.starts_with(|c: char| c.is_ascii_alphabetic());
        let mut has_month_name = false;
        for name in parts.clone().filter(is_name) {
            let Word::Month(month) = Word::named(name)? else {
                return None;
            };
            set(&mut self.month, month)?;
            has_month_name = true;
        }
        for digits in parts.filter(|part| !is_name(part)) {
            self.take_date_part(digits, has_month_name)?;
        }
        self.has_whole_date().then_some(())
    }

    /// Takes the year, the month, the day or the day of the year: whichever comes next.
    fn take_date_part(&mut self, digits: &str, has_month_name: bool) -> Option<()> {
        let number = integer(digits)?;
        let is_long = digits.len() > 2;
        let is_year = match (self.year, self.month, self.day) {
            _ if self.has_whole_date() => return None,
            (Some(_), None, None) if digits.len() == 3 && (1..=366).contains(&number) => {
                return set(&mut self.day_of_year, number);
            }
            (None, None, None) => is_long,
            (None, Some(_), None) => is_long && has_month_name,
            (None, Some(_), Some(_)) => true,
            _ => false,
        };
        if is_year {
            self.is_short_year = !is_long;
            set(&mut self.year, number)
        } else if self.month.is_none() {
            set(&mut self.month, number)
        } else {
            set(&mut self.day, number)
        }
    }

    fn finish(mut self, wanted: Wanted) -> Option<Reading> {
        self.is_past_date = false;
        let days = match wanted {
            Wanted::Time if self.has_no_date() => 0,
            _ => self.days()?,
        };
        let mut clock = match wanted {
            Wanted::Time => self.clock?,
            Wanted::Date => self.clock.unwrap_or_default(),
        };
        if let Some(is_pm) = self.is_pm {
            clock.hour = (clock.hour <= 12).then_some(clock.hour % 12 + 12 * i64::from(is_pm))?;
        }
        let time = clock.time_of_day()?;
        self.label.is_none().then_some(Reading::Finite {
            days,
            time,
            zone: self.zone,
        })
    }

    /// The date, in days since 1970.
    fn days(&self) -> Option<i64> {
        if let Some(julian_day) = self.julian_day {
            return self
                .year
                .or(self.month)
                .is_none()
                .then_some(julian_day - JULIAN_1970);
        }
        let year = match self.year? {
            year @ 1.. if self.is_bc == Some(true) => 1 - year,
            _ if self.is_bc == Some(true) => return None,
            year @ ..70 if self.is_short_year => year + 2000,
            year if self.is_short_year => year + 1900,
            0 => return None,
            year => year,
        };
        match (self.day_of_year, self.month) {
            (Some(day), None) => Some(Civil::new(year, 1, 1).days()? + day - 1),
            (None, Some(month)) => Civil::new(year, month, self.day?).days(),
            _ => None,
        }
    }
}
