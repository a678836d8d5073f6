//! The patterns of `to_char` and `to_number` for numbers, such as `FM9,999.00`.
//!
//! This module parses a pattern. [`print`] writes a number by it, and [`read`] reads one.

mod print;
mod read;

use super::finite::Finite;
use super::value::Number;
use crate::dialect::registry::kernel::{Float4, Float8, Int4, Int8, Numeric, Text};
use crate::dialect::registry::{Registry, scalar};
use crate::{Error, Result};

/// The longest pattern, in bytes.
const MAX_PATTERN_BYTES: usize = 10_000;

pub(super) fn register(registry: &mut Registry) {
    macro_rules! to_char {
        ($name:ident, $print:expr) => {
            scalar!(patterns = |_| LastPattern::default(), |value: $name,
                                                            pattern: Text|
             -> Text {
                $print(patterns.get(pattern)?, value)?
            })
        };
    }
    registry
        .function(
            "to_char",
            "A time, an interval or a number as text, by a pattern.",
        )
        .add(to_char!(Int4, print::integer))
        .add(to_char!(Int8, |pattern, value| {
            print::numeric(pattern, &Finite::from(value).into())
        }))
        .add(to_char!(Numeric, |pattern, text| {
            print::numeric(pattern, &Number::parse(text)?)
        }))
        .add(to_char!(Float4, print::float::<f32>))
        .add(to_char!(Float8, print::float::<f64>));
    registry
        .function("to_number", "The number in a text, read by a pattern.")
        .add(scalar!(
            patterns = |_| LastPattern::default(),
            |text: Text, pattern: Text| -> Option<Number> {
                read::number(patterns.get(pattern)?, text)?
            }
        ));
}

/// Spares the rows of a batch from parsing the same pattern again.
#[derive(Default)]
struct LastPattern(Pattern);

impl LastPattern {
    fn get(&mut self, text: &str) -> Result<&Pattern> {
        if self.0.text != text {
            self.0 = Pattern::parse(text)?;
        }
        Ok(&self.0)
    }
}

/// One keyword or character of a pattern.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Item {
    /// A digit that may be left out.
    Nine,
    /// A digit that is always shown.
    Zero,
    Point,
    Comma,
    Currency,
    /// `S`: a sign next to the digits.
    AnchoredSign,
    Minus,
    Plus,
    /// `SG`: either sign, just where it stands.
    Sign,
    /// `PR`: a negative number is in angle brackets.
    Brackets,
    /// `FM`: no padding.
    Compact,
    /// `V`: the digits that follow are a fraction, with no point before them.
    Shift,
    Exponent,
    Roman {
        is_upper: bool,
    },
    Ordinal {
        is_upper: bool,
    },
    /// A keyword that PostgreSQL takes and does nothing with.
    Ignored,
    Literal(char),
}

impl Item {
    /// The keyword that `text` starts with, and its length. It is all in one letter case.
    fn keyword(text: &str) -> Option<(Self, usize)> {
        let is_upper = !text.starts_with(|first: char| first.is_ascii_lowercase());
        let keywords = [
            ("9", Self::Nine),
            ("0", Self::Zero),
            (".", Self::Point),
            ("D", Self::Point),
            (",", Self::Comma),
            ("G", Self::Comma),
            ("L", Self::Currency),
            ("MI", Self::Minus),
            ("PL", Self::Plus),
            ("PR", Self::Brackets),
            ("SG", Self::Sign),
            ("SP", Self::Ignored),
            ("S", Self::AnchoredSign),
            ("FM", Self::Compact),
            ("V", Self::Shift),
            ("EEEE", Self::Exponent),
            ("RN", Self::Roman { is_upper }),
            ("TH", Self::Ordinal { is_upper }),
            ("B", Self::Ignored),
            ("C", Self::Ignored),
        ];
        keywords.into_iter().find_map(|(word, item)| {
            let start = text.get(..word.len())?;
            let is_one_case = !is_upper && !start.contains(char::is_uppercase) || start == word;
            let is_keyword = is_one_case && start.eq_ignore_ascii_case(word);
            is_keyword.then_some((item, word.len()))
        })
    }
}

/// Where an `S` stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Anchor {
    /// Before the point, after this many digits.
    Whole(usize),
    Fraction,
}

