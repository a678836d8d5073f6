//! Sorting the statements that DataFusion's parser reads: into those that pramen carries out,
//! those that DataFusion does, and those that are refused.

use datafusion::sql::parser::{
    CopyToSource, CopyToStatement, CreateExternalTable, DFParser, ExplainStatement,
    Statement as DfStatement,
};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{ObjectName, ObjectType};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

use super::error::ParseError;
use super::insert_words::InsertWords;
use super::known_names::Names;
use super::{
    create_table, delete, insert, leading_with, merge, options, templates, truncate, update, write,
};
use crate::sql::names::{normalize, parts};
use crate::sql::rewrite;
use crate::sql::statement::{Destination, IfExists, Statement, Verb};
use crate::{Error, Result};

/// Parses a statement of standard SQL, or of DataFusion's.
pub(super) fn parse(
    df: &mut DFParser,
    words: &InsertWords,
    names: &Names,
) -> Result<Statement, ParseError> {
    if let Some(analyze) = df.parser.maybe_parse(explain_before_own_write)? {
        return match parse(df, words, names)? {
            Statement::Write(write) => Ok(Statement::Explain { write, analyze }),
            _ => Err(cannot_explain().into()),
        };
    }
    let with = df.parser.maybe_parse(leading_with::parse)?;
    let mut statement = match df.parser.parse_keyword(Keyword::MERGE) {
        true => merge::parse(&mut df.parser, names)?,
        false => classify(df.parse_statement()?, words, names)?,
    };
    if let Some(with) = with {
        leading_with::attach(with, &mut statement)?;
    }
    Ok(statement)
}

/// Parses `EXPLAIN [ANALYZE]`, and returns whether it has `ANALYZE`. It fails unless a write
/// follows that is not left to DataFusion's parser.
fn explain_before_own_write(parser: &mut Parser) -> Result<bool, ParserError> {
    parser.expect_keyword(Keyword::EXPLAIN)?;
    let analyze = parser.parse_keyword(Keyword::ANALYZE);
    if parser.peek_keyword(Keyword::MERGE) {
        return Ok(analyze);
    }
    let start = parser.peek_token_ref().span;
    leading_with::parse(parser)?;
    while parser.peek_token_ref().span != start {
        parser.prev_token();
    }
    Ok(analyze)
}

/// The statement of pramen's that DataFusion's `statement` stands for.
fn classify(statement: DfStatement, words: &InsertWords, names: &Names) -> Result<Statement> {
    match statement {
        DfStatement::Statement(statement) => classify_sql(*statement, words, names),
        DfStatement::CreateExternalTable(definition) => create_source(definition),
        DfStatement::CopyTo(statement) => copy(statement),
        DfStatement::Explain(statement) => explain(statement, words, names),
        reset @ DfStatement::Reset(_) => Ok(Statement::DataFusion(reset)),
    }
}

/// [`classify`], for a statement that is not one of DataFusion's additions to SQL.
fn classify_sql(
    mut statement: ast::Statement,
    words: &InsertWords,
    names: &Names,
) -> Result<Statement> {
    match statement {
        ast::Statement::Insert(insert) if let Some(spool) = spool_of(&insert, names) => {
            insert::into_spool(insert, spool)
        }
        ast::Statement::Insert(insert) if words.by_name && has_plain_name(&insert) => Err(
            Error::invalid("BY NAME is supported only for a table in an attached database")
                .with_help(
                    "list the columns of a table in memory; name a database's as in pg.table",
                ),
        ),
        ast::Statement::Insert(insert) if !has_plain_name(&insert) => {
            insert::into_table(insert, words, names)
        }
        ast::Statement::Update(update) => update::build(&update, names),
        ast::Statement::Delete(delete) => delete::build(&delete, names),
        ast::Statement::CreateTable(create) if create.name.0.len() > 1 => {
            create_table::build(create, names)
        }
        ast::Statement::CreateView(view) if !view.materialized => create_view(view),
        ast::Statement::Drop {
            object_type: ObjectType::Table | ObjectType::View,
            names,
            if_exists,
            ..
        } => Ok(Statement::Drop {
            names: names.iter().map(local_name).collect::<Result<_>>()?,
            if_exists,
        }),
        ast::Statement::ExplainTable { table_name, .. } => {
            Ok(Statement::Describe(templates::select_all(&table_name)?))
        }
        ast::Statement::Truncate(statement) => truncate::build(&statement, names),
        ast::Statement::StartTransaction { ref modes, .. } if modes.is_empty() => {
            Ok(Statement::Begin)
        }
        ast::Statement::Commit { chain: false, .. } => Ok(Statement::Commit),
        ast::Statement::Rollback {
            chain: false,
            savepoint: None,
        } => Ok(Statement::Rollback),
        // What is left of INSERT and CREATE TABLE is for tables in memory.
        ast::Statement::Query(_)
        | ast::Statement::Insert(_)
        | ast::Statement::CreateTable(_)
        | ast::Statement::Set(_) => {
            rewrite::apply(&mut statement)?;
            Ok(Statement::DataFusion(DfStatement::Statement(
                statement.into(),
            )))
        }
        _ => Err(Error::invalid("this statement is not supported").with_help(
            "a database's objects are named through its ATTACH name, as in pg.schema.table; \
             anything else can run there with CALL postgres_execute('pg', $$...$$)",
        )),
    }
}

