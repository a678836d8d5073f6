//! Texts made of the characters of others: padded, repeated, reversed or translated.

use std::collections::HashMap;

use super::units::{Units, check_size, count_of};
use crate::Result;
use crate::dialect::registry::kernel::{Int4, Text};
use crate::dialect::registry::{Registry, scalar};

pub(super) fn register(registry: &mut Registry) {
    registry
        .function(
            "lpad",
            "A text filled up at its start to a length, or cut to it.",
        )
        .add(
            scalar!(padded = |_| String::new(), |text: Text,
                                                 length: Int4,
                                                 fill: Text|
             -> Text {
                let kept = text.take_units(count_of(length));
                padded.clear();
                push_fill(&mut padded, fill, count_of(length) - kept.unit_count())?;
                padded.push_str(kept);
                &padded
            })
            .with_defaults(&[" "]),
        );
    registry
        .function(
            "rpad",
            "A text filled up at its end to a length, or cut to it.",
        )
        .add(
            scalar!(padded = |_| String::new(), |text: Text,
                                                 length: Int4,
                                                 fill: Text|
             -> Text {
                let kept = text.take_units(count_of(length));
                kept.clone_into(&mut padded);
                push_fill(&mut padded, fill, count_of(length) - kept.unit_count())?;
                &padded
            })
            .with_defaults(&[" "]),
        );
    registry
        .function("repeat", "A text written a number of times.")
        .add(scalar!(|text: Text, times: Int4| -> Text {
            check_size(text.len().saturating_mul(count_of(times)))?;
            text.repeat(count_of(times))
        }));
    registry
        .function("reverse", "The characters of a text, last first.")
        .add(scalar!(
            reversed = |_| String::new(),
            |text: Text| -> Text {
                reversed.clear();
                reversed.extend(text.chars().rev());
                &reversed
            }
        ));
    registry
        .function(
            "translate",
            "A text with each character of one set replaced by that of another.",
        )
        .add(scalar!(
            translator = |_| Translator::default(),
            |text: Text, from: Text, to: Text| -> Text { translator.translate(text, from, to) }
        ));
}

/// Adds `count` characters to `text`, from `fill` over and over. An empty `fill` adds none.
pub(super) fn push_fill(text: &mut String, fill: &str, count: usize) -> Result<()> {
    let Some(times) = count.checked_div(fill.unit_count()) else {
        return Ok(());
    };
    check_size(times.saturating_mul(fill.len()).saturating_add(text.len()))?;
    text.extend(std::iter::repeat_n(fill, times));
    text.push_str(fill.take_units(count % fill.unit_count()));
    Ok(())
}

/// Keeps the table for the sets of characters that were last used.
#[derive(Default)]
struct Translator {
    from: String,
    to: String,
    /// What each character of `from` becomes. Those that `to` has no partner for are dropped.
    table: HashMap<char, Option<char>>,
    /// The same for every ASCII character, by its code.
    ascii: Vec<Option<char>>,
    result: String,
}

impl Translator {
    fn translate(&mut self, text: &str, from: &str, to: &str) -> &str {
        if self.ascii.is_empty() || self.from != from || self.to != to {
            self.prepare(from, to);
        }
        self.result.clear();
        for letter in text.chars() {
            let known = self
                .ascii
                .get(letter as usize)
                .or_else(|| self.table.get(&letter));
            if let Some(new) = known.copied().unwrap_or(Some(letter)) {
                self.result.push(new);
            }
        }
        &self.result
    }

    fn prepare(&mut self, from: &str, to: &str) {
        from.clone_into(&mut self.from);
        to.clone_into(&mut self.to);
        self.table.clear();
        let mut partners = to.chars();
        for letter in from.chars() {
            self.table.entry(letter).or_insert(partners.next());
        }
        self.ascii = ('\0'..='\x7f').map(Some).collect();
        for (letter, new) in &self.table {
            if let Some(entry) = self.ascii.get_mut(*letter as usize) {
                *entry = *new;
            }
        }
    }
}
