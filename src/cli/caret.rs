//! The line of SQL that an error points to, with a caret beneath.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::lexemes::{Cursor, Lexemes};
use super::secrets::masked;

/// Draws the line of `sql` at the given position, with carets under the token there, for a terminal
/// that is `width` wide. `None` if there is no such line, or if it may hold a secret.
pub(super) fn snippet(sql: &str, (line, column): (u64, u64), width: usize) -> Option<String> {
    let index = usize::try_from(line.checked_sub(1)?).ok()?;
    let text = sql.split('\n').nth(index)?;
    if masked(sql).split('\n').nth(index) != Some(text) {
        return None;
    }
    // One character stands for each control character, so that the column stays right.
    let text = text
        .trim_end()
        .replace(|c: char| c.is_control() && c != '\t', "\u{fffd}");
    let start = Cursor::new(&text).advance_to(Location::new(1, column));
    let length = Lexemes::of(&text[start..])
        .read
        .first()
        .map_or(0, |lexeme| lexeme.range.end);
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
