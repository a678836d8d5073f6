//! The rules for aggregates and window functions.

use super::{Change, Operand, Verdict, choice_by_comparison, mixture};
use crate::dialect::types::Type;

/// The operands of a call's `ORDER BY`, `FILTER` and `OVER` follow its arguments.
pub(super) fn judge(name: &str, operands: &[Operand]) -> Option<Verdict> {
    let is_position = matches!(name, "row_number" | "rank" | "dense_rank" | "ntile");
    if is_position {
        return Some(Verdict::changed(Change::Unsigned).hiding(Change::SAME_VALUE));
    }
    let Some(value) = operands.first() else {
        return (name == "count").then(Verdict::same);
    };
    Some(match (name, &value.ty) {
        // A whole row used to count even where an outer join had padded it.
        ("count", Type::Record(_)) => return None,
        ("count" | "bool_and" | "bool_or", _) => Verdict::same().hiding(Change::SAME_VALUE),
        ("min" | "max", _) => choice_by_comparison(&operands[..1]),
        ("first_value" | "last_value" | "nth_value" | "array_agg", _) => Verdict::passing_all(),
        // The binder gives these only their value and their default.
        // The first version cut the default to the value's type.
        ("lag" | "lead", ty)
            if operands[1..]
                .iter()
                .any(|own| own.ty.is_number() && own.ty != *ty && !own.is_whole()) =>
        {
            return None;
        }
        ("lag" | "lead", _) => mixture(operands),
        ("string_agg", Type::Text | Type::Varchar) => Verdict::same(),
        ("sum", Type::Int2 | Type::Int4 | Type::WideInt4) => Verdict::same().passing(Change::WHOLE),
        ("sum", Type::Int8) => Verdict::changed(Change::WholeNumber).passing(Change::WHOLE),
        ("sum", Type::Float4) => Verdict::changed(Change::Real),
        ("sum", Type::Float8 | Type::Decimal { .. } | Type::Numeric) => Verdict::same()
            .passing(Change::WHOLE)
            .passing(&[Change::Scale]),
        ("avg", Type::Float8) => Verdict::same().hiding(Change::WHOLE),
        ("avg", Type::Decimal { scale, .. }) => Verdict::changed(Change::Average(scale + 4)),
        (_, ty) if is_statistic(name) && !ty.is_float() => Verdict::changed(Change::Average(0)),
        _ => return None,
    })
}

fn is_statistic(name: &str) -> bool {
    name == "avg" || name.starts_with("stddev") || name.starts_with("var")
}
