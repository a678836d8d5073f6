//! From a job's text to its statements.
//!
//! A statement is offered to three readers in turn:
//!
//! 1. [`ddl`] takes DDL on an attached database, whose grammar is the server's.
//! 2. [`extension`] takes the statements that pramen adds to SQL.
//! 3. [`standard`] sorts whatever DataFusion's parser reads. It hands the writes to [`insert`],
//!    [`create_table`], [`update`], [`delete`], [`merge`] and [`truncate`].

mod advice;
mod assignments;
mod columns;
mod combination;
mod create_table;
mod ddl;
mod delete;
mod edited_table;
mod error;
mod extension;
mod in_place;
mod insert;
mod insert_words;
mod known_names;
mod leading_with;
mod locations;
mod merge;
mod on_conflict;
mod options;
mod parameters;
mod references;
mod refused_clauses;
mod row_test;
mod spellings;
mod staged_source;
mod standard;
mod templates;
#[cfg(test)]
mod tests;
mod truncate;
mod update;
mod words;

use datafusion::sql::parser::DFParserBuilder;
use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use self::error::ParseError;
pub(crate) use self::in_place::add_key;
use self::insert_words::InsertWords;
pub(crate) use self::known_names::Names;
pub(crate) use self::staged_source::whole_row_of_source;
pub(crate) use self::templates::{select_meeting, select_one};
use super::grammar::Grammar;
use super::locate::in_statement;
use super::statement::{Destination, Parsed, Statement, Verb, Write};
use super::tokens::{Tokens, is_space};
use super::{macros, rewrite, tokens};
use crate::{Error, Result};

/// Parses a whole job, so that a mistake in any statement is found before the first one runs.
///
/// `parameter` gives the value of each `$name`. `names` are those known before the job starts.
pub(crate) fn parse_job(
    job: &str,
    parameter: &dyn Fn(&str) -> Option<String>,
    mut names: Names,
) -> Result<Vec<Parsed>> {
    let mut statements = Vec::new();
    for (index, tokens) in tokens::statements(job)?.iter().enumerate() {
        let expanded = macros::expand(tokens, &names.macros)
            .map_err(|error| in_statement(error, job, index))?;
        let statement = parse_with_parameters(&expanded, parameter, &names).map_err(|error| {
            let error = advice::with_advice(error, tokens);
            in_statement(error, job, index)
        })?;
        names.update(&statement);
        statements.push(Parsed {
            statement,
            references: references::find(&expanded),
            written: tokens::text(tokens),
        });
    }
    Ok(statements)
}

fn parse_with_parameters(
    tokens: &[TokenWithSpan],
    parameter: &dyn Fn(&str) -> Option<String>,
    names: &Names,
) -> Result<Statement, ParseError> {
    // A value may be a secret. A parse with each parameter as its own name comes first, so that no
    // syntax error can quote one.
    let masked = parameters::substitute(tokens, &|name| Some(format!("${name}")))?;
    let statement = parse_statement(&masked, names)?;
    let filled = parameters::substitute(tokens, parameter)?;
    if filled == masked {
        return Ok(statement);
    }
    parse_statement(&filled, names)
}

fn parse_statement(tokens: &[TokenWithSpan], names: &Names) -> Result<Statement, ParseError> {
    if let Some(definition) = ddl::parse(tokens, names)? {
        return Ok(Statement::Server(definition));
    }
    let mut prepared = join_function_names(&locations::join(spellings::respell(tokens)?));
    let words = InsertWords::take(&mut prepared);
    error::mark_end(&mut prepared);
    let mut parser = DFParserBuilder::new(prepared)
        .with_dialect(&Grammar)
        .build()?;
    let statement = match extension::parse(&mut parser, &words, names)? {
        Some(statement) => statement,
        None => standard::parse(&mut parser, &words, names)?,
    };
    if !parser.parser.consume_token(&Token::EOF) {
        return Ok(parser.parser.expected("`;`", parser.parser.peek_token())?);
    }
    Ok(statement)
}

/// Makes one name of the likes of `ai.extract`, which the parser would take for SQL's `EXTRACT`.
/// A call is known by the parenthesis right after its name, so space before one is dropped first.
fn join_function_names(tokens: &[TokenWithSpan]) -> Tokens {
    /// Keeps a long run of white space from taking quadratic time.
    const MAX_LOOKAHEAD: usize = 8;

    let mut kept = Vec::with_capacity(tokens.len());
    for (index, token) in tokens.iter().enumerate() {
        let mut ahead = tokens[index..].iter().take(MAX_LOOKAHEAD);
        let next = ahead.find(|token| !is_space(token));
        let is_before_parenthesis = next.is_some_and(|next| next.token == Token::LParen);
        if !(is_space(token) && is_before_parenthesis) {
            kept.push(token.clone());
        }
    }
    pramen_udfs::syntax::join_names(&mut kept);
    kept
}

/// The statement that writes the rows of `query`, which gets the rewrites of every query.
fn write(mut query: Box<Query>, destination: Destination, verb: Verb) -> Result<Statement> {
    rewrite::apply(&mut query)?;
    Ok(Statement::Write(Box::new(Write {
        query,
        destination,
        verb,
    })))
}

/// The error for a clause that the parser reads, but that pramen would not carry out.
fn unsupported(clause: &str) -> Error {
    Error::invalid(format!("{clause} is not supported here"))
}
