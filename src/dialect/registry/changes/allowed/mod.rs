//! The allow list: the computations that are known to give what they gave in the first version.
//!
//! Anything without a rule is [`Change::Unknown`]. The family's file has the rules for its
//! functions, and this one has those for choosing among values and for comparing them.

mod aggregate;
mod cast;
mod number;
mod text;
mod time;

use super::kinds::Change;
use super::verdict::{Operand, Operation, Verdict};
use crate::dialect::types::Type;

/// What is known of `operation`, which makes a `result` of `operands`.
pub(super) fn judge(operation: &Operation, operands: &[Operand], result: &Type) -> Verdict {
    match operation {
        Operation::FloatLiteral => Verdict::changed(Change::Fraction),
        Operation::Call(name) => call(name, operands, result),
        Operation::Foreign => Verdict::same(),
        Operation::Stored | Operation::Logic => Verdict::same().hiding(Change::SAME_VALUE),
        Operation::New => {
            let mut verdict = Verdict::same();
            verdict.effect.is_new = true;
            verdict
        }
        Operation::Cast { to, length, is_try } => match operands {
            [value] => cast::judge(value, to, *length, *is_try),
            _ => Verdict::unknown(),
        },
        Operation::Comparison => comparison(operands),
        Operation::Mixture => mixture(operands),
        Operation::Case { results, is_simple } => {
            let (tests, results) = operands.split_at(operands.len().saturating_sub(*results));
            match comparison(tests).change {
                Some(change) if *is_simple => Verdict::changed(change),
                _ => mixture(results),
            }
        }
        Operation::Container => Verdict::passing_all(),
        Operation::Changed(change) => Verdict::changed(*change),
        Operation::Other(_) => Verdict::unknown(),
    }
}

fn call(name: &str, operands: &[Operand], result: &Type) -> Verdict {
    match name {
        "coalesce" => return mixture(operands),
        "nullif" | "greatest" | "least" => return choice_by_comparison(operands),
        _ => {}
    }
    aggregate::judge(name, operands)
        .or_else(|| number::judge(name, operands, result))
        .or_else(|| time::judge(name, operands, result))
        .or_else(|| text::judge(name, operands, result))
        .unwrap_or_else(Verdict::unknown)
}

/// The types of `operands`, other than those of quoted literals and NULLs.
fn given_types<'a>(operands: &'a [Operand]) -> impl Iterator<Item = &'a Type> + Clone {
    let types = operands.iter().map(|operand| &operand.ty);
    types.filter(|ty| **ty != Type::Unknown)
}

/// Whether a literal fraction stands beside a decimal that is not one.
fn has_exact_literals(operands: &[Operand]) -> bool {
    let is_decimal = |own: &Operand| own.ty.is_numeric() && !own.is_float_literal();
    operands.iter().any(Operand::is_float_literal) && operands.iter().any(is_decimal)
}

/// Whether `operand` becomes the same `double precision` as it did.
fn is_exact_as_float(operand: &Operand) -> bool {
    /// Arrow's cast of a longer decimal may miss the nearest float.
    const MAX_DIGITS: u8 = 15;

    match operand.ty {
        Type::Decimal { precision, .. } => precision <= MAX_DIGITS || operand.is_whole(),
        Type::Numeric => false,
        _ => operand.ty.is_number() || operand.ty == Type::Unknown,
    }
}

/// Bringing `operands` to one type.
fn mixture(operands: &[Operand]) -> Verdict {
    let types = given_types(operands);
    let all = |test: fn(&Type) -> bool| types.clone().all(test);
    let has = |wanted: Type| types.clone().any(|ty| *ty == wanted);
    let first = types.clone().next();
    let is_alike = types.clone().all(|ty| Some(ty) == first);
    let has_quoted = operands
        .iter()
        .any(|own| own.ty == Type::Unknown && !own.value.is_null());
    let is_whole = operands
        .iter()
        .all(|own| own.is_whole() || own.value.is_null());

    if all(|ty| ty.is_integer() || ty.is_numeric()) {
        let mut scales = types.clone().map(|ty| ty.digits().map(|(_, scale)| scale));
        let first_scale = scales.next();
        let has_one_scale = scales.all(|scale| Some(scale) == first_scale);
        let has_exact_literals = has_exact_literals(operands);
        let keeps_scale = all(Type::is_integer) || (has_one_scale && !has_quoted);
        let change = (has_exact_literals || !keeps_scale).then_some(Change::Scale);
        return Verdict {
            has_exact_literals,
            ..Verdict::passing_all()
                .with_change(change)
                .whole_if(is_whole)
        };
    }
    if has(Type::Float8) && operands.iter().all(is_exact_as_float) {
        let verdict = Verdict::passing_all().hiding(&[Change::Fraction, Change::Scale]);
        return verdict.whole_if(is_whole);
    }
    let is_known = match first {
        Some(Type::Jsonb | Type::Interval | Type::Bytea | Type::Array(_)) if has_quoted => false,
        _ if is_alike => true,
        _ if has(Type::Text) || has(Type::Varchar) => all(|ty| {
            ty.is_integer() || matches!(ty, Type::Text | Type::Varchar | Type::Uuid | Type::Date)
        }),
        _ => {
            all(|ty| matches!(ty, Type::Date | Type::Timestamp | Type::Timestamptz))
                || all(|ty| ty.is_integer() || *ty == Type::Float4)
        }
    };
    match is_known {
        true => Verdict::passing_all(),
        false => Verdict::unknown(),
    }
}

/// Comparing `operands` with each other.
fn comparison(operands: &[Operand]) -> Verdict {
    let types = given_types(operands);
    let all = |test: fn(&Type) -> bool| types.clone().all(test);
    if types.clone().any(|ty| *ty == Type::Char) {
        return Verdict::changed(Change::Padding);
    }
    let is_known = all(Type::is_number)
        || all(Type::is_string)
        || all(|ty| matches!(ty, Type::Date | Type::Timestamp | Type::Timestamptz))
        || all(|ty| matches!(ty, Type::Bool | Type::Uuid | Type::Time));
    match is_known {
        true => Verdict::same().hiding(Change::SAME_VALUE),
        false => Verdict::unknown(),
    }
}

/// Giving one of `operands`, which is chosen by comparing them.
fn choice_by_comparison(operands: &[Operand]) -> Verdict {
    if let Some(change) = comparison(operands).change {
        return Verdict::changed(change);
    }
    let mut verdict = mixture(operands).passing(Change::SAME_VALUE);
    verdict.effect.passes_all = false;
    verdict
}
