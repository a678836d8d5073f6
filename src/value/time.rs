//! Dates and times. Only forms that can mean one thing are read without a format.
//!
//! The largest and smallest numbers stand for PostgreSQL's `infinity` and `-infinity`.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{NaiveDate, NaiveTime, Timelike};

use super::ValueError;

pub(crate) const MICROS_PER_DAY: i64 = 86_400_000_000;
const NOT_A_DATE: ValueError = ValueError::new("is not a date");
const NOT_A_TIME: ValueError = ValueError::new("is not a time of day");
pub(crate) const HAS_TIME: ValueError =
    ValueError::new("has a time of day, which a date cannot hold");

/// A date, perhaps with a time and an offset from UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ParsedDateTime {
    /// Days since 1970.
    pub(crate) days: i32,
    /// Microseconds since midnight.
    pub(crate) time: Option<i64>,
    /// Seconds east of UTC.
    pub(crate) offset: Option<i32>,
    /// Whether digits finer than a microsecond were rounded off.
    pub(crate) is_rounded: bool,
}

/// Takes from `min` to `max` digits off the front of `text`.
fn take_number(text: &mut &str, min: usize, max: usize) -> Option<u32> {
    let count = text
        .bytes()
        .take(max)
        .take_while(u8::is_ascii_digit)
        .count();
    let value = text
        .bytes()
        .take(count)
        .fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
    *text = text.get(count..)?;
    (count >= min).then_some(value)
}

/// Takes `word`, in any letter case, off the front of `text`. Returns whether it was there.
fn take_word(text: &mut &str, word: &str) -> bool {
    let rest = text
        .split_at_checked(word.len())
        .filter(|(start, _)| start.eq_ignore_ascii_case(word));
    if let Some((_, rest)) = rest {
        *text = rest;
    }
    rest.is_some()
}

/// Days since 1970 in the proleptic Gregorian calendar, for years beyond chrono's too.
#[inline]
pub(crate) fn days_from_civil(year: i64, month: u32, day: u32) -> Option<i32> {
    const DAYS_BEFORE_MONTH: [u32; 13] =
        [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    const DAYS_BEFORE_1970: i64 = 719_528;
    // The calendar repeats every 400 years, which are 146,097 days.
    let cycles = year.div_euclid(400);
    let year = year.rem_euclid(400) as u32;
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year == 0);
    let before = |month: u32| {
        Some(
            DAYS_BEFORE_MONTH.get(month.checked_sub(1)? as usize)?
                + u32::from(is_leap && month > 2),
        )
    };
    let start = before(month)?;
    let end = before(month + 1)?;
    let leap_days = year.div_ceil(4) - year.div_ceil(100) + year.div_ceil(400);
    let in_cycle =
        year * 365 + leap_days + start + day.checked_sub(1).filter(|day| *day < end - start)?;
    i32::try_from(cycles * 146_097 + i64::from(in_cycle) - DAYS_BEFORE_1970).ok()
}

/// Takes `2030-03-04`, `2030/3/4` or `20300304` off the front of `text`, as days since 1970.
fn take_year_first(text: &mut &str, is_bc: bool) -> Option<i32> {
    let sign = if take_word(text, "-") { -1 } else { 1 };
    take_word(text, "+");
    let is_compact = text.bytes().take_while(u8::is_ascii_digit).count() == 8;
    let year = i64::from(take_number(text, 4, if is_compact { 4 } else { 7 })?) * sign;
    let separator = if is_compact {
        ""
    } else {
        ["-", "/", "."]
            .into_iter()
            .find(|separator| text.starts_with(separator))?
    };
    let mut part = || take_word(text, separator).then(|| take_number(text, 1, 2))?;
    days_from_civil(if is_bc { 1 - year } else { year }, part()?, part()?)
}

/// Takes `4 March 2030`, `04-Mar-2030` or `March 4, 2030` off the front of `text`, as days since
/// 1970.
fn take_month_by_name(text: &mut &str) -> Option<i32> {
    let (date, rest) = ["%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"]
        .into_iter()
        .find_map(|format| NaiveDate::parse_and_remainder(text, format).ok())?;
    *text = rest;
    // A year of two digits could be in any century.
    (chrono::Datelike::year(&date) >= 1000).then(|| date.to_epoch_days())
}

/// Takes `9:05`, `09:05:07.25` or `9:05 PM` off the front of `text`. Returns the microseconds since
/// midnight, and whether finer digits were rounded off.
fn take_time_of_day(text: &mut &str) -> Option<(i64, bool)> {
    let mut hour = take_number(text, 1, 2)?;
    let minute = take_word(text, ":").then(|| take_number(text, 2, 2))??;
    let second = if take_word(text, ":") {
        take_number(text, 2, 2)?
    } else {
        0
    };
    let mut nanos = 0;
    if take_word(text, ".") {
        let before = text.len();
        nanos = take_number(text, 1, 9)? * 10_u32.pow(9 - (before - text.len()) as u32);
        *text = text.trim_start_matches(|c: char| c.is_ascii_digit());
    }
    let mut rest = text.trim_start();
    let is_pm = take_word(&mut rest, "pm");
    if is_pm || take_word(&mut rest, "am") {
        if !(1..=12).contains(&hour) {
            return None;
        }
        hour = hour % 12 + if is_pm { 12 } else { 0 };
        *text = rest;
    }
    let micros =
        i64::from((hour * 60 + minute) * 60 + second) * 1_000_000 + nanos_to_micros(nanos.into());
    (minute < 60 && second <= 60 && micros <= MICROS_PER_DAY).then_some((micros, nanos % 1000 != 0))
}

