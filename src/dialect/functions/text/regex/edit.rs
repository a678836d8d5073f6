//! The functions that replace the matches of a regular expression, or split a text at them.

use super::arguments::{at_least, offset_of, without_global};
use super::pattern::{Pattern, Patterns, Search};
use crate::Result;
use crate::dialect::functions::text::units::check_size;
use crate::dialect::registry::kernel::{ArrayOf, Int4, Text};
use crate::dialect::registry::{FunctionKind, Registry, scalar};

pub(super) fn register(registry: &mut Registry) {
    registry
        .function(
            "regexp_replace",
            "A text with the first match replaced; with `g`, each.",
        )
        .following_locale()
        .add(
            scalar!(editor = |_| Editor::default(), |text: Text,
                                                     pattern: Text,
                                                     new: Text,
                                                     start: Int4,
                                                     nth: Int4,
                                                     flags: Text|
             -> Text {
                let pattern = editor.patterns.get(pattern, flags)?;
                let start = offset_of(text, start)?;
                let nth = at_least(0, nth, "the number of the match")?;
                replace(pattern, text, new, start, nth, &mut editor.result)?
            })
            .with_defaults(&["1", "1", ""]),
        )
        .add(scalar!(editor = |_| Editor::default(), |text: Text,
                                                      pattern: Text,
                                                      new: Text,
                                                      flags: Text|
         -> Text {
            let pattern = editor.patterns.get(pattern, flags)?;
            let nth = if pattern.is_global() { 0 } else { 1 };
            replace(pattern, text, new, 0, nth, &mut editor.result)?
        }));
    let splitter = scalar!(patterns = |_| Patterns::default(), |text: Text,
                                                                pattern: Text,
                                                                flags: Text|
     -> ArrayOf<Text> {
        split(patterns.get(pattern, without_global(flags)?)?, text)?
    })
    .with_defaults(&[""]);
    registry
        .function(
            "regexp_split_to_array",
            "The parts of a text between matches, as an array.",
        )
        .following_locale()
        .add(splitter.clone());
    registry
        .function(
            "regexp_split_to_table",
            "The parts of a text between matches, as rows.",
        )
        .following_locale()
        .with_kind(FunctionKind::SetReturning { column: None })
        .add(splitter);
}

/// The state of `regexp_replace` for a batch.
#[derive(Default)]
struct Editor {
    patterns: Patterns,
    result: String,
}

/// `text` with `new` for the `nth` match from the offset `start` on, or for each if `nth` is 0.
fn replace<'a>(
    pattern: &Pattern,
    text: &'a str,
    new: &str,
    start: usize,
    nth: usize,
    result: &'a mut String,
) -> Result<&'a str> {
    let mut search = pattern.search(text, start, new.contains('\\'));
    let mut found = search.nth(nth.saturating_sub(1))?;
    if found.is_none() {
        return Ok(text);
    }
    result.clear();
    let mut copied = 0;
    while let Some(span) = found {
        result.push_str(&text[copied..span.start]);
        copied = span.end;
        push_replacement(result, new, &search, &text[span])?;
        found = if nth == 0 { search.next()? } else { None };
    }
    result.push_str(&text[copied..]);
    Ok(result)
}

/// Adds `new` to `result`, with the groups for `\1` to `\9`, and the `whole` match for `\&`.
fn push_replacement(result: &mut String, new: &str, search: &Search, whole: &str) -> Result<()> {
    let mut rest = new;
    while let Some((before, after)) = rest.split_once('\\') {
        let (inserted, length) = match after.bytes().next() {
            Some(digit @ b'1'..=b'9') => (
                search
                    .group_text(usize::from(digit - b'0'))
                    .unwrap_or_default(),
                1,
            ),
            Some(b'&') => (whole, 1),
            Some(b'\\') => ("\\", 1),
            _ => ("\\", 0),
        };
        check_size(result.len() + inserted.len())?;
        result.push_str(before);
        result.push_str(inserted);
        rest = &after[length..];
    }
    result.push_str(rest);
    check_size(result.len())
}

/// An empty match does not split at either end of `text`, nor just after another match.
fn split<'a>(pattern: &Pattern, text: &'a str) -> Result<Vec<Option<&'a str>>> {
    let mut search = pattern.search(text, 0, false);
    let mut parts = Vec::new();
    let mut start = 0;
    while let Some(span) = search.next()? {
        if span.start < text.len() && span.end > start {
            parts.push(Some(&text[start..span.start]));
            start = span.end;
        }
    }
    parts.push(Some(&text[start..]));
    Ok(parts)
}
