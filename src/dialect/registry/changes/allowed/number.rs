//! The rules for arithmetic and the mathematical functions.

use super::super::kinds::Cut;
use super::{Change, Operand, Verdict, has_exact_literals, is_exact_as_float};
use crate::dialect::types::Type;

/// The functions of floats that DataFusion has too, with a last digit that may differ.
const FLOAT_FUNCTIONS: [&str; 17] = [
    "sqrt", "cbrt", "exp", "ln", "log", "log10", "power", "pow", "sin", "cos", "tan", "asin",
    "acos", "atan", "atan2", "degrees", "radians",
];

/// The decimals that the first version's quotient had beyond those of its dividend.
const QUOTIENT_DECIMALS: u8 = 4;

pub(super) fn judge(name: &str, operands: &[Operand], result: &Type) -> Option<Verdict> {
    let is_number = |own: &Operand| own.ty.is_number() || own.ty == Type::Unknown;
    if !operands.iter().all(is_number) || !result.is_number() {
        return None;
    }
    let is_whole = operands.iter().all(Operand::is_whole);
    Some(match (name, operands) {
        ("+" | "-" | "abs", [_]) => Verdict::same()
            .passing(Change::SAME_VALUE)
            .whole_if(is_whole),
        ("+" | "-" | "*" | "%", [_, _]) => arithmetic(operands, result)?.whole_if(is_whole),
        ("/", [dividend, divisor]) if result.is_numeric() => quotient(dividend, divisor),
        ("/", [_, _]) => {
            let mut verdict = arithmetic(operands, result)?;
            verdict.effect.passes.clear();
            verdict
        }
        ("&" | "|" | "#", [_, _]) => Verdict::same(),
        ("<<" | ">>", [value, _]) if value.ty == Type::Int8 => Verdict::same(),
        ("<<" | ">>", _) => Verdict::changed(Change::Shift),
        ("^", _) => Verdict::changed(Change::Power),
        ("round" | "trunc" | "floor" | "ceil", [value, decimals @ ..]) => {
            cut(name, value, decimals.first())?
        }
        ("gcd" | "lcm", _) if result.is_integer() => Verdict::checked(name),
        ("pi", []) => Verdict::same(),
        _ if !FLOAT_FUNCTIONS.contains(&name) => return None,
        _ if *result != Type::Float8 => return None,
        ("power" | "pow", _) if is_whole => Verdict::checked(name).with_change(Change::WholeNumber),
        _ if operands.iter().all(is_exact_as_float) => {
            Verdict::checked(name).hiding(Change::SAME_VALUE)
        }
        _ => return None,
    })
}

fn arithmetic(operands: &[Operand], result: &Type) -> Option<Verdict> {
    let has = |ty: Type| operands.iter().any(|own| own.ty == ty);
    let has_literal = operands.iter().any(Operand::is_float_literal);
    if has(Type::Unknown) {
        return None;
    }
    if result.is_numeric() {
        let verdict = Verdict::same().passing(&[Change::Scale]);
        if !has_exact_literals(operands) {
            return Some(verdict.passing(Change::WHOLE));
        }
        return Some(Verdict {
            has_exact_literals: true,
            ..verdict.with_change(Change::Scale)
        });
    }
    if *result == Type::Float8 && !has(Type::Float8) && !has_literal {
        return Some(Verdict::changed(Change::Real));
    }
    if result.is_float() && !operands.iter().all(is_exact_as_float) {
        return None;
    }
    let verdict = Verdict::same().hiding(&[Change::Fraction, Change::Scale, Change::Epoch]);
    Some(match has_literal {
        true => verdict.hiding(Change::WHOLE),
        false => verdict.passing(Change::WHOLE),
    })
}

fn quotient(dividend: &Operand, divisor: &Operand) -> Verdict {
    let scale = dividend.ty.digits().map_or(0, |(_, scale)| scale);
    let decimals = scale + QUOTIENT_DECIMALS;
    let small = 1..=10_i64.pow(QUOTIENT_DECIMALS.into());
    let change = match divisor.value.constant_integer() {
        Some(divisor) if small.contains(&divisor) => Change::SmallQuotient(decimals),
        _ => Change::Quotient(decimals),
    };
    Verdict {
        has_exact_literals: dividend.ty.is_numeric() && !dividend.is_float_literal(),
        ..Verdict::changed(change).hiding(&[Change::Scale])
    }
}

/// `round`, `trunc`, `floor` or `ceil` of `value`, perhaps to some `decimals`.
fn cut(name: &str, value: &Operand, decimals: Option<&Operand>) -> Option<Verdict> {
    let kept = decimals.map_or(Some(0), |own| own.value.constant_integer())?;
    let verdict = match &value.ty {
        Type::Float4 => return None,
        _ if value.is_whole() && kept >= 0 => {
            let change = match decimals {
                Some(_) => Change::Scale,
                None => Change::WholeNumber,
            };
            Verdict::changed(change).passing(Change::SAME_VALUE)
        }
        Type::Float8 if name == "round" || decimals.is_some() => {
            let change = decimals.map(|_| Change::Fraction);
            Verdict::checked(name).with_change(change)
        }
        Type::Float8 => Verdict::same(),
        ty if ty.is_numeric() => {
            let verdict = Verdict::changed(Change::Scale).hiding(&[Change::Scale]);
            // A float and its decimal have the same whole part, and the same halves.
            match kept {
                0 => verdict.passing(Change::SAME_VALUE),
                _ => verdict,
            }
        }
        _ => return None,
    };
    let verdict = match name {
        "round" => verdict.cutting(Cut::Round(kept)),
        "trunc" => verdict.cutting(Cut::Truncate(kept)),
        "floor" => verdict.cutting(Cut::Floor),
        _ => verdict,
    };
    Some(verdict.whole_if(kept <= 0))
}
