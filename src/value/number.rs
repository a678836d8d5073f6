//! Numbers, read from their digits. Integers and decimals never pass through a float, and a caller
//! is told whenever digits were rounded off.

use super::ValueError;

const NOT_A_NUMBER: ValueError = ValueError::new("is not a number");
pub(crate) const NOT_WHOLE: ValueError =
    ValueError::new("is not an integer").caused_by(crate::Cause::NotWhole);

/// A decimal number as it was written: `whole.fraction` times ten to the `exponent`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Digits<'a> {
    pub(crate) negative: bool,
    /// The ASCII digits before the point, without leading zeros.
    whole: &'a [u8],
    /// The ASCII digits after the point.
    fraction: &'a [u8],
    exponent: i64,
}

/// The digits that `bytes` start with, and the rest.
fn split_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
    let end = bytes.iter().position(|byte| !byte.is_ascii_digit());
    bytes.split_at(end.unwrap_or(bytes.len()))
}

/// Whether `bytes` start with a minus, and what follows any sign.
fn split_sign(bytes: &[u8]) -> (bool, &[u8]) {
    match bytes {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, bytes),
    }
}

impl<'a> Digits<'a> {
    /// Reads a number such as `-12.50` or `.5e3`, of any length. NaN and the infinities have no
    /// digits, and are refused.
    pub(crate) fn parse(text: &'a str) -> Result<Self, ValueError> {
        let (negative, rest) = split_sign(text.as_bytes().trim_ascii());
        let (whole, rest) = split_digits(rest);
        let (fraction, rest) = rest
            .strip_prefix(b".")
            .map_or((&[][..], rest), split_digits);
        let exponent = match rest {
            _ if whole.is_empty() && fraction.is_empty() => None,
            [] => Some(0),
            [b'e' | b'E', exponent @ ..] => std::str::from_utf8(exponent)
                .ok()
                .and_then(|exponent| exponent.parse::<i32>().ok()),
            _ => None,
        };
        let whole = &whole[whole.iter().take_while(|digit| **digit == b'0').count()..];
        Ok(Self {
            negative,
            whole,
            fraction,
            exponent: exponent.ok_or(NOT_A_NUMBER)?.into(),
        })
    }

    /// How many digits it shows after the point.
    pub(crate) fn scale(&self) -> i64 {
        (self.fraction.len() as i64 - self.exponent).max(0)
    }

    /// The values of all its digits, from the first.
    fn all(&self) -> impl DoubleEndedIterator<Item = u8> + Clone + use<'a> {
        self.whole
            .iter()
            .chain(self.fraction)
            .map(|digit| digit - b'0')
    }

    /// The powers of ten of its first and last digits that are not zero; `None` for zero.
    pub(crate) fn span(&self) -> Option<(i64, i64)> {
        let first = self.whole.len() as i64 - 1 - self.all().position(|digit| digit != 0)? as i64;
        let last =
            self.all().rev().position(|digit| digit != 0)? as i64 - self.fraction.len() as i64;
        Some((first + self.exponent, last + self.exponent))
    }

    /// The digit that counts ten to the `power`.
    pub(crate) fn digit(&self, power: i64) -> u8 {
        let index = self.whole.len() as i64 - 1 - (power - self.exponent);
        let digit = usize::try_from(index).ok().and_then(|index| {
            self.whole
                .get(index)
                .or_else(|| self.fraction.get(index - self.whole.len()))
        });
        digit.map_or(0, |digit| digit - b'0')
    }

    /// The number in units of ten to the minus `scale`, with a half rounded away from zero as
    /// PostgreSQL does; and whether nothing was rounded off.
    pub(crate) fn scaled(&self, scale: i64) -> Result<(i128, bool), ValueError> {
        let Some((first, last)) = self.span() else {
            return Ok((0, true));
        };
        if first + scale >= 38 {
            return Err(ValueError::OUT_OF_RANGE);
        }
        let kept = (-scale..=first).rev().fold(0, |sum: i128, power| {
            sum * 10 + i128::from(self.digit(power))
        });
        let rounded = kept + i128::from(self.digit(-scale - 1) >= 5);
        Ok((
            if self.negative { -rounded } else { rounded },
            last >= -scale,
        ))
    }

    /// Whether the two are the same number, however each is written.
    pub(crate) fn equals(&self, other: &Self) -> bool {
        let span = self.span();
        span == other.span()
            && span.is_none_or(|(first, last)| {
                self.negative == other.negative
                    && (last..=first).all(|power| self.digit(power) == other.digit(power))
            })
    }
}

