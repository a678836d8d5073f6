//! A location that is put together from strings, as in `'in/' || $day || '/'`.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::sql::tokens::{Tokens, is_space, keyword};

/// `tokens` with the strings of each such location made one.
pub(super) fn join(tokens: Tokens) -> Tokens {
    let words: Vec<usize> = (0..tokens.len())
        .filter(|index| !is_space(&tokens[*index]))
        .collect();
    let word = |position: usize| words.get(position).map(|index| &tokens[*index]);
    let mut joined = Tokens::with_capacity(tokens.len());
    // The index of the first token that is not in `joined` yet.
    let mut next = 0;
    for (position, start) in words.iter().copied().enumerate().skip(1) {
        let Some(first) = string(word(position)) else {
            continue;
        };
        if !word(position - 1).is_some_and(precedes_location) {
            continue;
        }
        let mut text = first.to_owned();
        let mut last = position;
        while word(last + 1).is_some_and(|own| own.token == Token::StringConcat)
            && let Some(more) = string(word(last + 2))
        {
            text += more;
            last += 2;
        }
        if last > position && word(last + 1).is_none_or(ends_location) {
            joined.extend_from_slice(&tokens[next..start]);
            joined.push(TokenWithSpan::new(
                Token::SingleQuotedString(text),
                tokens[start].span,
            ));
            next = words[last] + 1;
        }
    }
    joined.extend_from_slice(&tokens[next..]);
    joined
}

fn string(token: Option<&TokenWithSpan>) -> Option<&str> {
    match &token?.token {
        Token::SingleQuotedString(text) => Some(text),
        _ => None,
    }
}

fn precedes_location(token: &TokenWithSpan) -> bool {
    use Keyword::{ATTACH, FOR, FROM, JOIN, LOCATION, TO, USING};
    matches!(
        keyword(token),
        ATTACH | FOR | FROM | JOIN | LOCATION | TO | USING
    )
}

/// Whether `token` cannot take the string before it as its own operand. After `IS DISTINCT FROM`,
/// the strings may be part of any expression.
fn ends_location(token: &TokenWithSpan) -> bool {
    match token.token {
        Token::Word(_) => !matches!(keyword(token), Keyword::AT | Keyword::COLLATE),
        Token::RParen | Token::Comma => true,
        _ => false,
    }
}
