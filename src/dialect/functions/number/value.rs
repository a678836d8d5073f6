//! [`Number`], any value of the type `numeric`, and what NaN and the infinities do in arithmetic.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringViewBuilder};

use super::errors::division_by_zero;
use super::finite::{Finite, MAX_SCALE};
use super::units::Rounding;
use crate::Result;
use crate::dialect::registry::kernel::{Marker, Output, Push};
use crate::dialect::types::Type;

/// The variants are in PostgreSQL's order, in which NaN equals itself and is the greatest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Number {
    NegativeInfinity,
    Finite(Finite),
    Infinity,
    NaN,
}

impl From<Finite> for Number {
    fn from(value: Finite) -> Self {
        Self::Finite(value)
    }
}

impl Number {
    pub(super) const ZERO: Self = Self::Finite(Finite::ZERO);
    pub(super) const ONE: Self = Self::Finite(Finite::ONE);

    #[inline]
    pub(super) fn parse(text: &str) -> Result<Self> {
        match Finite::parse(text) {
            Ok(value) => Ok(Self::Finite(value)),
            Err(problem) => Self::parse_word(text).ok_or_else(|| problem.error(text)),
        }
    }

    /// Reads NaN or an infinity.
    pub(super) fn parse_word(text: &str) -> Option<Self> {
        match text.trim_ascii().to_ascii_lowercase().as_str() {
            "nan" => Some(Self::NaN),
            "inf" | "+inf" | "infinity" | "+infinity" => Some(Self::Infinity),
            "-inf" | "-infinity" => Some(Self::NegativeInfinity),
            _ => None,
        }
    }

    /// Appends it as PostgreSQL prints it.
    pub(super) fn write(&self, out: &mut String) {
        match self {
            Self::NegativeInfinity => out.push_str("-Infinity"),
            Self::Finite(value) => value.write(out),
            Self::Infinity => out.push_str("Infinity"),
            Self::NaN => out.push_str("NaN"),
        }
    }

    /// The infinity that has this `sign`. For 0 it is NaN.
    pub(super) fn infinity(sign: i128) -> Self {
        match sign {
            ..0 => Self::NegativeInfinity,
            0 => Self::NaN,
            _ => Self::Infinity,
        }
    }

    pub(super) fn finite(&self) -> Option<&Finite> {
        match self {
            Self::Finite(value) => Some(value),
            _ => None,
        }
    }

    /// -1, 0 or 1. For NaN it is 0.
    pub(super) fn sign(&self) -> i128 {
        match self {
            Self::NegativeInfinity => -1,
            Self::Finite(value) => value.sign(),
            Self::Infinity => 1,
            Self::NaN => 0,
        }
    }

    /// Applies `change` to a finite number, and leaves any other as it is.
    pub(super) fn map(self, change: impl FnOnce(&Finite) -> Finite) -> Self {
        match self {
            Self::Finite(value) => Self::Finite(change(&value)),
            other => other,
        }
    }

    pub(super) fn negated(&self) -> Self {
        match self {
            Self::Finite(value) => Self::Finite(-value),
            other => Self::infinity(-other.sign()),
        }
    }

    pub(super) fn abs(self) -> Self {
        if self.sign() < 0 {
            self.negated()
        } else {
            self
        }
    }

    #[inline]
    pub(super) fn plus(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Finite(a), Self::Finite(b)) => Self::Finite(a + b),
            (Self::Finite(_), special) | (special, Self::Finite(_)) => special.clone(),
            (a, b) if a == b => a.clone(),
            _ => Self::NaN,
        }
    }

    pub(super) fn minus(&self, other: &Self) -> Self {
        self.plus(&other.negated())
    }

    pub(super) fn times(&self, other: &Self) -> Self {
        let (Self::Finite(a), Self::Finite(b)) = (self, other) else {
            return Self::infinity(self.sign() * other.sign());
        };
        let product = a * b;
        if product.scale > MAX_SCALE {
            return product.round(MAX_SCALE, Rounding::Nearest).into();
        }
        product.into()
    }

    /// The quotient, which `divide` computes if both numbers are finite.
    pub(super) fn divided_by(
        &self,
        divisor: &Self,
        divide: impl Fn(&Finite, &Finite) -> Result<Finite>,
    ) -> Result<Self> {
        Ok(match (self, divisor) {
            (Self::Finite(a), Self::Finite(b)) => divide(a, b)?.into(),
            (Self::NaN, _) | (_, Self::NaN) => Self::NaN,
            (_, Self::Finite(b)) if b.is_zero() => return Err(division_by_zero()),
            (_, Self::Finite(b)) => Self::infinity(self.sign() * b.sign()),
            (Self::Finite(_), _) => Self::ZERO,
            _ => Self::NaN,
        })
    }

    pub(super) fn remainder(&self, divisor: &Self) -> Result<Self> {
        Ok(match (self, divisor) {
            (Self::Finite(a), Self::Finite(b)) => a.remainder(b)?.into(),
            (Self::NaN, _) | (_, Self::NaN) => Self::NaN,
            (_, Self::Finite(b)) if b.is_zero() => return Err(division_by_zero()),
            (Self::Finite(_), _) => self.clone(),
            _ => Self::NaN,
        })
    }
}

impl fmt::Display for Number {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text);
        out.write_str(&text)
    }
}

/// Builds a column of [`Type::Numeric`].
pub(super) struct NumberBuilder {
    texts: StringViewBuilder,
    /// Holds one number while it is printed.
    buffer: String,
}

/// `Number` is also the marker of a `scalar!` kernel whose code gives a `Number`.
impl Marker for Number {
    fn sql_type() -> Type {
        Type::Numeric
    }
}

impl Output for Number {
    type Builder = NumberBuilder;

    fn builder(_: &Type, rows: usize) -> NumberBuilder {
        NumberBuilder {
            texts: StringViewBuilder::with_capacity(rows),
            buffer: String::new(),
        }
    }

    fn push_null(builder: &mut NumberBuilder) {
        builder.texts.append_null();
    }

    fn finish(mut builder: NumberBuilder) -> Result<ArrayRef> {
        Ok(Arc::new(builder.texts.finish()))
    }
}

impl<Value: Into<Number>> Push<Value> for Number {
    fn push(builder: &mut NumberBuilder, value: Value) -> Result<()> {
        let value = value.into();
        if let Self::Finite(value) = &value {
            value.check_size()?;
        }
        builder.buffer.clear();
        value.write(&mut builder.buffer);
        Ok(builder.texts.try_append_value(&builder.buffer)?)
    }
}
