//! Local times in a zone that a value or a source names.

use chrono::{DateTime, Offset, TimeDelta, TimeZone};
use datafusion::arrow::array::timezone::Tz;

use crate::value::ValueError;
use crate::value::time::ParsedDateTime;

/// The zone of this `name` in the IANA database. An abbreviation such as `IST` may mean several,
/// and is none.
pub(in crate::source) fn zone_named(name: &str) -> Option<Tz> {
    match name {
        "UTC" | "GMT" | "Z" => "UTC".parse().ok(),
        _ if name.contains('/') => name.parse().ok(),
        _ => None,
    }
}

/// `moment` with the offset that `zone` has then, unless it has one of its own.
///
/// As in PostgreSQL, a time that occurs twice is the later one, and a time that clocks skip has the
/// offset from before they did.
pub(super) fn in_zone(moment: ParsedDateTime, zone: Tz) -> Result<ParsedDateTime, ValueError> {
    if moment.offset.is_some() {
        return Ok(moment);
    }
    // An infinity is the same in any zone.
    let Some(local) = DateTime::from_timestamp_micros(moment.timestamp(false)?) else {
        return Ok(moment);
    };
    let local = local.naive_utc();
    let day_before = local
        .checked_sub_signed(TimeDelta::days(1))
        .unwrap_or(local);
    let offset = zone.offset_from_local_datetime(&local).latest();
    let offset = offset.unwrap_or_else(|| zone.offset_from_utc_datetime(&day_before));
    Ok(ParsedDateTime {
        offset: Some(offset.fix().local_minus_utc()),
        ..moment
    })
}

/// Reads `text` in a form that needs no format, and may end in the name of a zone.
#[inline(always)]
pub(super) fn parse_plain(text: &str) -> Result<ParsedDateTime, ValueError> {
    ParsedDateTime::parse(text).or_else(|error| parse_with_zone(text).ok_or(error))
}

#[cold]
fn parse_with_zone(text: &str) -> Option<ParsedDateTime> {
    let (local, name) = text.trim().rsplit_once(' ')?;
    let moment = ParsedDateTime::parse(local).ok()?;
    let is_local_time = moment.time.is_some() && moment.offset.is_none();
    in_zone(moment, zone_named(name).filter(|_| is_local_time)?).ok()
}

/// Reads `text` by a `strftime` format, whose `%Z` stands for the name of a zone.
pub(super) fn parse_by(text: &str, format: &str) -> Result<ParsedDateTime, ValueError> {
    let moment = ParsedDateTime::parse_by(text, format)?;
    if moment.offset.is_some() || !format.contains("%Z") {
        return Ok(moment);
    }
    match text.split_whitespace().find_map(zone_named) {
        Some(zone) => in_zone(moment, zone),
        None => Err(
            ValueError::new("names no zone that can mean only one").with_help(
                "write the zone out in the format in place of %Z, and add an option such as \
             time_zone 'America/New_York'",
            ),
        ),
    }
}
