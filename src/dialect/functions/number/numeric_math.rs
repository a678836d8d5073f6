//! Roots, logarithms and powers of `numeric`: where each is defined, and the scale of its result.
//!
//! PostgreSQL takes the scale from a rough guess at the result's size. The guesses here are the
//! same ones, because a better guess would give another number of digits.

use std::f64::consts::LN_10;

use super::errors::{division_by_zero, numeric_overflow, undefined};
use super::finite::{Finite, MAX_INEXACT_SCALE, inexact_scale};
use super::numeric::of_two_numbers;
use super::series;
use super::units::Rounding;
use super::value::Number;
use crate::dialect::registry::kernel::Numeric;
use crate::dialect::registry::{Registry, scalar};
use crate::dialect::types::MAX_WHOLE_DIGITS;
use crate::{Error, Result};

/// The decimal logarithm of e, to the digits that PostgreSQL's guesses use.
#[allow(clippy::approx_constant)]
const ROUGH_LOG10_E: f64 = 0.434_294_481_903_252;

/// From this exponent on, `exp` overflows or gives zero.
const MAX_EXPONENT: f64 = 6000.0;

/// The most digits of a logarithm that is computed on the way to a result.
const MAX_WORKING_DIGITS: i64 = 5000;

pub(super) fn register(registry: &mut Registry) {
    registry
        .function("sqrt", "")
        .add(scalar!(|text: Numeric| -> Number {
            sqrt(Number::parse(text)?)?
        }));
    registry
        .function("exp", "")
        .add(scalar!(|text: Numeric| -> Number {
            exp(Number::parse(text)?)?
        }));
    registry
        .function("ln", "")
        .add(scalar!(|text: Numeric| -> Number {
            ln(Number::parse(text)?)?
        }));
    for name in ["log", "log10"] {
        registry
            .function(name, "")
            .add(scalar!(|text: Numeric| -> Number {
                log(&Finite::from(10).into(), &Number::parse(text)?)?
            }));
    }
    registry
        .function("log", "")
        .add(of_two_numbers!(|base, number| log(&base, &number)?));
    for name in ["^", "pow", "power"] {
        registry
            .function(name, "")
            .add(of_two_numbers!(|base, exponent| power(&base, &exponent)?));
    }
}

fn sqrt(number: Number) -> Result<Number> {
    if number.sign() < 0 {
        return Err(undefined(
            format!("sqrt({number})"),
            "a number that is not negative",
        ));
    }
    Ok(number.map(|value| {
        let magnitude = 2 * value.magnitude().div_euclid(4) + 1;
        series::sqrt(value, inexact_scale(magnitude, value.scale))
    }))
}

fn exp(number: Number) -> Result<Number> {
    let value = match number {
        Number::Finite(value) => value,
        Number::NegativeInfinity => return Ok(Number::ZERO),
        special => return Ok(special),
    };
    let rough = value.approximate();
    if rough.abs() >= MAX_EXPONENT {
        return beyond_range(rough > 0.0, format!("exp({value})"));
    }
    let scale = inexact_scale((rough * ROUGH_LOG10_E) as i64, value.scale);
    Ok(series::exp(&value, scale).into())
}

/// The result of a `call` that is too large to compute, or too small to tell from zero.
fn beyond_range(is_large: bool, call: String) -> Result<Number> {
    if is_large {
        let call = pramen_core::error::shown(&call);
        return Err(Error::invalid(format!("{call} is too large for a numeric"))
            .with_help("compute with smaller numbers, or with their logarithms"));
    }
    Ok(Finite::small(0, MAX_INEXACT_SCALE).into())
}

fn check_positive(number: &Number) -> Result<()> {
    if number.sign() > 0 || *number == Number::NaN {
        return Ok(());
    }
    Err(undefined(
        format!("the logarithm of {number}"),
        "a positive number",
    ))
}

/// About the power of ten that the first digit of the natural logarithm of `value` counts.
fn ln_magnitude(value: &Finite) -> i64 {
    if (Finite::small(9, 1)..=Finite::small(11, 1)).contains(value) {
        return (value - &Finite::ONE).magnitude();
    }
    // Only the first two groups of four digits count.
    let power = 4 * (value.magnitude().div_euclid(4) - 1);
    let leading = value.digits_from(power).small().unwrap_or(1) as f64;
    (leading.ln() + power as f64 * LN_10).abs().log10() as i64
}

