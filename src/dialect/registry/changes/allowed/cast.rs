//! The rules for casts.

use super::super::check::{CAST, CAST_TO_LENGTH, TRY_CAST};
use super::super::kinds::Cut;
use super::text::change_in_text;
use super::{Change, Operand, Verdict, is_exact_as_float};
use crate::dialect::types::Type;

/// The decimals that a `numeric` with no precision had.
const FIRST_SCALE: u8 = 10;

pub(super) fn judge(value: &Operand, to: &Type, length: Option<u64>, is_try: bool) -> Verdict {
    let mut verdict = match to.normal() {
        _ if value.value.is_null() => Verdict::same(),
        Type::Char if length.is_some() => Verdict::changed(Change::Length),
        to if to.is_string() => to_text(value, length),
        to if to.is_number() => to_number(value, &to),
        to => to_other(value, &to),
    };
    // A cast that the first version refused gave NULL.
    if is_try && length.is_none() {
        verdict.check = Some(TRY_CAST.to_owned());
    }
    verdict
}

fn to_text(value: &Operand, length: Option<u64>) -> Verdict {
    let verdict = match (change_in_text(value), length) {
        (Some(change), _) => Verdict::changed(change),
        (None, Some(_)) => Verdict::checked(CAST_TO_LENGTH),
        (None, None) => Verdict::same().passing(&[Change::Padding]),
    };
    verdict.hiding(Change::WHOLE)
}

fn to_number(value: &Operand, to: &Type) -> Verdict {
    let from = &value.ty;
    let is_exact = from.is_integer() || from.is_numeric();
    if !from.is_number() && !value.is_text() && *from != Type::Bool {
        return Verdict::unknown();
    }
    let verdict = match to {
        _ if *from == Type::Bool => Verdict::same(),
        Type::Numeric => match from.digits() {
            Some((_, ..=FIRST_SCALE)) => Verdict::changed(Change::Scale),
            _ => Verdict::checked(CAST).with_change(Change::Scale),
        },
        Type::Decimal { scale, .. } if is_exact => {
            Verdict::same().cutting(Cut::Round((*scale).into()))
        }
        Type::Float8 if value.is_text() || is_exact_as_float(value) => Verdict::same(),
        _ if !to.is_integer() => Verdict::checked(CAST),
        _ if value.is_text() || value.is_whole() => Verdict::same(),
        _ if value.has(Change::Epoch) || value.value.constant().is_some() => Verdict::checked(CAST),
        _ => Verdict::changed(Change::Rounding),
    };
    verdict
        .hiding(Change::SAME_VALUE)
        .whole_if(value.is_whole())
}

fn to_other(value: &Operand, to: &Type) -> Verdict {
    use Type::*;
    match (&value.ty, to) {
        (from, to) if from == to && *to != Timestamp && *to != Timestamptz => {
            Verdict::passing_all()
        }
        (_, Jsonb) => Verdict::changed(Change::Jsonb),
        (_, Uuid | Json) if value.is_text() => Verdict::same(),
        (_, Bool | Bytea | Date | Time | Timestamp | Timestamptz | Interval) if value.is_text() => {
            Verdict::checked(CAST)
        }
        (Int4 | WideInt4, Bool) => Verdict::same(),
        (Timestamp | Timestamptz, Date) => {
            Verdict::same().hiding(&[Change::TimeType, Change::TimeZone, Change::DateAndInterval])
        }
        (Timestamp | Timestamptz, Time) => {
            Verdict::same().hiding(&[Change::TimeType, Change::TimeZone])
        }
        (Date | Timestamp | Timestamptz, Timestamp | Timestamptz) => {
            Verdict::same().hiding(&[Change::TimeType, Change::Zone, Change::DateAndInterval])
        }
        _ => Verdict::unknown(),
    }
}
