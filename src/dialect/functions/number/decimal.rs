//! Arithmetic on a `numeric` whose scale is known before any row is read.
//!
//! A sum, a product or a remainder of such numbers has a known scale too, so it is computed on
//! 128-bit integers. Any other call goes to the kernels of [`super::numeric`].

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Decimal128Type;

use super::errors::out_of_range;
use super::finite::Finite;
use super::slices::{binary, unary};
use super::units::Rounding;
use super::value::Number;
use crate::Result;
use crate::dialect::registry::kernel::{Decimal, Int4};
use crate::dialect::registry::{Call, Overload, Registry, Returns, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::{MAX_DECIMAL_DIGITS, Type};
use crate::value::number::POWERS;

/// A result that might need more than 38 digits is still a decimal, which is checked row by row,
/// if its scale leaves room for this many before the point.
const MIN_WHOLE_DIGITS: i64 = 18;

/// It is not, if it might need more digits than this: real values are then likely to overflow.
const MAX_CHECKED_DIGITS: i64 = 57;

/// The type of a call's result, from its arguments. It is [`Type::Numeric`] if no decimal will do.
pub(super) type TypeRule = fn(&[Typed]) -> Result<Type>;

pub(super) fn register(registry: &mut Registry) {
    let any = || Type::decimal(38, 0);
    let of_one = |rule, kernel| Overload::kernel([any()], Returns::From(rule), kernel);
    let of_two = |rule, kernel| Overload::kernel([any(), any()], Returns::From(rule), kernel);
    registry
        .internal("decimal_add")
        .add(of_two(sum_type, |call| {
            sum(call, i128::wrapping_add, |a, b| a + b)
        }));
    registry
        .internal("decimal_subtract")
        .add(of_two(sum_type, |call| {
            sum(call, i128::wrapping_sub, |a, b| a - b)
        }));
    registry
        .internal("decimal_multiply")
        .add(of_two(product_type, multiply));
    registry.internal("decimal_remainder").add(
        scalar!(operands = |call| Operands::of(call)?, |a: Decimal,
                                                        b: Decimal|
         -> Decimal {
            operands.compute(a, b, Finite::remainder)?
        })
        .returning(sum_type),
    );
    registry.internal("decimal_divide").add(scalar!(
        operands = |call| Operands::of(call)?,
        |a: Decimal, b: Decimal| -> Number { operands.left(a).divide(&operands.right(b))? }
    ));
    registry
        .internal("decimal_negate")
        .add(of_one(same_type, |call| map(call, i128::wrapping_neg)));
    registry
        .internal("decimal_abs")
        .add(of_one(same_type, |call| map(call, i128::wrapping_abs)));
    registry
        .internal("decimal_sign")
        .add(of_one(sign_type, |call| map(call, i128::signum)));

    macro_rules! rounding {
        ($name:literal, $rounding:ident) => {
            let kernel = scalar!(
                state = |call| (scale_of(call.type_of(0)?), call.result),
                |units: Decimal, digits: Int4| -> Decimal {
                    let (scale, to) = state;
                    let value = Finite::small(units, scale);
                    fit_decimal(&value.round(digits.into(), Rounding::$rounding), to)?
                }
            );
            registry.internal($name).add(kernel.returning(rounded_type));
        };
    }
    rounding!("decimal_round", Nearest);
    rounding!("decimal_trunc", TowardsZero);
    rounding!("decimal_ceil", Up);
    rounding!("decimal_floor", Down);
}

/// The scale of a decimal or an integer.
pub(super) fn scale_of(ty: &Type) -> i64 {
    ty.digits().map_or(0, |(_, scale)| scale.into())
}

/// Whether a decimal with this `scale` has enough digits before its point for everyday results.
pub(super) fn leaves_room(scale: i64) -> bool {
    scale + MIN_WHOLE_DIGITS <= MAX_DECIMAL_DIGITS.into()
}

/// `value` in the units of the decimal type `to`, rounded if it has more digits.
#[inline]
pub(super) fn fit_decimal(value: &Finite, to: &Type) -> Result<i128> {
    let (precision, scale) = to.digits().unwrap_or_default();
    let limit = POWERS[usize::from(precision)].unsigned_abs();
    match value.units_at(scale.into(), Rounding::Nearest).small() {
        Some(units) if units.unsigned_abs() < limit => Ok(units),
        _ => Err(out_of_range(value, to)),
    }
}

/// How many digits a decimal has on each side of its point.
#[derive(Debug, Clone, Copy)]
struct Shape {
    whole: i64,
    scale: i64,
}

impl Shape {
    fn of(ty: &Type) -> Option<Self> {
        let (precision, scale) = ty.digits()?;
        Some(Self {
            whole: (precision - scale).into(),
            scale: scale.into(),
        })
    }

    /// The type of results that have this shape at most.
    fn to_type(self) -> Type {
        let most = i64::from(MAX_DECIMAL_DIGITS);
        let needed = self.whole + self.scale;
        if needed <= MAX_CHECKED_DIGITS && leaves_room(self.scale) {
            return Type::decimal(needed.min(most), self.scale);
        }
        Type::decimal(needed, self.scale)
    }
}

/// The type whose shape `rule` makes of the shapes of the first and the last of `args`.
fn shaped(args: &[Typed], rule: impl Fn(Shape, Shape) -> Option<Shape>) -> Result<Type> {
    let shape = || rule(Shape::of(&args.first()?.ty)?, Shape::of(&args.last()?.ty)?);
    Ok(shape().map_or(Type::Numeric, Shape::to_type))
}

pub(super) fn same_type(args: &[Typed]) -> Result<Type> {
    shaped(args, |own, _| Some(own))
}

pub(super) fn sign_type(args: &[Typed]) -> Result<Type> {
    shaped(args, |_, _| Some(Shape { whole: 1, scale: 0 }))
}

pub(super) fn sum_type(args: &[Typed]) -> Result<Type> {
    shaped(args, |a, b| {
        Some(Shape {
            whole: a.whole.max(b.whole) + 1,
            scale: a.scale.max(b.scale),
        })
    })
}

pub(super) fn product_type(args: &[Typed]) -> Result<Type> {
    shaped(args, |a, b| {
        Some(Shape {
            whole: a.whole + b.whole,
            scale: a.scale + b.scale,
        })
    })
}

/// The type of a decimal that is rounded to a constant number of digits.
pub(super) fn rounded_type(args: &[Typed]) -> Result<Type> {
    shaped(args, |own, _| {
        let digits = args.last()?.constant_integer()?;
        (digits >= -i64::from(MAX_DECIMAL_DIGITS)).then_some(Shape {
            whole: own.whole + i64::from(digits < own.scale),
            scale: digits.max(0),
        })
    })
}

/// The types in a call with two decimals.
struct Operands<'a> {
    left_scale: i64,
    right_scale: i64,
    result: &'a Type,
}

