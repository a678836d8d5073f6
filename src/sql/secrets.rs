//! Keeping secrets out of what is shown or stored: which strings in SQL may be secrets, and masking
//! them.

use std::borrow::Cow;
use std::sync::LazyLock;

use datafusion::sql::sqlparser::tokenizer::Token;
use regex::{Captures, Regex};

use super::tokens;

const MASK: &str = "***";
/// A keyword or an option's name that contains one of these is followed by a secret.
const SECRET_WORDS: [&str; 9] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "api_key",
    "access_key",
    "private_key",
];

fn names_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    SECRET_WORDS.iter().any(|word| text.contains(word))
}

/// Whether the string `value`, which follows the word `before`, may be or hold a secret.
pub(crate) fn is_secret(before: &str, value: &str) -> bool {
    let before = before.to_lowercase();
    let lowered = value.to_lowercase();
    let is_variable = value
        .chars()
        .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let is_web = lowered.starts_with("http://") || lowered.starts_with("https://");
    match before.as_str() {
        // It takes the name of an environment variable. Anything else may be the key itself.
        "api_key_env" => !is_variable,
        "headers" => true,
        // It is a CSV's option too, and is `headers` mistyped if it has JSON.
        "header" if value.contains(':') => true,
        "output" => lowered != "stdout",
        _ if names_secret(&before) => true,
        // The path of a webhook is its key.
        _ if is_web => {
            value.contains(['?', '@']) || !["endpoint", "workers"].contains(&before.as_str())
        }
        // It may be SQL itself, with strings of its own.
        _ if value.contains(['\'', '$']) && names_secret(value) => true,
        _ => lowered.contains("password") || redact(value) != value,
    }
}

/// `sql` with each string replaced by `mask(word before it, string)`, or `None` if `sql` cannot be
/// split into tokens.
fn map_strings(sql: &str, mask: impl Fn(&str, &str) -> String) -> Option<String> {
    let mut masked = Vec::new();
    for mut statement in tokens::statements(sql).ok()? {
        let mut before = String::new();
        for token in &mut statement {
            match &mut token.token {
                Token::SingleQuotedString(value) | Token::NationalStringLiteral(value) => {
                    *value = mask(&before, value);
                }
                Token::Word(word) => before.clone_from(&word.value),
                _ => {}
            }
        }
        masked.push(tokens::text(&statement));
    }
    Some(masked.join("; "))
}

/// A statement as it may be shown. Where the SQL for `postgres_execute` may hold a secret, all its
/// strings are masked, as there is no telling which of them that is.
pub(crate) fn without_secrets(statement: &str) -> String {
    let mask = |before: &str, value: &str| {
        if !is_secret(before, value) {
            value.to_owned()
        } else if before.eq_ignore_ascii_case("postgres_execute") {
            map_strings(value, |_, _| MASK.to_owned()).unwrap_or_else(|| MASK.to_owned())
        } else {
            MASK.to_owned()
        }
    };
    map_strings(statement, mask).unwrap_or_else(|| MASK.to_owned())
}

/// `text` with anything that is written like a password masked: `://user:password@`,
/// `password=...`, and the user and the query of a URL on the web.
pub(crate) fn redact(text: &str) -> String {
    const PATTERN: &str = concat!(
        r"(?<before>://[^\s:/@]*:)\S*(?<after>@)",
        r"|(?<key>(?i:password)\s*=\s*)(?:'(?:\\.|[^'])*'|[^\s&]+)",
    );
    static PASSWORD: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(PATTERN).ok());

    // Most texts have neither character, and the pattern is then not even compiled.
    if text.contains(['@', '='])
        && let Some(password) = &*PASSWORD
    {
        return password
            .replace_all(&redact_urls(text), "${before}${key}***${after}")
            .into_owned();
    }
    text.to_owned()
}

/// `text` with the user and the query of each URL on the web masked. A URL in quotes may have
/// spaces.
fn redact_urls(text: &str) -> Cow<'_, str> {
    static URL: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?i)'https?://(?:''|[^'\n])*|https?://[^\s'"`]*"#).ok());
    let mask = |found: &Captures| {
        let (scheme, rest) = found[0].split_once("://").unwrap_or_default();
        let (before, query) = match rest.split_once('?') {
            Some((before, query)) if query.contains('=') => (before, format!("?{MASK}")),
            _ => (rest, String::new()),
        };
        let host_end = before.find('/').unwrap_or(before.len());
        match before[..host_end].rfind('@') {
            Some(at) => format!("{scheme}://{MASK}{}{query}", &before[at..]),
            None => format!("{scheme}://{before}{query}"),
        }
    };
    URL.as_ref()
        .map_or(text.into(), |url| url.replace_all(text, mask))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redaction_masks_both_forms() {
        assert_eq!(
            redact("found 'postgres://u:a@b/c@h/d' and password = 'x y' host=h"),
            "found 'postgres://u:***@h/d' and password = *** host=h"
        );
    }
}
