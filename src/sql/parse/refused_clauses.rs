//! Clauses of PostgreSQL's that the parser cannot read, and that have no other spelling. Each is
//! refused by name, with what to write instead.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::words::Words;
use crate::Error;

/// The error for the clause that starts at `index`, if it is one that has no other spelling.
pub(super) fn refusal_at(words: &Words, index: usize) -> Option<Error> {
    use Keyword::{
        BY, CYCLE, DATA, DELETE, DISTINCT, EXCLUDE, EXISTS, FETCH, FIRST, FROM, GROUP, INTO, JOIN,
        LATERAL, LIKE, NEXT, NO, ONLY, ROWS, SEARCH, SELECT, SET, TABLE, UESCAPE, USING, WITH,
    };

    const SEARCH_OR_CYCLE: (&str, &str) = (
        "SEARCH or CYCLE after a recursive query",
        "keep the path in an array column, and test it with = ANY (path)",
    );

    let is_after_parenthesis = *words.token(index, -1) == Token::RParen;
    let before = words.keyword(index, -1);
    let after = [words.keyword(index, 1), words.keyword(index, 2)];
    let (clause, help) = match (words.keyword(index, 0), after) {
        (GROUP, [BY, DISTINCT]) => (
            "GROUP BY DISTINCT",
            "list each grouping once, in GROUPING SETS (...)",
        ),
        (EXCLUDE, _) if is_after_frame_bound(words, index) => (
            "EXCLUDE in a window's frame",
            "use one frame that ends before the row, and one that starts after it",
        ),
        (ROWS, [FROM, _]) if matches!(before, FROM | JOIN | LATERAL) => (
            "ROWS FROM",
            "give each function WITH ORDINALITY, and join them on that with FULL JOIN",
        ),
        (USING, _) if is_aliased_list_of_names(words, index + 1) => (
            "an alias for the columns of USING",
            "leave it out: those columns need no table's name",
        ),
        (SEARCH, [_, FIRST]) if is_after_parenthesis => SEARCH_OR_CYCLE,
        (CYCLE, _) if is_after_parenthesis && is_list_before(words, index + 1, SET) => {
            SEARCH_OR_CYCLE
        }
        (ONLY, _)
            if matches!(before, FROM | JOIN)
                && words.keyword(index, -2) != DELETE
                && matches!(words.token(index, 1), Token::Word(_)) =>
        {
            (
                "ONLY before a table",
                "have the server read it: postgres_query('pg', 'SELECT * FROM ONLY t')",
            )
        }
        (FETCH, [FIRST | NEXT, _]) if *words.token(index, 2) == Token::LParen => {
            ("an expression in FETCH", "write it after LIMIT")
        }
        (SELECT, _)
            if words.keyword(index, -2) == EXISTS && *words.token(index, 1) == Token::RParen =>
        {
            ("SELECT with no columns", "write SELECT 1")
        }
        _ if is_row_as_operand(words, index) => (
            "table.* as a value",
            "write the table's name alone, or ROW(table.a, table.b)",
        ),
        (WITH, [NO, DATA]) => ("WITH NO DATA", "end the query with LIMIT 0"),
        (WITH, [DATA, _]) if *words.token(index, 2) == Token::EOF => {
            ("WITH DATA", "leave it out: the table gets the query's rows")
        }
        (TABLE, _) if has_names_before_query(words, index) => (
            "a list of names in CREATE TABLE AS",
            "name the columns in the query, with AS",
        ),
        (LIKE, _)
            if *words.token(index, -1) == Token::LParen && words.keyword(index, -3) == TABLE =>
        {
            (
                "LIKE for a table in memory",
                "write CREATE TABLE new AS SELECT * FROM old LIMIT 0",
            )
        }
        (INTO, _) if has_doubled_parenthesis(words, index) => (
            "a query that starts with two parentheses after INSERT",
            "write SELECT * FROM (...) q",
        ),
        (UESCAPE, _) if matches!(words.token(index, 1), Token::SingleQuotedString(_)) => {
            ("UESCAPE", "write the escapes with a backslash")
        }
        _ if is_unicode_name(words, index) => (
            "a name in the form U&\"...\"",
            "write its characters in plain double quotes",
        ),
        _ => return None,
    };
    Some(Error::invalid(format!("{clause} is not supported")).with_help(help))
}

