//! The casts among the number types, and between them and text.
//!
//! A float is rounded to an integer with a half going to the even side. A `numeric` is rounded
//! with a half going away from zero.

use datafusion::arrow::datatypes::{
    Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};

use super::decimal::{fit_decimal, scale_of};
use super::errors::out_of_range;
use super::finite::Finite;
use super::float::canonical;
use super::float_digits::{SqlFloat, float_to_number, print_float};
use super::integer::narrow;
use super::slices::unary;
use super::units::Rounding;
use super::value::Number;
use crate::dialect::registry::kernel::{
    Bool, Decimal, Float4, Float8, Int2, Int4, Int8, Numeric, Text,
};
use crate::dialect::registry::{Overload, Registry, Returns, scalar};
use crate::dialect::types::Type;
use crate::value::ValueError;
use crate::value::number::{POWERS, parse_decimal, parse_float, parse_integer};
use crate::{Error, Result};

/// The casts from the integer type `$name` to other number types and text, and back.
macro_rules! integer_casts {
    ($registry:ident, $name:ident, $arrow:ty) => {
        let to_float4 = Overload::kernel([Type::$name], Returns::Is(Type::Float4), |call| {
            unary::<$arrow, Float32Type>(call, |n| (n as f32, false), |n| Ok(n as f32))
        });
        $registry
            .cast(to_float4)
            .cast(scalar!(|text: Text| -> $name {
                parse_integer(text).map_err(|problem| unreadable(text, problem, &Type::$name))?
            }))
            .cast(scalar!(
                digits = |_| itoa::Buffer::new(),
                |value: $name| -> Text { digits.format(value) }
            ))
            .cast(scalar!(
                digits = |_| itoa::Buffer::new(),
                |value: $name| -> Numeric { digits.format(value) }
            ))
            .cast(scalar!(
                to = |call| call.result,
                |value: $name| -> Decimal { fit_decimal(&Finite::small(value.into(), 0), to)? }
            ))
            .cast(scalar!(|value: Float4| -> $name {
                float_to_integer(value.into(), &Type::$name)?
            }))
            .cast(scalar!(|value: Float8| -> $name {
                float_to_integer(value, &Type::$name)?
            }))
            .cast(scalar!(|text: Numeric| -> $name {
                round_to_integer(&finite(Number::parse(text)?, &Type::$name)?, &Type::$name)?
            }))
            .cast(scalar!(
                scale = |call| scale_of(call.type_of(0)?),
                |units: Decimal| -> $name {
                    round_to_integer(&Finite::small(units, scale), &Type::$name)?
                }
            ));
    };
}

/// The cast from one integer type to a narrower one.
macro_rules! narrowing {
    ($from:ident, $from_arrow:ty, $to:ident, $to_arrow:ty, $native:ty) => {
        Overload::kernel([Type::$from], Returns::Is(Type::$to), |call| {
            unary::<$from_arrow, $to_arrow>(
                call,
                |value| (value as $native, <$native>::try_from(value).is_err()),
                |value| narrow(value.into(), call.result),
            )
        })
    };
}

/// The casts between the float type `$name` and `numeric` or text.
macro_rules! float_casts {
    ($registry:ident, $name:ident) => {
        $registry
            .cast(scalar!(|text: Text| -> $name {
                read_float(text, &Type::$name)?
            }))
            .cast(scalar!(
                buffer = |_| String::new(),
                |value: $name| -> Text { print_float(value, &mut buffer) }
            ))
            .cast(scalar!(|text: Numeric| -> $name {
                numeric_to_float(text, &Type::$name)?
            }))
            .cast(scalar!(|value: $name| -> Number { float_to_number(value) }))
            .cast(scalar!(
                to = |call| call.result,
                |value: $name| -> Decimal {
                    fit_decimal(&finite(float_to_number(value), to)?, to)?
                }
            ));
    };
}

pub(super) fn register(registry: &mut Registry) {
    integer_casts!(registry, Int2, Int16Type);
    integer_casts!(registry, Int4, Int32Type);
    integer_casts!(registry, Int8, Int64Type);
    float_casts!(registry, Float4);
    float_casts!(registry, Float8);
    let bigint_to_double = Overload::kernel([Type::Int8], Returns::Is(Type::Float8), |call| {
        unary::<Int64Type, Float64Type>(call, |n| (n as f64, false), |n| Ok(n as f64))
    });
    registry
        .cast(narrowing!(Int4, Int32Type, Int2, Int16Type, i16))
        .cast(narrowing!(Int8, Int64Type, Int2, Int16Type, i16))
        .cast(narrowing!(Int8, Int64Type, Int4, Int32Type, i32))
        .cast(bigint_to_double)
        .cast(scalar!(|value: Float8| -> Float4 {
            double_to_real(value)?
        }))
        .cast(scalar!(|value: Int2| -> Bool { value != 0 }))
        .cast(scalar!(|value: Int4| -> Bool { value != 0 }))
        .cast(scalar!(|value: Int8| -> Bool { value != 0 }));
    register_numeric(registry);
}

