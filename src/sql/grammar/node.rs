//! Looking at the parser's tokens, and making the nodes and errors that several forms share.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments, Ident,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

pub(super) type Parsed<T> = Result<T, ParserError>;

/// The token that is `offset` after the next one.
pub(super) fn token_ahead<'a>(parser: &'a Parser, offset: usize) -> &'a Token {
    &parser.peek_nth_token_ref(offset).token
}

/// The keyword that is `offset` after the next token, or `NoKeyword`.
pub(super) fn keyword_ahead(parser: &Parser, offset: usize) -> Keyword {
    keyword_of(token_ahead(parser, offset))
}

/// The keyword that `token` is, or `NoKeyword`.
pub(super) fn keyword_of(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// Whether `token` is `word` without quotes. It is for words that the parser has no keyword for.
pub(super) fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(own)
        if own.quote_style.is_none() && own.value.eq_ignore_ascii_case(word))
}

/// The tokens that the parser has taken, from the last one back, without spaces and comments.
pub(super) fn tokens_behind<'a>(parser: &'a Parser) -> impl Iterator<Item = &'a Token> {
    (0..parser.index())
        .rev()
        .map(|index| &parser.token_at(index).token)
        .filter(|token| !matches!(token, Token::Whitespace(_)))
}

/// A plain call of the function `name`, which was written at `span`.
pub(super) fn call(name: &str, span: Span, arguments: Vec<Expr>) -> Expr {
    let arguments = arguments
        .into_iter()
        .map(|argument| FunctionArg::Unnamed(argument.into()));
    Expr::Function(Function {
        name: vec![Ident::with_span(span, name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: arguments.collect(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// An error that points to the start of `span`, in the form that the parser's own errors have.
pub(super) fn error_at(span: Span, message: &str) -> ParserError {
    ParserError::ParserError(format!("{message}{}", span.start))
}
