//! The statements that pramen adds to SQL.

use std::ops::ControlFlow;

use datafusion::sql::parser::DFParser;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::Value;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parse::{Names, Syntax, classify, query_of, select_all};
use super::tokens::InsertWords;
use super::{
    Destination, IfExists, Listing, OnServer, ServerKind, Statement, Verb, dml, normal, parts,
    rewrite,
};
use crate::{Error, Result};

/// Takes the next words if they are `words`, which the parser may not have among its keywords.
fn take_words(parser: &mut Parser, words: &[&str]) -> bool {
    let is_at = |(place, word): (usize, &&str)| matches!(&parser.peek_nth_token_ref(place).token, Token::Word(next) if next.quote_style.is_none() && next.value.eq_ignore_ascii_case(word));
    let are_next = words.iter().enumerate().all(is_at);
    words
        .iter()
        .filter(|_| are_next)
        .for_each(|_| parser.advance_token());
    are_next
}

fn string(parser: &mut Parser) -> Result<String, ParserError> {
    match parser.next_token() {
        TokenWithSpan {
            token: Token::SingleQuotedString(text),
            ..
        } => Ok(text),
        other => parser.expected("a string or a $parameter", other),
    }
}

pub(super) fn option_pairs(options: Vec<(String, Value)>) -> Vec<(String, String)> {
    options
        .into_iter()
        .map(|(key, value)| {
            (
                key,
                value
                    .clone()
                    .into_string()
                    .unwrap_or_else(|| value.to_string()),
            )
        })
        .collect()
}

/// Nothing if the statement is not one of ours.
pub(super) fn statement(
    outer: &mut DFParser,
    words: &InsertWords,
    names: &Names,
) -> Result<Option<Statement>, Syntax> {
    let parser = &mut outer.parser;
    if parser.parse_keyword(Keyword::ATTACH) {
        take_words(parser, &["database"]);
        let address = string(parser)?;
        parser.expect_keyword(Keyword::AS)?;
        return Ok(Some(Statement::Attach {
            name: name(parser)?,
            address,
        }));
    }
    if parser.parse_keyword(Keyword::ASSERT) {
        let condition = parser.parse_expr()?;
        let message = if parser.parse_keyword(Keyword::AS) {
            string(parser)?
        } else {
            String::new()
        };
        // DataFusion runs these subqueries only in a WHERE.
        let is_test = |expr: &ast::Expr| {
            matches!(
                expr,
                ast::Expr::Exists { .. } | ast::Expr::InSubquery { .. }
            )
        };
        let has_test = ast::visit_expressions(&condition, |expr| {
            if is_test(expr) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })
        .is_break();
        let mut query = query_of(if has_test {
            "SELECT count(*) > 0 FROM (SELECT 1) _one"
        } else {
            "SELECT 1"
        })?;
        match &mut *query.body {
            ast::SetExpr::Select(select) if has_test => select.selection = Some(condition),
            ast::SetExpr::Select(select) => {
                select.projection = vec![ast::SelectItem::UnnamedExpr(condition)]
            }
            _ => {}
        }
        rewrite::apply(&mut query)?;
        return Ok(Some(Statement::Assert { query, message }));
    }
    if parser.parse_keyword(Keyword::CALL) {
        if !take_words(parser, &["postgres_execute"]) {
            parser.expected("postgres_execute", parser.peek_token())?
        }
        parser.expect_token(&Token::LParen)?;
        let database = string(parser)?;
        parser.expect_token(&Token::Comma)?;
        let sql = string(parser)?;
        parser.expect_token(&Token::RParen)?;
        return Ok(Some(Statement::Server(OnServer {
            database,
            sql,
            kind: ServerKind::Anything,
        })));
    }
    if take_words(parser, &["reset", "checkpoint"]) {
        let source = name(parser)?;
        parser.expect_keyword(Keyword::FOR)?;
        let target = match parser.maybe_parse(string)? {
            Some(folder) => Destination::Files(folder),
            None => {
                let target = parser.parse_object_name(false)?;
                match &parts(&target)[..] {
                    [spool] if names.spools.contains(spool) => Destination::Spool(spool.clone()),
                    _ => Destination::Table(dml::target(&target, &names.databases)?),
                }
            }
        };
        return Ok(Some(Statement::ResetCheckpoint { source, target }));
    }
    if take_words(parser, &["show", "columns", "from"]) {
        return Ok(Some(Statement::Describe(select_all(
            parser.parse_object_name(false)?,
        )?)));
    }
    if parser.parse_keyword(Keyword::SHOW) {
        return Ok(Some(Statement::Show(
            match parts(&parser.parse_object_name(false)?).join(".").as_str() {
                "tables" => Listing::Tables,
                "functions" => Listing::Functions,
                "models" => Listing::Models,
                "settings" => Listing::Settings("pramen.".to_owned()),
                "all" => Listing::Settings(String::new()),
                name => Listing::Settings(name.to_owned()),
            },
        )));
    }
    if take_words(parser, &["drain"]) {
        return drain(outer, words, names).map(Some);
    }
    if take_words(parser, &["drop", "spool"]) {
        let (if_exists, name) = (take_words(parser, &["if", "exists"]), name(parser)?);
        let cascade = parser.parse_one_of_keywords(&[Keyword::CASCADE, Keyword::RESTRICT])
            == Some(Keyword::CASCADE);
        return Ok(Some(Statement::DropSpool {
            name,
            if_exists,
            cascade,
        }));
    }
    if take_words(parser, &["drop", "standing", "query"]) {
        return Ok(Some(Statement::DropStanding {
            if_exists: take_words(parser, &["if", "exists"]),
            name: name(parser)?,
        }));
    }
    if let Some((name, if_exists)) = create(parser, &["model"])? {
        return Ok(Some(Statement::CreateModel {
            name,
            options: options(outer)?,
            if_exists,
        }));
    }
    if let Some((name, if_exists)) = create(parser, &["spool"])? {
        if if_exists == IfExists::Replace {
            return Err(Error::invalid("a spool is never replaced")
                .with_help("CREATE SPOOL alone opens it with new options")
                .into());
        }
        return Ok(Some(Statement::CreateSpool {
            name,
            options: options(outer)?,
        }));
    }
    let Some((name, if_exists)) = create(parser, &["standing", "query"])? else {
        return Ok(None);
    };
    let options = options(outer)?;
    outer.parser.expect_keyword(Keyword::AS)?;
    let mut query = outer.parser.parse_query()?;
    rewrite::apply(&mut query)?;
    Ok(Some(Statement::CreateStanding {
        name,
        options,
        query,
        if_exists,
    }))
}

