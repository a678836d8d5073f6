//! Clauses of PostgreSQL's that the parser has no hook for. Each is respelled, token by token, as a
//! clause with the same meaning that it does read, or else is refused by name.

use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::refused_clauses::refusal_at;
use super::words::Words;
use crate::Result;
use crate::sql::tokens::{Tokens, at, is_space, keyword, name};

/// `tokens` with these clauses respelled. A new token has the position of the one that it is for.
///
/// | Written | Read as |
/// |---|---|
/// | `TABLE t` | `SELECT * FROM t` |
/// | `ORDER BY x USING >` | `ORDER BY x DESC` |
/// | `WITH w AS [NOT] MATERIALIZED (...)` | `WITH w AS (...)` |
/// | `RANGE '1 day'::interval PRECEDING` | `RANGE ('1 day')::interval PRECEDING` |
/// | `json_to_record(j) AS (a int)` | `json_to_record(j) AS json_to_record (a int)` |
/// | `x::int ARRAY` | `x::int[]` |
/// | `GROUP BY ALL a` | `GROUP BY a` |
/// | `GROUPING SETS (a, GROUPING SETS (b, c))` | `GROUPING SETS (a, b, c)` |
/// | `a JOIN b JOIN c ON x ON y` | `a JOIN (b JOIN c ON x) ON y` |
pub(super) fn respell(tokens: &[TokenWithSpan]) -> Result<Tokens> {
    let words = Words(tokens.iter().filter(|token| !is_space(token)).collect());
    let mut edits = vec![Edit::default(); words.0.len()];
    for index in 0..edits.len() {
        if let Some(error) = refusal_at(&words, index) {
            return Err(at(words.0[index], error));
        }
        respell_at(&words, index, &mut edits);
    }
    nest_joins(&words, &mut edits);
    flatten_grouping_sets(&words, &mut edits);

    let mut edits = edits.into_iter();
    let mut respelled = Tokens::with_capacity(tokens.len());
    for token in tokens {
        let edit = if is_space(token) { None } else { edits.next() };
        let edit = edit.unwrap_or_default();
        for new in edit.before {
            respelled.push(TokenWithSpan::new(new, token.span));
        }
        if !edit.is_dropped {
            respelled.push(token.clone());
        }
    }
    Ok(respelled)
}

/// What happens to one token.
#[derive(Clone, Default)]
struct Edit {
    /// The tokens that are put before it.
    before: Vec<Token>,
    is_dropped: bool,
}

/// Makes the edits for the clause that the token at `index` tells of, if it does.
fn respell_at(words: &Words, index: usize, edits: &mut [Edit]) {
    let next = words.token(index, 1);
    match words.keyword(index, 0) {
        Keyword::TABLE if is_table_query(words, index) => {
            let select = Token::make_keyword("SELECT");
            edits[index].before = vec![select, Token::Mul, Token::make_keyword("FROM")];
            edits[index].is_dropped = true;
        }
        Keyword::USING if matches!(next, Token::Lt | Token::Gt) => {
            let direction = if *next == Token::Lt { "ASC" } else { "DESC" };
            edits[index].before = vec![Token::make_keyword(direction)];
            edits[index].is_dropped = true;
            edits[index + 1].is_dropped = true;
        }
        Keyword::ALL if words.keyword(index, -1) == Keyword::BY => {
            let starts_key = matches!(next, Token::LParen | Token::Number(..)) || is_name(next);
            edits[index].is_dropped = starts_key && words.keyword(index, -2) == Keyword::GROUP;
        }
        Keyword::ARRAY if ends_type_of_cast(words, index) => {
            edits[index].before = vec![Token::LBracket, Token::RBracket];
            edits[index].is_dropped = true;
        }
        Keyword::MATERIALIZED if *next == Token::LParen => {
            if words.keyword(index, -1) == Keyword::AS {
                edits[index].is_dropped = true;
            } else if words.keyword(index, -1) == Keyword::NOT {
                edits[index - 1].is_dropped = true;
                edits[index].is_dropped = true;
            }
        }
        _ if *next == Token::DoubleColon && is_quoted_frame_bound(words, index) => {
            edits[index].before.push(Token::LParen);
            edits[index + 1].before.push(Token::RParen);
        }
        _ if *next == Token::LParen => name_record_function(words, index, edits),
        _ => {}
    }
}

/// Whether the `ARRAY` at `index` ends a type such as `::int ARRAY` or `::double precision ARRAY`.
fn ends_type_of_cast(words: &Words, index: usize) -> bool {
    use Keyword::{PRECISION, VARYING};
    let length = 1 + isize::from(matches!(words.keyword(index, -1), PRECISION | VARYING));
    *words.token(index, -length - 1) == Token::DoubleColon
        && matches!(words.token(index, -1), Token::Word(_))
}

