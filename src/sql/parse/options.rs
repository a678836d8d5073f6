//! `OPTIONS (key value, ...)`.

use datafusion::sql::parser::DFParser;
use datafusion::sql::sqlparser::ast::Value;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::error::ParseError;

/// Parses the clause if it comes next. Without it there are no options.
pub(super) fn parse(df: &mut DFParser) -> Result<Vec<(String, String)>, ParseError> {
    let mut options = Vec::new();
    if df.parser.parse_keyword(Keyword::OPTIONS) {
        df.parser.expect_token(&Token::LParen)?;
        while !df.parser.consume_token(&Token::RParen) {
            options.push((df.parse_option_key()?, df.parse_option_value()?));
            if df.parser.peek_token_ref().token != Token::RParen {
                df.parser.expect_token(&Token::Comma)?;
            }
        }
    }
    Ok(as_text(options))
}

/// `options` with each value as text: a string without its quotes, and anything else as written.
pub(super) fn as_text(options: Vec<(String, Value)>) -> Vec<(String, String)> {
    let text = |value: Value| {
        value
            .clone()
            .into_string()
            .unwrap_or_else(|| value.to_string())
    };
    options
        .into_iter()
        .map(|(key, value)| (key, text(value)))
        .collect()
}
