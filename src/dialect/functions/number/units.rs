//! [`Units`], an integer of any size that allocates only when it outgrows 128 bits.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::Write;
use std::ops::{Add, Mul, Neg, Sub};

use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive};

use crate::value::number::POWERS;

/// The digits of a number, without its point.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Units {
    Small(i128),
    /// Never a value that [`Self::Small`] could hold.
    Big(BigInt),
}

impl From<BigInt> for Units {
    fn from(value: BigInt) -> Self {
        match value.to_i128() {
            Some(small) => Self::Small(small),
            None => Self::Big(value),
        }
    }
}

impl Units {
    pub(super) const ZERO: Self = Self::Small(0);
    pub(super) const ONE: Self = Self::Small(1);

    /// Ten to the power `exponent`, or 1 if that is negative.
    #[inline]
    pub(super) fn power_of_ten(exponent: i64) -> Self {
        match POWERS.get(exponent.max(0) as usize) {
            Some(power) => Self::Small(*power),
            None => Self::Big(BigInt::from(10).pow(exponent as u32)),
        }
    }

    pub(super) fn big(&self) -> Cow<'_, BigInt> {
        match self {
            Self::Small(value) => Cow::Owned(BigInt::from(*value)),
            Self::Big(value) => Cow::Borrowed(value),
        }
    }

    #[inline]
    pub(super) fn small(&self) -> Option<i128> {
        match self {
            Self::Small(value) => Some(*value),
            Self::Big(_) => None,
        }
    }

    /// The result of `quick` if it has one, and else that of `slow`.
    #[inline]
    fn combine(
        &self,
        other: &Self,
        quick: impl Fn(i128, i128) -> Option<i128>,
        slow: fn(&BigInt, &BigInt) -> BigInt,
    ) -> Self {
        if let (Self::Small(a), Self::Small(b)) = (self, other)
            && let Some(result) = quick(*a, *b)
        {
            return Self::Small(result);
        }
        slow(&self.big(), &other.big()).into()
    }

    #[inline]
    pub(super) fn is_zero(&self) -> bool {
        matches!(self, Self::Small(0))
    }

    /// -1, 0 or 1.
    #[inline]
    pub(super) fn sign(&self) -> i128 {
        match self {
            Self::Small(value) => value.signum(),
            Self::Big(value) if value.is_negative() => -1,
            Self::Big(_) => 1,
        }
    }

    pub(super) fn abs(&self) -> Self {
        if self.sign() < 0 { -self } else { self.clone() }
    }

    /// The value with `count` more zeros at its end.
    #[inline]
    pub(super) fn shifted(&self, count: i64) -> Self {
        if count <= 0 || self.is_zero() {
            return self.clone();
        }
        self * &Self::power_of_ten(count)
    }

    /// The quotient, cut off towards zero. The `divisor` must not be zero.
    #[inline]
    pub(super) fn quotient(&self, divisor: &Self) -> Self {
        self.combine(divisor, i128::checked_div, |a, b| a / b)
    }

    /// The remainder, which has the sign of `self`. The `divisor` must not be zero.
    #[inline]
    pub(super) fn remainder(&self, divisor: &Self) -> Self {
        self.combine(divisor, i128::checked_rem, |a, b| a % b)
    }

    /// The quotient, rounded. The `divisor` must not be zero.
    #[inline]
    pub(super) fn divide(&self, divisor: &Self, rounding: Rounding) -> Self {
        let quotient = self.quotient(divisor);
        let rest = (self - &(&quotient * divisor)).abs();
        let sign = self.sign() * divisor.sign();
        let moves_out = match rounding {
            _ if rest.is_zero() => false,
            Rounding::Nearest => &rest + &rest >= divisor.abs(),
            Rounding::TowardsZero => false,
            Rounding::Up => sign > 0,
            Rounding::Down => sign < 0,
        };
        if moves_out {
            &quotient + &Self::Small(sign)
        } else {
            quotient
        }
    }

    /// How many digits it has. Zero has none.
    pub(super) fn digit_count(&self) -> i64 {
        match self {
            Self::Small(value) => {
                let log = value.unsigned_abs().checked_ilog10();
                log.map_or(0, |log| i64::from(log) + 1)
            }
            Self::Big(value) => {
                let at_least = ((value.bits() - 1) as f64 * std::f64::consts::LOG10_2) as i64 + 1;
                at_least + i64::from(self.abs() >= Self::power_of_ten(at_least))
            }
        }
    }

    /// Appends its digits, without a sign.
    pub(super) fn write_digits(&self, out: &mut String) {
        match self {
            Self::Small(value) => out.push_str(itoa::Buffer::new().format(value.unsigned_abs())),
            Self::Big(value) => {
                // Writing to a string cannot fail.
                let _ = write!(out, "{}", value.magnitude());
            }
        }
    }
}

/// Where a value goes that lies between two results.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rounding {
    /// A half goes away from zero.
    Nearest,
    TowardsZero,
    Up,
    Down,
}

impl Add for &Units {
    type Output = Units;

    #[inline]
    fn add(self, other: Self) -> Units {
        self.combine(other, i128::checked_add, |a, b| a + b)
    }
}

impl Sub for &Units {
    type Output = Units;

    #[inline]
    fn sub(self, other: Self) -> Units {
        self.combine(other, i128::checked_sub, |a, b| a - b)
    }
}

impl Mul for &Units {
    type Output = Units;

    #[inline]
    fn mul(self, other: Self) -> Units {
        self.combine(other, i128::checked_mul, |a, b| a * b)
    }
}

impl Neg for &Units {
    type Output = Units;

    #[inline]
    fn neg(self) -> Units {
        &Units::ZERO - self
    }
}

impl Ord for Units {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Small(a), Self::Small(b)) => a.cmp(b),
            _ => self.big().cmp(&other.big()),
        }
    }
}

impl PartialOrd for Units {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
