//! Integers, floats and `numeric`: their casts, operators, functions and sums.
//!
//! | Module | Owns |
//! |---|---|
//! | [`units`], [`finite`], [`value`] | one `numeric`: its digits, its scale, and NaN |
//! | [`series`] | its roots, logarithms and powers, to any number of digits |
//! | [`slices`] | the loops of the quickest kernels |
//! | [`cast`], [`float_digits`], [`money`] | casts, and the text of a number |
//! | [`integer`], [`float`], [`decimal`], [`numeric`] | the arithmetic of each kind of number |
//! | [`float_math`], [`numeric_math`], [`trigonometry`], [`bucket`] | the other functions |
//! | [`pattern`] | `to_char` and `to_number` |
//! | [`aggregate`], [`aggregate_summaries`], [`aggregate_udf`] | sums, means and variances |

mod aggregate;
mod aggregate_summaries;
mod aggregate_udf;
mod bucket;
mod cast;
mod decimal;
mod errors;
mod finite;
mod float;
mod float_digits;
mod float_math;
mod integer;
mod money;
mod numeric;
mod numeric_math;
mod pattern;
mod series;
mod slices;
mod trigonometry;
mod units;
mod value;

#[cfg(feature = "cluster")]
use std::sync::Arc;

#[cfg(feature = "cluster")]
use datafusion::logical_expr::AggregateUDF;

use crate::dialect::registry::{Overload, Registry, Resolver};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The summaries of the functions that have overloads in several files.
const SUMMARIES: [(&str, &str); 17] = [
    ("exp", "The number e to a power."),
    ("ln", "The natural logarithm."),
    (
        "log",
        "The logarithm to base 10, or to the base that is given first.",
    ),
    ("log10", "The logarithm to base 10."),
    ("pow", "The same as `power`."),
    ("power", "The first number to the power of the second."),
    ("sqrt", "The square root."),
    ("abs", "A number without its sign."),
    ("ceil", "The nearest integer that is not smaller."),
    ("ceiling", "The same as `ceil`."),
    ("floor", "The nearest integer that is not larger."),
    ("gcd", "The greatest common divisor."),
    ("lcm", "The least common multiple."),
    (
        "mod",
        "The remainder of a division, with the sign of the dividend.",
    ),
    (
        "round",
        "A number rounded to an integer, or to some digits after its point.",
    ),
    (
        "sign",
        "-1, 0 or 1, as a number is negative, zero or positive.",
    ),
    (
        "trunc",
        "A number without its fraction, or cut off some digits after its point.",
    ),
];

pub(super) fn register(registry: &mut Registry) {
    for (name, summary) in SUMMARIES {
        registry.function(name, summary);
    }
    cast::register(registry);
    integer::register(registry);
    decimal::register(registry);
    numeric::register(registry);
    numeric_math::register(registry);
    float::register(registry);
    float_math::register(registry);
    trigonometry::register(registry);
    bucket::register(registry);
    money::register(registry);
    pattern::register(registry);
    aggregate::register(registry);
}

/// The aggregates that the family's overloads call, and that DataFusion does not have.
#[cfg(feature = "cluster")]
pub(super) fn aggregate_udfs() -> Vec<Arc<AggregateUDF>> {
    aggregate::udfs()
}

/// An overload that gives its one argument back.
fn identity(ty: Type) -> Overload {
    Overload::rewrite([ty], |_, args| only_argument(args))
}

fn only_argument(mut args: Vec<Typed>) -> Result<Typed> {
    args.pop()
        .ok_or_else(|| Error::internal("a call has no arguments"))
}

/// Has the operator `symbol` take a `narrow` and a `wide` operand in either order, and compute in
/// the wide type.
fn add_mixed(registry: &mut Registry, symbol: &'static str, narrow: Type, wide: Type) {
    let rewrite: fn(&Resolver, Vec<Typed>) -> Result<Typed> = match symbol {
        "+" => |resolver, args| call_widened(resolver, "+", args),
        "-" => |resolver, args| call_widened(resolver, "-", args),
        "*" => |resolver, args| call_widened(resolver, "*", args),
        _ => |resolver, args| call_widened(resolver, "/", args),
    };
    registry
        .operator(symbol)
        .add(Overload::rewrite([narrow.clone(), wide.clone()], rewrite))
        .add(Overload::rewrite([wide, narrow], rewrite));
}

fn call_widened(resolver: &Resolver, symbol: &str, args: Vec<Typed>) -> Result<Typed> {
    let (args, _) = resolver.unify(args, "the operands")?;
    resolver.call(symbol, args)
}
