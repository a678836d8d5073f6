//! The binary form of `numeric`: a count, a weight, a sign and a display scale, then digits in base
//! 10,000.

use std::fmt::Write;

use crate::value::ValueError;
use crate::value::number::{Digits, POWERS};

// Values of the sign word. That of a positive number is 0.
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const NEGATIVE_INFINITY: u16 = 0xF000;
const SPECIALS: [(u16, &str); 3] = [
    (NAN, "NaN"),
    (INFINITY, "Infinity"),
    (NEGATIVE_INFINITY, "-Infinity"),
];

/// A column's precision and scale, if it has them.
pub(super) type Bounds = Option<(u16, i16)>;

/// The four words before the digits. `weight` is the power of 10,000 of the first of `count`
/// groups.
fn header(count: usize, weight: i64, sign: u16, scale: i64) -> [u8; 8] {
    ((count as u64) << 48 | u64::from(weight as u16) << 32 | u64::from(sign) << 16 | scale as u64)
        .to_be_bytes()
}

/// Appends `value` × 10^-`scale`.
#[inline(always)]
pub(super) fn write_scaled(
    value: i128,
    scale: i8,
    bounds: Bounds,
    out: &mut Vec<u8>,
) -> Result<(), ValueError> {
    if write_small(value, scale.into(), bounds, out).is_some() {
        Ok(())
    } else {
        write_text(&format!("{value}e{}", -i32::from(scale)), bounds, out)
    }
}

/// The usual case, quickly: the value fits 64 bits, and needs no rounding. In any other it writes
/// nothing and returns `None`.
#[inline(always)]
fn write_small(value: i128, scale: i64, bounds: Bounds, out: &mut Vec<u8>) -> Option<()> {
    if scale < 0 {
        return None;
    }
    let magnitude = u64::try_from(value.unsigned_abs()).ok()?;
    if let Some((precision, wanted)) = bounds {
        let digits = usize::try_from(i64::from(precision) - i64::from(wanted) + scale).ok()?;
        if scale > wanted.into()
            || POWERS
                .get(digits)
                .is_some_and(|limit| i128::from(magnitude) >= *limit)
        {
            return None;
        }
    }
    let mut rest = magnitude.checked_mul([1, 1000, 100, 10][scale as usize % 4])?;
    // The groups from the last to the first, without zeros at either end. They stay in registers.
    let mut groups = 0_u128;
    let mut count = 0;
    let mut weight = -(scale + 3) / 4 - 1;
    while rest > 0 {
        groups = groups >> 16 | u128::from(rest % 10_000) << 112;
        count += usize::from(groups != 0);
        rest /= 10_000;
        weight += 1;
    }
    out.extend_from_slice(&header(
        count,
        if magnitude == 0 { 0 } else { weight },
        if value < 0 { NEGATIVE } else { 0 },
        scale,
    ));
    // A copy of a fixed length needs no call.
    out.extend_from_slice(&groups.to_be_bytes());
    out.truncate(out.len() - (16 - count * 2));
    Some(())
}

/// Appends a number written as text. The server rounds it to the column's scale; what would
/// overflow there is refused here, so that the row can be named.
pub(super) fn write_text(text: &str, bounds: Bounds, out: &mut Vec<u8>) -> Result<(), ValueError> {
    let digits = match Digits::parse(text) {
        Ok(digits) => digits,
        Err(misfit) => {
            let special = text
                .trim()
                .parse::<f64>()
                .ok()
                .filter(|number| !number.is_finite())
                .ok_or(misfit)?;
            if special.is_infinite() && bounds.is_some() {
                return Err(ValueError::OUT_OF_RANGE);
            }
            let sign = if special.is_nan() {
                NAN
            } else if special < 0.0 {
                NEGATIVE_INFINITY
            } else {
                INFINITY
            };
            out.extend(header(0, 0, sign, 0));
            return Ok(());
        }
    };
    let (first, last) = digits.span().unwrap_or((-1, 0));
    let overflows = bounds.is_some_and(|(precision, scale)| {
        let top = i64::from(precision) - i64::from(scale);
        let bottom = -i64::from(scale);
        digits.span().is_some()
            && (first >= top
                || ((bottom..top).all(|power| digits.digit(power) == 9)
                    && digits.digit(bottom - 1) >= 5))
    });
    if overflows || first >= 131_072 || digits.scale() > 16_383 {
        return Err(ValueError::OUT_OF_RANGE);
    }
    let groups = last.div_euclid(4)..=first.div_euclid(4);
    out.extend(header(
        groups.clone().count(),
        *groups.end(),
        if digits.negative { NEGATIVE } else { 0 },
        digits.scale(),
    ));
    for group in groups.rev() {
        out.extend(
            (0..4)
                .rev()
                .fold(0, |sum, offset| {
                    sum * 10 + u16::from(digits.digit(group * 4 + offset))
                })
                .to_be_bytes(),
        );
    }
    Ok(())
}

