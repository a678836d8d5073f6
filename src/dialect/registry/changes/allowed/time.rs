//! The rules for dates and times.

use datafusion::common::ScalarValue;

use super::{Change, Operand, Verdict};
use crate::dialect::types::Type;

/// The fields of a date or a time that were integers, and have kept their values.
const WHOLE_FIELDS: [&str; 10] = [
    "year", "quarter", "month", "week", "day", "dow", "doy", "isoyear", "hour", "minute",
];

pub(super) fn judge(name: &str, operands: &[Operand], result: &Type) -> Option<Verdict> {
    use Type::{Date, Interval, Timestamp, Timestamptz};
    let types: Vec<&Type> = operands.iter().map(|operand| &operand.ty).collect();
    let in_same_type = || Verdict::same().passing(&[Change::TimeType]);
    Some(match (name, &types[..]) {
        ("+" | "-", [Date, days]) | ("+", [days, Date]) if days.is_integer() => {
            Verdict::same().hiding(Change::WHOLE)
        }
        ("-", [Date, Date] | [Interval]) => Verdict::same(),
        ("+" | "-", [Timestamp | Timestamptz, Interval]) => in_same_type(),
        ("+", [Interval, Timestamp | Timestamptz]) => in_same_type(),
        ("+" | "-", [Date, Interval] | [Interval, Date]) if operands.iter().any(is_in_days) => {
            Verdict::changed(Change::DateAndInterval)
        }
        ("-", [Timestamp | Timestamptz, _] | [_, Timestamp | Timestamptz])
            if *result == Interval =>
        {
            Verdict::changed(Change::TimeDifference)
        }
        ("extract" | "date_part" | "datepart", [_, _]) => field(&operands[0], &operands[1])?,
        ("date_trunc" | "datetrunc", [_, Timestamp | Timestamptz]) => in_same_type(),
        ("date_trunc" | "datetrunc", [_, Date | Type::Text]) | ("date_bin" | "to_timestamp", _) => {
            Verdict::checked(name)
                .with_change(Change::TimeType)
                .hiding(&[Change::TimeType])
        }
        ("make_date", _) => Verdict::same().hiding(Change::WHOLE),
        ("to_date", [_]) => Verdict::checked(name),
        ("to_char" | "to_date", [_, _, ..]) if is_strftime(&operands[1]) => {
            Verdict::checked(name).hiding(&[Change::TimeType])
        }
        ("timezone", [_, Timestamptz]) => {
            zone_name(&operands[0])?;
            Verdict::changed(Change::TimeZone).hiding(&[Change::Zone, Change::TimeType])
        }
        ("timezone", [_, Timestamp]) => match zone_name(&operands[0])? {
            "UTC" => Verdict::changed(Change::TimeType),
            _ => Verdict::changed(Change::Zone),
        },
        // These give another value in each run, so no id of theirs is expected to match.
        ("now" | "current_timestamp" | "current_date" | "random" | "gen_random_uuid", []) => {
            Verdict::same()
        }
        _ => return None,
    })
}

/// `extract` of the field `name` from `value`.
fn field(name: &Operand, value: &Operand) -> Option<Verdict> {
    if !value.is_moment() && value.ty != Type::Time {
        return None;
    }
    let name = name.value.constant_text()?.to_lowercase();
    let shows_local_time = [Change::TimeType, Change::TimeZone];
    Some(match name.strip_suffix('s').unwrap_or(&name) {
        "epoch" => Verdict::changed(Change::Epoch).hiding(&[Change::TimeType, Change::Zone]),
        "second" | "millisecond" => Verdict::changed(Change::Seconds).hiding(&shows_local_time),
        name if WHOLE_FIELDS.contains(&name) => Verdict::changed(Change::WholeNumber)
            .hiding(&shows_local_time)
            .whole_if(true),
        _ => return None,
    })
}

/// Whether `operand` is a constant interval of whole days and months.
fn is_in_days(operand: &Operand) -> bool {
    matches!(
        operand.value.constant(),
        Some(ScalarValue::IntervalMonthDayNano(Some(span))) if span.nanoseconds == 0
    )
}

/// Whether `pattern` is a constant with a `%`. The first version knew no other kind.
fn is_strftime(pattern: &Operand) -> bool {
    let text = pattern.value.constant_text();
    text.is_some_and(|text| text.contains('%'))
}

/// The name that `zone` is, if it is UTC or a region's. An offset now has the opposite sign.
fn zone_name<'a>(zone: &'a Operand) -> Option<&'a str> {
    let name = zone.value.constant_text()?;
    (name == "UTC" || name.contains('/')).then_some(name)
}
