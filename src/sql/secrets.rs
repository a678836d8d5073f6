//! Which strings in SQL may be secrets, and a statement without them.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokens;
use super::tokens::Tokens;

const MASK: &str = "***";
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
        "api_key_env" => !is_variable,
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

/// `sql`, with `mask` applied to each string and the word before it. Nothing if it cannot be read.
fn with_strings(sql: &str, mask: impl Fn(&str, &str) -> String) -> Option<String> {
    let one = |mut statement: Tokens| {
        let mut before = String::new();
        for token in &mut statement {
            match &mut token.token {
                Token::SingleQuotedString(value) | Token::NationalStringLiteral(value) => {
                    *value = mask(&before, value)
                }
                Token::Word(word) => before.clone_from(&word.value),
                _ => {}
            }
        }
        tokens::text(&statement)
    };
    Some(
        tokens::statements(sql)
            .ok()?
            .into_iter()
            .map(one)
            .collect::<Vec<_>>()
            .join("; "),
    )
}

/// A statement as it may be shown. Where the SQL for `postgres_execute` may hold a secret, all its
/// strings are masked, as there is no telling which of them that is.
pub(crate) fn without_secrets(statement: &str) -> String {
    let mask = |before: &str, value: &str| {
        if !is_secret(before, value) {
            return value.to_owned();
        }
        let is_sql = before.eq_ignore_ascii_case("postgres_execute");
        let shown = is_sql
            .then(|| with_strings(value, |_, _| MASK.to_owned()))
            .flatten();
        shown.unwrap_or_else(|| MASK.to_owned())
    };
    with_strings(statement, mask).unwrap_or_else(|| MASK.to_owned())
}

/// `text` with anything that is written like a password masked: `://user:password@`,
/// `password=...`.
pub(crate) fn redact(text: &str) -> String {
    static SECRET: std::sync::LazyLock<Option<regex::Regex>> = std::sync::LazyLock::new(|| {
        regex::Regex::new(
            r"(?<before>://[^\s:/@]*:)\S*(?<after>@)|(?<key>(?i:password)\s*=\s*)(?:'(?:\\.|[^'])*'|[^\s&]+)",
        )
        .ok()
    });
    let might_hold_one = text.contains('@') || text.contains('=');
    match might_hold_one.then(|| SECRET.as_ref()).flatten() {
        Some(secret) => secret
            .replace_all(text, "${before}${key}***${after}")
            .into_owned(),
        None => text.to_owned(),
    }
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
