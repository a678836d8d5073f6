//! SQL as it is being typed, which may stop in the middle of anything.

use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer, Whitespace};

use crate::sql::grammar::Grammar;

pub(super) struct Lexemes {
    /// With the bytes that each takes.
    pub(super) tokens: Vec<(Token, Range<usize>)>,
    /// What could not be read, such as a string that is not closed.
    pub(super) rest: Range<usize>,
}

impl Lexemes {
    pub(super) fn of(text: &str) -> Self {
        let mut read = Vec::new();
        // On an error, the tokens before it are there.
        let _ = Tokenizer::new(&Grammar, text).tokenize_with_location_into_buf(&mut read);
        let (mut cursor, mut start) = (Cursor::new(text), 0);
        let tokens = read.into_iter().map(|token| {
            let end = cursor.advance_to(token.span.end);
            (token.token, std::mem::replace(&mut start, end)..end)
        });
        let tokens = tokens.collect();
        Self {
            tokens,
            rest: start..text.len(),
        }
    }

    /// Those that are neither space nor comment.
    pub(super) fn solid(&self) -> impl DoubleEndedIterator<Item = &(Token, Range<usize>)> {
        self.tokens
            .iter()
            .filter(|(token, _)| !matches!(token, Token::Whitespace(_)))
    }

    /// Whether `text`, of which these are the lexemes, waits for no more lines.
    pub(super) fn is_complete(&self, text: &str) -> bool {
        match &text[self.rest.clone()] {
            "" => self
                .solid()
                .next_back()
                .is_none_or(|(token, _)| *token == Token::SemiColon),
            // Any other mistake is for the parser to name.
            rest => {
                !(rest.starts_with(['\'', '"', '$', '`'])
                    || rest.starts_with("/*")
                    || rest.get(1..2) == Some("'"))
            }
        }
    }
}

pub(super) fn is_comment(token: &Token) -> bool {
    matches!(
        token,
        Token::Whitespace(Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_))
    )
}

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
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(9), ..ProptestConfig::default() })]
        #[test]
        fn the_lexemes_cover_any_text(text in "[aé漢 '\"$;/*\\-\r\n\t1.\\\\]{0,24}") {
            let lexemes = Lexemes::of(&text);
            let pieces = lexemes.tokens.iter().map(|(_, range)| range).chain([&lexemes.rest]);
            prop_assert_eq!(pieces.map(|range| &text[range.clone()]).collect::<String>(), text.clone());
        }
    }
}
