//! Looking at the words of a statement before they are parsed.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// A statement's tokens, without spaces and comments.
pub(super) struct Words<'a>(pub(super) Vec<&'a TokenWithSpan>);

impl Words<'_> {
    /// The token that is `offset` from the one at `index`. Beyond either end it is `EOF`.
    pub(super) fn token(&self, index: usize, offset: isize) -> &Token {
        let found = index
            .checked_add_signed(offset)
            .and_then(|at| self.0.get(at));
        found.map_or(&Token::EOF, |found| &found.token)
    }

    /// The keyword that is `offset` from the token at `index`, or `NoKeyword`.
    pub(super) fn keyword(&self, index: usize, offset: isize) -> Keyword {
        match self.token(index, offset) {
            Token::Word(word) => word.keyword,
            _ => Keyword::NoKeyword,
        }
    }
}

/// Takes all of `words` and returns true if they come next; else takes none. Unlike the parser's
/// own methods, it is not limited to the keywords that the parser knows.
pub(super) fn take_words(parser: &mut Parser, words: &[&str]) -> bool {
    for (index, word) in words.iter().enumerate() {
        let Token::Word(next) = &parser.peek_nth_token_ref(index).token else {
            return false;
        };
        if next.quote_style.is_some() || !next.value.eq_ignore_ascii_case(word) {
            return false;
        }
    }
    for _ in words {
        parser.advance_token();
    }
    true
}