/// The nearest microsecond. A half goes to the even one, as in PostgreSQL.
pub(crate) fn nanos_to_micros(nanos: i64) -> i64 {
    let micros = nanos.div_euclid(1000);
    let rest = nanos.rem_euclid(1000);
    micros + i64::from(rest > 500 || (rest == 500 && micros % 2 != 0))
}

/// Reads `Z`, `UTC`, `GMT`, `+05`, `-0330` or `+05:45:00`, as seconds east of UTC.
fn parse_offset(mut text: &str) -> Option<i32> {
    if ["z", "utc", "gmt"]
        .iter()
        .any(|name| name.eq_ignore_ascii_case(text))
    {
        return Some(0);
    }
    let text = &mut text;
    let sign = if take_word(text, "-") {
        -1
    } else {
        take_word(text, "+").then_some(1)?
    };
    let mut seconds = take_number(text, 1, 2).filter(|hours| *hours < 16)? * 3600;
    for unit in [60, 1] {
        if !text.is_empty() {
            take_word(text, ":");
            seconds += take_number(text, 2, 2).filter(|count| *count < 60)? * unit;
        }
    }
    text.is_empty().then_some(sign * seconds as i32)
}

/// Why `text` is not a date that can be read without a format, and which option would help.
fn unknown_form(text: &str) -> ValueError {
    let is_day_or_month = |part: &str| part.len() <= 2 && part.parse::<u8>().is_ok();
    let parts: Vec<&str> = text.splitn(3, ['/', '.', '-']).collect();
    match parts[..] {
        [first, second, _] if is_day_or_month(first) && is_day_or_month(second) => {
            ValueError::new("has its day or its month first, and no format says which").with_help(
                "give one in the source's options, such as date_format '%d/%m/%Y' or \
                 timestamp_format '%m/%d/%Y %H:%M'",
            )
        }
        _ => ValueError::new("is not a date or timestamp in a known form").with_help(
            "give its form in the source's option date_format or timestamp_format, such as \
             '%d.%m.%Y'",
        ),
    }
}

impl ParsedDateTime {
    const fn day(days: i32) -> Self {
        Self {
            days,
            time: None,
            offset: None,
            is_rounded: false,
        }
    }

    /// Reads a date or a timestamp in any form that can mean only one thing.
    #[inline]
    pub(crate) fn parse(text: &str) -> Result<Self, ValueError> {
        // The quick way, for `2030-03-04`.
        if let [a, b, c, d, b'-', e, f, b'-', g, h] = *text.as_bytes() {
            let digits = [a, b, c, d, e, f, g, h].map(|digit| u32::from(digit.wrapping_sub(b'0')));
            let [a, b, c, d, e, f, g, h] = digits;
            if digits.iter().all(|digit| *digit < 10) {
                let days = days_from_civil(
                    (((a * 10 + b) * 10 + c) * 10 + d).into(),
                    e * 10 + f,
                    g * 10 + h,
                );
                return days.map(Self::day).ok_or(NOT_A_DATE);
            }
        }
        Self::parse_slowly(text)
    }

    fn parse_slowly(text: &str) -> Result<Self, ValueError> {
        let text = text.trim();
        Self::parse_any(text).ok_or_else(|| unknown_form(text))
    }

