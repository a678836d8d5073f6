//! The operators and functions of `smallint`, `integer` and `bigint`.

use datafusion::arrow::datatypes::{Int16Type, Int32Type, Int64Type};

use super::errors::{division_by_zero, out_of_range};
use super::slices::{binary, unary};
use crate::dialect::registry::kernel::{Int2, Int4, Int8, Text};
use crate::dialect::registry::{Overload, Registry, Returns, scalar};
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The overload of the operator `$symbol`, from a `$quick` form that says whether it failed.
macro_rules! checked {
    ($name:ident, $arrow:ty, $symbol:literal, $quick:expr) => {
        Overload::kernel(
            [Type::$name, Type::$name],
            Returns::Is(Type::$name),
            |call| {
                binary::<$arrow>(call, $quick, |a, b| match $quick(a, b) {
                    (result, false) => Ok(result),
                    (_, true) => Err(failure(a.into(), $symbol, b.into(), call.result)),
                })
            },
        )
    };
}

/// Registers what each of the three types has. `$shift` is the type in which its bits are shifted.
macro_rules! register_type {
    ($registry:ident, $name:ident, $arrow:ty, $native:ty, $shift:ty) => {
        // Overflow is told by the signs, which the compiler can vectorise.
        let add = checked!($name, $arrow, "+", |a: $native, b: $native| {
            let sum = a.wrapping_add(b);
            (sum, (a ^ sum) & (b ^ sum) < 0)
        });
        let subtract = checked!($name, $arrow, "-", |a: $native, b: $native| {
            let difference = a.wrapping_sub(b);
            (difference, (a ^ b) & (a ^ difference) < 0)
        });
        let multiply = checked!($name, $arrow, "*", <$native>::overflowing_mul);
        let divide = checked!($name, $arrow, "/", |a: $native, b: $native| {
            a.checked_div(b).map_or((0, true), |result| (result, false))
        });
        let remainder = checked!($name, $arrow, "%", |a: $native, b: $native| {
            (a.checked_rem(b).unwrap_or(0), b == 0)
        });
        let negate = Overload::kernel([Type::$name], Returns::Is(Type::$name), |call| {
            unary::<$arrow, $arrow>(call, <$native>::overflowing_neg, |value| {
                narrow(-i128::from(value), call.result)
            })
        });
        let abs = Overload::kernel([Type::$name], Returns::Is(Type::$name), |call| {
            unary::<$arrow, $arrow>(call, <$native>::overflowing_abs, |value| {
                narrow(i128::from(value).abs(), call.result)
            })
        });
        $registry
            .operator("+")
            .add(add)
            .add(super::identity(Type::$name));
        $registry.operator("-").add(subtract).add(negate);
        $registry.operator("*").add(multiply);
        $registry.operator("/").add(divide);
        $registry.operator("%").add(remainder.clone());
        $registry.function("mod", "").add(remainder);
        $registry.operator("@").add(abs.clone());
        $registry.function("abs", "").add(abs);

        $registry
            .operator("&")
            .add(scalar!(|a: $name, b: $name| -> $name { a & b }));
        $registry
            .operator("|")
            .add(scalar!(|a: $name, b: $name| -> $name { a | b }));
        $registry
            .operator("#")
            .add(scalar!(|a: $name, b: $name| -> $name { a ^ b }));
        $registry
            .operator("~")
            .add(scalar!(|value: $name| -> $name { !value }));
        // As on the processors that PostgreSQL runs on, only the count's last bits matter.
        $registry
            .operator("<<")
            .add(scalar!(|value: $name, count: Int4| -> $name {
                <$shift>::from(value).wrapping_shl(count as u32) as $native
            }));
        $registry
            .operator(">>")
            .add(scalar!(|value: $name, count: Int4| -> $name {
                <$shift>::from(value).wrapping_shr(count as u32) as $native
            }));
    };
}

pub(super) fn register(registry: &mut Registry) {
    register_type!(registry, Int2, Int16Type, i16, i32);
    register_type!(registry, Int4, Int32Type, i32, i32);
    register_type!(registry, Int8, Int64Type, i64, i64);

    // Without these, a quoted or a narrower operand could draw the call to another type.
    for symbol in ["+", "-", "*", "/"] {
        for (narrow, wide) in [
            (Type::Int2, Type::Int4),
            (Type::Int2, Type::Int8),
            (Type::Int4, Type::Int8),
        ] {
            super::add_mixed(registry, symbol, narrow, wide);
        }
    }

    registry
        .function("gcd", "")
        .add(scalar!(|a: Int4, b: Int4| -> Int4 {
            narrow(gcd(a.into(), b.into()), &Type::Int4)?
        }))
        .add(scalar!(|a: Int8, b: Int8| -> Int8 {
            narrow(gcd(a, b), &Type::Int8)?
        }));
    registry
        .function("lcm", "")
        .add(scalar!(|a: Int4, b: Int4| -> Int4 {
            narrow(lcm(a.into(), b.into()), &Type::Int4)?
        }))
        .add(scalar!(|a: Int8, b: Int8| -> Int8 {
            narrow(lcm(a, b), &Type::Int8)?
        }));
    registry
        .function("to_hex", "An integer in hexadecimal digits.")
        .add(scalar!(|value: Int4| -> Text { format!("{value:x}") }))
        .add(scalar!(|value: Int8| -> Text { format!("{value:x}") }));
}

/// `value` as the integer type `ty`, which Rust holds as `T`.
#[inline]
pub(super) fn narrow<T: TryFrom<i128>>(value: i128, ty: &Type) -> Result<T> {
    T::try_from(value).map_err(|_| out_of_range(value, ty))
}

fn failure(left: i64, symbol: &str, right: i64, ty: &Type) -> Error {
    if right == 0 {
        return division_by_zero();
    }
    out_of_range(format!("{left} {symbol} {right}"), ty)
}

fn gcd(a: i64, b: i64) -> i128 {
    let mut larger = a.unsigned_abs();
    let mut smaller = b.unsigned_abs();
    while smaller != 0 {
        (larger, smaller) = (smaller, larger % smaller);
    }
    larger.into()
}

fn lcm(a: i64, b: i64) -> i128 {
    let product = i128::from(a) * i128::from(b);
    product.abs().checked_div(gcd(a, b)).unwrap_or(0)
}
