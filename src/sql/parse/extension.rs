//! The statements that pramen adds to SQL, or reads in a way of its own.
//!
//! [`parse`] knows each by its first words. The function that it calls reads the rest.

use std::sync::Arc;

use datafusion::sql::parser::DFParser;
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::error::ParseError;
use super::insert_words::InsertWords;
use super::known_names::Names;
use super::words::take_words;
use super::{options, standard, templates};
use crate::Error;
use crate::sql::expr::any_part;
use crate::sql::macros::Macro;
use crate::sql::names::{normalize, parts};
use crate::sql::rewrite;
use crate::sql::statement::{
    Destination, IfExists, Listing, OnServer, ServerKind, ServerSql, Statement, Verb,
};
use crate::sql::tokens::is_space;

type Result<T, E = ParseError> = std::result::Result<T, E>;

/// Parses one of pramen's own statements. For any other it takes no token, and returns `None`.
pub(super) fn parse(
    df: &mut DFParser,
    words: &InsertWords,
    names: &Names,
) -> Result<Option<Statement>> {
    let parser = &mut df.parser;
    let statement = if take_words(parser, &["attach"]) {
        attach(parser)?
    } else if take_words(parser, &["assert"]) {
        assert(parser)?
    } else if take_words(parser, &["call"]) {
        call(parser)?
    } else if take_words(parser, &["reset", "checkpoint"]) {
        reset_checkpoint(parser, names)?
    } else if take_words(parser, &["show", "columns", "from"]) {
        Statement::Describe(templates::select_all(&parser.parse_object_name(false)?)?)
    } else if take_words(parser, &["show"]) {
        show(parser)?
    } else if take_words(parser, &["drain"]) {
        drain(df, words, names)?
    } else if take_words(parser, &["drop", "spool"]) {
        drop_spool(parser)?
    } else if take_words(parser, &["drop", "standing", "query"]) {
        drop_standing_query(parser)?
    } else if let Some(if_exists) = take_create(parser, &["model"]) {
        create_model(df, if_exists)?
    } else if let Some(if_exists) = take_create(parser, &["macro"]) {
        create_macro(parser, if_exists)?
    } else if let Some(if_exists) = take_create(parser, &["spool"]) {
        create_spool(df, if_exists)?
    } else if let Some(if_exists) = take_create(parser, &["standing", "query"]) {
        create_standing_query(df, if_exists)?
    } else {
        return Ok(None);
    };
    Ok(Some(statement))
}

/// `ATTACH [DATABASE] 'address' AS name`
fn attach(parser: &mut Parser) -> Result<Statement> {
    take_words(parser, &["database"]);
    let address = string(parser)?;
    parser.expect_keyword(Keyword::AS)?;
    let name = identifier(parser)?;
    Ok(Statement::Attach { name, address })
}

/// `ASSERT condition [AS 'message']`
fn assert(parser: &mut Parser) -> Result<Statement> {
    let condition = parser.parse_expr()?;
    let message = if parser.parse_keyword(Keyword::AS) {
        string(parser)?
    } else {
        String::new()
    };
    // DataFusion runs these subqueries only in a WHERE.
    let needs_where = any_part(&condition, |part| {
        matches!(part, Expr::Exists { .. } | Expr::InSubquery { .. })
    });
    let mut query = if needs_where {
        templates::select_whether(condition)?
    } else {
        templates::select_value(condition)?
    };
    rewrite::apply(&mut query)?;
    Ok(Statement::Assert { query, message })
}

/// `CALL postgres_execute('database', 'sql')`
fn call(parser: &mut Parser) -> Result<Statement> {
    if !take_words(parser, &["postgres_execute"]) {
        return Ok(parser.expected("postgres_execute", parser.peek_token())?);
    }
    parser.expect_token(&Token::LParen)?;
    let database = string(parser)?;
    parser.expect_token(&Token::Comma)?;
    let sql = ServerSql::verbatim(string(parser)?);
    parser.expect_token(&Token::RParen)?;
    Ok(Statement::Server(OnServer {
        database,
        sql,
        kind: ServerKind::Execute,
    }))
}

/// `RESET CHECKPOINT source FOR 'folder' | spool | pg.table [WHERE condition]`
fn reset_checkpoint(parser: &mut Parser, names: &Names) -> Result<Statement> {
    let source = parser.parse_identifier()?;
    parser.expect_keyword(Keyword::FOR)?;
    let target = if let Some(folder) = parser.maybe_parse(string)? {
        Destination::Files(folder)
    } else {
        let name = parser.parse_object_name(false)?;
        match names.spool(&name) {
            Some(spool) => Destination::Spool(spool),
            None => Destination::Table(names.table(&name)?),
        }
    };
    let mut chosen = None;
    if parser.parse_keyword(Keyword::WHERE) {
        let name = vec![source.clone()].into();
        let mut query = templates::select_where(&name, parser.parse_expr()?)?;
        rewrite::apply(&mut query)?;
        chosen = Some(query);
    }
    Ok(Statement::ResetCheckpoint {
        source: normalize(&source),
        target,
        chosen,
    })
}

/// `SHOW TABLES | FUNCTIONS | MODELS | SETTINGS | ALL | setting`
fn show(parser: &mut Parser) -> Result<Statement> {
    let subject = parts(&parser.parse_object_name(false)?).join(".");
    Ok(Statement::Show(match subject.as_str() {
        "tables" => Listing::Tables,
        "functions" => Listing::Functions,
        "models" => Listing::Models,
        "settings" => Listing::Settings("pramen.".to_owned()),
        "all" => Listing::Settings(String::new()),
        _ => Listing::Settings(subject),
    }))
}

