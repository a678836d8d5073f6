//! Writes a number by a pattern.

use super::super::finite::Finite;
use super::super::float_digits::{SqlFloat, print_float};
use super::super::units::{Rounding, Units};
use super::super::value::Number;
use super::{Anchor, Item, Pattern};
use crate::Result;

/// The width that a Roman numeral is padded to.
const ROMAN_WIDTH: usize = 15;

/// How many characters a sign, a point and an exponent take.
const EXPONENT_WIDTH: usize = 6;

pub(super) fn integer(pattern: &Pattern, value: i32) -> Result<String> {
    if pattern.has_exponent {
        return float(pattern, f64::from(value));
    }
    numeric(pattern, &Finite::from(i64::from(value)).into())
}

pub(super) fn numeric(pattern: &Pattern, number: &Number) -> Result<String> {
    if pattern.is_roman {
        let whole = number
            .finite()
            .map(|value| value.round(0, Rounding::Nearest));
        return roman(pattern, whole.and_then(|whole| whole.to_integer()));
    }
    let scale = pattern.fraction_digits as i64;
    if pattern.has_exponent {
        let Some(value) = number.finite() else {
            return Ok(no_exponent(pattern));
        };
        let exponent = value.magnitude();
        let mantissa = Finite::new(value.units.clone(), value.scale + exponent);
        let mantissa = mantissa.round(scale, Rounding::Nearest);
        return Ok(with_exponent(&mantissa.to_string(), exponent));
    }
    let factor = Finite::new(Units::ONE, -(pattern.shift as i64));
    let rounded = number
        .clone()
        .map(|value| (value * &factor).round(scale, Rounding::Nearest));
    Printer::new(pattern, &rounded.to_string(), pattern.fraction_digits).print()
}

pub(super) fn float<F: SqlFloat + Into<f64>>(pattern: &Pattern, value: F) -> Result<String> {
    let wide: f64 = value.into();
    if pattern.is_roman {
        return roman(pattern, Some(wide.round_ties_even() as i64));
    }
    if pattern.has_exponent {
        let text = format!("{wide:.*e}", pattern.fraction_digits);
        return Ok(match text.split_once('e') {
            Some((mantissa, exponent)) => with_exponent(mantissa, exponent.parse().unwrap_or(0)),
            None => no_exponent(pattern),
        });
    }
    let factor = num_traits::cast(10_f64.powf(pattern.shift as f64)).unwrap_or_else(F::infinity);
    let value = value * factor;
    let fixed = |value: F, scale: usize| {
        if value.is_finite() {
            format!("{:.scale$}", value.into())
        } else {
            print_float(value, &mut String::new()).to_owned()
        }
    };
    // No more digits are shown after the point than the type is sure to have.
    let whole_digits = fixed(value.abs(), 0).len();
    let scale = pattern
        .fraction_digits
        .min(F::KEPT_DIGITS.saturating_sub(whole_digits));
    Printer::new(pattern, &fixed(value, scale), scale).print()
}

fn with_exponent(mantissa: &str, exponent: i64) -> String {
    let space = if mantissa.starts_with('-') { "" } else { " " };
    format!("{space}{mantissa}e{exponent:+03}")
}

/// What `EEEE` gives for NaN and the infinities.
fn no_exponent(pattern: &Pattern) -> String {
    let rest = pattern.fraction_digits + EXPONENT_WIDTH - 2;
    format!(" {}.{}", "#".repeat(pattern.whole_digits), "#".repeat(rest))
}

fn roman(pattern: &Pattern, value: Option<i64>) -> Result<String> {
    let numeral = match value {
        Some(value @ 1..=3999) => roman_numeral(value),
        _ => "#".repeat(ROMAN_WIDTH),
    };
    let width = if pattern.is_compact { 0 } else { ROMAN_WIDTH };
    let mut out = String::new();
    for item in &pattern.items {
        match item {
            Item::Roman { is_upper } => out += &in_case(&format!("{numeral:>width$}"), *is_upper),
            Item::Literal(character) => out.push(*character),
            Item::Compact | Item::Ignored | Item::Nine | Item::Zero | Item::Ordinal { .. } => {}
            _ => return Err(pattern.error("write RN with only FM and quoted text")),
        }
    }
    Ok(out)
}

