//! A job's parameters. Each `$name` becomes one string token, so its value is never read as SQL.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::sql::tokens::{Tokens, at};
use crate::{Error, Result};

/// `tokens` with each `$name` replaced by the string that `value_of` gives for `name`. Fails if it
/// gives none.
pub(super) fn substitute(
    tokens: &[TokenWithSpan],
    value_of: &dyn Fn(&str) -> Option<String>,
) -> Result<Tokens> {
    let mut substituted = tokens.to_vec();
    for token in &mut substituted {
        let Some(name) = parameter_name(&token.token) else {
            continue;
        };
        let Some(value) = value_of(name) else {
            let error = Error::invalid(format!("the parameter ${name} is not set")).with_help(
                format!("pass --set {name}=VALUE, or set the environment variable {name}"),
            );
            return Err(at(token, error));
        };
        token.token = Token::SingleQuotedString(value);
    }
    Ok(substituted)
}

/// The name of the parameter that `token` is. A numbered placeholder such as `$1` is none.
fn parameter_name(token: &Token) -> Option<&str> {
    let Token::Placeholder(placeholder) = token else {
        return None;
    };
    let name = placeholder.strip_prefix('$')?;
    name.starts_with(|c: char| !c.is_ascii_digit())
        .then_some(name)
}
