//! SQL as it is being typed, which may stop in the middle of anything.

use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer, Whitespace};

use crate::sql::grammar::Grammar;

/// A token, with the bytes of the text that it was read from.
pub(super) struct Lexeme {
    pub(super) token: Token,
    pub(super) range: Range<usize>,
}

/// As much of a text as can be read as tokens. The lexemes and the rest together cover all of it.
pub(super) struct Lexemes {
    pub(super) read: Vec<Lexeme>,
    /// The bytes that could not be read, such as a string that is not closed.
    pub(super) rest: Range<usize>,
}

impl Lexemes {
    /// Reads `text` up to its end, or up to its first mistake.
    pub(super) fn of(text: &str) -> Self {
        let mut tokens = Vec::new();
        // On an error, the tokens before it are there.
        let _ = Tokenizer::new(&Grammar, text).tokenize_with_location_into_buf(&mut tokens);
        let mut cursor = Cursor::new(text);
        let mut start = 0;
        let mut read = Vec::new();
        for token in tokens {
            let end = cursor.advance_to(token.span.end);
            read.push(Lexeme {
                token: token.token,
                range: start..end,
            });
            start = end;
        }
        Self {
            read,
            rest: start..text.len(),
        }
    }

    /// The lexemes that are neither space nor comment.
    pub(super) fn significant(&self) -> impl DoubleEndedIterator<Item = &Lexeme> {
        self.read
            .iter()
            .filter(|lexeme| !matches!(lexeme.token, Token::Whitespace(_)))
    }

    /// Whether `text`, of which these are the lexemes, waits for no more lines.
    pub(super) fn is_complete(&self, text: &str) -> bool {
        match &text[self.rest.clone()] {
            "" => self
                .significant()
                .next_back()
                .is_none_or(|last| last.token == Token::SemiColon),
            // Any other mistake is for the parser to name.
            rest => !is_left_open(rest),
        }
    }
}

/// Whether `rest`, which could not be read, starts a string, a quoted name or a comment. A string
/// may have a prefix of one letter, as in `E'...'`.
fn is_left_open(rest: &str) -> bool {
    rest.starts_with(['\'', '"', '$', '`']) || rest.starts_with("/*") || rest.get(1..2) == Some("'")
}

pub(super) fn is_comment(token: &Token) -> bool {
    matches!(
        token,
        Token::Whitespace(Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_))
    )
}

/// The value of `token`, if it is a string of any kind.
pub(super) fn string(token: &Token) -> Option<&str> {
    match token {
        Token::SingleQuotedString(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text)
        | Token::NationalStringLiteral(text) => Some(text),
        Token::DollarQuotedString(text) => Some(&text.value),
        _ => None,
    }
}

/// Turns lines and columns into bytes, going forward only.
pub(super) struct Cursor<'a> {
    text: &'a str,
    byte: usize,
    at: Location,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self {
            text,
            byte: 0,
            at: Location::new(1, 1),
        }
    }

    /// Moves to `goal`, or to the end of the text, and returns the offset in bytes there.
    pub(super) fn advance_to(&mut self, goal: Location) -> usize {
        for character in self.text[self.byte..].chars() {
            if self.at >= goal {
                break;
            }
            self.byte += character.len_utf8();
            self.at = if character == '\n' {
                Location::new(self.at.line + 1, 1)
            } else {
                Location::new(self.at.line, self.at.column + 1)
            };
        }
        self.byte
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_statement_ends_at_a_semicolon_outside_strings_and_comments() {
        let is_complete = |text| Lexemes::of(text).is_complete(text);
        assert!(
            [
                "",
                "-- x",
                "SELECT 1;",
                "SELECT ';';  -- done",
                "SELECT 1; /* x */"
            ]
            .into_iter()
            .all(is_complete)
        );
        assert!(
            ![
                "SELECT 1",
                "SELECT ';",
                "SELECT 1 -- ;",
                "CALL f($$ a;",
                "SELECT 1; /* ;",
                "SELECT E'a;"
            ]
            .into_iter()
            .any(is_complete)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(9),
            ..ProptestConfig::default()
        })]
        #[test]
        fn the_lexemes_cover_any_text(text in "[aé漢 '\"$;/*\\-\r\n\t1.\\\\]{0,24}") {
            let lexemes = Lexemes::of(&text);
            let pieces = lexemes.read.iter().map(|lexeme| &lexeme.range).chain([&lexemes.rest]);
            let joined: String = pieces.map(|range| &text[range.clone()]).collect();
            prop_assert_eq!(joined, text.clone());
        }
    }
}
