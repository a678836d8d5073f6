//! Looking around a token of a statement that has not been parsed yet.

use datafusion::sql::sqlparser::keywords::Keyword;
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
