//! Taking numbers, words and separators off the text that a pattern reads.

use super::template::{is_separator, is_space};

/// The text that is left to read.
pub(super) struct Scanner<'a> {
    text: &'a str,
    pub(super) rest: &'a str,
    /// How many more characters than the pattern has were skipped since the last field.
    pub(super) surplus: i64,
    pub(super) is_exact: bool,
}

/// A number, and how many characters it took.
pub(super) struct Number {
    pub(super) value: i64,
    pub(super) length: usize,
}

impl<'t> Scanner<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        Self {
            text,
            rest: text,
            surplus: 0,
            is_exact: false,
        }
    }

    pub(super) fn skip_char(&mut self) {
        let mut chars = self.rest.chars();
        chars.next();
        self.rest = chars.as_str();
    }

    pub(super) fn skip_spaces(&mut self) {
        while !self.is_exact && self.rest.starts_with(is_space) {
            self.skip_char();
            self.surplus += 1;
        }
    }

    pub(super) fn pass_separator(&mut self) {
        if self.is_exact || self.rest.starts_with(is_separator) {
            self.skip_char();
        } else {
            self.surplus -= 1;
        }
    }

    /// Any character matches, and so does a space that was skipped already.
    pub(super) fn pass_literal(&mut self) {
        if !self.is_exact && self.surplus > 0 {
            self.surplus -= 1;
        } else {
            self.skip_char();
        }
    }

    /// Takes an integer, which may have a sign. With a `width`, it must have just that.
    pub(super) fn number(&mut self, width: Option<usize>) -> Option<Number> {
        let start = self.rest.trim_start_matches(is_space);
        let length = width.unwrap_or_else(|| {
            let unsigned = start.strip_prefix(['+', '-']).unwrap_or(start);
            start.len()
                - unsigned
                    .trim_start_matches(|c: char| c.is_ascii_digit())
                    .len()
        });
        let (digits, rest) = start.split_at_checked(length)?;
        let number = Number {
            value: digits.parse::<i32>().ok()?.into(),
            length: self.rest.len() - rest.len(),
        };
        self.rest = rest;
        Some(number)
    }

    /// Takes the longest of `words` that is there, in any letter case, and gives its position.
    pub(super) fn word<'a>(&mut self, words: impl IntoIterator<Item = &'a str>) -> Option<i64> {
        let is_next = |word: &str| {
            self.rest
                .get(..word.len())
                .is_some_and(|own| own.eq_ignore_ascii_case(word))
        };
        let found = (0..).zip(words).filter(|(_, word)| is_next(word));
        let (position, word) = found.max_by_key(|(_, word)| word.len())?;
        self.rest = &self.rest[word.len()..];
        Some(position)
    }

    /// Takes the sign of an offset, and says whether it is a minus. That may have been skipped as a
    /// separator.
    pub(super) fn sign(&mut self) -> bool {
        if self.rest.starts_with(['+', '-', ' ']) {
            let is_negative = self.rest.starts_with('-');
            self.skip_char();
            return is_negative;
        }
        self.surplus > 0 && self.text[..self.text.len() - self.rest.len()].ends_with('-')
    }
}