fn roman_numeral(mut value: i64) -> String {
    const WORTHS: [i64; 13] = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    let mut numeral = String::new();
    for (worth, letters) in WORTHS
        .into_iter()
        .zip("m cm d cd c xc l xl x ix v iv i".split(' '))
    {
        numeral += &letters.repeat((value / worth) as usize);
        value %= worth;
    }
    numeral
}

fn in_case(lower: &str, is_upper: bool) -> String {
    if is_upper {
        lower.to_ascii_uppercase()
    } else {
        lower.to_owned()
    }
}

/// Lays the digits of one number out in the places of a pattern. Each `9`, `0` and point is a
/// place.
struct Printer<'a> {
    pattern: &'a Pattern,
    /// The number without its sign, or `#`s if it does not fit.
    digits: Vec<u8>,
    is_negative: bool,
    /// How many digits follow the point.
    scale: usize,
    /// How many places come before the first digit.
    padding: usize,
    /// Under `FM`, the index of the last of `digits` that is shown.
    last_shown: Option<usize>,
    /// After this many places comes a closing bracket or sign.
    closing_place: usize,
    /// The sign still has to be written before the digits.
    owes_sign: bool,
    /// The last place got a digit, so a comma may follow.
    is_in_digits: bool,
    place: usize,
    /// The index of the next of `digits`.
    next: usize,
    out: String,
}

impl<'a> Printer<'a> {
    /// `text` is the number, already rounded to `scale` digits after its point.
    fn new(pattern: &'a Pattern, text: &str, scale: usize) -> Self {
        let is_negative = text.starts_with('-');
        let mut digits = text.trim_start_matches('-').to_owned();
        let places = pattern.whole_digits + pattern.shift;
        let whole_digits = digits.find('.').unwrap_or(digits.len());
        if whole_digits > places {
            digits = format!("{}.{}", "#".repeat(places), "#".repeat(scale));
        }
        let padding = places.saturating_sub(whole_digits);

        let mut last_shown = None;
        if pattern.is_compact && pattern.has_point && digits.contains('.') {
            let last_needed = digits.trim_end_matches('0').len() - 1;
            let last_zero = pattern.zeros_end.saturating_sub(padding);
            last_shown = Some(last_needed.max(last_zero.min(digits.len() - 1)));
        }
        let owes_sign = if pattern.has_minus || pattern.has_plus {
            !pattern.has_minus
        } else {
            is_negative || !pattern.is_compact || pattern.anchor.is_some()
        };
        let all_places = places + scale + usize::from(pattern.has_point);
        Self {
            pattern,
            digits: digits.into_bytes(),
            is_negative,
            scale,
            padding,
            last_shown,
            closing_place: all_places.saturating_sub(usize::from(!owes_sign && padding == 0)),
            owes_sign,
            is_in_digits: false,
            place: 0,
            next: 0,
            out: String::new(),
        }
    }

    fn print(mut self) -> Result<String> {
        for item in &self.pattern.items {
            match item {
                Item::Nine | Item::Zero | Item::Point => {
                    let is_filled = self.fill_place(*item);
                    if !is_filled {
                        break;
                    }
                }
                Item::Comma if self.is_in_digits => self.out.push(','),
                Item::Minus if self.is_negative => self.out.push('-'),
                Item::Plus if !self.is_negative => self.out.push('+'),
                Item::Comma | Item::Minus | Item::Plus => self.pad(),
                Item::Sign => self.push_sign('-', '+'),
                Item::Currency => self.out.push(' '),
                Item::Ordinal { is_upper } => {
                    let suffix = in_case(self.ordinal_suffix()?, *is_upper);
                    self.out += &suffix;
                }
                Item::Literal(character) => self.out.push(*character),
                _ => {}
            }
        }
        Ok(self.out)
    }

