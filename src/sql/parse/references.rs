//! The columns that a statement may read, judged by its tokens alone.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::sql::statement::References;
use crate::sql::tokens::{is_space, keyword, name};

/// The words of a statement, and whether it may read columns that are not among them.
pub(super) fn find(statement: &[TokenWithSpan]) -> References {
    let tokens: Vec<&TokenWithSpan> = statement.iter().filter(|token| !is_space(token)).collect();
    let has_star = tokens
        .windows(3)
        .any(|window| is_wildcard(window[0], window[1], window[2]));
    // Without these keywords, as in `FROM t` and `COPY t`, a statement takes every column too.
    let names_columns = tokens.iter().any(|token| {
        matches!(
            keyword(token),
            Keyword::SELECT | Keyword::UPDATE | Keyword::USING
        )
    });
    References {
        words: tokens.into_iter().filter_map(name).collect(),
        has_wildcard: has_star || !names_columns,
    }
}

/// Whether `token` is a `*` in a select list, and not a multiplication or that of `count(*)`.
fn is_wildcard(before: &TokenWithSpan, token: &TokenWithSpan, after: &TokenWithSpan) -> bool {
    let starts_item = matches!(before.token, Token::Comma | Token::Period)
        || matches!(
            keyword(before),
            Keyword::SELECT | Keyword::DISTINCT | Keyword::ALL
        );
    token.token == Token::Mul && (starts_item || keyword(after) == Keyword::FROM)
}
