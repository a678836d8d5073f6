//! The arithmetic and the sort keys of `real` and `double precision`.
//!
//! No result is a NaN with its sign bit set, which Arrow would order before every number.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{ArrowPrimitiveType, Float32Type, Float64Type};
use num_traits::Float;

use super::errors::{division_by_zero, out_of_range};
use super::slices::{binary, unary};
use crate::Result;
use crate::dialect::registry::{Call, Overload, Registry, Returns};
use crate::dialect::types::Type;

pub(super) fn register(registry: &mut Registry) {
    register_type::<Float32Type>(registry, &Type::Float4);
    register_type::<Float64Type>(registry, &Type::Float8);
    // These make `real * integer` a `double precision`.
    for symbol in ["+", "-", "*", "/"] {
        super::add_mixed(registry, symbol, Type::Float4, Type::Float8);
    }
}

fn register_type<T>(registry: &mut Registry, ty: &Type)
where
    T: ArrowPrimitiveType<Native: Float>,
{
    let of_one = |kernel| Overload::kernel([ty.clone()], Returns::Is(ty.clone()), kernel);
    let of_two =
        |kernel| Overload::kernel([ty.clone(), ty.clone()], Returns::Is(ty.clone()), kernel);
    registry
        .operator("+")
        .add(of_two(|call| sum::<T>(call, "+", |a, b| a + b)))
        .add(super::identity(ty.clone()));
    registry
        .operator("-")
        .add(of_two(|call| sum::<T>(call, "-", |a, b| a - b)))
        .add(of_one(|call| map::<T>(call, |value| -value)));
    registry.operator("*").add(of_two(multiply::<T>));
    registry.operator("/").add(of_two(divide::<T>));
    registry
        .operator("%")
        .add(of_two(remainder::<T>).extension());
    for name in ["@", "abs"] {
        registry
            .function(name, "")
            .add(of_one(|call| map::<T>(call, Float::abs)));
    }
    // Adding zero turns -0 into 0.
    registry.sort_key(of_one(|call| {
        map::<T>(call, |value| value + num_traits::zero())
    }));
}

/// `value`, or the one NaN if it is any.
#[inline]
pub(super) fn canonical<F: Float>(value: F) -> F {
    if value.is_nan() { F::nan() } else { value }
}

/// The kernel of a function that cannot fail.
#[inline]
pub(super) fn map<T>(call: &Call, function: impl Fn(T::Native) -> T::Native) -> Result<ArrayRef>
where
    T: ArrowPrimitiveType<Native: Float>,
{
    unary::<T, T>(call, |value| (canonical(function(value)), false), Ok)
}

/// The kernel of an operator. A result that is infinite though the operands are not, or that
/// `underflows` says is zero by rounding, is an error.
#[inline]
fn checked<T>(
    call: &Call,
    symbol: &str,
    operation: impl Fn(T::Native, T::Native) -> T::Native,
    underflows: impl Fn(T::Native, T::Native, T::Native) -> bool,
) -> Result<ArrayRef>
where
    T: ArrowPrimitiveType<Native: Float>,
{
    let quick = |a, b| {
        let result = operation(a, b);
        (result, !result.is_finite() | underflows(a, b, result))
    };
    binary::<T>(call, quick, |a, b| {
        if matches!(symbol, "/" | "%") && is_zero(b) && !a.is_nan() {
            return Err(division_by_zero());
        }
        let result = operation(a, b);
        if (result.is_infinite() && a.is_finite() && b.is_finite()) || underflows(a, b, result) {
            return Err(out_of_range(format!("{a:?} {symbol} {b:?}"), call.result));
        }
        Ok(canonical(result))
    })
}

#[inline]
fn is_zero<F: Float>(value: F) -> bool {
    value == F::zero()
}

#[inline]
fn sum<T: ArrowPrimitiveType<Native: Float>>(
    call: &Call,
    symbol: &str,
    operation: impl Fn(T::Native, T::Native) -> T::Native,
) -> Result<ArrayRef> {
    checked::<T>(call, symbol, operation, |_, _, _| false)
}

fn multiply<T: ArrowPrimitiveType<Native: Float>>(call: &Call) -> Result<ArrayRef> {
    let underflows = |a, b, result| is_zero(result) & !is_zero(a) & !is_zero(b);
    checked::<T>(call, "*", |a, b| a * b, underflows)
}

fn divide<T: ArrowPrimitiveType<Native: Float>>(call: &Call) -> Result<ArrayRef> {
    let underflows = |a, b: T::Native, result| is_zero(result) & !is_zero(a) & b.is_finite();
    checked::<T>(call, "/", |a, b| a / b, underflows)
}

fn remainder<T: ArrowPrimitiveType<Native: Float>>(call: &Call) -> Result<ArrayRef> {
    checked::<T>(call, "%", |a, b| a % b, |_, _, _| false)
}
