//! The quick way through a record that is written like the one before it: the same keys in the same
//! order, with the same spaces, and no escape or nesting in its values. Anything else is left to
//! the parser.

use std::ops::Range;

use super::keys::Slot;
use crate::source::convert::Kind;
use crate::source::text::{Cell, Cells};

/// The text between the values of the last record that the parser read.
#[derive(Default)]
pub(super) struct Template<'a> {
    /// One for each value of the record.
    steps: Vec<Step<'a>>,
    /// What follows the last value. It is empty until a whole record has been learnt.
    end: &'a [u8],
    /// While a record is being learnt, where its latest value ends.
    position: usize,
}

struct Step<'a> {
    /// What stands before the value, such as `, "id": `.
    before: &'a [u8],
    /// Where the value goes, if it is wanted.
    slot: Option<Slot>,
}

impl<'a> Template<'a> {
    /// Forgets the last record, and starts learning the one at the offset `at`.
    pub(super) fn start(&mut self, at: usize) {
        self.steps.clear();
        self.end = &[];
        self.position = at;
    }

    /// Learns the record's next value, which is at the range `value` of `bytes`.
    pub(super) fn learn(&mut self, bytes: &'a [u8], value: Range<usize>, slot: Option<Slot>) {
        let before = bytes.get(self.position..value.start).unwrap_or_default();
        self.steps.push(Step { before, slot });
        self.position = value.end;
    }

    /// Learns that the record ends at the offset `at`, which makes the template ready for use.
    pub(super) fn finish(&mut self, bytes: &'a [u8], at: usize) {
        self.end = bytes.get(self.position..at).unwrap_or_default();
    }

    /// Adds the cells of the record at `at`, and returns where it ends. With `None` the record does
    /// not fit, and the caller must drop the row, which may have some cells already.
    #[inline]
    pub(super) fn read(&self, bytes: &[u8], mut at: usize, cells: &mut Cells) -> Option<usize> {
        let row = cells.records.len();
        for Step { before, slot } in &self.steps {
            let value = bytes.get(at..)?.strip_prefix(*before)?;
            let start = at + before.len();
            at = start + value_length(value)?;
            let Some(Slot { index, is_raw }) = *slot else {
                continue;
            };
            let cell = match value.first()? {
                b'"' if !is_raw => Cell::new(Kind::String, start + 1..at - 1),
                b'n' => Cell::NULL,
                _ => Cell::new(Kind::Json, start..at),
            };
            let column = cells.columns.get_mut(index)?;
            if column.len() < row {
                column.resize(row, Cell::NULL);
            }
            column.push(cell);
        }
        (!self.end.is_empty() && bytes.get(at..)?.starts_with(self.end))
            .then_some(at + self.end.len())
    }
}

/// The length of the value that `bytes` start with, if it is a literal, a number with no exponent,
/// or a string with no escape.
#[inline]
fn value_length(bytes: &[u8]) -> Option<usize> {
    let digits_from = |start: usize| {
        let count = bytes
            .get(start..)?
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        (count > 0).then_some(start + count)
    };
    match bytes {
        [b'"', text @ ..] => plain_length(text)
            .filter(|length| text.get(*length) == Some(&b'"'))
            .map(|length| length + 2),
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(5),
        _ => {
            let sign = usize::from(bytes.first() == Some(&b'-'));
            let whole = if bytes.get(sign) == Some(&b'0') {
                sign + 1
            } else {
                digits_from(sign)?
            };
            if bytes.get(whole) == Some(&b'.') {
                digits_from(whole + 1)
            } else {
                Some(whole)
            }
        }
    }
}

/// The number of bytes before the first quote, backslash or control character. It examines eight at
/// a time, and gives `None` if there is no such byte in a whole group of eight.
#[inline]
fn plain_length(text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    // The lowest bit that this sets is in the first byte below `limit`.
    let below =
        |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    text.as_chunks()
        .0
        .iter()
        .enumerate()
        .find_map(|(index, word)| {
            let word = u64::from_le_bytes(*word);
            let found = equal(word, b'"') | equal(word, b'\\') | below(word, b' ');
            (found != 0).then(|| index * 8 + found.trailing_zeros() as usize / 8)
        })
}
