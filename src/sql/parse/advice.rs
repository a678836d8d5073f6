//! Help for a statement that was not parsed, drawn from the list of statements.

use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;

use super::error::ParseError;
use crate::Error;
use crate::sql::summary::statement_forms;
use crate::sql::tokens;

/// A form such as `SELECT ...` or `BEGIN` says too little to be worth showing.
const MIN_FORM_LENGTH: usize = "VALUES ...".len() + 1;

/// The error that the user sees for `statement`.
///
/// If no statement starts with its first word, the help names the nearest word that one does start
/// with. If the parser stopped at a token or at the end, the help shows how the statement is
/// written.
pub(super) fn with_advice(error: ParseError, statement: &[TokenWithSpan]) -> Error {
    let is_malformed = !matches!(error, ParseError::Other(_));
    let error = match (error, statement.last()) {
        (ParseError::UnexpectedEnd(error), Some(last)) => tokens::at(last, error),
        (ParseError::UnexpectedEnd(error), None)
        | (ParseError::UnexpectedToken(error) | ParseError::Other(error), _) => error,
    };
    let mut words = statement
        .iter()
        .filter_map(tokens::name)
        .map(|word| word.to_uppercase());
    let Some(first) = words.next() else {
        return error;
    };
    let mut forms: Vec<&str> = statement_forms()
        .filter(|form| word_of(form, 0) == Some(&first))
        .collect();
    if forms.is_empty() {
        return error.about(
            &first,
            statement_forms().filter_map(|form| word_of(form, 0)),
        );
    }
    if forms.len() > 1 {
        let second = words.next();
        forms.retain(|form| word_of(form, 1) == second.as_deref());
    }
    match forms[..] {
        [form] if is_malformed && form.len() >= MIN_FORM_LENGTH => error.with_help(form),
        _ => error,
    }
}

fn word_of(form: &str, index: usize) -> Option<&str> {
    form.split(' ').nth(index)
}
