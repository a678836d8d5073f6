//! Time zones by name, abbreviation or offset, and `AT TIME ZONE`.

use std::ops::Range;

use datafusion::arrow::datatypes::IntervalMonthDayNano;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use pramen_core::error::shown;

use super::abbreviations::{FIXED, FOLLOWING_A_ZONE};
use super::cache::Cache;
use super::calendar::{
    DAYS_PER_CYCLE, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, shifted,
};
use super::span::Span;
use crate::dialect::registry::kernel::{Interval, Text, Timestamp, Timestamptz};
use crate::dialect::registry::{Overload, Registry, scalar};
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The seconds since 1970, from March 2011 to October 2014, in which `MSK` meant UTC+4.
const MSK_AT_FOUR_HOURS: Range<i64> = 1_301_180_400..1_414_274_400;

/// When summer time starts and ends in a POSIX zone that does not say.
const DEFAULT_SUMMER_RULE: &str = ",M3.2.0,M11.1.0";

pub(super) fn register(registry: &mut Registry) {
    registry
        .function(
            "timezone",
            "`x AT TIME ZONE zone`: the local time of an instant, or the instant of a local time.",
        )
        .add(scalar!(
            zones = |_| Cache::new(Zone::parse),
            |zone: Text, instant: Timestamptz| -> Timestamp {
                shifted(instant, zones.get(zone)?.offset_at(instant))?
            }
        ))
        .add(scalar!(
            zones = |_| Cache::new(Zone::parse),
            |zone: Text, local: Timestamp| -> Timestamptz { zones.get(zone)?.instant_of(local)? }
        ))
        .add(scalar!(|zone: Interval,
                      instant: Timestamptz|
         -> Timestamp {
            shifted(instant, interval_offset(zone)?)?
        }))
        .add(scalar!(|zone: Interval, local: Timestamp| -> Timestamptz {
            shifted(local, -interval_offset(zone)?)?
        }))
        .add(
            Overload::refused(
                [Type::Text, Type::Text],
                "cast the text: to timestamp if it is a local time, or else to timestamptz",
            )
            .extension(),
        );
    for zone in [Type::Text, Type::Interval] {
        registry.function("timezone", "").add(Overload::refused(
            [zone, Type::Time],
            "there is no time with time zone; add a date first, as in (day + t) AT TIME ZONE zone",
        ));
    }
}

/// A rule for the offset from UTC. Offsets are microseconds east of it.
#[derive(Debug, Clone)]
pub(super) enum Zone {
    Fixed(i64),
    Rules(TimeZone),
    /// `MSK`: Moscow's time without its summer time.
    MoscowStandard(TimeZone),
}

impl Zone {
    /// The zone that an argument names. An abbreviation comes first, so `CET` has no summer time.
    pub(super) fn parse(name: &str) -> Result<Self> {
        Self::abbreviated(&name.to_ascii_lowercase())
            .or_else(|| Self::named(name))
            .ok_or_else(|| {
                Error::invalid(format!("{} is not a known time zone", shown(name)))
                    .with_help("write a name such as 'Europe/Prague' or 'UTC'")
            })
    }

    /// The zone of an abbreviation in lower case.
    pub(super) fn abbreviated(word: &str) -> Option<Self> {
        if let Ok(index) = FIXED.binary_search_by_key(&word, |(own, _)| own) {
            return Some(Self::Fixed(i64::from(FIXED[index].1) * MICROS_PER_MINUTE));
        }
        if word == "msk" {
            return TimeZone::get("Europe/Moscow")
                .ok()
                .map(Self::MoscowStandard);
        }
        let index = FOLLOWING_A_ZONE.binary_search_by_key(&word, |(own, _)| own);
        Self::named(FOLLOWING_A_ZONE[index.ok()?].1)
    }

    /// A zone of the IANA database, or one in POSIX's notation.
    pub(super) fn named(name: &str) -> Option<Self> {
        match TimeZone::get(name) {
            Ok(rules) if !rules.is_unknown() => Some(Self::Rules(rules)),
            _ => Self::posix(name),
        }
    }