    /// Reads all of `whole`, which has no spaces around it.
    fn parse_any(whole: &str) -> Option<Self> {
        if let Some((_, days)) = [("infinity", i32::MAX), ("-infinity", i32::MIN)]
            .into_iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(whole))
        {
            return Some(Self::day(days));
        }
        let start = whole.strip_suffix(" BC").unwrap_or(whole);
        let mut text = start;
        let days = take_year_first(&mut text, start.len() < whole.len()).or_else(|| {
            text = whole;
            take_month_by_name(&mut text)
        })?;
        if text.is_empty() {
            return Some(Self::day(days));
        }
        text = text.strip_prefix(['T', 't', ' '])?.trim_start();
        let (time, is_rounded) = take_time_of_day(&mut text)?;
        let offset = if text.is_empty() {
            None
        } else {
            Some(parse_offset(text.trim_start())?)
        };
        Some(Self {
            days,
            time: Some(time),
            offset,
            is_rounded,
        })
    }

    /// Reads `text` by a `strftime` format.
    pub(crate) fn parse_by(text: &str, format: &str) -> Result<Self, ValueError> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text.trim(), StrftimeItems::new(format))
            .ok()
            .and_then(|()| Self::from_parsed(&parsed))
            .ok_or_else(|| ValueError::because(format!("does not fit the format '{format}'")))
    }

    /// The moment that the fields of a format make, if they are enough for one.
    fn from_parsed(parsed: &Parsed) -> Option<Self> {
        // `%s` gives seconds since 1970, in UTC.
        if let Some(seconds) = parsed.timestamp() {
            let days = i32::try_from(seconds.div_euclid(86_400)).ok()?;
            let fraction = nanos_to_micros(parsed.nanosecond().unwrap_or(0).into());
            return Some(Self {
                time: Some(seconds.rem_euclid(86_400) * 1_000_000 + fraction),
                offset: Some(0),
                ..Self::day(days)
            });
        }
        // `%Y` also takes two digits, which nobody means as the first century.
        if parsed.year().is_some_and(|year| year < 100) {
            return None;
        }
        let micros = |time: NaiveTime| {
            i64::from(time.num_seconds_from_midnight()) * 1_000_000
                + nanos_to_micros(time.nanosecond().into())
        };
        let time = match parsed.hour_mod_12() {
            Some(_) => Some(micros(parsed.to_naive_time().ok()?)),
            None => None,
        };
        Some(Self {
            time,
            offset: parsed.offset(),
            ..Self::day(parsed.to_naive_date().ok()?.to_epoch_days())
        })
    }

    /// Days since 1970. It fails for a time of day other than midnight.
    #[inline]
    pub(crate) fn date(self) -> Result<i32, ValueError> {
        if self.time.unwrap_or(0) == 0 {
            Ok(self.days)
        } else {
            Err(HAS_TIME)
        }
    }

    /// Microseconds since 1970, in UTC. An offset is never dropped for a column that has no zone.
    pub(crate) fn timestamp(self, has_zone: bool) -> Result<i64, ValueError> {
        let offset = i64::from(self.offset.unwrap_or(0));
        if offset != 0 && !has_zone {
            return Err(ValueError::new(
                "has a UTC offset, which a timestamp without a time zone cannot hold",
            )
            .with_help("make the column TIMESTAMPTZ, or declare it so to load the time in UTC"));
        }
        days_to_micros(self.days)?
            .checked_add(self.time.unwrap_or(0) - offset * 1_000_000)
            .ok_or(ValueError::OUT_OF_RANGE)
    }
}

/// The midnight that starts a day, in microseconds since 1970. An infinity stays one.
pub(crate) fn days_to_micros(days: i32) -> Result<i64, ValueError> {
    match days {
        i32::MAX => Ok(i64::MAX),
        i32::MIN => Ok(i64::MIN),
        _ => i64::from(days)
            .checked_mul(MICROS_PER_DAY)
            .ok_or(ValueError::OUT_OF_RANGE),
    }
}

/// Reads a time of day, as microseconds since midnight.
pub(crate) fn parse_time(text: &str) -> Result<i64, ValueError> {
    let mut text = text.trim();
    match take_time_of_day(&mut text) {
        Some((micros, _)) if text.is_empty() => Ok(micros),
        _ => Err(NOT_A_TIME),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calendar_is_chronos() {
        for (year, month, day) in (-401..2401).step_by(3).flat_map(|year| {
            (0..14).flat_map(move |month| [0, 1, 28, 29, 30, 31, 32].map(|day| (year, month, day)))
        }) {
            let expected =
                NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days());
            assert_eq!(
                days_from_civil(year.into(), month, day),
                expected,
                "{year}-{month}-{day}"
            );
        }
    }

    #[test]
    fn every_plain_spelling_of_a_day_is_that_day() {
        for text in [
            "2030-03-04",
            "2030/3/4",
            "20300304",
            " 4 March 2030",
            "04-Mar-2030",
            "Mar 4, 2030",
            "2030-03-04 00:00:00",
            "2030-03-04T12:00 AM",
        ] {
            assert_eq!(
                ParsedDateTime::parse(text).and_then(ParsedDateTime::date),
                Ok(21_977),
                "{text}"
            );
        }
    }

    #[test]
    fn doubt_names_the_option() {
        for text in [
            "03/04/2030",
            "13.04.2030 10:00",
            "04-Mar-30",
            "2030-03-04 10:00 EST",
        ] {
            assert!(
                ParsedDateTime::parse(text)
                    .unwrap_err()
                    .help
                    .unwrap()
                    .contains("date_format"),
                "{text}"
            );
        }
        assert_eq!(
            ParsedDateTime::parse_by("04/03/2030", "%d/%m/%Y").and_then(ParsedDateTime::date),
            Ok(21_977)
        );
        assert!(ParsedDateTime::parse_by("04/03/30", "%d/%m/%Y").is_err());
    }

    #[test]
    fn nothing_is_dropped_to_make_a_value_fit() {
        let moment = ParsedDateTime::parse("2031-03-09T01:15:00+05:45").unwrap();
        assert_eq!(
            moment.timestamp(true),
            ParsedDateTime::parse("2031-03-08 19:30Z")
                .unwrap()
                .timestamp(false)
        );
        assert!(moment.timestamp(false).is_err());
        assert_eq!(moment.date(), Err(HAS_TIME));
    }
}
