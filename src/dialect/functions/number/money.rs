//! Reads an amount as PostgreSQL's `money` does in the C locale, for `x::money::numeric`.

use super::finite::Finite;
use super::units::Rounding;
use super::value::Number;
use crate::Result;
use crate::dialect::registry::kernel::{Decimal, Numeric, Text};
use crate::dialect::registry::{Registry, scalar};
use crate::dialect::types::Type;
use crate::value::ValueError;

const NOT_AN_AMOUNT: ValueError = ValueError::new("is not an amount of money");

/// An amount is a 64-bit number of cents.
const AMOUNT: Type = Type::Decimal {
    precision: 19,
    scale: 2,
};

pub(super) fn register(registry: &mut Registry) {
    let from_text = scalar!(|text: Text| -> Decimal {
        let help = "write amounts as in $1,234.50, or read them with to_number()";
        read_amount(text).map_err(|problem| problem.with_help(help).error(text))?
    });
    let from_number = scalar!(|text: Numeric| -> Decimal {
        let number = Number::parse(text)?;
        let amount = number.finite().ok_or(NOT_AN_AMOUNT);
        amount
            .and_then(cents)
            .map_err(|problem| problem.error(text))?
    });
    registry
        .internal("read_money")
        .add(from_number.returning(|_| Ok(AMOUNT)))
        .add(from_text.returning(|_| Ok(AMOUNT)));
}

fn cents(amount: &Finite) -> Result<i128, ValueError> {
    let cents = amount.units_at(2, Rounding::Nearest).small();
    cents
        .filter(|cents| i64::try_from(*cents).is_ok())
        .ok_or(ValueError::OUT_OF_RANGE)
}

/// The cents of an amount such as `$1,234.50`, `-$3` or `(7.25)`.
fn read_amount(text: &str) -> Result<i128, ValueError> {
    let signed = without_symbol(text);
    let rest = without_symbol(signed.strip_prefix(['-', '(', '+']).unwrap_or(signed));
    let end = rest.find(|own| !matches!(own, '0'..='9' | ',' | '.'));
    let (digits, suffix) = rest.split_at(end.unwrap_or(rest.len()));
    if !suffix
        .chars()
        .all(|own| own.is_ascii_whitespace() || ")-+$".contains(own))
    {
        return Err(NOT_AN_AMOUNT);
    }
    let size = Finite::parse(&format!("0{}", digits.replace(',', "")));
    let size = size.map_err(|_| NOT_AN_AMOUNT)?;
    if signed.starts_with(['-', '(']) || suffix.contains('-') {
        return cents(&-&size);
    }
    cents(&size)
}

/// `text` without the currency symbol and the spaces that it starts with.
fn without_symbol(text: &str) -> &str {
    let text = text.trim_ascii_start();
    text.strip_prefix('$').unwrap_or(text).trim_ascii_start()
}