fn register_numeric(registry: &mut Registry) {
    let any_decimal = Type::decimal(38, 0);
    let decimal_to_double = Overload::kernel([any_decimal], Returns::Is(Type::Float8), |call| {
        // One division of two exact doubles is rounded correctly.
        let scale = scale_of(call.type_of(0)?);
        let divisor = POWERS[scale as usize] as f64;
        let is_exact = |units: i128| scale <= 22 && units.unsigned_abs() < 1 << 53;
        let quick = |units: i128| (units as i64 as f64 / divisor, !is_exact(units));
        unary::<Decimal128Type, Float64Type>(call, quick, |units| match quick(units) {
            (value, false) => Ok(value),
            (_, true) => Ok(Finite::small(units, scale).approximate()),
        })
    });
    registry
        .cast(decimal_to_double)
        .cast(scalar!(|text: Text| -> Number { Number::parse(text)? }))
        .cast(scalar!(
            buffer = |_| String::new(),
            |text: Numeric| -> Text {
                buffer.clear();
                Number::parse(text)?.write(&mut buffer);
                &buffer
            }
        ))
        .cast(scalar!(to = |call| call.result, |text: Text| -> Decimal {
            read_decimal(text, to)?
        }))
        .cast(scalar!(
            to = |call| call.result,
            |text: Numeric| -> Decimal { read_decimal(text, to)? }
        ))
        .cast(scalar!(
            scale = |call| scale_of(call.type_of(0)?),
            |units: Decimal| -> Number { Finite::small(units, scale) }
        ))
        .cast(scalar!(
            state = |call| (scale_of(call.type_of(0)?), String::new()),
            |units: Decimal| -> Text {
                let (scale, buffer) = &mut state;
                buffer.clear();
                Finite::small(units, *scale).write(buffer);
                buffer
            }
        ))
        .cast(scalar!(
            state = |call| (scale_of(call.type_of(0)?), call.result),
            |units: Decimal| -> Decimal {
                let (scale, to) = state;
                fit_decimal(&Finite::small(units, scale), to)?
            }
        ));
}

/// The error for `text` that is not a value of `ty`.
fn unreadable(text: &str, problem: ValueError, ty: &Type) -> Error {
    if problem == ValueError::OUT_OF_RANGE {
        return out_of_range(text, ty);
    }
    let help = match ty {
        ty if ty.is_integer() && Finite::parse(text).is_ok() => {
            "to round it, cast it to numeric first, as in x::numeric::integer"
        }
        _ => "write try_cast(x AS type) to get NULL for such text",
    };
    problem.with_help(help).error(text)
}

/// `number`, which is on its way to a type `ty` that has no NaN and no infinities.
fn finite(number: Number, ty: &Type) -> Result<Finite> {
    match number {
        Number::Finite(value) => Ok(value),
        special => {
            Err(out_of_range(special, ty).with_help("cast it to numeric, without a precision"))
        }
    }
}

fn round_to_integer<T: TryFrom<i128>>(value: &Finite, ty: &Type) -> Result<T> {
    let whole = value.units_at(0, Rounding::Nearest).small();
    whole
        .and_then(|whole| T::try_from(whole).ok())
        .ok_or_else(|| out_of_range(value, ty))
}

fn float_to_integer<T: TryFrom<i64>>(value: f64, ty: &Type) -> Result<T> {
    let limit = -(i64::MIN as f64);
    let whole = value.round_ties_even();
    match T::try_from(whole as i64) {
        Ok(integer) if (-limit..limit).contains(&whole) => Ok(integer),
        _ => Err(out_of_range(print_float(value, &mut String::new()), ty)),
    }
}

fn double_to_real(value: f64) -> Result<f32> {
    let real = value as f32;
    if (real.is_infinite() && value.is_finite()) || (real == 0.0 && value != 0.0) {
        return Err(out_of_range(format!("{value:e}"), &Type::Float4));
    }
    Ok(canonical(real))
}

fn read_float<F: SqlFloat + Into<f64>>(text: &str, ty: &Type) -> Result<F> {
    let value = parse_float(text).map_err(|problem| unreadable(text, problem, ty))?;
    Ok(canonical(value))
}

fn numeric_to_float<F: SqlFloat + Into<f64>>(text: &str, ty: &Type) -> Result<F> {
    // A `numeric` has no -0, and adding zero takes that sign off.
    Ok(read_float::<F>(text, ty)? + F::zero())
}

fn read_decimal(text: &str, to: &Type) -> Result<i128> {
    let (precision, scale) = to.digits().unwrap_or_default();
    match parse_decimal(text, precision, scale as i8) {
        Ok((units, _)) => Ok(units),
        Err(problem) => match Number::parse_word(text) {
            Some(special) => fit_decimal(&finite(special, to)?, to),
            None => Err(unreadable(text, problem, to)),
        },
    }
}