/// The quick way to read the usual number: a sign, and up to 18 digits or points, of which one at
/// most is a point. Returns its digits as an integer, and how many of them follow the point. For
/// anything else it returns `None`, and [`Digits::parse`] decides.
#[inline]
pub(crate) fn parse_short(text: &str) -> Option<(i64, u32)> {
    let (negative, bytes) = split_sign(text.as_bytes());
    if bytes.len() > 18 || !bytes.last()?.is_ascii_digit() {
        return None;
    }
    let mut value = 0_i64;
    let mut point = None;
    for (index, byte) in bytes.iter().enumerate() {
        match byte {
            b'0'..=b'9' => value = value * 10 + i64::from(byte - b'0'),
            b'.' if point.is_none() => point = Some(index),
            _ => return None,
        }
    }
    let scale = point.map_or(0, |point| (bytes.len() - 1 - point) as u32);
    Some((if negative { -value } else { value }, scale))
}

/// Reads an integer of type `T`. `4.0` and `6.5e3` are integers; `4.5` is not.
#[inline]
pub(crate) fn parse_integer<T: TryFrom<i128>>(text: &str) -> Result<T, ValueError> {
    let value = match parse_short(text) {
        Some((value, 0)) => value.into(),
        _ => match Digits::parse(text).map_err(|_| NOT_WHOLE)?.scaled(0)? {
            (value, true) => value,
            (_, false) => return Err(NOT_WHOLE),
        },
    };
    T::try_from(value).map_err(|_| ValueError::OUT_OF_RANGE)
}

/// Ten to the power of the index.
pub(crate) const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// Reads a `DECIMAL(precision, scale)`. Returns it in its smallest units, and whether nothing was
/// rounded off.
#[inline(always)]
pub(crate) fn parse_decimal(
    text: &str,
    precision: u8,
    scale: i8,
) -> Result<(i128, bool), ValueError> {
    let (value, is_exact) = match parse_short(text)
        .map(|(value, written)| (value, i64::from(scale) - i64::from(written)))
    {
        Some((value, missing @ 0..=18)) => (i128::from(value) * POWERS[missing as usize], true),
        _ => Digits::parse(text)?.scaled(scale.into())?,
    };
    if value.abs() < POWERS[usize::from(precision.min(38))] {
        Ok((value, is_exact))
    } else {
        Err(ValueError::OUT_OF_RANGE)
    }
}

/// Reads the nearest float. A number that is too large or too small for `T` is out of range, and
/// is not turned into infinity or zero.
#[inline]
pub(crate) fn parse_float<T: fast_float2::FastFloat + Into<f64>>(
    text: &str,
) -> Result<T, ValueError> {
    let value: T = fast_float2::parse(text.trim_ascii()).map_err(|_| NOT_A_NUMBER)?;
    let wide: f64 = value.into();
    if (wide.is_infinite() || wide == 0.0)
        && Digits::parse(text).is_ok_and(|digits| digits.span().is_some())
    {
        Err(ValueError::OUT_OF_RANGE)
    } else {
        Ok(value)
    }
}

/// Whether `value`, parsed from `text`, prints back as the same number.
pub(crate) fn round_trips(text: &str, value: f64) -> bool {
    // A double keeps any 15 significant digits.
    let is_short = text.len() <= 15 && (value == 0.0 || value.is_normal());
    is_short
        || Digits::parse(text).is_ok_and(|digits| {
            Digits::parse(&format!("{value:e}")).is_ok_and(|back| digits.equals(&back))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_integer_has_no_fraction_and_fits() {
        assert_eq!(
            ["42", " -7 ", "+4.00", "6.5e3", "00417"].map(parse_integer::<i32>),
            [Ok(42), Ok(-7), Ok(4), Ok(6500), Ok(417)]
        );
        assert_eq!(
            ["4.95", "77B", "", "-", ".", "1e", "1 2"].map(parse_integer::<i32>),
            [NOT_WHOLE; 7].map(Err)
        );
        assert_eq!(
            ["2147483648", "1e999999999"].map(parse_integer::<i32>),
            [ValueError::OUT_OF_RANGE; 2].map(Err)
        );
    }

    #[test]
    fn a_decimal_rounds_half_away_from_zero() {
        let cents = |text| parse_decimal(text, 6, 2);
        assert_eq!(
            ["2.679", "-2.675", "0.005", "1e-999999", "2.5"].map(cents),
            [
                (268, false),
                (-268, false),
                (1, false),
                (0, false),
                (250, true)
            ]
            .map(Ok)
        );
        assert_eq!(cents("9999.995"), Err(ValueError::OUT_OF_RANGE));
    }

    #[test]
    fn a_float_never_becomes_infinity_or_zero() {
        assert_eq!(
            ["1e300", "1e-60"].map(parse_float::<f32>),
            [ValueError::OUT_OF_RANGE; 2].map(Err)
        );
        assert_eq!(parse_float::<f32>("-Infinity"), Ok(f32::NEG_INFINITY));
        assert!(round_trips("0.30000000000000004", 0.1 + 0.2));
        assert!(!round_trips("12345678901234567.89", 12345678901234568.0));
    }
}