#[derive(Debug, Default)]
struct Pattern {
    text: String,
    items: Vec<Item>,
    /// How many digits it has before the point.
    whole_digits: usize,
    /// How many digits it has after the point.
    fraction_digits: usize,
    /// How many `9`s follow a `V`.
    shift: usize,
    /// The position of the first `0` among the digits, if one is before the point.
    first_zero: Option<usize>,
    /// How many digits there are up to the last `0`.
    zeros_end: usize,
    anchor: Option<Anchor>,
    has_point: bool,
    has_shift: bool,
    has_minus: bool,
    has_plus: bool,
    has_brackets: bool,
    has_exponent: bool,
    is_compact: bool,
    is_roman: bool,
}

impl Pattern {
    fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_PATTERN_BYTES {
            let message = format!("a number's pattern is longer than {MAX_PATTERN_BYTES} bytes");
            return Err(Error::invalid(message).with_help("join other text to the result with ||"));
        }
        let mut pattern = Self {
            text: text.to_owned(),
            ..Self::default()
        };
        let mut rest = text.chars();
        let mut is_quoted = false;
        loop {
            if !is_quoted && let Some((item, length)) = Item::keyword(rest.as_str()) {
                pattern.add(item).map_err(|rule| pattern.error(rule))?;
                rest = rest.as_str()[length..].chars();
                continue;
            }
            match rest.next() {
                None => return Ok(pattern),
                Some('"') => is_quoted = !is_quoted,
                Some('\\') if is_quoted || rest.as_str().starts_with('"') => {
                    pattern
                        .items
                        .push(Item::Literal(rest.next().unwrap_or('\\')));
                }
                Some(other) => pattern.items.push(Item::Literal(other)),
            }
        }
    }

    fn error(&self, help: &str) -> Error {
        let text = pramen_core::error::shown(&self.text);
        Error::invalid(format!("the pattern {text} does not fit this call")).with_help(help)
    }

    /// Adds a keyword, or says which rule it breaks.
    fn add(&mut self, item: Item) -> Result<(), &'static str> {
        self.check(item)?;
        match item {
            Item::Nine if self.has_shift => self.shift += 1,
            Item::Nine | Item::Zero if self.has_point => self.fraction_digits += 1,
            Item::Nine => self.whole_digits += 1,
            Item::Zero => {
                self.first_zero.get_or_insert(self.whole_digits);
                self.whole_digits += 1;
            }
            Item::Point => self.has_point = true,
            Item::AnchoredSign if self.has_point => self.anchor = Some(Anchor::Fraction),
            Item::AnchoredSign => self.anchor = Some(Anchor::Whole(self.whole_digits)),
            Item::Brackets => self.has_brackets = true,
            Item::Compact => self.is_compact = true,
            Item::Shift => self.has_shift = true,
            Item::Exponent => self.has_exponent = true,
            Item::Roman { .. } => self.is_roman = true,
            _ => {}
        }
        if item == Item::Zero {
            self.zeros_end = self.whole_digits + self.fraction_digits;
        }
        self.has_minus |= matches!(item, Item::Minus | Item::Sign);
        self.has_plus |= matches!(item, Item::Plus | Item::Sign);
        self.items.push(item);
        Ok(())
    }

    /// Whether `item` may follow those so far.
    fn check(&self, item: Item) -> Result<(), &'static str> {
        let has_anchor = self.anchor.is_some();
        let has_sign = has_anchor || self.has_minus || self.has_plus;
        let has_mode = self.has_brackets || self.is_compact || self.is_roman || self.has_shift;
        const ONE_SIGN: &str = "write S or PR without any other sign";
        Err(match item {
            _ if self.has_exponent => "write EEEE last",
            Item::Nine | Item::Zero if self.has_brackets => "write PR after all the digits",
            Item::Point | Item::Shift if self.has_point => "write one point or one V at most",
            Item::Point if self.has_shift => "write one point or one V at most",
            Item::AnchoredSign if has_sign || self.has_brackets => ONE_SIGN,
            Item::Minus | Item::Plus | Item::Sign if has_anchor => ONE_SIGN,
            Item::Brackets if has_sign => ONE_SIGN,
            Item::Exponent if has_sign || has_mode => "write EEEE with only digits and a point",
            _ => return Ok(()),
        })
    }
}