/// `DRAIN spool AS write`
fn drain(df: &mut DFParser, words: &InsertWords, names: &Names) -> Result<Statement> {
    let spool = identifier(&mut df.parser)?;
    df.parser.expect_keyword(Keyword::AS)?;
    match standard::parse(df, words, names)? {
        Statement::Write(write)
            if matches!(write.destination, Destination::Table(_))
                && !matches!(write.verb, Verb::Overwrite(_) | Verb::Create(_)) =>
        {
            Ok(Statement::Drain { spool, write })
        }
        _ => Err(Error::invalid(
            "DRAIN takes an INSERT, an UPDATE, a DELETE or a MERGE that reads the spool, \
             and writes to a table of an attached database",
        )
        .with_help(
            "it runs once for each delivery, so it can neither create nor overwrite the table",
        )
        .into()),
    }
}

/// `DROP SPOOL [IF EXISTS] name [CASCADE | RESTRICT]`
fn drop_spool(parser: &mut Parser) -> Result<Statement> {
    let if_exists = take_words(parser, &["if", "exists"]);
    let name = identifier(parser)?;
    let behaviour = parser.parse_one_of_keywords(&[Keyword::CASCADE, Keyword::RESTRICT]);
    Ok(Statement::DropSpool {
        name,
        if_exists,
        cascade: behaviour == Some(Keyword::CASCADE),
    })
}

/// `DROP STANDING QUERY [IF EXISTS] name`
fn drop_standing_query(parser: &mut Parser) -> Result<Statement> {
    let if_exists = take_words(parser, &["if", "exists"]);
    let name = identifier(parser)?;
    Ok(Statement::DropStanding { name, if_exists })
}

/// `CREATE MODEL name [OPTIONS (...)]`
fn create_model(df: &mut DFParser, if_exists: IfExists) -> Result<Statement> {
    let name = identifier(&mut df.parser)?;
    let options = options::parse(df)?;
    Ok(Statement::CreateModel {
        name,
        options,
        if_exists,
    })
}

/// `CREATE MACRO name(parameters) AS expression`
fn create_macro(parser: &mut Parser, if_exists: IfExists) -> Result<Statement> {
    let name = identifier(parser)?;
    parser.expect_token(&Token::LParen)?;
    let parameters = parser.parse_comma_separated0(identifier, Token::RParen)?;
    parser.expect_token(&Token::RParen)?;
    parser.expect_keyword(Keyword::AS)?;
    let start = parser.index();
    let expression = parser.parse_expr()?;
    let has_subquery = any_part(&expression, |part| {
        matches!(
            part,
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. }
        )
    });
    if has_subquery && !parameters.is_empty() {
        return Err(Error::invalid(
            "a macro with parameters cannot have a subquery, whose columns could hide those of an \
             argument",
        )
        .with_help("make the subquery a view, and join it")
        .into());
    }
    let tokens = (start..parser.index()).map(|index| parser.token_at(index).clone());
    let body: Vec<TokenWithSpan> = tokens.filter(|token| !is_space(token)).collect();
    Ok(Statement::CreateMacro {
        name,
        definition: Arc::new(Macro::new(&parameters, &body)),
        if_exists,
    })
}

/// `CREATE SPOOL name [OPTIONS (...)]`
fn create_spool(df: &mut DFParser, if_exists: IfExists) -> Result<Statement> {
    let name = identifier(&mut df.parser)?;
    if if_exists == IfExists::Replace {
        return Err(Error::invalid("a spool is never replaced")
            .with_help("CREATE SPOOL alone opens it with new options")
            .into());
    }
    let options = options::parse(df)?;
    Ok(Statement::CreateSpool { name, options })
}

/// `CREATE STANDING QUERY name [OPTIONS (...)] AS query`
fn create_standing_query(df: &mut DFParser, if_exists: IfExists) -> Result<Statement> {
    let name = identifier(&mut df.parser)?;
    let options = options::parse(df)?;
    df.parser.expect_keyword(Keyword::AS)?;
    let mut query = df.parser.parse_query()?;
    rewrite::apply(&mut query)?;
    Ok(Statement::CreateStanding {
        name,
        options,
        query,
        if_exists,
    })
}

/// Takes `CREATE [OR REPLACE] kind [IF NOT EXISTS]`, if that comes next.
fn take_create(parser: &mut Parser, kind: &[&str]) -> Option<IfExists> {
    let or_replace = take_words(parser, &[&["create", "or", "replace"], kind].concat());
    if !or_replace && !take_words(parser, &[&["create"], kind].concat()) {
        return None;
    }
    let if_not_exists = take_words(parser, &["if", "not", "exists"]);
    Some(IfExists::new(or_replace, if_not_exists))
}

/// Parses a name of one part, and returns it as SQL reads it.
fn identifier(parser: &mut Parser) -> Result<String, ParserError> {
    Ok(normalize(&parser.parse_identifier()?))
}

/// Parses a string. A parameter has become one by the time that a statement is parsed.
fn string(parser: &mut Parser) -> Result<String, ParserError> {
    match parser.next_token() {
        TokenWithSpan {
            token: Token::SingleQuotedString(text),
            ..
        } => Ok(text),
        other => parser.expected("a string or a $parameter", other),
    }
}
