//! Why a statement was not parsed, and where.

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use crate::Error;
use crate::sql::tokens::Tokens;

/// The position of the tokens that [`mark_end`] adds. No token of a job has it.
const END: Location = Location {
    line: u64::MAX,
    column: 1,
};

/// Why a statement was not parsed.
pub(super) enum ParseError {
    /// The parser met a token that it cannot take. The error points to that token.
    UnexpectedToken(Error),
    /// The parser needed more than the statement has. The error has no position.
    UnexpectedEnd(Error),
    /// Anything else, such as a clause that is well formed but not supported.
    Other(Error),
}

/// Ends `tokens` with explicit end-of-input tokens, so that an error at the end has a position too.
///
/// The parser's own token for the end has none, and where the parser stands after an error tells
/// nothing, because it backtracks.
pub(super) fn mark_end(tokens: &mut Tokens) {
    // The parser may step over the end before it complains of the next token.
    const MARKS: usize = 4;
    let mark = TokenWithSpan::new(Token::EOF, Span::new(END, END));
    tokens.extend(std::iter::repeat_n(mark, MARKS));
}

/// Splits the position off a message of the parser's, whose errors are nothing but text.
fn split_position(text: &str) -> (&str, Option<Location>) {
    let split = || {
        let (message, position) = text.rsplit_once(" at Line: ")?;
        let (line, column) = position.split_once(", Column: ")?;
        let position = Location::new(line.parse().ok()?, column.parse().ok()?);
        Some((message, Some(position)))
    };
    split().unwrap_or((text, None))
}

fn syntax_error(message: &str) -> Error {
    Error::invalid(format!("syntax error: {message}"))
}

impl From<ParserError> for ParseError {
    fn from(error: ParserError) -> Self {
        let (ParserError::TokenizerError(text) | ParserError::ParserError(text)) = error else {
            return Self::Other(syntax_error("the statement is nested too deeply"));
        };
        match split_position(&text) {
            (message, Some(END)) => {
                let message = message.replace("found: EOF", "but the statement ends here");
                Self::UnexpectedEnd(syntax_error(&message))
            }
            (message, Some(Location { line, column })) => {
                Self::UnexpectedToken(syntax_error(message).at_position(line, column))
            }
            (message, None) => Self::Other(syntax_error(message)),
        }
    }
}

impl From<DataFusionError> for ParseError {
    fn from(error: DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::SQL(parser, _) => (**parser).clone().into(),
            _ => Self::Other(error.into()),
        }
    }
}

impl From<Error> for ParseError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}
