//! Numeric literals that neither an integer nor a double holds. DataFusion would round them.

use datafusion::sql::sqlparser::ast::{DataType, ExactNumberInfo, Expr, Value};
use pramen_core::error::shown;

use super::cast;
use crate::value::number::{Digits, parse_float, round_trips};
use crate::{Error, Result};

/// The precision of Arrow's widest decimal.
const MAX_DIGITS: i64 = 76;

/// `literal` as a cast of its digits to a decimal, if it is a number that would be rounded.
pub(super) fn as_exact_decimal(literal: &Value) -> Result<Option<Expr>> {
    let Value::Number(text, _) = literal else {
        return Ok(None);
    };
    if is_held_exactly(text) {
        return Ok(None);
    }
    let Ok(digits) = Digits::parse(text) else {
        return Ok(None);
    };
    let highest_power = digits.span().map_or(0, |(first, _)| first).max(0);
    let scale = digits.scale();
    let precision = highest_power + 1 + scale;
    if precision > MAX_DIGITS {
        let message = format!(
            "the number {} has more than {MAX_DIGITS} digits",
            shown(text)
        );
        return Err(Error::invalid(message)
            .with_help("write it as a string, or CAST that string AS DOUBLE"));
    }

    // The number is written out without an exponent.
    let mut plain = String::new();
    for power in (-scale..=highest_power).rev() {
        if power == -1 {
            plain.push('.');
        }
        plain.push(char::from(b'0' + digits.digit(power)));
    }
    let decimal = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision as u64, scale));
    Ok(Some(cast(
        Expr::value(Value::SingleQuotedString(plain)),
        decimal,
    )))
}

/// Whether the integer or the double that DataFusion makes of `number` has the value written.
fn is_held_exactly(number: &str) -> bool {
    if number.bytes().all(|digit| digit.is_ascii_digit()) {
        number.parse::<u64>().is_ok()
    } else {
        parse_float(number).is_ok_and(|value| round_trips(number, value))
    }
}
