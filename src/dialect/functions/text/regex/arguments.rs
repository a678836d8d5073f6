//! Checks of the flags, positions and counts that the `regexp_*` functions take.

use crate::dialect::functions::text::units::{Units, count_of};
use crate::{Error, Result};

pub(super) fn without_global(flags: &str) -> Result<&str> {
    if flags.contains('g') {
        return Err(Error::invalid("this function does not take the flag g")
            .with_help("leave it out; regexp_matches(text, pattern, 'g') gives every match"));
    }
    Ok(flags)
}

/// `value` as a count, if it is `least` or more.
pub(super) fn at_least(least: i32, value: i32, what: &str) -> Result<usize> {
    if value < least {
        return Err(Error::invalid(format!("{what} cannot be {value}"))
            .with_help(format!("give {least} or more")));
    }
    Ok(count_of(value))
}

/// The byte offset of the character at position `start`, which may be past the end of `text`.
pub(super) fn offset_of(text: &str, start: i32) -> Result<usize> {
    let skipped = at_least(1, start, "the start position")? - 1;
    let before = text.take_units(skipped);
    Ok(before.len() + (skipped - before.unit_count()))
}
