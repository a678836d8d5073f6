//! Finding the token of a job that an error is about.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use super::tokens;
use crate::{Class, Error};

/// Says that `error` is of the statement at `index` of `job`, and points into that statement.
pub(crate) fn in_statement(error: Error, job: &str, index: usize) -> Error {
    locate(error, job, index).in_stage(stage_of(index))
}

/// What errors call the statement at `index` of a job.
pub(crate) fn stage_of(index: usize) -> String {
    format!("statement {}", index + 1)
}

/// Gives a location to an error of the statement at `index` of `job`.
///
/// It is the first of these that exists: a token that spells the error's subject, looked for from
/// the error's position onward and then from the start; the token at that position; the start of
/// the statement. An error that is not the SQL's fault, or that has a location, stays as it is.
fn locate(error: Error, job: &str, index: usize) -> Error {
    if error.class() != Class::InvalidData || error.location().is_some() {
        return error;
    }
    let statements = tokens::statements(job).unwrap_or_default();
    let Some(statement) = statements.get(index) else {
        return error;
    };
    let start = statement
        .iter()
        .position(|token| {
            error.position() == Some((token.span.start.line, token.span.start.column))
        })
        .unwrap_or(0);
    let (before, onward) = statement.split_at(start);
    let subject = error.subject().and_then(|subject| {
        onward
            .iter()
            .chain(before)
            .find(|token| spells(token, subject))
    });
    tokens::at(subject.unwrap_or(&statement[start]), error)
}

/// Whether `token` is a word or a string that equals `subject`, or its part after the last dot.
fn spells(token: &TokenWithSpan, subject: &str) -> bool {
    let (Token::Word(Word { value, .. }) | Token::SingleQuotedString(value)) = &token.token else {
        return false;
    };
    let last_part = subject.rsplit('.').next().unwrap_or(subject);
    value.eq_ignore_ascii_case(subject) || value.eq_ignore_ascii_case(last_part)
}
