//! [`Finite`], a `numeric` that is neither NaN nor infinite, and its exact arithmetic.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};

use num_bigint::{BigInt, Sign};

use super::errors::{division_by_zero, numeric_overflow};
use super::units::{Rounding, Units};
use crate::Result;
use crate::dialect::types::MAX_WHOLE_DIGITS;
use crate::value::ValueError;
use crate::value::number::{Digits, parse_short};

/// The most digits that a `numeric` has after its point.
pub(super) const MAX_SCALE: i64 = 16_383;

/// The most digits after the point of a result that is not exact.
pub(super) const MAX_INEXACT_SCALE: i64 = 1000;

/// How many significant digits a result that is not exact is meant to have.
pub(super) const SIGNIFICANT_DIGITS: i64 = 16;

/// `units` divided by ten to the power `scale`. Numbers that differ only in scale are equal.
#[derive(Debug, Clone)]
pub(super) struct Finite {
    pub(super) units: Units,
    /// How many digits it shows after the point. It is never negative.
    pub(super) scale: i64,
}

impl From<i64> for Finite {
    fn from(value: i64) -> Self {
        Self::small(value.into(), 0)
    }
}

impl Finite {
    pub(super) const ZERO: Self = Self::small(0, 0);
    pub(super) const ONE: Self = Self::small(1, 0);

    /// A negative `scale` stands for that many zeros before the point.
    #[inline]
    pub(super) fn new(units: Units, scale: i64) -> Self {
        if scale >= 0 {
            return Self { units, scale };
        }
        Self {
            units: units.shifted(-scale),
            scale: 0,
        }
    }

    #[inline]
    pub(super) const fn small(units: i128, scale: i64) -> Self {
        Self {
            units: Units::Small(units),
            scale,
        }
    }

    #[inline]
    pub(super) fn parse(text: &str) -> Result<Self, ValueError> {
        match parse_short(text) {
            Some((units, scale)) => Ok(Self::small(units.into(), scale.into())),
            None => Self::from_digits(&Digits::parse(text)?),
        }
    }

    fn from_digits(digits: &Digits) -> Result<Self, ValueError> {
        let scale = digits.scale();
        let (first, last) = digits.span().unwrap_or_default();
        if scale > MAX_SCALE || first >= MAX_WHOLE_DIGITS {
            return Err(ValueError::OUT_OF_RANGE);
        }
        if let Ok((units, _)) = digits.scaled(scale) {
            return Ok(Self::small(units, scale));
        }
        let sign = if digits.negative {
            Sign::Minus
        } else {
            Sign::Plus
        };
        let significant: Vec<u8> = (last..=first).map(|power| digits.digit(power)).collect();
        let units = BigInt::from_radix_le(sign, &significant, 10).unwrap_or_default();
        Ok(Self::new(Units::from(units).shifted(last + scale), scale))
    }

    /// Appends it as PostgreSQL prints it.
    pub(super) fn write(&self, out: &mut String) {
        if self.sign() < 0 {
            out.push('-');
        }
        let start = out.len();
        self.units.write_digits(out);
        let scale = self.scale as usize;
        let count = out.len() - start;
        if count <= scale {
            out.insert_str(start, &"0".repeat(scale + 1 - count));
        }
        if scale > 0 {
            out.insert(out.len() - scale, '.');
        }
    }

    /// The nearest double, which may be zero or infinite.
    pub(super) fn approximate(&self) -> f64 {
        fast_float2::parse(self.to_string()).unwrap_or(f64::NAN)
    }

    /// The decimal logarithm of its size, as far as a double has it.
    pub(super) fn log10(&self) -> f64 {
        let power = self.magnitude() - 17;
        let leading = self.digits_from(power).small().unwrap_or(1) as f64;
        leading.log10() + power as f64
    }

    /// Its value, if that is an integer that fits `T`.
    pub(super) fn to_integer<T: TryFrom<i128>>(&self) -> Option<T> {
        let whole = self.round(0, Rounding::TowardsZero);
        if whole != *self {
            return None;
        }
        T::try_from(whole.units.small()?).ok()
    }

    pub(super) fn is_integer(&self) -> bool {
        self.round(0, Rounding::TowardsZero) == *self
    }

    pub(super) fn is_odd(&self) -> bool {
        let whole = self.round(0, Rounding::TowardsZero);
        !whole.units.remainder(&Units::Small(2)).is_zero()
    }

    pub(super) fn is_zero(&self) -> bool {
        self.units.is_zero()
    }

    /// -1, 0 or 1.
    pub(super) fn sign(&self) -> i128 {
        self.units.sign()
    }

    pub(super) fn abs(&self) -> Self {
        Self::new(self.units.abs(), self.scale)
    }

    /// The power of ten that its first digit counts. For zero it is 0.
    pub(super) fn magnitude(&self) -> i64 {
        if self.is_zero() {
            return 0;
        }
        self.units.digit_count() - 1 - self.scale
    }

    /// Fails if it has more digits before its point than a `numeric` can.
    #[inline]
    pub(super) fn check_size(&self) -> Result<()> {
        // A digit takes more than three bits, which spares most numbers the count.
        if let Units::Big(units) = &self.units
            && units.bits() as i64 > 3 * MAX_WHOLE_DIGITS
            && self.magnitude() >= MAX_WHOLE_DIGITS
        {
            return Err(numeric_overflow());
        }
        Ok(())
    }

