//! The mathematical functions of `double precision`, apart from trigonometry.

use std::f64::consts::PI;
use std::sync::Arc;

use datafusion::arrow::array::Float64Array;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::logical_expr::{Volatility, lit};
use num_traits::Float;

use super::errors::{division_by_zero, out_of_range, undefined};
use super::float::{canonical, map};
use crate::Result;
use crate::dialect::registry::kernel::{Bytea, Float4, Float8, Int4};
use crate::dialect::registry::{Overload, Registry, Returns, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

const NO_PARAMS: [Type; 0] = [];

/// The overload of a function of one double that cannot fail.
macro_rules! total {
    ($function:expr) => {
        Overload::kernel([Type::Float8], Returns::Is(Type::Float8), |call| {
            map::<Float64Type>(call, $function)
        })
    };
}
pub(super) use total;

pub(super) fn register(registry: &mut Registry) {
    register_rounding(registry);
    register_powers(registry);
    registry
        .function(
            "pi",
            "The ratio of a circle's circumference to its diameter.",
        )
        .add(Overload::rewrite(NO_PARAMS, |_, _| {
            Ok(Typed::new(lit(PI), Type::Float8))
        }));
    registry
        .function(
            "random",
            "A random number that is at least 0 and less than 1.",
        )
        .with_volatility(Volatility::Volatile)
        .add(Overload::kernel(
            NO_PARAMS,
            Returns::Is(Type::Float8),
            |call| {
                let mut generator = fastrand::Rng::new();
                let values = (0..call.rows).map(|_| generator.f64());
                Ok(Arc::new(Float64Array::from_iter_values(values)))
            },
        ));
    registry
        .function("float4send", "The four bytes of a real.")
        .add(scalar!(|value: Float4| -> Bytea { value.to_be_bytes() }));
    registry
        .function("float8send", "The eight bytes of a double precision.")
        .add(scalar!(|value: Float8| -> Bytea { value.to_be_bytes() }));
}

fn register_rounding(registry: &mut Registry) {
    registry.function("ceil", "").add(total!(f64::ceil));
    registry.function("ceiling", "").add(total!(f64::ceil));
    registry.function("floor", "").add(total!(f64::floor));
    registry.function("sign", "").add(total!(
        |value| f64::from(value > 0.0) - f64::from(value < 0.0)
    ));

    macro_rules! with_digits {
        ($name:ident, $round:expr) => {
            scalar!(|value: $name, digits: Int4| -> $name { to_digits(value, digits, $round) })
                .extension()
        };
    }
    registry
        .function("round", "")
        .add(total!(f64::round_ties_even))
        .add(with_digits!(Float8, f64::round))
        .add(with_digits!(Float4, f32::round));
    registry
        .function("trunc", "")
        .add(total!(f64::trunc))
        .add(with_digits!(Float8, f64::trunc))
        .add(with_digits!(Float4, f32::trunc));
}

fn register_powers(registry: &mut Registry) {
    for name in ["sqrt", "|/"] {
        registry
            .function(name, "")
            .add(scalar!(|value: Float8| -> Float8 { sqrt(value)? }));
    }
    registry
        .function("cbrt", "The cube root.")
        .add(total!(f64::cbrt));
    registry.operator("||/").add(total!(f64::cbrt));
    registry
        .function("exp", "")
        .add(scalar!(|value: Float8| -> Float8 { exp(value)? }));
    registry
        .function("ln", "")
        .add(scalar!(|value: Float8| -> Float8 { positive(value)?.ln() }));
    for name in ["log", "log10"] {
        registry
            .function(name, "")
            .add(scalar!(|value: Float8| -> Float8 {
                positive(value)?.log10()
            }));
    }
    registry.function("log", "").add(
        scalar!(|base: Float8, value: Float8| -> Float8 { canonical(value.log(base)) }).extension(),
    );
    for name in ["^", "pow", "power"] {
        registry
            .function(name, "")
            .add(scalar!(|base: Float8, exponent: Float8| -> Float8 {
                power(base, exponent)?
            }));
    }
}

/// `value` with `digits` digits after its point, as far as a float can have them.
fn to_digits<F: Float + From<u8>>(value: F, digits: i32, round: impl Fn(F) -> F) -> F {
    let factor = <F as From<u8>>::from(10).powi(digits);
    let scaled = value * factor;
    if !scaled.is_finite() {
        return canonical(value);
    }
    if factor.is_zero() {
        return factor;
    }
    round(scaled) / factor
}

fn sqrt(value: f64) -> Result<f64> {
    if value < 0.0 {
        return Err(undefined(
            format!("sqrt({value})"),
            "a number that is not negative",
        ));
    }
    Ok(canonical(value.sqrt()))
}

fn exp(value: f64) -> Result<f64> {
    let result = value.exp();
    if value.is_finite() && (result.is_infinite() || result == 0.0) {
        return Err(out_of_range(format!("exp({value:?})"), &Type::Float8));
    }
    Ok(canonical(result))
}

/// `value`, if it has a logarithm.
fn positive(value: f64) -> Result<f64> {
    if value <= 0.0 {
        return Err(undefined(
            format!("the logarithm of {value}"),
            "a positive number",
        ));
    }
    Ok(canonical(value))
}

fn power(base: f64, exponent: f64) -> Result<f64> {
    let call = || format!("power({base:?}, {exponent:?})");
    if base == 0.0 && exponent < 0.0 {
        return Err(division_by_zero());
    }
    if base < 0.0 && exponent.is_finite() && exponent.fract() != 0.0 {
        return Err(undefined(
            call(),
            "a whole exponent where the base is negative",
        ));
    }
    let result = base.powf(exponent);
    let is_lost = result.is_infinite() || (result == 0.0 && base != 0.0);
    if is_lost && base.is_finite() && exponent.is_finite() {
        return Err(out_of_range(call(), &Type::Float8));
    }
    Ok(canonical(result))
}