fn ln(number: Number) -> Result<Number> {
    check_positive(&number)?;
    Ok(number.map(|value| series::ln(value, inexact_scale(ln_magnitude(value), value.scale))))
}

fn log(base: &Number, number: &Number) -> Result<Number> {
    if *base == Number::NaN || *number == Number::NaN {
        return Ok(Number::NaN);
    }
    check_positive(base)?;
    check_positive(number)?;
    let (base, value) = match (base.finite(), number.finite()) {
        (Some(base), Some(value)) => (base, value),
        (Some(_), None) => return Ok(Number::Infinity),
        (None, Some(_)) => return Ok(Number::ZERO),
        (None, None) => return Ok(Number::NaN),
    };
    let base_magnitude = ln_magnitude(base);
    let magnitude = ln_magnitude(value) - base_magnitude;
    let scale = inexact_scale(magnitude, base.scale.max(value.scale));
    let digits = scale + magnitude.max(0) - base_magnitude.min(0) + 16;
    check_working_digits(digits)?;
    let divisor = series::ln(base, digits);
    let quotient = series::ln(value, digits).divide_to(&divisor, scale, Rounding::Nearest)?;
    Ok(quotient.into())
}

fn check_working_digits(digits: i64) -> Result<()> {
    if digits <= MAX_WORKING_DIGITS {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a logarithm of more than {MAX_WORKING_DIGITS} digits is not supported"
    ))
    .with_help("round the arguments first, as in round(x, 1000)"))
}

fn power(base: &Number, exponent: &Number) -> Result<Number> {
    let has_nan = *base == Number::NaN || *exponent == Number::NaN;
    if *base == Number::ZERO && exponent.sign() < 0 {
        return Err(division_by_zero());
    }
    if base.sign() < 0 && exponent.finite().is_some_and(|own| !own.is_integer()) {
        let needs = "a whole exponent where the base is negative";
        return Err(undefined(format!("power({base}, {exponent})"), needs));
    }
    Ok(match (base, exponent) {
        (Number::Finite(base), Number::Finite(exponent)) => finite_power(base, exponent)?,
        _ if *base == Number::ONE || *exponent == Number::ZERO => Number::ONE,
        _ if has_nan => Number::NaN,
        (_, Number::Finite(exponent)) if exponent.sign() < 0 => Number::ZERO,
        (_, Number::Finite(exponent)) if exponent.is_odd() => base.clone(),
        (_, Number::Finite(_)) => Number::Infinity,
        _ => match base.clone().abs().cmp(&Number::ONE) {
            order if order.is_eq() => Number::ONE,
            order if order.is_gt() == (exponent.sign() > 0) => Number::Infinity,
            _ => Number::ZERO,
        },
    })
}

fn finite_power(base: &Finite, exponent: &Finite) -> Result<Number> {
    if let Some(exponent) = exponent.to_integer() {
        return Ok(whole_power(base, exponent)?.into());
    }
    if base.is_zero() {
        return Ok(Finite::small(0, inexact_scale(0, 0)).into());
    }
    let size = base.abs();
    let rough_scale = (8 - ln_magnitude(&size)).max(0);
    check_working_digits(rough_scale.max(exponent.magnitude()))?;
    let rough = &series::ln(&size, rough_scale) * exponent;
    let rough = rough.round(rough_scale, Rounding::Nearest).approximate();
    if rough.abs() >= MAX_EXPONENT {
        return beyond_range(rough > 0.0, format!("power({base}, {exponent})"));
    }
    let magnitude = (rough * ROUGH_LOG10_E) as i64;
    let scale = inexact_scale(magnitude, base.scale.max(exponent.scale));
    let result = series::power(&size, exponent, magnitude, scale);
    if base.sign() < 0 && exponent.is_odd() {
        return Ok(Number::Finite(-&result));
    }
    Ok(result.into())
}

fn whole_power(base: &Finite, exponent: i32) -> Result<Finite> {
    let scale = inexact_scale(0, base.scale);
    if exponent == 0 {
        return Ok(Finite::ONE.round(scale, Rounding::Nearest));
    }
    let magnitude = base.log10() * f64::from(exponent);
    if base.is_zero() || magnitude + 2.0 < -scale as f64 {
        return Ok(Finite::small(0, scale));
    }
    if magnitude > (MAX_WHOLE_DIGITS + 1) as f64 {
        return Err(numeric_overflow());
    }
    series::whole_power(base, exponent, magnitude as i64, scale)
}
