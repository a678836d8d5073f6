//! Integers, floats and `numeric`: their casts, operators, functions and sums.

mod cast;
mod decimal;
mod errors;
mod finite;
mod float;
mod float_digits;
mod integer;
mod numeric;
mod slices;
mod units;
mod value;

use crate::dialect::registry::{Overload, Registry, Resolver};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The summaries of the functions that have overloads in several files.
const SUMMARIES: [(&str, &str); 10] = [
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
    float::register(registry);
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
