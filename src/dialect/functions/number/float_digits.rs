//! The decimal digits of floats: as text, and as a `numeric`.

use std::fmt::{LowerExp, Write};

use num_traits::Float;

use super::finite::Finite;
use super::units::Units;
use super::value::Number;

/// What differs between `real` and `double precision`.
pub(super) trait SqlFloat: Float + LowerExp + ryu::Float + fast_float2::FastFloat {
    /// Any decimal number of this many digits survives a trip through the type.
    const KEPT_DIGITS: usize;
    /// From here on, not every integer has a float.
    const FIRST_GAP: Self;
}

impl SqlFloat for f32 {
    const KEPT_DIGITS: usize = 6;
    const FIRST_GAP: Self = 16_777_216.0;
}

impl SqlFloat for f64 {
    const KEPT_DIGITS: usize = 15;
    const FIRST_GAP: Self = 9_007_199_254_740_992.0;
}

/// No float needs more digits than this to be told from its neighbours.
const MAX_DIGITS: usize = 17;

/// A positive number: `digits` times ten to the `exponent`. The digits do not end in zero.
#[derive(Debug, Clone, Copy)]
struct Scientific {
    digits: u64,
    exponent: i64,
}

impl Scientific {
    /// Reads what Rust or Ryu printed for a positive float.
    fn parse(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut digits = 0;
        for byte in whole.bytes().chain(fraction.bytes()) {
            digits = digits * 10 + u64::from(byte - b'0');
        }
        let mut exponent = exponent.parse().unwrap_or(0) - fraction.len() as i64;
        while digits != 0 && digits % 10 == 0 {
            digits /= 10;
            exponent += 1;
        }
        Self { digits, exponent }
    }

    /// The fewest digits that are read back as `value`.
    fn shortest(value: impl SqlFloat) -> Self {
        Self::parse(ryu::Buffer::new().format_finite(value))
    }

    /// `value`, rounded to `count` digits.
    fn rounded(value: impl SqlFloat, count: usize) -> Self {
        Self::parse(&format!("{value:.*e}", count - 1))
    }

    /// The digits that PostgreSQL prints. They are the shortest, unless those lie just halfway to
    /// the next float, as `1e23` does.
    fn printed<F: SqlFloat>(value: F) -> Self {
        let mut printed = Self::shortest(value);
        if value >= F::FIRST_GAP {
            let mut count = printed.count();
            while count < MAX_DIGITS && !printed.is_well_inside(value) {
                count += 1;
                printed = Self::rounded(value, count);
            }
        }
        printed
    }

    /// Whether the numbers just above and below this integer are both read as `value`.
    fn is_well_inside<F: SqlFloat>(self, value: F) -> bool {
        [1, -1].into_iter().all(|tenths| {
            let beside = &self.to_finite() + &Finite::small(tenths, 1);
            fast_float2::parse::<F, _>(beside.to_string()).is_ok_and(|read| read == value)
        })
    }

    fn count(self) -> usize {
        self.digits.checked_ilog10().unwrap_or(0) as usize + 1
    }

    fn to_finite(self) -> Finite {
        Finite::new(Units::Small(self.digits.into()), -self.exponent)
    }
}

/// NaN or an infinity, if `value` is one.
fn special(value: impl SqlFloat) -> Option<Number> {
    match value {
        _ if value.is_finite() => None,
        _ if value.is_nan() => Some(Number::NaN),
        _ if value.is_sign_negative() => Some(Number::NegativeInfinity),
        _ => Some(Number::Infinity),
    }
}

/// Replaces the text in `out` with `value`, as PostgreSQL prints it.
pub(super) fn print_float<F: SqlFloat>(value: F, out: &mut String) -> &str {
    out.clear();
    if let Some(special) = special(value) {
        special.write(out);
        return out;
    }
    if value.is_sign_negative() {
        out.push('-');
    }
    if value.is_zero() {
        out.push('0');
        return out;
    }
    let printed = Scientific::printed(value.abs());
    let later_digits = printed.count() as i64 - 1;
    let magnitude = printed.exponent + later_digits;
    if (-4..F::KEPT_DIGITS as i64).contains(&magnitude) {
        printed.to_finite().write(out);
    } else {
        Finite::small(printed.digits.into(), later_digits).write(out);
        // Writing to a string cannot fail.
        let _ = write!(out, "e{magnitude:+03}");
    }
    out
}

/// `value` as a `numeric`, with as many digits as its type is sure to keep.
pub(super) fn float_to_number<F: SqlFloat>(value: F) -> Number {
    if let Some(special) = special(value) {
        return special;
    }
    if value.is_zero() {
        return Number::ZERO;
    }
    let mut digits = Scientific::shortest(value.abs());
    if digits.count() > F::KEPT_DIGITS || !value.is_normal() {
        digits = Scientific::rounded(value.abs(), F::KEPT_DIGITS);
    }
    let size = digits.to_finite();
    if value.is_sign_negative() {
        Number::Finite(-&size)
    } else {
        Number::Finite(size)
    }
}