    fn pad(&mut self) {
        if !self.pattern.is_compact {
            self.out.push(' ');
        }
    }

    fn push_sign(&mut self, negative: char, positive: char) {
        self.out
            .push(if self.is_negative { negative } else { positive });
    }

    /// Whether the next digit is the zero of `0.5`, which is left out.
    fn is_at_lone_zero(&self) -> bool {
        let starts_with_zero = self.next == 0 && self.digits.first() == Some(&b'0');
        starts_with_zero && self.pattern.first_zero.is_none() && self.scale > 0
    }

    /// Whether `FM` leaves nothing after the point.
    fn ends_at_point(&self) -> bool {
        self.last_shown
            .is_some_and(|last| self.digits.get(last) == Some(&b'.'))
    }

    fn has_brackets(&self) -> bool {
        let has_sign = self.pattern.has_minus || self.pattern.has_plus;
        self.pattern.has_brackets && (self.is_negative || has_sign || !self.pattern.is_compact)
    }

    /// Whether the pattern has an `S` that follows all the digits before its point.
    fn has_trailing_sign(&self) -> bool {
        match self.pattern.anchor {
            Some(Anchor::Whole(digits)) => digits == self.pattern.whole_digits + self.pattern.shift,
            Some(Anchor::Fraction) => true,
            None => false,
        }
    }

    /// Writes one place. Returns false if the number has no digit for it, which ends the text.
    fn fill_place(&mut self, item: Item) -> bool {
        let is_padding = self.place < self.padding;
        let is_zero_padding = self
            .pattern
            .first_zero
            .is_some_and(|first| first <= self.place);
        let is_hidden_zero = self.is_at_lone_zero() && !self.ends_at_point();
        if self.owes_sign && (!is_padding || is_zero_padding) && !is_hidden_zero {
            self.open();
        }
        self.is_in_digits = false;
        if is_padding && is_zero_padding {
            self.out.push('0');
            self.is_in_digits = true;
        } else if is_padding {
            self.pad();
        } else if !self.push_digit(item) {
            return false;
        }
        self.place += 1;
        if self.place == self.closing_place && self.last_shown != Some(self.next) {
            self.close();
        }
        true
    }

    fn push_digit(&mut self, item: Item) -> bool {
        let is_past_shown = self.last_shown.is_some_and(|last| self.next > last);
        match self.digits.get(self.next) {
            Some(b'.') => self.out.push('.'),
            _ if is_past_shown && item != Item::Zero => {}
            _ if self.is_at_lone_zero() && self.ends_at_point() => self.out.push('0'),
            _ if self.is_at_lone_zero() => self.pad(),
            Some(digit) => {
                self.out.push(char::from(*digit));
                self.is_in_digits = true;
            }
            None => return false,
        }
        self.next = self.digits.len().min(self.next + 1);
        true
    }

    /// Writes the sign or the bracket that comes before the digits.
    fn open(&mut self) {
        if self.has_trailing_sign() {
            return;
        }
        self.owes_sign = false;
        if self.pattern.anchor.is_some() {
            self.push_sign('-', '+');
        } else if self.has_brackets() {
            self.push_sign('<', ' ');
        } else if self.is_negative {
            self.out.push('-');
        } else {
            self.pad();
        }
    }

    /// Writes the sign or the bracket that comes after the digits.
    fn close(&mut self) {
        if !self.owes_sign && self.has_brackets() {
            self.push_sign('>', ' ');
        } else if self.has_trailing_sign() {
            self.push_sign('-', '+');
        }
    }

    fn ordinal_suffix(&self) -> Result<&'static str> {
        Ok(match self.digits[..] {
            _ if self.is_negative || self.pattern.has_point => "",
            [b'#', ..] => "",
            [.., b'1', b'0'..=b'9'] => "th",
            [.., b'1'] => "st",
            [.., b'2'] => "nd",
            [.., b'3'] => "rd",
            [.., b'0'..=b'9'] => "th",
            _ => return Err(self.pattern.error("write TH only for finite numbers")),
        })
    }
}
