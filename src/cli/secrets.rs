//! SQL with its secrets masked, for the history file and for errors that quote a line.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::lexemes::{Lexemes, string};
use crate::sql::secrets::{is_secret, redact};

/// It keeps its lines.
pub(super) fn masked(text: &str) -> String {
    let lexemes = Lexemes::of(text);
    let (mut out, mut before) = (String::new(), "");
    let mut push = |written: &str, value: Option<&str>, before: &str| match value {
        Some(value) if is_secret(before, value) => {
            out += &format!("'***{}'", "\n".repeat(written.matches('\n').count()))
        }
        _ => out += written,
    };
    for (token, range) in &lexemes.tokens {
        let quoted = if let Token::Word(word) = token {
            word.quote_style.map(|_| word.value.as_str())
        } else {
            None
        };
        push(
            &text[range.clone()],
            string(token).or(quoted.filter(|name| name.contains([':', '=', '-']))),
            before,
        );
        before = match token {
            Token::Word(word) => &word.value,
            Token::Whitespace(_) | Token::Eq | Token::RArrow => before,
            // An option's key may be a string too.
            other => string(other)
                .filter(|key| !key.contains(' '))
                .unwrap_or_default(),
        };
    }
    let rest = &text[lexemes.rest];
    push(
        rest,
        Some(rest.trim_start_matches(['\'', '"', '$'])).filter(|rest| !rest.is_empty()),
        before,
    );
    out.split('\n').map(redact).collect::<Vec<_>>().join("\n")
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
