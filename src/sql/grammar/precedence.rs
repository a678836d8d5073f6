//! How tightly operators bind, where the parser's table for PostgreSQL differs from the server's.

use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::node::{Parsed, error_at, is_word, keyword_ahead, keyword_of, tokens_behind};

/// The number that the parser has for `precedence`. A greater one binds more tightly.
pub(super) fn level(precedence: Precedence) -> u8 {
    PostgreSqlDialect {}.prec_value(precedence)
}

/// The level of a leading `+` or `-`. Only `::` and a subscript bind more tightly, so `-2 ^ 2` is
/// 4.
pub(super) fn of_sign() -> u8 {
    level(Precedence::DoubleColon) - 1
}

/// The level of the parser's next token as an infix operator, unless the parser's own is right.
pub(super) fn of_next(parser: &Parser) -> Option<Parsed<u8>> {
    let next = parser.peek_token_ref();
    let own = match &next.token {
        Token::DoubleColon | Token::StringConcat if follows_escape(parser) => {
            let message = "ESCAPE takes a plain string, as in ESCAPE '#'";
            return Some(Err(error_at(next.span, message)));
        }
        Token::CustomBinaryOperator(symbol) if symbol == "^" => level(Precedence::Caret),
        Token::Tilde
        | Token::TildeAsterisk
        | Token::ExclamationMarkTilde
        | Token::ExclamationMarkTildeAsterisk
        | Token::DoubleTilde
        | Token::DoubleTildeAsterisk
        | Token::ExclamationMarkDoubleTilde
        | Token::ExclamationMarkDoubleTildeAsterisk => level(Precedence::PgOther),
        // As a distance it binds more tightly than a comparison; as an equality, less than `||`.
        Token::Spaceship => level(Precedence::PgOther) - 1,
        token if is_word(token, "isnull") => level(Precedence::Is),
        token => match keyword_of(token) {
            Keyword::OPERATOR => level(Precedence::PgOther),
            // It joins two rows into one operand.
            Keyword::OVERLAPS => level(Precedence::DoubleColon),
            // Without TO, it is part of `substring(text SIMILAR pattern ESCAPE character)`.
            Keyword::SIMILAR if keyword_ahead(parser, 1) != Keyword::TO => 0,
            // Other vendors' operators, and so the names of columns here.
            Keyword::DIV | Keyword::MATCH | Keyword::MEMBER => 0,
            _ => return PostgreSqlDialect {}.get_next_precedence(parser),
        },
    };
    Some(Ok(own))
}

/// Whether the parser has just taken `ESCAPE 'x'`. It reads no more than a literal there, and would
/// apply an operator after it to the result of the `LIKE`.
fn follows_escape(parser: &Parser) -> bool {
    let mut behind = tokens_behind(parser);
    let is_literal = behind.next().is_some_and(|token| {
        matches!(token, Token::SingleQuotedString(_)) || keyword_of(token) == Keyword::NULL
    });
    is_literal && behind.next().map(keyword_of) == Some(Keyword::ESCAPE)
}
