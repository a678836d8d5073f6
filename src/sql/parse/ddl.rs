//! DDL for an attached database.
//!
//! Its grammar is the server's, so only its start is read here: the verb, and the names of what it
//! creates, alters or drops. The rest stays a list of tokens.

use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::known_names::Names;
use crate::sql::grammar::Grammar;
use crate::sql::names::{AttachedTable, TableName};
use crate::sql::statement::{DdlObject, DdlVerb, OnServer, ServerKind, ServerSql};
use crate::sql::tokens;
use crate::sql::tokens::{Tokens, is_space, keyword};
use crate::{Error, Result};

/// Reads `tokens` as DDL for an attached database, or returns `None` if they are something else.
pub(super) fn parse(tokens: &[TokenWithSpan], names: &Names) -> Result<Option<OnServer>> {
    let Some(head) = Head::parse(tokens) else {
        return Ok(None);
    };
    let first = head
        .subjects
        .iter()
        .find_map(|subject| names.find_table(subject));
    let Some(AttachedTable { database, name }) = first else {
        return Ok(None);
    };
    let subjects = subjects_in(&database, &head.subjects, names)?;
    let kind = match (head.verb, head.object) {
        // That is a write, whose query is ours to run.
        (DdlVerb::Create, DdlObject::Table) if has_query(tokens) => return Ok(None),
        (DdlVerb::Create, DdlObject::Table) if head.if_not_exists => ServerKind::EnsureTable(name),
        (DdlVerb::Create, DdlObject::Table) => ServerKind::CreateTable(name),
        (DdlVerb::Create, DdlObject::Schema) if head.if_not_exists && name.schema.is_none() => {
            ServerKind::EnsureSchema(name.name)
        }
        (DdlVerb::Create, DdlObject::Index) => ServerKind::CreateIndex(name),
        (DdlVerb::Drop, DdlObject::Table) => ServerKind::DropTables(subjects),
        (verb, object) => ServerKind::Definition(verb, object),
    };
    let kept = without_database(tokens, &database, names)?;
    let sql = ServerSql::from_tokens(kept.into_iter().map(|token| token.token));
    Ok(Some(OnServer {
        database,
        sql,
        kind,
    }))
}

/// The start of a statement of DDL.
struct Head {
    verb: DdlVerb,
    object: DdlObject,
    if_not_exists: bool,
    /// What it creates, alters or drops. For `CREATE INDEX`, that is the table.
    subjects: Vec<ObjectName>,
}

impl Head {
    /// `None` if `tokens` are no DDL on a table, a schema or an index.
    fn parse(tokens: &[TokenWithSpan]) -> Option<Self> {
        let mut parser = Parser::new(&Grammar).with_tokens_with_locations(tokens.to_vec());
        let verb = match keyword(&parser.next_token()) {
            Keyword::CREATE => DdlVerb::Create,
            Keyword::ALTER => DdlVerb::Alter,
            Keyword::DROP => DdlVerb::Drop,
            _ => return None,
        };
        if verb == DdlVerb::Create {
            let _ = parser.parse_one_of_keywords(&[Keyword::UNLOGGED, Keyword::UNIQUE]);
        }
        let object = match keyword(&parser.next_token()) {
            Keyword::TABLE => DdlObject::Table,
            Keyword::SCHEMA if verb != DdlVerb::Alter => DdlObject::Schema,
            Keyword::INDEX if verb != DdlVerb::Alter => DdlObject::Index,
            _ => return None,
        };
        // It is for the server to refuse this in a transaction.
        let _ = parser.parse_keyword(Keyword::CONCURRENTLY);
        let if_not_exists = parser.parse_keywords(&[Keyword::IF, Keyword::NOT, Keyword::EXISTS]);
        let _ = parser.parse_keywords(&[Keyword::IF, Keyword::EXISTS]);
        let creates_index = verb == DdlVerb::Create && object == DdlObject::Index;
        if creates_index && !parser.parse_keyword(Keyword::ON) {
            // The index has a name.
            parser.parse_object_name(false).ok()?;
            parser.expect_keyword(Keyword::ON).ok()?;
        }
        let _ = parser.parse_keyword(Keyword::ONLY);
        let mut subjects = vec![parser.parse_object_name(false).ok()?];
        while verb == DdlVerb::Drop && parser.consume_token(&Token::Comma) {
            subjects.push(parser.parse_object_name(false).ok()?);
        }
        Some(Self {
            verb,
            object,
            if_not_exists,
            subjects,
        })
    }
}

/// The names of `subjects` within `database`. Fails if one is elsewhere.
fn subjects_in(database: &str, subjects: &[ObjectName], names: &Names) -> Result<Vec<TableName>> {
    let name_within = |subject| match names.find_table(subject) {
        Some(table) if table.database == database => Ok(table.name),
        _ => Err(Error::invalid(format!(
            "everything that one DROP names must start with `{database}.`"
        ))
        .with_help("drop the others in a statement of their own")),
    };
    subjects.iter().map(name_within).collect()
}

/// Whether there is an `AS` outside all parentheses, as in `CREATE TABLE t AS query`.
fn has_query(tokens: &[TokenWithSpan]) -> bool {
    let mut depth = 0;
    for token in tokens {
        match token.token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ if depth == 0 && keyword(token) == Keyword::AS => return true,
            _ => {}
        }
    }
    false
}

/// `tokens` without the `database.` that starts a name. A name that starts with another attached
/// database is refused, as the server would take that for a schema.
fn without_database(tokens: &[TokenWithSpan], database: &str, names: &Names) -> Result<Tokens> {
    let significant: Vec<usize> = (0..tokens.len())
        .filter(|&index| !is_space(&tokens[index]))
        .collect();
    let is_period = |index: usize| tokens[index].token == Token::Period;
    let mut is_kept = vec![true; tokens.len()];
    for &[before, index, after] in significant.array_windows() {
        let starts_dotted_name = !is_period(before) && is_period(after);
        if !starts_dotted_name {
            continue;
        }
        match tokens::name(&tokens[index]) {
            Some(first) if first == database => is_kept[index..=after].fill(false),
            Some(first) if names.databases.contains(&first) => {
                let error = Error::invalid(format!(
                    "this statement runs in `{database}`, so it cannot name `{first}`"
                ));
                return Err(tokens::at(&tokens[index], error).with_help(format!(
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