/// Whether the `TABLE` at `index` starts a query.
fn is_table_query(words: &Words, index: usize) -> bool {
    use Keyword::{ALL, AS, DISTINCT, EXCEPT, INTERSECT, UNION};

    let can_start_query = matches!(
        words.token(index, -1),
        Token::EOF | Token::LParen | Token::RParen
    ) || matches!(
        words.keyword(index, -1),
        UNION | INTERSECT | EXCEPT | ALL | DISTINCT | AS
    );
    can_start_query && is_name(words.token(index, 1))
}

/// Whether `token` is a word that starts no clause.
fn is_name(token: &Token) -> bool {
    matches!(token, Token::Word(word) if !RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword))
}

/// Whether the token at `index` is a string that starts a bound of a window's frame. The parser
/// takes such a string for the whole bound.
fn is_quoted_frame_bound(words: &Words, index: usize) -> bool {
    use Keyword::{AND, BETWEEN, FOLLOWING, PRECEDING, RANGE, ROW};

    matches!(words.token(index, 0), Token::SingleQuotedString(_))
        && matches!(
            (words.keyword(index, -2), words.keyword(index, -1)),
            (_, RANGE) | (RANGE, BETWEEN) | (PRECEDING | FOLLOWING | ROW, AND)
        )
}

/// If the token at `index` starts a call such as `json_to_record(j) AS (a int)`, gives it the alias
/// that the parser wants before the columns.
fn name_record_function(words: &Words, index: usize, edits: &mut [Edit]) {
    let Some(function) = name(words.0[index]) else {
        return;
    };
    if !function.ends_with("_record") && !function.ends_with("_recordset") {
        return;
    }
    let mut depth = 0;
    for end in index + 1..words.0.len() {
        match words.token(end, 0) {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            if words.keyword(end, 1) == Keyword::AS && *words.token(end, 2) == Token::LParen {
                edits[end + 2]
                    .before
                    .push(Token::make_word(&function, None));
            }
            return;
        }
    }
}

/// Makes the sets of a `GROUPING SETS` within another those of the outer one.
fn flatten_grouping_sets(words: &Words, edits: &mut [Edit]) {
    #[derive(PartialEq)]
    enum Parentheses {
        Plain,
        OuterSets,
        InnerSets,
    }

    let mut open = Vec::new();
    for (index, token) in words.0.iter().enumerate() {
        let follows_keywords = words.keyword(index, -2) == Keyword::GROUPING
            && words.keyword(index, -1) == Keyword::SETS;
        let is_in_sets = open.last().is_some_and(|last| *last != Parentheses::Plain);
        match token.token {
            Token::LParen if follows_keywords && is_in_sets => {
                open.push(Parentheses::InnerSets);
                for edit in &mut edits[index - 2..=index] {
                    edit.is_dropped = true;
                }
            }
            Token::LParen if follows_keywords => open.push(Parentheses::OuterSets),
            Token::LParen => open.push(Parentheses::Plain),
            Token::RParen => edits[index].is_dropped = open.pop() == Some(Parentheses::InnerSets),
            _ => {}
        }
    }
}

/// The joins of one `FROM` item, as far as it has been read.
#[derive(Default)]
struct Joins {
    /// The index of each `JOIN` that still waits for its `ON` or `USING`.
    waiting: Vec<usize>,
    /// The index of the last `JOIN` of any kind.
    last: usize,
}

/// Puts parentheses around a join that is the right side of another.
fn nest_joins(words: &Words, edits: &mut [Edit]) {
    use Keyword::{CONFLICT, JOIN, ON, ORDER, SELECT, USING, WHERE};

    let mut outer = Vec::new();
    let mut joins = Joins::default();
    for (index, token) in words.0.iter().enumerate() {
        match (&token.token, keyword(token)) {
            (Token::LParen, _) => outer.push(std::mem::take(&mut joins)),
            (Token::RParen, _) => joins = outer.pop().unwrap_or_default(),
            (Token::Comma, _) | (_, SELECT | WHERE | ORDER) => joins.waiting.clear(),
            (_, JOIN) => {
                joins.last = index;
                if takes_condition(words, index) {
                    joins.waiting.push(index);
                }
            }
            (_, ON | USING) if words.keyword(index, 1) != CONFLICT => {
                if let Some(join) = joins.waiting.pop()
                    && join != joins.last
                {
                    edits[join + 1].before.insert(0, Token::LParen);
                    edits[index].before.push(Token::RParen);
                }
            }
            _ => {}
        }
    }
}

/// Whether the `JOIN` at `index` is neither a cross join nor a natural one.
fn takes_condition(words: &Words, index: usize) -> bool {
    use Keyword::{CROSS, FULL, INNER, LEFT, NATURAL, OUTER, RIGHT};

    let mut offset = -1;
    while matches!(
        words.keyword(index, offset),
        INNER | LEFT | RIGHT | FULL | OUTER
    ) {
        offset -= 1;
    }
    !matches!(words.keyword(index, offset), CROSS | NATURAL)
}
