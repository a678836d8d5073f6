//! The user's SQL, written out again for PostgreSQL. Every string and quoted name is quoted afresh.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Expr, Value};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use super::parse::Databases;
use super::tokens::{Tokens, is_space, keyword, name};
use super::{OnServer, ServerKind, attached, normal};
use crate::postgres::quote::{Ident, literal};
use crate::{Error, Result};

/// `tokens` as text, with no comments, and no `database.` before its names.
pub(super) fn text(tokens: &[TokenWithSpan], database: Option<&str>) -> String {
    let is_period = |index: Option<usize>| {
        index.and_then(|index| tokens.get(index)).is_some_and(|token| token.token == Token::Period)
    };
    let is_prefix = |index: usize| {
        database.is_some()
            && name(&tokens[index]).as_deref() == database
            && is_period(Some(index + 1))
            && !is_period(index.checked_sub(1))
    };
    let kept = (0..tokens.len()).filter(|index| !is_prefix(*index) && !index.checked_sub(1).is_some_and(is_prefix));
    let written = kept.map(|index| match &tokens[index].token {
        Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) => literal(text),
        Token::Word(word) if word.quote_style.is_some() => Ident::new(&word.value).to_string(),
        Token::Whitespace(Whitespace::SingleLineComment { .. }) => "\n".to_owned(),
        Token::Whitespace(Whitespace::MultiLineComment(_)) => " ".to_owned(),
        other => other.to_string(),
    });
    written.collect()
}

/// DDL for an attached database. Its grammar is the server's, so only its start is read here.
pub(super) fn definition(tokens: &Tokens, databases: &Databases) -> Result<Option<OnServer>> {
    use Keyword::*;
    let solid: Vec<&TokenWithSpan> = tokens.iter().filter(|token| !is_space(token)).collect();
    let words: Vec<Keyword> = solid.iter().take(6).map(|token| keyword(token)).collect();
    let is_definition = matches!(
        words[..],
        [CREATE, TABLE | SCHEMA | INDEX, ..]
            | [CREATE, UNLOGGED, TABLE, ..]
            | [CREATE, UNIQUE, INDEX, ..]
            | [DROP, TABLE | SCHEMA | INDEX, ..]
            | [ALTER, TABLE, ..]
    );
    let Some(start) = solid
        .windows(2)
        .position(|two| two[1].token == Token::Period || two[1].token == Token::LParen)
        .filter(|_| is_definition)
    else {
        return Ok(None);
    };
    let parts: Vec<String> = solid[start..]
        .chunks(2)
        .enumerate()
        .take_while(|(index, _)| *index == 0 || solid[start + 2 * index - 1].token == Token::Period)
        .filter_map(|(_, two)| name(two[0]))
        .collect();
    let Some(table) = attached(&parts, |name| databases.contains(name)) else { return Ok(None) };
    let mut depth = 0;
    let has_query = solid.iter().any(|token| {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        depth == 0 && keyword(token) == AS
    });
    if words[0] == CREATE && has_query {
        return Ok(None);
    } else if words[0] == DROP
        && solid.windows(2).any(|two| two[0].token == Token::Comma && name(two[1]).as_ref() != Some(&table.database))
    {
        return Err(Error::invalid(format!("everything that one DROP names must start with `{}.`", table.database)));
    }
    let kind = match words[1..] {
        [SCHEMA, IF, NOT, ..] => ServerKind::EnsureSchema(table.name.name),
        [TABLE, IF, NOT, ..] | [UNLOGGED, TABLE, IF, NOT, ..] => ServerKind::EnsureTable(table.name),
        [TABLE, ..] | [UNLOGGED, TABLE, ..] if words[0] == CREATE => ServerKind::Table(table.name),
        [INDEX, ..] | [UNIQUE, INDEX, ..] if words[0] == CREATE => ServerKind::Index(table.name),
        _ => ServerKind::Definition,
    };
    Ok(Some(OnServer { sql: text(tokens, Some(&table.database)), database: table.database, kind }))
}

/// A condition or a value for the server to evaluate in `database`.
pub(super) fn expression(expr: &Expr, database: &str) -> Result<String> {
    let mut expr = expr.clone();
    let elsewhere = ast::visit_relations_mut(&mut expr, |table| match super::parts(table).split_first() {
        Some((first, [_, ..])) if first == database => {
            table.0.remove(0);
            ControlFlow::Continue(())
        }
        _ => ControlFlow::Break(format!("`{table}` is not in that database")),
    });
    let unquoted = ast::visit_expressions_mut(&mut expr, |expr| {
        // The parser's own printing takes two quotes in a row for one that is escaped already.
        let raw = |text: String| Expr::value(Value::Placeholder(text));
        let column = |name: &ast::Ident| {
            if name.quote_style.is_some() { Ident::new(&name.value).to_string() } else { normal(name) }
        };
        match expr {
            Expr::Function(function) if pramen_udfs::syntax::is_call(function) => {
                return ControlFlow::Break("the server cannot call a model".to_owned());
            }
            Expr::Identifier(name) => *expr = raw(column(name)),
            Expr::CompoundIdentifier(names) => {
                *expr = raw(names[names.len().saturating_sub(2)..].iter().map(column).collect::<Vec<_>>().join("."))
            }
            Expr::Value(ast::ValueWithSpan { value, .. })
            | Expr::TypedString(ast::TypedString { value: ast::ValueWithSpan { value, .. }, .. }) => {
                if let Value::SingleQuotedString(text) | Value::NationalStringLiteral(text) = value {
                    *value = Value::Placeholder(literal(text));
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
    match elsewhere.break_value().or(unquoted.break_value()) {
        Some(why) => Err(Error::invalid(format!("this part of the statement runs in `{database}`, and {why}")).with_help("compute it in a query: UPDATE t SET ... FROM (query) s WHERE t.key = s.key, or DELETE FROM t WHERE key IN (query)")),
        None => Ok(expr.to_string()),
    }
}