    /// Reads `UTC+3`, `-05:30` or `CET-1CEST`, where a positive offset is west of Greenwich.
    fn posix(text: &str) -> Option<Self> {
        let rest = match text.strip_prefix('<') {
            Some(quoted) => quoted.split_once('>')?.1,
            None => text.trim_start_matches(|c: char| !c.is_ascii_digit() && !",+-".contains(c)),
        };
        let unsigned = rest.strip_prefix(['+', '-']).unwrap_or(rest);
        let summer = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == ':');
        if text.starts_with(':') {
            return None;
        }
        if !summer.is_empty() {
            let rule = if summer.contains(',') {
                ""
            } else {
                DEFAULT_SUMMER_RULE
            };
            let rules = TimeZone::posix(&format!("{}{rule}", text.to_ascii_uppercase()));
            return rules.ok().map(Self::Rules);
        }
        let west = clock_offset(unsigned, 167)?;
        Some(Self::Fixed(if rest.starts_with('-') {
            west
        } else {
            -west
        }))
    }

    /// Reads `+2`, `-0330` or `+05:45`, where a positive offset is east of Greenwich.
    pub(super) fn iso_offset(text: &str) -> Option<Self> {
        const MAX_HOURS: i64 = 15;
        let digits = text.strip_prefix(['+', '-'])?;
        let east = if digits.len() > 2 && !digits.contains(':') {
            let packed = i64::from(digits.parse::<u16>().ok()?);
            let hours = packed / 100;
            let minutes = packed % 100;
            (hours <= MAX_HOURS && minutes < 60)
                .then_some((hours * 60 + minutes) * MICROS_PER_MINUTE)?
        } else {
            clock_offset(digits.strip_suffix(':').unwrap_or(digits), MAX_HOURS)?
        };
        Some(Self::Fixed(if text.starts_with('-') {
            -east
        } else {
            east
        }))
    }

    /// The zone that the clocks of its place follow.
    pub(super) fn with_summer_time(self) -> Self {
        match self {
            Self::MoscowStandard(rules) => Self::Rules(rules),
            other => other,
        }
    }

    /// The offset in force at `instant`.
    pub(super) fn offset_at(&self, instant: i64) -> i64 {
        match self {
            Self::Fixed(offset) => *offset,
            Self::Rules(rules) => micros(rules.to_offset(within_rules(instant))),
            Self::MoscowStandard(_) => {
                let second = instant.div_euclid(MICROS_PER_SECOND);
                (3 + i64::from(MSK_AT_FOUR_HOURS.contains(&second))) * MICROS_PER_HOUR
            }
        }
    }

    /// The offset of the `local` time. A time that the clocks skipped has the offset from before
    /// the change, and one that they showed twice has that from after it.
    pub(super) fn offset_of_local(&self, local: i64) -> i64 {
        let by_rules = |rules: &TimeZone| {
            let local = Offset::UTC.to_datetime(within_rules(local));
            micros(match rules.to_ambiguous_timestamp(local).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset,
                AmbiguousOffset::Gap { before, .. } => before,
                AmbiguousOffset::Fold { after, .. } => after,
            })
        };
        match self {
            Self::Fixed(offset) => *offset,
            Self::Rules(rules) => by_rules(rules),
            Self::MoscowStandard(rules) => self.offset_at(local.saturating_sub(by_rules(rules))),
        }
    }

    /// The instant at which the zone's clocks show `local`.
    pub(super) fn instant_of(&self, local: i64) -> Result<i64> {
        shifted(local, -self.offset_of_local(local))
    }
}

/// Reads `h`, `h:m` or `h:m:s`.
fn clock_offset(text: &str, max_hours: i64) -> Option<i64> {
    let mut parts = text.split(':');
    let mut offset = 0;
    for (unit, max) in [
        (MICROS_PER_HOUR, max_hours),
        (MICROS_PER_MINUTE, 59),
        (MICROS_PER_SECOND, 59),
    ] {
        if let Some(part) = parts.next() {
            let count = i64::from(part.parse::<u8>().ok()?);
            offset += (count <= max).then_some(count * unit)?;
        }
    }
    parts.next().is_none().then_some(offset)
}

fn micros(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * MICROS_PER_SECOND
}

/// A second with the same offsets as `timestamp`, in the years that jiff has. Far from the present
/// the rules repeat with the calendar.
fn within_rules(timestamp: i64) -> jiff::Timestamp {
    const CYCLE: i64 = DAYS_PER_CYCLE * 86_400;
    const FAR: i64 = 10 * CYCLE;
    let mut second = timestamp.div_euclid(MICROS_PER_SECOND);
    if second.abs() > FAR {
        second = second.signum() * FAR + second % CYCLE;
    }
    jiff::Timestamp::from_second(second).unwrap_or_default()
}

/// The offset of a zone that is given as an interval, in whole seconds.
fn interval_offset(zone: IntervalMonthDayNano) -> Result<i64> {
    let zone = Span::of(zone);
    if zone.months != 0 || zone.days != 0 {
        return Err(
            Error::invalid("an interval that is a time zone has months or days")
                .with_help("give hours and minutes, as in INTERVAL '-03:30'"),
        );
    }
    Ok(zone.micros - zone.micros % MICROS_PER_SECOND)
}
