//! The line of SQL that an error points to, with a caret beneath.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::lexemes::{Cursor, Lexemes};
use super::secrets::masked;

/// Nothing for a line that may hold a secret.
pub(super) fn snippet(sql: &str, (line, column): (u64, u64), width: usize) -> Option<String> {
    let index = usize::try_from(line.checked_sub(1)?).ok()?;
    let text = sql
        .split('\n')
        .nth(index)
        .filter(|text| masked(sql).split('\n').nth(index) == Some(text))?;
    let text: String = text
        .trim_end()
        .chars()
        .map(|c| {
            if c.is_control() && c != '\t' {
                '\u{fffd}'
            } else {
                c
            }
        })
        .collect();
    let start = Cursor::new(&text).advance_to(Location::new(1, column));
    let length = Lexemes::of(&text[start..])
        .tokens
        .first()
        .map_or(0, |(_, range)| range.end);
    let source = Snippet::source(&text)
        .line_start(index + 1)
        .annotation(AnnotationKind::Primary.span(start..start + length));
    let drawn = Renderer::plain()
        .term_width(width.saturating_sub(2).max(40))
        .render(&[Group::with_level(Level::ERROR).element(source)]);
    Some(
        drawn
            .lines()
            .skip(1)
            .map(|line| format!("  {line}"))
            .collect::<Vec<_>>()
            .join("\n"),
    )
}