/// A value that the server sent.
pub(super) struct Numeric<'a> {
    /// The power of 10,000 of the first group.
    weight: i64,
    sign: u16,
    /// How many decimal digits it shows after the point.
    scale: usize,
    /// Its digits in base 10,000, the most significant first.
    groups: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    /// `None` if `bytes` are too short for the header.
    pub(super) fn read(bytes: &'a [u8]) -> Option<Self> {
        let [_, weight, sign, scale, groups @ ..] = bytes.as_chunks().0 else {
            return None;
        };
        Some(Self {
            weight: i16::from_be_bytes(*weight).into(),
            sign: u16::from_be_bytes(*sign),
            scale: u16::from_be_bytes(*scale).into(),
            groups,
        })
    }

    /// The value in units of 10^-`scale`, if it is a whole count of them that fits.
    #[inline]
    pub(super) fn scaled(&self, scale: i8) -> Option<i128> {
        let (last, before) = match self.groups.split_last() {
            _ if self.sign & 0x8000 != 0 => return None,
            Some((last, before)) => (u16::from_be_bytes(*last), before),
            None => return Some(0),
        };
        // The last group may reach past the scale, with zeros.
        let shift = (self.weight - before.len() as i64) * 4 + i64::from(scale);
        let sign = if self.sign == NEGATIVE { -1 } else { 1 };
        if before.len() < 4 && (-3..=18).contains(&shift) {
            // The usual case, in 64 bits, and with divisors that the compiler knows.
            let sum = self.groups.iter().fold(0_i64, |sum, group| {
                sum * 10_000 + i64::from(u16::from_be_bytes(*group))
            });
            let (kept, rest) = match shift {
                -3 => (sum / 1000, sum % 1000),
                -2 => (sum / 100, sum % 100),
                -1 => (sum / 10, sum % 10),
                _ => (sum, 0),
            };
            return (rest == 0).then(|| i128::from(sign * kept) * POWERS[shift.max(0) as usize]);
        }
        let sum = before.iter().try_fold(0_i128, |sum, group| {
            sum.checked_mul(10_000)?
                .checked_add(u16::from_be_bytes(*group).into())
        })?;
        let cut = *[1_u16, 10, 100, 1000]
            .get((-shift).max(0) as usize)
            .filter(|cut| last % **cut == 0)?;
        let value = sum
            .checked_mul((10_000 / cut).into())?
            .checked_add((last / cut).into())?
            .checked_mul(*POWERS.get(shift.max(0) as usize)?)?;
        Some(i128::from(sign) * value)
    }

    /// The value as the server prints it.
    pub(super) fn text(&self) -> String {
        if let Some((_, name)) = SPECIALS.iter().find(|(sign, _)| *sign == self.sign) {
            return (*name).to_owned();
        }
        let group = |power: i64| {
            usize::try_from(self.weight - power)
                .ok()
                .and_then(|index| self.groups.get(index))
                .map_or(0, |group| u16::from_be_bytes(*group))
        };
        let mut text = format!(
            "{}{}",
            if self.sign == NEGATIVE { "-" } else { "" },
            group(self.weight.max(0))
        );
        let append =
            |text: &mut String, power| write!(text, "{:04}", group(power)).unwrap_or_default();
        for power in (0..self.weight).rev() {
            append(&mut text, power);
        }
        if self.scale > 0 {
            text.push('.');
            let end = text.len() + self.scale;
            for offset in 1..=self.scale.div_ceil(4) as i64 {
                append(&mut text, -offset);
            }
            text.truncate(end);
        }
        text
    }
}
