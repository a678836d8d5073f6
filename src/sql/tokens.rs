//! A job as tokens: its statements, and its parameters. A parameter becomes one string token, so
//! its value is never read as SQL.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace, Word};

use super::References;
use super::dialect::PramenDialect;
use super::quote::{Ident, literal};
use crate::{Class, Error, Result};

pub(super) type Tokens = Vec<TokenWithSpan>;

pub(super) fn is_space(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Whitespace(_))
}

pub(super) fn at(token: &TokenWithSpan, error: Error) -> Error {
    error.at_position(token.span.start.line, token.span.start.column)
}

/// Has an error of the statement at `index` of `job` point to what it is about, or else to the
/// statement's start. One that is not the SQL's fault, or that has a location, stays as it is.
pub(crate) fn locate(error: Error, job: &str, index: usize) -> Error {
    if error.class() != Class::InvalidData || error.location().is_some() {
        return error;
    }
    let all = statements(job).unwrap_or_default();
    let Some(own) = all.get(index) else {
        return error;
    };
    let last_part = error
        .subject()
        .and_then(|subject| subject.rsplit('.').next());
    let is_subject = |token: &&TokenWithSpan| match &token.token {
        Token::Word(Word { value, .. }) | Token::SingleQuotedString(value) => {
            [error.subject(), last_part]
                .iter()
                .flatten()
                .any(|subject| value.eq_ignore_ascii_case(subject))
        }
        _ => false,
    };
    let is_there = |token: &&TokenWithSpan| {
        Some((token.span.start.line, token.span.start.column)) == error.position()
    };
    let from_there = own
        .iter()
        .skip(own.iter().position(|token| is_there(&token)).unwrap_or(0));
    let found = from_there
        .chain(own)
        .find(is_subject)
        .or_else(|| own.iter().find(is_there));
    at(found.unwrap_or(&own[0]), error)
}

/// Each statement's tokens, with no space or comment at either end.
pub(super) fn statements(job: &str) -> Result<Vec<Tokens>> {
    let tokens = Tokenizer::new(&PramenDialect, job).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| {
        Error::invalid(format!("syntax error: {}", error.message))
            .at_position(error.location.line, error.location.column)
    })?;
    // The tokenizer ends a comment only at `\n`, so one would swallow lines that end in `\r` alone.
    let swallows = |token: &TokenWithSpan| matches!(&token.token, Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) if comment.trim_end().contains('\r'));
    if tokens.iter().any(swallows) {
        return statements(&job.replace("\r\n", "\n").replace('\r', "\n"));
    }
    for token in &mut tokens {
        match &mut token.token {
            Token::DollarQuotedString(text) => {
                token.token = Token::SingleQuotedString(std::mem::take(&mut text.value))
            }
            Token::EscapedStringLiteral(text) | Token::UnicodeStringLiteral(text) => {
                token.token = Token::SingleQuotedString(std::mem::take(text))
            }
            // Any other character outside ASCII may be part of a name, so these would be taken for
            // one.
            Token::Word(Word {
                value,
                quote_style: None,
                ..
            }) if value.contains(['‘', '’', '“', '”', '\u{a0}', '\u{feff}', '\u{200b}']) => {
                let error = Error::invalid(format!(
                    "syntax error: {value:?} holds a curly quote or an unusual space"
                ));
                return Err(
                    at(token, error).with_help("word processors put them in; type plain ones")
                );
            }
            _ => {}
        }
    }
    let trimmed = |tokens: &[TokenWithSpan]| {
        Some(
            tokens[tokens.iter().position(|token| !is_space(token))?
                ..=tokens.iter().rposition(|token| !is_space(token))?]
                .to_vec(),
        )
    };
    Ok(tokens
        .split(|token| token.token == Token::SemiColon)
        .filter_map(trimmed)
        .collect())
}

/// `tokens` with each `$name` replaced by the string that `value` gives for `name`.
pub(super) fn substituted(
    tokens: &Tokens,
    value: &dyn Fn(&str) -> Option<String>,
) -> Result<Tokens> {
    let substitute = |token: &TokenWithSpan| {
        let Token::Placeholder(placeholder) = &token.token else {
            return Ok(token.clone());
        };
        let Some(name) = placeholder
            .strip_prefix('$')
            .filter(|name| name.starts_with(|c: char| !c.is_ascii_digit()))
        else {
            return Ok(token.clone());
        };
        let unset = || {
            at(
                token,
                Error::invalid(format!("the parameter ${name} is not set")),
            )
            .with_help(format!(
                "pass --set {name}=VALUE, or set the environment variable {name}"
            ))
        };
        Ok(TokenWithSpan::new(
            Token::SingleQuotedString(value(name).ok_or_else(unset)?),
            token.span,
        ))
    };
    tokens.iter().map(substitute).collect()
}

