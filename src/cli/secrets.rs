//! SQL with its secrets masked, for the history file and for errors that quote a line.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::lexemes::{Lexeme, Lexemes, string};
use crate::sql::secrets::{is_secret, redact};

/// `text` with every string that may be a secret masked. It keeps its count of lines, and need not
/// be valid SQL.
pub(super) fn masked(text: &str) -> String {
    let lexemes = Lexemes::of(text);
    let mut out = String::new();
    // The keyword or the option's name that the next value belongs to.
    let mut before = "";
    let mut is_in_headers = false;
    for Lexeme { token, range } in &lexemes.read {
        let written = &text[range.clone()];
        match value_of(token) {
            Some(value) if is_secret(before, value) => out += &mask(written),
            _ => out += written,
        }
        is_in_headers = match token {
            Token::LBrace => before.eq_ignore_ascii_case("headers"),
            Token::RBrace | Token::SemiColon => false,
            _ => is_in_headers,
        };
        before = match token {
            // Headers that are written as a struct, by mistake, go on to its end.
            _ if is_in_headers => before,
            Token::Word(word) => &word.value,
            Token::Whitespace(_) | Token::Eq | Token::RArrow => before,
            // An option's key may be a string too.
            other => string(other)
                .filter(|key| !key.contains(' '))
                .unwrap_or_default(),
        };
    }
    // What could not be read may be a string that was never closed.
    let rest = &text[lexemes.rest];
    let unclosed = rest.trim_start_matches(['\'', '"', '$']);
    if !unclosed.is_empty() && is_secret(before, unclosed) {
        out += &mask(rest);
    } else {
        out += rest;
    }
    out.split('\n').map(redact).collect::<Vec<_>>().join("\n")
}

/// The value of a string, or of a quoted name that looks like a string in the wrong quotes.
fn value_of(token: &Token) -> Option<&str> {
    match token {
        Token::Word(word) if word.quote_style.is_some() && word.value.contains([':', '=', '-']) => {
            Some(&word.value)
        }
        other => string(other),
    }
}

/// A masked string with as many lines as `written`.
fn mask(written: &str) -> String {
    format!("'***{}'", "\n".repeat(written.matches('\n').count()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_the_rest_stays() {
        for text in [
            "ATTACH 'postgres://ann:s3cret@db/shop' AS pg;",
            "ATTACH 'host=db password=''a s3cret'' port=1' AS pg;",
            "ATTACH postgres://ann:s3cret@db/shop AS pg;",
            "ATTACH \"postgres://db/shop?password=s3cret\" AS pg;",
            "ATTACH 'postgres://ann:s3cret@db/shop AS pg;",
            "CREATE MODEL m OPTIONS (api_key 's3cret')",
            r#"CREATE MODEL m OPTIONS (headers '{"x-team": "s3cret"}')"#,
            r#"CREATE MODEL m OPTIONS (header '{"x-team": "s3cret"}')"#,
            "CREATE MODEL m OPTIONS (headers {'a': 'b', 'x-team': 's3cret'})",
            "CREATE MODEL m OPTIONS ('api_key_env' 'sk-s3cret')",
            "CREATE MODEL m OPTIONS (endpoint 'https://host/v1?key=s3cret')",
            "CREATE STANDING QUERY q OPTIONS (output 'https://host/s3cret') AS SELECT 1",
            "CALL postgres_execute('pg', $$ALTER ROLE ann\nPASSWORD 's3cret'$$)",
        ] {
            assert!(
                !masked(text).contains("s3cret")
                    && masked(text).lines().count() == text.lines().count(),
                "{}",
                masked(text)
            );
        }
        let plain = "ATTACH 'local:pg' AS pg; CREATE MODEL m OPTIONS (endpoint 'http://host/v1', \
                     api_key_env 'KEY'); SELECT 'a'";
        assert_eq!(masked(plain), plain);
    }
}
