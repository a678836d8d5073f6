//! Counting in characters or in bytes, and the limit on the size of a result.

use crate::{Error, Result};

/// The most bytes that a function makes for one value. PostgreSQL holds just under this many.
const MAX_VALUE_BYTES: usize = 1 << 30;

/// Fails if a value of `bytes` bytes is too long to be made.
pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes < MAX_VALUE_BYTES {
        return Ok(());
    }
    Err(Error::invalid("the result would be longer than 1 GiB").with_help("ask for a shorter one"))
}

/// A count, a length or a position as an `integer`.
pub(super) fn int4(count: usize) -> Result<i32> {
    i32::try_from(count).map_err(|_| Error::invalid(format!("{count} is too large for integer")))
}

/// `number` as a count, which is zero if it is negative.
pub(super) fn count_of(number: impl Into<i64>) -> usize {
    usize::try_from(number.into().max(0)).unwrap_or(usize::MAX)
}

/// Text, whose units are characters; or binary data, whose units are bytes.
pub(super) trait Units {
    fn unit_count(&self) -> usize;

    /// The first `count` units, or all if there are fewer; and the rest.
    fn split_units(&self, count: usize) -> (&Self, &Self);

    fn take_units(&self, count: usize) -> &Self {
        self.split_units(count).0
    }

    fn skip_units(&self, count: usize) -> &Self {
        self.split_units(count).1
    }
}

impl Units for str {
    #[inline]
    fn unit_count(&self) -> usize {
        if self.is_ascii() {
            self.len()
        } else {
            self.chars().count()
        }
    }

    #[inline]
    fn split_units(&self, count: usize) -> (&Self, &Self) {
        let offset = match self.as_bytes().get(..count) {
            None => self.len(),
            Some(start) if start.is_ascii() => count,
            Some(_) => self
                .char_indices()
                .nth(count)
                .map_or(self.len(), |(offset, _)| offset),
        };
        self.split_at(offset)
    }
}

impl Units for [u8] {
    fn unit_count(&self) -> usize {
        self.len()
    }

    fn split_units(&self, count: usize) -> (&Self, &Self) {
        self.split_at(count.min(self.len()))
    }
}
