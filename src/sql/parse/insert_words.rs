//! The parts of an `INSERT` that the parser does not read: `BY NAME`, an alias for the table, and
//! the condition of a partial index.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::sql::grammar::Grammar;
use crate::sql::tokens::{Tokens, is_space, keyword};

/// `INTO` is among this many first words of an `INSERT`, as in `INSERT OR REPLACE INTO`.
const MAX_WORDS_TO_INTO: usize = 4;

/// What was taken out of an `INSERT` before the parser saw it.
#[derive(Debug, Default)]
pub(super) struct InsertWords {
    /// `BY NAME` stood before the query.
    pub(super) by_name: bool,
    /// From `INSERT INTO table AS alias`.
    pub(super) alias: Option<ast::Ident>,
    /// From `ON CONFLICT (columns) WHERE condition`.
    pub(super) index_condition: Option<ast::Expr>,
}

impl InsertWords {
    /// Takes the words out of `tokens`. The `INSERT` may follow a prefix, such as `EXPLAIN`. The
    /// tokens of any other statement stay as they are.
    pub(super) fn take(tokens: &mut Tokens) -> Self {
        let index_condition = take_index_condition(tokens);
        let ends_head =
            |index: usize| matches!(keyword(&tokens[index]), Keyword::SELECT | Keyword::FROM);
        // The indexes of the tokens from `INSERT` up to its query, less white space.
        let head: Vec<usize> = (start_of_insert(tokens)..tokens.len())
            .filter(|&index| !is_space(&tokens[index]))
            .take_while(|&index| !ends_head(index))
            .collect();
        let is = |index: usize, word: Keyword| keyword(&tokens[index]) == word;
        let by_name = head
            .windows(2)
            .find(|pair| is(pair[0], Keyword::BY) && is(pair[1], Keyword::NAME));
        let into = head
            .iter()
            .take(MAX_WORDS_TO_INTO)
            .find(|&&index| is(index, Keyword::INTO));

        // `BY NAME` stands later, so taking it first leaves the index of `INTO` right.
        if let Some(pair) = by_name {
            tokens.drain(pair[0]..=pair[1]);
        }
        Self {
            by_name: by_name.is_some(),
            index_condition,
            alias: into.and_then(|index| take_alias(tokens, index + 1)),
        }
    }
}

/// The index of the `INSERT` that starts the statement's write, or else the count of `tokens`. The
/// queries of a `WITH` may come before it.
fn start_of_insert(tokens: &Tokens) -> usize {
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate() {
        match (&token.token, keyword(token)) {
            (Token::LParen, _) => depth += 1,
            (Token::RParen, _) => depth -= 1,
            (_, Keyword::INSERT) if depth == 0 => return index,
            (_, Keyword::SELECT | Keyword::FROM | Keyword::USING) if depth == 0 => break,
            _ => {}
        }
    }
    tokens.len()
}

/// Takes `AS alias` from behind the table's name that starts at `start`.
fn take_alias(tokens: &mut Tokens, start: usize) -> Option<ast::Ident> {
    let mut parser =
        Parser::new(&Grammar).with_tokens_with_locations(tokens.get(start..)?.to_vec());
    parser.parse_object_name(false).ok()?;
    let name_end = parser.index();
    parser.expect_keyword(Keyword::AS).ok()?;
    let alias = parser.parse_identifier().ok()?;
    tokens.drain(start + name_end..start + parser.index());
    Some(alias)
}

/// Takes `WHERE condition` from behind `ON CONFLICT (columns)`.
fn take_index_condition(tokens: &mut Tokens) -> Option<ast::Expr> {
    let mut indices = (start_of_insert(tokens)..tokens.len()).rev();
    let start = indices.find(|&index| {
        let mut before = tokens[..index].iter().rev().filter(|own| !is_space(own));
        keyword(&tokens[index]) == Keyword::CONFLICT
            && before.next().is_some_and(|own| keyword(own) == Keyword::ON)
    })? + 1;
    let mut parser =
        Parser::new(&Grammar).with_tokens_with_locations(tokens.get(start..)?.to_vec());
    parser
        .parse_parenthesized_column_list(IsOptional::Mandatory, false)
        .ok()?;
    let list_end = parser.index();
    parser.expect_keyword(Keyword::WHERE).ok()?;
    let condition = parser.parse_expr().ok()?;
    tokens.drain(start + list_end..start + parser.index());
    Some(condition)
}
