//! Reads a number by a pattern.
//!
//! As in PostgreSQL, this is lenient: each item takes about one character, and what is not a digit,
//! a point or a sign is passed over.

use super::super::errors::too_many_digits;
use super::super::finite::{Finite, inexact_scale};
use super::super::units::Rounding;
use super::{Anchor, Item, Pattern};
use crate::Result;
use crate::value::ValueError;

/// The number in `text`. An empty pattern gives NULL.
pub(super) fn number(pattern: &Pattern, text: &str) -> Result<Option<Finite>> {
    if pattern.text.is_empty() {
        return Ok(None);
    }
    if pattern.is_roman || pattern.has_exponent {
        return Err(pattern.error("to_number reads neither RN nor EEEE; cast such text to numeric"));
    }
    let mut reader = Reader {
        pattern,
        rest: text.as_bytes(),
        sign: None,
        digits: String::new(),
        scale: None,
    };
    for item in &pattern.items {
        if reader.rest.is_empty() {
            break;
        }
        reader.read(*item);
    }
    let size = Finite::parse(&reader.digits).map_err(|_| {
        ValueError::new("has no digits where the pattern has them")
            .with_help("give a pattern with a 9 for each digit, as in '9,999.99'")
            .error(text)
    })?;
    let value = if reader.sign == Some(b'-') {
        -&size
    } else {
        size
    };

    let places = (pattern.whole_digits + pattern.shift) as i64;
    if !value.is_zero() && value.magnitude() >= places {
        return Err(too_many_digits(&value, places + value.scale, value.scale));
    }
    if pattern.has_shift {
        let factor = Finite::small(1, pattern.shift as i64);
        return Ok(Some(
            &value * &factor.round(inexact_scale(0, 0), Rounding::Nearest),
        ));
    }
    Ok(Some(value))
}

struct Reader<'a> {
    pattern: &'a Pattern,
    rest: &'a [u8],
    sign: Option<u8>,
    /// The digits so far, with their point.
    digits: String,
    /// How many digits have followed the point, once there is one.
    scale: Option<usize>,
}

impl Reader<'_> {
    fn read(&mut self, item: Item) {
        match item {
            Item::Nine | Item::Zero | Item::Point => {
                self.read_place(item);
                self.skip(1);
            }
            Item::Comma if !self.pattern.is_compact && self.rest.starts_with(b",") => self.skip(1),
            Item::Currency => self.skip_decoration(),
            Item::Ordinal { .. } if !self.pattern.has_point => {
                self.skip_decoration();
                self.skip_decoration();
            }
            Item::Minus => self.read_sign_item(b"-"),
            Item::Plus => self.read_sign_item(b"+"),
            Item::Sign => self.read_sign_item(b"-+"),
            Item::Literal(_) => self.skip_character(),
            _ => {}
        }
    }

    fn skip(&mut self, bytes: usize) {
        self.rest = self.rest.get(bytes..).unwrap_or_default();
    }

    fn skip_character(&mut self) {
        // In UTF-8, a first byte starts with as many ones as the character has bytes.
        let length = self
            .rest
            .first()
            .map_or(0, |first| first.leading_ones().max(1));
        self.skip(length as usize);
    }

    /// Passes over a character, unless it could be part of the number.
    fn skip_decoration(&mut self) {
        if !matches!(self.rest, [b'0'..=b'9' | b'.' | b',' | b'+' | b'-', ..]) {
            self.skip_character();
        }
    }

    fn read_sign_item(&mut self, signs: &[u8]) {
        match self.rest.first() {
            Some(sign) if signs.contains(sign) => self.take_sign(*sign),
            _ => self.skip_decoration(),
        }
    }

    fn take_sign(&mut self, sign: u8) {
        self.sign = Some(sign);
        self.skip(1);
    }

    fn has_digits(&self) -> bool {
        !matches!(self.digits.as_str(), "" | ".")
    }

    /// Reads a digit or the point, with any sign beside it. It stops at the last byte that it uses.
    fn read_place(&mut self, item: Item) {
        if self.rest.starts_with(b" ") {
            self.skip(1);
        }
        if self.sign.is_none() && item != Item::Point && !self.has_digits() {
            let is_anchored = matches!(self.pattern.anchor, Some(Anchor::Whole(_)));
            match self.rest {
                [sign @ (b'-' | b'+'), ..] => self.take_sign(*sign),
                [b'<', ..] if self.pattern.has_brackets && !is_anchored => self.take_sign(b'-'),
                _ => {}
            }
        }
        let is_read = match self.rest {
            [b'0'..=b'9', ..] if self.scale == Some(self.pattern.fraction_digits) => return,
            [digit @ b'0'..=b'9', ..] => {
                self.digits.push(char::from(*digit));
                self.scale = self.scale.map(|scale| scale + 1);
                true
            }
            [b'.', ..] if self.pattern.has_point && self.scale.is_none() => {
                self.digits.push('.');
                self.scale = Some(0);
                true
            }
            _ => false,
        };
        if self.sign.is_some() || !self.has_digits() {
            return;
        }
        let has_sign_item = self.pattern.has_minus || self.pattern.has_plus;
        match self.rest {
            [_, sign @ (b'-' | b'+'), ..] if is_read && self.pattern.anchor.is_some() => {
                self.take_sign(*sign);
            }
            [sign @ (b'-' | b'+'), ..] if has_sign_item => self.sign = Some(*sign),
            _ => {}
        }
    }
}
