//! A job as tokens: splitting it into statements, and writing tokens out as SQL again.

use std::mem::take;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use super::grammar::Grammar;
use super::names::normalize;
use super::quote::{Ident, literal};
use crate::{Error, Result};

/// Curly quotes and unusual spaces. A character outside ASCII may be part of a name, so the
/// tokenizer takes these for one.
const LOOKALIKES: [char; 7] = ['‘', '’', '“', '”', '\u{a0}', '\u{feff}', '\u{200b}'];

/// The tokens of one statement, with their positions in the job.
pub(super) type Tokens = Vec<TokenWithSpan>;

/// Splits `job` at its semicolons, and leaves out empty statements.
///
/// No statement starts or ends with a space or a comment. A dollar-quoted, `E'...'` or `U&'...'`
/// string becomes a plain single-quoted one. Each of PostgreSQL's operators is one token, and so is
/// a string that is continued on another line.
pub(super) fn statements(job: &str) -> Result<Vec<Tokens>> {
    let tokens = Tokenizer::new(&Grammar, job)
        .tokenize_with_location()
        .map_err(|error| {
            Error::invalid(format!("syntax error: {}", error.message))
                .at_position(error.location.line, error.location.column)
        })?;
    if tokens.iter().any(swallows_lines) {
        return statements(&job.replace("\r\n", "\n").replace('\r', "\n"));
    }
    let mut tokens = join_strings(join_operators(tokens))?;
    for token in &mut tokens {
        refuse_lookalikes(token)?;
        simplify_string(&mut token.token);
    }
    Ok(tokens
        .split(|token| token.token == Token::SemiColon)
        .filter_map(trimmed)
        .collect())
}

/// Whether `token` is a `--` comment that runs on past a line that ends in `\r` alone. The
/// tokenizer ends such a comment only at `\n`.
fn swallows_lines(token: &TokenWithSpan) -> bool {
    match &token.token {
        Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) => {
            comment.trim_end().contains('\r')
        }
        _ => false,
    }
}

/// Makes one token of each operator that the tokenizer reads in pieces, or as something else.
fn join_operators(tokens: Tokens) -> Tokens {
    use Token::{Ampersand, Arrow, Caret, HashArrow, Lt, Pipe, Placeholder, Question, Sharp};

    let custom = |symbol: &str| Token::CustomBinaryOperator(symbol.to_owned());
    let mut joined = Tokens::with_capacity(tokens.len());
    for mut token in tokens {
        if let Some(last) = joined.last_mut() {
            let whole = match (&last.token, &token.token) {
                (Question, Pipe) => Some(Token::QuestionPipe),
                (Question, Ampersand) => Some(Token::QuestionAnd),
                (Lt, Arrow) => Some(custom("<->")),
                (Lt, HashArrow) => Some(custom("<#>")),
                _ => None,
            };
            if let Some(whole) = whole {
                last.token = whole;
                last.span.end = token.span.end;
                continue;
            }
        }
        match &token.token {
            Placeholder(text) if text == "?" => token.token = Question,
            // The parser would take `^` for exclusive or, and has no meaning for `#`.
            Caret => token.token = custom("^"),
            Sharp => token.token = custom("#"),
            _ => {}
        }
        joined.push(token);
    }
    joined
}

/// Joins each string to the one before it, if only white space with a line break parts them. In an
/// `OPTIONS` list they stay apart, as a key and its value.
fn join_strings(tokens: Tokens) -> Result<Tokens> {
    let mut joined = Tokens::with_capacity(tokens.len());
    // The index of the last token that is no space.
    let mut previous: Option<usize> = None;
    let mut in_options = false;
    for token in tokens {
        if is_space(&token) {
            joined.push(token);
            continue;
        }
        if let Some(index) = previous {
            let before = &mut joined[index];
            match token.token {
                Token::LParen if keyword(before) == Keyword::OPTIONS => in_options = true,
                Token::RParen => in_options = false,
                _ => {}
            }
            if !in_options && continue_string(before, &token)? {
                joined.truncate(index + 1);
                continue;
            }
        }
        previous = Some(joined.len());
        joined.push(token);
    }
    Ok(joined)
}

/// Appends `next` to `first` if it is a string that continues it, and tells whether it was.
fn continue_string(first: &mut TokenWithSpan, next: &TokenWithSpan) -> Result<bool> {
    let Token::SingleQuotedString(more) = &next.token else {
        return Ok(false);
    };
    if next.span.start.line == first.span.end.line {
        return Ok(false);
    }
    match &mut first.token {
        Token::EscapedStringLiteral(_) | Token::UnicodeStringLiteral(_) if more.contains('\\') => {
            let error = Error::invalid("an escape in a continued string is not supported");
            return Err(at(next, error).with_help("join the parts with ||, as in E'a' || E'\\n'"));
        }
        Token::SingleQuotedString(text)
        | Token::NationalStringLiteral(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text) => text.push_str(more),
        _ => return Ok(false),
    }
    first.span.end = next.span.end;
    Ok(true)
}

fn refuse_lookalikes(token: &TokenWithSpan) -> Result<()> {
    if let Token::Word(word) = &token.token
        && word.quote_style.is_none()
        && word.value.contains(LOOKALIKES)
    {
        let error = Error::invalid(format!(
            "syntax error: {:?} holds a curly quote or an unusual space",
            word.value
        ));
        return Err(at(token, error).with_help("word processors put them in; type plain ones"));
    }
    Ok(())
}

fn simplify_string(token: &mut Token) {
    let text = match token {
        Token::DollarQuotedString(text) => take(&mut text.value),
        Token::EscapedStringLiteral(text) | Token::UnicodeStringLiteral(text) => take(text),
        _ => return,
    };
    *token = Token::SingleQuotedString(text);
}

/// `tokens` without spaces and comments at either end, or `None` if there is nothing else.
fn trimmed(tokens: &[TokenWithSpan]) -> Option<Tokens> {
    let first = tokens.iter().position(|token| !is_space(token))?;
    let last = tokens.iter().rposition(|token| !is_space(token))?;
    Some(tokens[first..=last].to_vec())
}

/// Whether `token` is white space or a comment.
pub(super) fn is_space(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Whitespace(_))
}

/// The keyword that `token` is, or `NoKeyword`.
pub(super) fn keyword(token: &TokenWithSpan) -> Keyword {
    match &token.token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// The word or quoted name that `token` is, as SQL reads it.
pub(super) fn name(token: &TokenWithSpan) -> Option<String> {
    match &token.token {
        Token::Word(word) => Some(normalize(&word.to_ident(token.span))),
        _ => None,
    }
}

/// Makes `error` point to the start of `token`, unless it has a location already.
pub(super) fn at(token: &TokenWithSpan, error: Error) -> Error {
    error.at_position(token.span.start.line, token.span.start.column)
}

/// `tokens` as SQL, without comments. Every string and quoted name is quoted afresh, so that the
/// server reads the same tokens whatever its settings are.
pub(super) fn text(tokens: &[TokenWithSpan]) -> String {
    tokens.iter().map(|token| to_sql(&token.token)).collect()
}

/// One token's part of [`text`].
pub(super) fn to_sql(token: &Token) -> String {
    match token {
        Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) => literal(text),
        Token::Word(word) if word.quote_style.is_some() => Ident::new(&word.value).to_string(),
        Token::Whitespace(Whitespace::SingleLineComment { .. }) => "\n".to_owned(),
        Token::Whitespace(Whitespace::MultiLineComment(_)) => " ".to_owned(),
        other => other.to_string(),
    }
}
