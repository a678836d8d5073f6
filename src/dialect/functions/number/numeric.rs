//! The exact operators and functions of `numeric`, and its sort key.
//!
//! Those that have a quicker kernel in [`super::decimal`] choose between the two as they are bound.

use pramen_core::error::shown;

use super::decimal::{TypeRule, product_type, rounded_type, same_type, sign_type, sum_type};
use super::errors::{numeric_overflow, out_of_range, too_many_digits, undefined};
use super::finite::{Finite, MAX_INEXACT_SCALE, MAX_SCALE};
use super::units::{Rounding, Units};
use super::value::Number;
use crate::dialect::registry::kernel::{Bytea, Int4, Int8, Numeric};
use crate::dialect::registry::{Overload, Registry, Resolver, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::{MAX_WHOLE_DIGITS, Type};
use crate::value::number::Digits;
use crate::{Error, Result};

/// The largest number whose factorial is a `numeric`.
const MAX_FACTORIAL: i64 = 32_177;

/// An overload that calls `decimal_$name` where `$rule` finds a decimal type, and else
/// `numeric_$name`.
macro_rules! either_form {
    ($params:expr, $name:literal, $rule:expr) => {
        Overload::rewrite($params, |resolver, args| {
            call_either_form(resolver, $name, $rule, args)
        })
    };
}

/// A kernel of two `numeric`s, whose body gets them as [`Number`]s.
macro_rules! of_two_numbers {
    (|$a:ident, $b:ident| $body:expr) => {
        scalar!(|$a: Numeric, $b: Numeric| -> Number {
            let $a = Number::parse($a)?;
            let $b = Number::parse($b)?;
            $body
        })
    };
}
pub(super) use of_two_numbers;

pub(super) fn register(registry: &mut Registry) {
    register_operators(registry);
    register_rounding(registry);
    register_functions(registry);
    registry.sort_key(scalar!(key = |_| Vec::new(), |text: Numeric| -> Bytea {
        write_sort_key(text, &mut key)?;
        &key
    }));
    registry.internal("fit_numeric").add(scalar!(|text: Numeric,
                                                  precision: Int4,
                                                  scale: Int4|
     -> Number {
        fit(Number::parse(text)?, precision.into(), scale.into())?
    }));
    let check = scalar!(|text: Numeric, places: Int4| -> Numeric {
        check_places(text, places.into())?;
        text
    });
    registry.internal("check_places").add(check);
}

/// Fails if rounding `text` to this many `places` would change it, and leave few of its digits.
fn check_places(text: &str, places: i64) -> Result<()> {
    const MIN_KEPT_DIGITS: i64 = 10;
    let span = Digits::parse(text).ok().and_then(|digits| digits.span());
    match span {
        Some((first, last)) if last < -places && first + places + 1 < MIN_KEPT_DIGITS => {
            let message = format!("{} does not fit {places} decimal places", shown(text));
            Err(Error::invalid(message)
                .with_help("cast it to a type that holds it, as in x::numeric(38, 30)"))
        }
        _ => Ok(()),
    }
}

fn register_operators(registry: &mut Registry) {
    const ONE: [Type; 1] = [Type::Numeric];
    const TWO: [Type; 2] = [Type::Numeric, Type::Numeric];
    registry
        .operator("+")
        .add(either_form!(TWO, "add", sum_type))
        .add(super::identity(Type::Numeric));
    registry
        .operator("-")
        .add(either_form!(TWO, "subtract", sum_type))
        .add(either_form!(ONE, "negate", same_type));
    registry
        .operator("*")
        .add(either_form!(TWO, "multiply", product_type));
    registry
        .operator("/")
        .add(Overload::rewrite(TWO, |resolver, args| {
            if args.iter().any(|arg| arg.ty == Type::Numeric) {
                return resolver.call("numeric_divide", args);
            }
            resolver.call("decimal_divide", args)
        }));
    for name in ["%", "mod"] {
        registry
            .function(name, "")
            .add(either_form!(TWO, "remainder", sum_type));
    }
    for name in ["@", "abs"] {
        registry
            .function(name, "")
            .add(either_form!(ONE, "abs", same_type));
    }
    registry
        .function("sign", "")
        .add(either_form!(ONE, "sign", sign_type));

    let kernels = [
        ("numeric_add", of_two_numbers!(|a, b| a.plus(&b))),
        ("numeric_subtract", of_two_numbers!(|a, b| a.minus(&b))),
        ("numeric_multiply", of_two_numbers!(|a, b| a.times(&b))),
        (
            "numeric_divide",
            of_two_numbers!(|a, b| a.divided_by(&b, Finite::divide)?),
        ),
        (
            "numeric_remainder",
            of_two_numbers!(|a, b| a.remainder(&b)?),
        ),
        (
            "numeric_negate",
            scalar!(|text: Numeric| -> Number { Number::parse(text)?.negated() }),
        ),
        (
            "numeric_abs",
            scalar!(|text: Numeric| -> Number { Number::parse(text)?.abs() }),
        ),
        (
            "numeric_sign",
            scalar!(|text: Numeric| -> Number { sign(Number::parse(text)?) }),
        ),
    ];
    for (name, kernel) in kernels {
        registry.internal(name).add(kernel);
    }
}

fn register_rounding(registry: &mut Registry) {
    macro_rules! rounding {
        ($name:literal, $rounding:ident) => {{
            registry
                .internal(concat!("numeric_", $name))
                .add(scalar!(|text: Numeric, digits: Int4| -> Number {
                    let digits = i64::from(digits).clamp(-MAX_WHOLE_DIGITS - 1, MAX_SCALE);
                    Number::parse(text)?.map(|value| value.round(digits, Rounding::$rounding))
                }));
            Overload::rewrite([Type::Numeric], |resolver, mut args| {
                args.push(Typed::int4(0));
                call_either_form(resolver, $name, rounded_type, args)
            })
        }};
    }
    let round = rounding!("round", Nearest);
    let trunc = rounding!("trunc", TowardsZero);
    let ceil = rounding!("ceil", Up);
    let floor = rounding!("floor", Down);
    const WITH_DIGITS: [Type; 2] = [Type::Numeric, Type::Int4];
    registry
        .function("round", "")
        .add(round)
        .add(either_form!(WITH_DIGITS, "round", rounded_type));
    registry
        .function("trunc", "")
        .add(trunc)
        .add(either_form!(WITH_DIGITS, "trunc", rounded_type));
    registry.function("ceil", "").add(ceil.clone());
    registry.function("ceiling", "").add(ceil);
    registry.function("floor", "").add(floor);
}

fn register_functions(registry: &mut Registry) {
    registry
        .function("div", "The quotient of two numbers, without its fraction.")
        .add(of_two_numbers!(|a, b| {
            a.divided_by(&b, |a, b| a.divide_to(b, 0, Rounding::TowardsZero))?
        }));
    registry
        .function("gcd", "")
        .add(of_two_numbers!(|a, b| match (a.finite(), b.finite()) {
            (Some(a), Some(b)) => a.gcd(b).into(),
            _ => Number::NaN,
        }));
    registry
        .function("lcm", "")
        .add(of_two_numbers!(|a, b| match (a.finite(), b.finite()) {
            (Some(a), Some(b)) => lcm(a, b)?.into(),
            _ => Number::NaN,
        }));
    registry
        .function(
            "factorial",
            "The product of the integers from 1 to a number.",
        )
        .add(scalar!(|count: Int8| -> Number { factorial(count)? }));
    registry
        .function("scale", "How many digits a numeric has after its point.")
        .showing_scale()
        .add(scalar!(|text: Numeric| -> Option<Int4> {
            Number::parse(text)?
                .finite()
                .map(|value| value.scale as i32)
        }));
    registry
        .function(
            "min_scale",
            "How many digits a numeric needs after its point.",
        )
        .add(scalar!(|text: Numeric| -> Option<Int4> {
            Number::parse(text)?
                .finite()
                .map(|value| value.trimmed().scale as i32)
        }));
    registry
        .function(
            "trim_scale",
            "A numeric without the zeros that end its fraction.",
        )
        .add(scalar!(|text: Numeric| -> Number {
            Number::parse(text)?.map(Finite::trimmed)
        }));
}

fn call_either_form(
    resolver: &Resolver,
    name: &str,
    rule: TypeRule,
    args: Vec<Typed>,
) -> Result<Typed> {
    // Constants are computed once, so they need no quick kernel, nor its limit on digits.
    let has_column = args.iter().any(|arg| arg.constant().is_none());
    let is_decimal = has_column && rule(&args)? != Type::Numeric;
    let form = if is_decimal { "decimal" } else { "numeric" };
    resolver.call(&format!("{form}_{name}"), args)
}

fn sign(number: Number) -> Number {
    match number {
        Number::NaN => Number::NaN,
        number => Finite::small(number.sign(), 0).into(),
    }
}

fn lcm(a: &Finite, b: &Finite) -> Result<Finite> {
    let divisor = a.gcd(b);
    if divisor.is_zero() {
        return Ok(divisor);
    }
    (a * b)
        .abs()
        .divide_to(&divisor, divisor.scale, Rounding::Nearest)
}

fn factorial(count: i64) -> Result<Finite> {
    if count < 0 {
        return Err(undefined(
            format!("factorial({count})"),
            "a number that is not negative",
        ));
    }
    if count > MAX_FACTORIAL {
        return Err(numeric_overflow());
    }
    let mut product = Units::ONE;
    for factor in 2..=count {
        product = &product * &Units::Small(factor.into());
    }
    Ok(Finite::new(product, 0))
}

/// `number` as a `numeric(precision, scale)`.
fn fit(number: Number, precision: i64, scale: i64) -> Result<Number> {
    if !(1..=MAX_INEXACT_SCALE).contains(&precision) || scale.abs() > MAX_INEXACT_SCALE {
        return Err(
            Error::invalid(format!("there is no type numeric({precision}, {scale})"))
                .with_help("give a precision from 1 to 1000, and a scale from -1000 to 1000"),
        );
    }
    let rounded = number.map(|value| value.round(scale, Rounding::Nearest));
    match &rounded {
        Number::NaN => Ok(rounded),
        Number::Finite(value) if value.is_zero() || value.magnitude() < precision - scale => {
            Ok(rounded)
        }
        _ => Err(too_many_digits(rounded, precision, scale)),
    }
}

/// Replaces `key` with bytes that sort as the number in `text` does.
///
/// The first byte gives the kind of number. A finite one goes on with the place of its first digit,
/// and then its digits in pairs. For a negative number, those bytes are inverted.
fn write_sort_key(text: &str, key: &mut Vec<u8>) -> Result<()> {
    const NEGATIVE: u8 = 1;
    const ZERO: u8 = 2;
    const POSITIVE: u8 = 3;
    key.clear();
    let Ok(digits) = Digits::parse(text) else {
        key.push(match Number::parse(text)? {
            Number::NegativeInfinity => 0,
            Number::Infinity => 4,
            _ => 5,
        });
        return Ok(());
    };
    let Some((first, last)) = digits.span() else {
        key.push(ZERO);
        return Ok(());
    };
    if !(-MAX_SCALE..MAX_WHOLE_DIGITS).contains(&first) {
        return Err(out_of_range(text, &Type::Numeric));
    }
    key.push(if digits.negative { NEGATIVE } else { POSITIVE });
    key.extend_from_slice(&((first + MAX_SCALE) as u32).to_be_bytes()[1..]);
    for power in (last..=first).rev().step_by(2) {
        key.push(1 + 10 * digits.digit(power) + digits.digit(power - 1));
    }
    if digits.negative {
        // The end must sort after any further digit, because -1.2 is greater than -1.23.
        key.push(0);
        for byte in &mut key[1..] {
            *byte = !*byte;
        }
    }
    Ok(())
}