impl<'a> Operands<'a> {
    fn of(call: &Call<'a>) -> Result<Self> {
        Ok(Self {
            left_scale: scale_of(call.type_of(0)?),
            right_scale: scale_of(call.type_of(1)?),
            result: call.result,
        })
    }

    fn left(&self, units: i128) -> Finite {
        Finite::small(units, self.left_scale)
    }

    fn right(&self, units: i128) -> Finite {
        Finite::small(units, self.right_scale)
    }

    /// The units of the result of `operation`, which is computed without any limit on its size.
    fn compute(
        &self,
        left: i128,
        right: i128,
        operation: impl Fn(&Finite, &Finite) -> Result<Finite>,
    ) -> Result<i128> {
        let result = operation(&self.left(left), &self.right(right))?;
        fit_decimal(&result, self.result)
    }
}

/// Whether `units` needs more than 64 bits. The product of two that do not has 38 digits at most.
#[inline]
fn is_wide(units: i128) -> bool {
    i128::from(units as i64) != units
}

/// The product of two numbers that are not wide, which takes one instruction.
#[inline]
fn narrow_product(a: i128, b: i128) -> i128 {
    i128::from(a as i64) * i128::from(b as i64)
}

fn multiply(call: &Call) -> Result<ArrayRef> {
    let operands = Operands::of(call)?;
    binary::<Decimal128Type>(
        call,
        |a, b| (narrow_product(a, b), is_wide(a) | is_wide(b)),
        |a, b| operands.compute(a, b, |a, b| Ok(a * b)),
    )
}

/// The kernel of `+` or `-`: `quick` works on units of one scale, and `exact` on any numbers.
#[inline]
fn sum(
    call: &Call,
    quick: impl Fn(i128, i128) -> i128,
    exact: fn(&Finite, &Finite) -> Finite,
) -> Result<ArrayRef> {
    let operands = Operands::of(call)?;
    let careful = |a, b| operands.compute(a, b, |a, b| Ok(exact(a, b)));
    let shift = operands.left_scale - operands.right_scale;
    let factor = POWERS[shift.unsigned_abs() as usize];
    // Only one operand is multiplied, so a result of narrow ones cannot outgrow 38 digits.
    let in_doubt = |a, b| is_wide(a) | is_wide(b) | is_wide(factor);
    match shift {
        0 => binary::<Decimal128Type>(call, |a, b| (quick(a, b), in_doubt(a, b)), careful),
        ..0 => binary::<Decimal128Type>(
            call,
            |a, b| (quick(narrow_product(a, factor), b), in_doubt(a, b)),
            careful,
        ),
        _ => binary::<Decimal128Type>(
            call,
            |a, b| (quick(a, narrow_product(b, factor)), in_doubt(a, b)),
            careful,
        ),
    }
}

fn map(call: &Call, function: impl Fn(i128) -> i128) -> Result<ArrayRef> {
    unary::<Decimal128Type, Decimal128Type>(call, |units| (function(units), false), Ok)
}