fn spool_of(insert: &ast::Insert, names: &Names) -> Option<String> {
    match &insert.table {
        ast::TableObject::TableName(name) => names.spool(name),
        _ => None,
    }
}

/// Whether the table's name has one part, as that of a table in memory does.
fn has_plain_name(insert: &ast::Insert) -> bool {
    matches!(&insert.table, ast::TableObject::TableName(name) if name.0.len() == 1)
}

fn create_source(mut definition: CreateExternalTable) -> Result<Statement> {
    Ok(Statement::CreateSource {
        name: local_name(&definition.name)?,
        options: options::as_text(std::mem::take(&mut definition.options)),
        if_exists: IfExists::new(definition.or_replace, definition.if_not_exists),
        definition: definition.into(),
    })
}

fn create_view(mut view: ast::CreateView) -> Result<Statement> {
    rewrite::apply(&mut view.query)?;
    Ok(Statement::CreateView {
        name: local_name(&view.name)?,
        query: view.query,
        columns: view
            .columns
            .iter()
            .map(|column| normalize(&column.name))
            .collect(),
        if_exists: IfExists::new(view.or_replace, view.if_not_exists),
    })
}

fn copy(copy: CopyToStatement) -> Result<Statement> {
    let query = match copy.source {
        CopyToSource::Relation(name) => templates::select_all(&name)?,
        CopyToSource::Query(query) => query,
    };
    let verb = Verb::Copy {
        format: copy.stored_as,
        partition_by: copy.partitioned_by,
        options: options::as_text(copy.options),
    };
    write(query, Destination::Files(copy.target), verb)
}

fn explain(mut explain: ExplainStatement, words: &InsertWords, names: &Names) -> Result<Statement> {
    match classify(*explain.statement, words, names)? {
        Statement::Write(write) => Ok(Statement::Explain {
            write,
            analyze: explain.options.analyze,
        }),
        Statement::DataFusion(inner) if is_query(&inner) => {
            explain.statement = inner.into();
            Ok(Statement::DataFusion(DfStatement::Explain(explain)))
        }
        _ => Err(cannot_explain()),
    }
}

fn cannot_explain() -> Error {
    Error::invalid("EXPLAIN takes a query, or a write that reads one")
}

fn is_query(statement: &DfStatement) -> bool {
    match statement {
        DfStatement::Statement(statement) => matches!(**statement, ast::Statement::Query(_)),
        _ => false,
    }
}

/// The name of a source, a view or a table in memory, which have no schemas.
fn local_name(name: &ObjectName) -> Result<String> {
    let [only] = &parts(name)[..] else {
        return Err(
            Error::invalid(format!("`{name}` cannot be made or dropped here")).with_help(
                "sources, views and tables in memory have plain names; \
                 for a database, ATTACH it first, and make views there with postgres_execute",
            ),
        );
    };
    Ok(only.clone())
}
