//! The errors that several kinds of number share.

use std::fmt::Display;

use pramen_core::error::shown;

use crate::Error;
use crate::dialect::types::{MAX_WHOLE_DIGITS, Type};

#[cold]
pub(super) fn division_by_zero() -> Error {
    Error::invalid("division by zero")
        .with_help("write x / nullif(y, 0) to get NULL where the divisor is zero")
}

#[cold]
pub(super) fn numeric_overflow() -> Error {
    Error::invalid(format!(
        "a numeric would have more than {MAX_WHOLE_DIGITS} digits before its point"
    ))
    .with_help("compute with smaller numbers, or with their logarithms")
}

/// `value`, which is a number or the operation that gives one, does not fit `ty`.
#[cold]
pub(super) fn out_of_range(value: impl Display, ty: &Type) -> Error {
    let wider = match ty {
        Type::Decimal { precision, scale } => {
            return too_many_digits(value, (*precision).into(), (*scale).into());
        }
        Type::Int2 | Type::Int4 => "bigint",
        Type::Float4 => "double precision",
        Type::Numeric => "text",
        _ => "numeric",
    };
    let value = value.to_string();
    Error::invalid(format!("{} is out of range for {ty}", shown(&value)))
        .with_help(format!("use a type that holds it, as in x::{wider}"))
}

/// `value` does not fit a `numeric(precision, scale)`.
#[cold]
pub(super) fn too_many_digits(value: impl Display, precision: i64, scale: i64) -> Error {
    let value = value.to_string();
    let value = shown(&value);
    Error::invalid(format!(
        "{value} is out of range for numeric({precision}, {scale})"
    ))
    .with_help("cast to a numeric with more digits, as in x::numeric(60, 10)")
}

/// `call` has no value, because its argument is not what it `needs`.
#[cold]
pub(super) fn undefined(call: impl Display, needs: &str) -> Error {
    Error::invalid(format!("{} is undefined", shown(&call.to_string())))
        .with_help(format!("it needs {needs}; leave other rows out with CASE"))
}