/// Whether a list of names starts at `start`, and `keyword` follows it.
fn is_list_before(words: &Words, start: usize, keyword: Keyword) -> bool {
    let mut last = start;
    while *words.token(last, 1) == Token::Comma && matches!(words.token(last, 2), Token::Word(_)) {
        last += 2;
    }
    words.keyword(last, 1) == keyword
}

/// Whether the token at `index` is the `*` of a `table.*` that is cast, tested or compared.
fn is_row_as_operand(words: &Words, index: usize) -> bool {
    if [words.token(index, -1), words.token(index, 0)] != [&Token::Period, &Token::Mul] {
        return false;
    }
    let is_alone_in_parentheses = *words.token(index, -3) == Token::LParen
        && !matches!(words.token(index, -4), Token::Word(word) if word.keyword != Keyword::SELECT);
    match words.token(index, 1) {
        Token::RParen => is_alone_in_parentheses,
        Token::DoubleColon | Token::Eq | Token::Neq => true,
        _ => words.keyword(index, 1) == Keyword::IS,
    }
}

/// The index of the parenthesis that ends a list of names, `(a, b)`, which starts at `start`. If
/// none starts there, it is past the statement's end.
fn end_of_list(words: &Words, start: usize) -> usize {
    let mut end = start;
    let mut separator = Token::LParen;
    while *words.token(end, 0) == separator && matches!(words.token(end, 1), Token::Word(_)) {
        separator = Token::Comma;
        end += 2;
    }
    match end > start && *words.token(end, 0) == Token::RParen {
        true => end,
        false => words.0.len(),
    }
}

/// Whether `(a, b) AS` starts at `start`.
fn is_aliased_list_of_names(words: &Words, start: usize) -> bool {
    words.keyword(end_of_list(words, start), 1) == Keyword::AS
}

/// The index of the first token after `start` that is neither a word nor a period.
fn end_of_words(words: &Words, start: usize) -> usize {
    let is_part = |index: &usize| matches!(words.token(*index, 0), Token::Word(_) | Token::Period);
    (start..words.0.len())
        .find(|index| !is_part(index))
        .unwrap_or(words.0.len())
}

/// Whether the `TABLE` at `index` is that of `CREATE TABLE name (a, b) AS`.
fn has_names_before_query(words: &Words, index: usize) -> bool {
    let end = end_of_words(words, index);
    words.keyword(0, 0) == Keyword::CREATE
        && (0..end).all(|at| words.keyword(at, 0) != Keyword::AS)
        && is_aliased_list_of_names(words, end)
}

/// Whether the `INTO` at `index` is that of `INSERT INTO name ((`.
fn has_doubled_parenthesis(words: &Words, index: usize) -> bool {
    let mut end = index + 2;
    while *words.token(end, 0) == Token::Period {
        end += 2;
    }
    words.keyword(index, -1) == Keyword::INSERT
        && [words.token(end, 0), words.token(end, 1)] == [&Token::LParen; 2]
}

/// Whether the token at `index` follows a bound of a window's frame.
fn is_after_frame_bound(words: &Words, index: usize) -> bool {
    use Keyword::{CURRENT, FOLLOWING, PRECEDING, ROW};
    matches!(
        (words.keyword(index, -2), words.keyword(index, -1)),
        (_, PRECEDING | FOLLOWING) | (CURRENT, ROW)
    )
}

/// Whether `U&"..."` starts at `index`. The parser would take it for a bitwise AND.
fn is_unicode_name(words: &Words, index: usize) -> bool {
    let Some([letter, ampersand, quoted]) = words.0.get(index..index + 3) else {
        return false;
    };
    ampersand.token == Token::Ampersand
        && letter.token.to_string().eq_ignore_ascii_case("u")
        && matches!(&quoted.token, Token::Word(word) if word.quote_style.is_some())
        && letter.span.end == ampersand.span.start
        && ampersand.span.end == quoted.span.start
}