pub(super) fn keyword(token: &TokenWithSpan) -> Keyword {
    if let Token::Word(word) = &token.token {
        word.keyword
    } else {
        Keyword::NoKeyword
    }
}

/// The name that a token is, as SQL reads it.
pub(super) fn name(token: &TokenWithSpan) -> Option<String> {
    if let Token::Word(word) = &token.token {
        Some(super::normal(&word.to_ident(token.span)))
    } else {
        None
    }
}

pub(super) fn references(tokens: &Tokens) -> References {
    let solid: Vec<&TokenWithSpan> = tokens.iter().filter(|token| !is_space(token)).collect();
    let starts_item = |token: &TokenWithSpan| {
        matches!(token.token, Token::Comma | Token::Period)
            || matches!(
                keyword(token),
                Keyword::SELECT | Keyword::DISTINCT | Keyword::ALL
            )
    };
    let has_star = solid.windows(3).any(|three| {
        three[1].token == Token::Mul
            && (starts_item(three[0]) || keyword(three[2]) == Keyword::FROM)
    });
    // `FROM t` and `COPY t` take every column too.
    let has_select = solid
        .iter()
        .any(|token| matches!(keyword(token), Keyword::SELECT | Keyword::UPDATE));
    References {
        words: solid.into_iter().filter_map(name).collect(),
        has_wildcard: has_star || !has_select,
    }
}

/// `tokens` as the parser needs them: `ai.extract (` is one name and a parenthesis.
pub(super) fn joined(tokens: &Tokens) -> Tokens {
    let is_needless = |index: usize| {
        is_space(&tokens[index])
            && tokens[index..]
                .iter()
                .take(8)
                .find(|token| !is_space(token))
                .is_some_and(|next| next.token == Token::LParen)
    };
    let mut kept = (0..tokens.len())
        .filter(|index| !is_needless(*index))
        .map(|index| tokens[index].clone())
        .collect();
    pramen_udfs::syntax::join_names(&mut kept);
    kept
}

/// `tokens` as text, with no comments. Every string and quoted name is quoted afresh.
pub(super) fn text(tokens: &[TokenWithSpan]) -> String {
    let written = tokens.iter().map(|token| match &token.token {
        Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) => literal(text),
        Token::Word(word) if word.quote_style.is_some() => Ident::new(&word.value).to_string(),
        Token::Whitespace(Whitespace::SingleLineComment { .. }) => "\n".to_owned(),
        Token::Whitespace(Whitespace::MultiLineComment(_)) => " ".to_owned(),
        other => other.to_string(),
    });
    written.collect()
}

/// The parts of an `INSERT` that the parser does not know.
#[derive(Debug, Default)]
pub(super) struct InsertWords {
    pub(super) by_name: bool,
    /// From `INSERT INTO table AS alias`.
    pub(super) alias: Option<ast::Ident>,
}

impl InsertWords {
    /// Takes them out of `tokens`.
    pub(super) fn take(tokens: &mut Tokens) -> Self {
        let before_query = tokens
            .iter()
            .enumerate()
            .filter(|(_, token)| !is_space(token))
            .take_while(|(_, token)| !matches!(keyword(token), Keyword::SELECT | Keyword::FROM));
        let solid: Vec<(usize, Keyword)> = before_query
            .map(|(index, token)| (index, keyword(token)))
            .collect();
        let Some(insert) = solid.iter().position(|(_, word)| *word == Keyword::INSERT) else {
            return Self::default();
        };
        let solid = &solid[insert..];
        let by_name = solid
            .windows(2)
            .find(|two| (two[0].1, two[1].1) == (Keyword::BY, Keyword::NAME));
        let by_name = by_name
            .map(|two| tokens.drain(two[0].0..=two[1].0))
            .is_some();
        let into = solid
            .iter()
            .take(4)
            .find(|(_, word)| *word == Keyword::INTO);
        Self {
            by_name,
            alias: into.and_then(|(index, _)| take_alias(tokens, index + 1)),
        }
    }
}

/// Takes `AS alias` from behind the table's name that starts at `start`.
fn take_alias(tokens: &mut Tokens, start: usize) -> Option<ast::Ident> {
    let mut parser =
        Parser::new(&PramenDialect).with_tokens_with_locations(tokens.get(start..)?.to_vec());
    parser.parse_object_name(false).ok()?;
    let name_end = parser.index();
    parser.expect_keyword(Keyword::AS).ok()?;
    let alias = parser.parse_identifier().ok()?;
    tokens.drain(start + name_end..start + parser.index());
    Some(alias)
}