    /// The number in units of ten to the minus `scale`.
    #[inline]
    pub(super) fn units_at(&self, scale: i64, rounding: Rounding) -> Units {
        if scale >= self.scale {
            return self.units.shifted(scale - self.scale);
        }
        let divisor = Units::power_of_ten(self.scale - scale);
        self.units.divide(&divisor, rounding)
    }

    /// The number with `scale` digits after the point. A negative one rounds to tens, and so on.
    #[inline]
    pub(super) fn round(&self, scale: i64, rounding: Rounding) -> Self {
        Self::new(self.units_at(scale, rounding), scale)
    }

    /// The number without the zeros that end its fraction.
    pub(super) fn trimmed(&self) -> Self {
        if self.is_zero() {
            return Self::ZERO;
        }
        let mut digits = String::new();
        self.units.write_digits(&mut digits);
        let zeros = (digits.len() - digits.trim_end_matches('0').len()) as i64;
        self.round((self.scale - zeros).max(0), Rounding::TowardsZero)
    }

    /// The units of both numbers at the larger of their scales, and that scale.
    #[inline]
    fn aligned(&self, other: &Self) -> (Units, Units, i64) {
        let scale = self.scale.max(other.scale);
        let own = self.units.shifted(scale - self.scale);
        (own, other.units.shifted(scale - other.scale), scale)
    }

    /// The quotient, with as many digits as PostgreSQL gives it.
    pub(super) fn divide(&self, divisor: &Self) -> Result<Self> {
        self.divide_to(divisor, self.quotient_scale(divisor), Rounding::Nearest)
    }

    /// The quotient, with `scale` digits after the point.
    pub(super) fn divide_to(&self, divisor: &Self, scale: i64, rounding: Rounding) -> Result<Self> {
        if divisor.is_zero() {
            return Err(division_by_zero());
        }
        let shift = scale + divisor.scale - self.scale;
        let dividend = self.units.shifted(shift);
        let units = dividend.divide(&divisor.units.shifted(-shift), rounding);
        Ok(Self::new(units, scale))
    }

    /// PostgreSQL holds digits in groups of four, counted from the point. It guesses the size of a
    /// quotient from the first group of each operand, and the scale follows from that guess.
    pub(super) fn quotient_scale(&self, divisor: &Self) -> i64 {
        let own_group = self.magnitude().div_euclid(4);
        let other_group = divisor.magnitude().div_euclid(4);
        let is_smaller = self.digits_from(4 * own_group) <= divisor.digits_from(4 * other_group);
        let group = own_group - other_group - i64::from(is_smaller);
        inexact_scale(4 * group, self.scale.max(divisor.scale))
    }

    /// The digits that count ten to the `power` or more, as a positive integer.
    pub(super) fn digits_from(&self, power: i64) -> Units {
        let shift = self.scale + power;
        let units = self.units.abs().shifted(-shift);
        units.quotient(&Units::power_of_ten(shift))
    }

    pub(super) fn remainder(&self, divisor: &Self) -> Result<Self> {
        if divisor.is_zero() {
            return Err(division_by_zero());
        }
        let (own, other, scale) = self.aligned(divisor);
        Ok(Self::new(own.remainder(&other), scale))
    }

    /// The greatest common divisor, at the larger of the two scales.
    pub(super) fn gcd(&self, other: &Self) -> Self {
        let (mut larger, mut smaller, scale) = self.aligned(other);
        while !smaller.is_zero() {
            let rest = larger.remainder(&smaller);
            larger = std::mem::replace(&mut smaller, rest);
        }
        Self::new(larger.abs(), scale)
    }
}

/// The scale of a result that is not exact, and whose first digit counts about ten to the power
/// `magnitude`. It shows no fewer digits than its arguments, which show `shown`.
pub(super) fn inexact_scale(magnitude: i64, shown: i64) -> i64 {
    (SIGNIFICANT_DIGITS - magnitude)
        .max(shown)
        .clamp(0, MAX_INEXACT_SCALE)
}

impl Add for &Finite {
    type Output = Finite;

    #[inline]
    fn add(self, other: Self) -> Finite {
        let (own, other, scale) = self.aligned(other);
        Finite::new(&own + &other, scale)
    }
}

impl Sub for &Finite {
    type Output = Finite;

    #[inline]
    fn sub(self, other: Self) -> Finite {
        let (own, other, scale) = self.aligned(other);
        Finite::new(&own - &other, scale)
    }
}

impl Mul for &Finite {
    type Output = Finite;

    #[inline]
    fn mul(self, other: Self) -> Finite {
        Finite::new(&self.units * &other.units, self.scale + other.scale)
    }
}

impl Neg for &Finite {
    type Output = Finite;

    fn neg(self) -> Finite {
        Finite::new(-&self.units, self.scale)
    }
}

impl Ord for Finite {
    fn cmp(&self, other: &Self) -> Ordering {
        let (own, other, _) = self.aligned(other);
        own.cmp(&other)
    }
}

impl PartialOrd for Finite {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Finite {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Finite {}

impl fmt::Display for Finite {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text);
        out.write_str(&text)
    }
}
