//! Roots, logarithms and powers of [`Finite`] numbers, to any number of digits.
//!
//! The series run on binary fixed-point integers: a `BigInt` with `bits` stands for itself divided
//! by two to that power. They carry guard digits, and round once at the end.

use std::f64::consts::{LOG2_10, LOG10_E};
use std::sync::LazyLock;

use num_bigint::BigInt;
use num_traits::{One, Zero};

use super::finite::Finite;
use super::units::{Rounding, Units};
use crate::Result;

/// How many more digits are computed than are kept.
const GUARD_DIGITS: i64 = 24;

/// The logarithm of two is computed once to this many bits, which serves all everyday scales.
const CACHED_BITS: u64 = 512;

/// The square root of `value`, which is not negative.
pub(super) fn sqrt(value: &Finite, scale: i64) -> Finite {
    let root = match value.units_at(2 * (scale + 1), Rounding::TowardsZero) {
        Units::Small(units) => Units::Small(units.max(0).isqrt()),
        Units::Big(units) => BigInt::from(units.magnitude().sqrt()).into(),
    };
    Finite::new(root, scale + 1).round(scale, Rounding::Nearest)
}

/// The natural logarithm of `value`, which is positive.
pub(super) fn ln(value: &Finite, scale: i64) -> Finite {
    let bits = bits_for(scale);
    from_fixed(ln_fixed(value, bits), bits, scale)
}

/// The number e to the power `exponent`, which is a few thousand at most.
pub(super) fn exp(exponent: &Finite, scale: i64) -> Finite {
    let magnitude = (exponent.approximate() * LOG10_E) as i64;
    let bits = bits_for(scale + magnitude.max(0));
    let exponent = to_fixed(exponent, bits);
    // Whole powers of two are taken out, which leaves a series that converges quickly.
    let ln_two = ln_two(bits);
    let doublings = &exponent / &ln_two;
    let rest = exponent - &doublings * ln_two;
    let mut term = BigInt::one() << bits;
    let mut sum = term.clone();
    for index in 1_u32.. {
        term = ((term * &rest) >> bits) / index;
        if term.bits() <= 1 {
            break;
        }
        sum += &term;
    }
    let doublings = i64::try_from(doublings).unwrap_or_default();
    from_fixed(shifted(sum, doublings), bits, scale)
}

/// `base`, which is positive, to the power `exponent`. The result's first digit counts about ten to
/// the power `magnitude`.
pub(super) fn power(base: &Finite, exponent: &Finite, magnitude: i64, scale: i64) -> Finite {
    let digits = scale + magnitude.max(0) + exponent.magnitude().max(0) + GUARD_DIGITS;
    exp(&(&ln(base, digits) * exponent), scale)
}

/// `base`, which is not zero, to a whole power. The result's first digit counts about ten to the
/// power `magnitude`.
pub(super) fn whole_power(
    base: &Finite,
    exponent: i32,
    magnitude: i64,
    scale: i64,
) -> Result<Finite> {
    let kept_digits = scale + magnitude.max(0) + 2 * GUARD_DIGITS;
    let shorten = |value: Finite| {
        let extra = (value.units.digit_count() - kept_digits).clamp(0, value.scale);
        value.round(value.scale - extra, Rounding::Nearest)
    };
    let count = exponent.unsigned_abs();
    let mut result = Finite::ONE;
    for bit in (0..u32::BITS - count.leading_zeros()).rev() {
        result = shorten(&result * &result);
        if count >> bit & 1 == 1 {
            result = shorten(&result * base);
        }
    }
    if exponent < 0 {
        return Finite::ONE.divide_to(&result, scale, Rounding::Nearest);
    }
    Ok(result.round(scale, Rounding::Nearest))
}

/// How many bits give `digits` digits after the point, and the guard digits.
fn bits_for(digits: i64) -> u64 {
    ((digits.max(0) + GUARD_DIGITS) as f64 * LOG2_10) as u64
}

/// `value` times two to the power `count`.
fn shifted(value: BigInt, count: i64) -> BigInt {
    if count < 0 {
        value >> count.unsigned_abs()
    } else {
        value << count.unsigned_abs()
    }
}

fn to_fixed(value: &Finite, bits: u64) -> BigInt {
    (value.units.big().as_ref() << bits) / Units::power_of_ten(value.scale).big().as_ref()
}

fn from_fixed(value: BigInt, bits: u64, scale: i64) -> Finite {
    let half = BigInt::one() << (bits - 1);
    let units = (value * Units::power_of_ten(scale).big().as_ref() + half) >> bits;
    Finite::new(units.into(), scale)
}

fn ln_fixed(value: &Finite, bits: u64) -> BigInt {
    // Whole powers of two are taken out, which leaves a ratio near 1.
    let halvings = (value.log10() * LOG2_10).round() as i64;
    let above = shifted(value.units.big().into_owned(), (-halvings).max(0));
    let below = shifted(
        Units::power_of_ten(value.scale).big().into_owned(),
        halvings.max(0),
    );
    let rest = ln_ratio(&above, &below, bits);
    if halvings == 0 {
        return rest;
    }
    rest + ln_two(bits) * halvings
}

fn ln_two(bits: u64) -> BigInt {
    fn compute(bits: u64) -> BigInt {
        ln_ratio(&BigInt::from(2), &BigInt::one(), bits)
    }
    static CACHED: LazyLock<BigInt> = LazyLock::new(|| compute(CACHED_BITS));
    match CACHED_BITS.checked_sub(bits) {
        Some(extra) => &*CACHED >> extra,
        None => compute(bits),
    }
}

/// The logarithm of `above / below`, by the series of the inverse hyperbolic tangent.
fn ln_ratio(above: &BigInt, below: &BigInt, bits: u64) -> BigInt {
    let mut power = ((above - below) << bits) / (above + below);
    let square = (&power * &power) >> bits;
    let mut sum = BigInt::zero();
    for divisor in (1_u32..).step_by(2) {
        if power.bits() <= 1 {
            break;
        }
        sum += &power / divisor;
        power = (power * &square) >> bits;
    }
    sum << 1
}
