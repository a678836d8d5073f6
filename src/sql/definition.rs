//! DDL for an attached database. Its grammar is the server's, so only its start is read here: the
//! verb, and the names of what it creates, alters or drops.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::keywords::Keyword::*;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::dialect::PramenDialect;
use super::parse::Databases;
use super::tokens::{Tokens, is_space, keyword, name};
use super::{AttachedTable, OnServer, ServerKind, attached, parts, tokens};
use crate::{Error, Result};

/// The start of a statement of DDL.
struct Head {
    verb: Keyword,
    object: Keyword,
    if_not_exists: bool,
    /// The parts of each name. For `CREATE INDEX`, that is the table's.
    subjects: Vec<Vec<String>>,
}

/// Nothing if `tokens` are no DDL on a table, a schema or an index.
fn head(tokens: &Tokens) -> Option<Head> {
    let mut parser = Parser::new(&PramenDialect).with_tokens_with_locations(tokens.clone());
    let verb = parser.parse_one_of_keywords(&[CREATE, ALTER, DROP])?;
    if verb == CREATE {
        let _ = parser.parse_one_of_keywords(&[UNLOGGED, UNIQUE]);
    }
    let object = parser.parse_one_of_keywords(if verb == ALTER {
        &[TABLE]
    } else {
        &[TABLE, SCHEMA, INDEX]
    })?;
    // The server says what it thinks of this in a transaction.
    let _ = parser.parse_keyword(CONCURRENTLY);
    let if_not_exists = parser.parse_keywords(&[IF, NOT, EXISTS]);
    let _ = parser.parse_keywords(&[IF, EXISTS]);
    if (verb, object) == (CREATE, INDEX) && !parser.parse_keyword(ON) {
        parser.parse_object_name(false).ok()?;
        parser.expect_keyword(ON).ok()?;
    }
    let _ = parser.parse_keyword(ONLY);
    let mut subjects = vec![parts(&parser.parse_object_name(false).ok()?)];
    while verb == DROP && parser.consume_token(&Token::Comma) {
        subjects.push(parts(&parser.parse_object_name(false).ok()?));
    }
    Some(Head {
        verb,
        object,
        if_not_exists,
        subjects,
    })
}

/// Whether there is an `AS` outside all parentheses, as in `CREATE TABLE t AS query`.
fn has_query(tokens: &Tokens) -> bool {
    let mut depth = 0;
    tokens.iter().any(|token| {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        depth == 0 && keyword(token) == AS
    })
}

/// `tokens` without the `database.` that starts a name. A name that starts with another attached
/// database is refused, as the server would take that for a schema.
fn without_database(tokens: &Tokens, database: &str, databases: &Databases) -> Result<Tokens> {
    let solid: Vec<usize> = (0..tokens.len())
        .filter(|index| !is_space(&tokens[*index]))
        .collect();
    let mut is_kept = vec![true; tokens.len()];
    for three in solid.windows(3) {
        let [before, word, after] = [0, 1, 2].map(|place| &tokens[three[place]]);
        let starts_name = before.token != Token::Period && after.token == Token::Period;
        match name(word).filter(|_| starts_name) {
            Some(first) if first == database => is_kept[three[1]..=three[2]].fill(false),
            Some(first) if databases.contains(&first) => {
                let error = Error::invalid(format!(
                    "this statement runs in `{database}`, so it cannot name `{first}`"
                ));
                return Err(tokens::at(word, error).with_help(format!(
                    "for a schema of that name, write {database}.{first}.name"
                )));
            }
            _ => {}
        }
    }
    Ok(tokens
        .iter()
        .zip(is_kept)
        .filter(|(_, is_kept)| *is_kept)
        .map(|(token, _)| token.clone())
        .collect())
}

/// Nothing if `tokens` are not DDL for an attached database.
pub(super) fn parse(tokens: &Tokens, databases: &Databases) -> Result<Option<OnServer>> {
    let Some(Head {
        verb,
        object,
        if_not_exists,
        subjects,
    }) = head(tokens)
    else {
        return Ok(None);
    };
    let subjects: Vec<Option<AttachedTable>> = subjects
        .iter()
        .map(|parts| attached(parts, |name| databases.contains(name)))
        .collect();
    let Some(AttachedTable { database, name }) = subjects.iter().flatten().next().cloned() else {
        return Ok(None);
    };
    if !subjects.iter().all(|subject| {
        subject
            .as_ref()
            .is_some_and(|subject| subject.database == database)
    }) {
        return Err(Error::invalid(format!(
            "everything that one DROP names must start with `{database}.`"
        ))
        .with_help("drop the others in a statement of their own"));
    }
    let kind = match (verb, object) {
        (CREATE, TABLE) if has_query(tokens) => return Ok(None),
        (CREATE, TABLE) if if_not_exists => ServerKind::EnsureTable(name),
        (CREATE, TABLE) => ServerKind::Table(name),
        (CREATE, SCHEMA) if if_not_exists && name.schema.is_none() => {
            ServerKind::EnsureSchema(name.name)
        }
        (CREATE, INDEX) => ServerKind::Index(name),
        (DROP, TABLE) => ServerKind::DropTables(
            subjects
                .into_iter()
                .flatten()
                .map(|subject| subject.name)
                .collect(),
        ),
        _ => ServerKind::Definition,
    };
    let sql = tokens::text(&without_database(tokens, &database, databases)?);
    Ok(Some(OnServer {
        database,
        sql,
        kind,
    }))
}