fn name(parser: &mut Parser) -> Result<String, ParserError> {
    Ok(normal(&parser.parse_identifier()?))
}

/// `CREATE [OR REPLACE] kind [IF NOT EXISTS] name`.
fn create(parser: &mut Parser, kind: &[&str]) -> Result<Option<(String, IfExists)>, ParserError> {
    let or_replace = take_words(parser, &[&["create", "or", "replace"], kind].concat());
    if !or_replace && !take_words(parser, &[&["create"], kind].concat()) {
        return Ok(None);
    }
    let if_exists = IfExists::new(or_replace, take_words(parser, &["if", "not", "exists"]));
    Ok(Some((name(parser)?, if_exists)))
}

/// `[OPTIONS (key value, ...)]`.
fn options(outer: &mut DFParser) -> Result<Vec<(String, String)>, Syntax> {
    let mut options = Vec::new();
    if outer.parser.parse_keyword(Keyword::OPTIONS) {
        outer.parser.expect_token(&Token::LParen)?;
        while !outer.parser.consume_token(&Token::RParen) {
            options.push((outer.parse_option_key()?, outer.parse_option_value()?));
            if outer.parser.peek_token_ref().token != Token::RParen {
                outer.parser.expect_token(&Token::Comma)?;
            }
        }
    }
    Ok(option_pairs(options))
}

fn drain(outer: &mut DFParser, words: &InsertWords, names: &Names) -> Result<Statement, Syntax> {
    let spool = name(&mut outer.parser)?;
    outer.parser.expect_keyword(Keyword::AS)?;
    match classify(outer.parse_statement()?, words, names)? {
        Statement::Write(write)
            if matches!(write.destination, Destination::Table(_))
                && !matches!(write.verb, Verb::Overwrite(_) | Verb::Create(_)) =>
        {
            Ok(Statement::Drain { spool, write })
        }
        _ => Err(Error::invalid(
            "DRAIN takes an INSERT, an UPDATE or a DELETE that reads the spool, and writes to a \
             table of an attached database",
        )
        .with_help(
            "it runs once for each delivery, so it can neither create nor overwrite the table",
        )
        .into()),
    }
}
