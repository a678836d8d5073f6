//! From a job's text to its statements: our own first, and DataFusion's for the rest.

use std::collections::HashSet;

use datafusion::sql::parser::{CopyToSource, DFParserBuilder, Statement as DfStatement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{ObjectName, ObjectType, Query};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::dialect::PramenDialect;
use super::own::option_pairs;
use super::tokens::{InsertWords, Tokens};
use super::{
    Destination, IfExists, Parsed, Statement, Verb, Write, definition, dml, edit, normal, own,
    parts, rewrite, tokens,
};
use crate::{Error, Result};

pub(super) type Databases = HashSet<String>;

/// The names that decide how a statement is read, at some point of a job.
#[derive(Debug, Default)]
pub(crate) struct Names {
    pub(crate) databases: Databases,
    pub(crate) spools: HashSet<String>,
}

/// Parses a whole job. `names` are known before it starts.
pub(crate) fn parse_job(
    job: &str,
    parameter: &dyn Fn(&str) -> Option<String>,
    mut names: Names,
) -> Result<Vec<Parsed>> {
    let mut one = |tokens: &Tokens| {
        // A parse with each parameter as its own name comes first, so that no error can quote a
        // value.
        let masked = tokens::substituted(tokens, &|name| Some(format!("${name}")))?;
        let mut statement = parse(&masked, &names)?;
        let filled = tokens::substituted(tokens, parameter)?;
        if filled != masked {
            statement = parse(&filled, &names)?;
        }
        match &statement {
            Statement::Attach { name, .. } => drop(names.databases.insert(name.clone())),
            Statement::CreateSpool { name, .. } => drop(names.spools.insert(name.clone())),
            Statement::DropSpool { name, .. } => drop(names.spools.remove(name)),
            _ => {}
        }
        Ok::<_, Error>(Parsed {
            statement,
            references: tokens::references(tokens),
            written: tokens::text(tokens),
        })
    };
    let statements = tokens::statements(job)?;
    statements
        .iter()
        .zip(1..)
        .map(|(tokens, number)| {
            one(tokens).map_err(|error| {
                tokens::locate(with_advice(error, tokens), job, number - 1)
                    .in_stage(format!("statement {number}"))
            })
        })
        .collect()
}

/// Has a syntax error name the nearest verb, or else show how the statement is written.
fn with_advice(error: Error, tokens: &Tokens) -> Error {
    let forms = super::STATEMENTS
        .iter()
        .flat_map(|(forms, _)| forms.iter().copied());
    let words: Vec<String> = tokens
        .iter()
        .filter_map(tokens::name)
        .take(2)
        .map(|word| word.to_uppercase())
        .collect();
    let starting = |count: usize| {
        forms
            .clone()
            .filter(|form| form.split(' ').take(count).eq(words.iter().take(count)))
            .collect::<Vec<_>>()
    };
    match (&starting(1)[..], &starting(2)[..], words.first()) {
        ([], _, Some(first)) => error.about(
            first,
            forms.clone().filter_map(|form| form.split(' ').next()),
        ),
        ([form], ..) | (_, [form], _)
            if error.message().contains("Expected") && form.len() > "VALUES ...".len() =>
        {
            error.with_help(form)
        }
        _ => error,
    }
}

/// Whatever the parser reports, with its place moved to where errors keep theirs.
pub(super) struct Syntax(Error);

impl From<ParserError> for Syntax {
    fn from(error: ParserError) -> Self {
        let text = match error {
            ParserError::TokenizerError(text) | ParserError::ParserError(text) => text,
            ParserError::RecursionLimitExceeded => "the statement is nested too deeply".to_owned(),
        };
        let (message, place) = text.rsplit_once(" at Line: ").unwrap_or((&text, ""));
        let error = Error::invalid(format!("syntax error: {message}"));
        let position = place
            .split_once(", Column: ")
            .and_then(|(line, column)| line.parse().ok().zip(column.parse().ok()));
        Self(position.into_iter().fold(error, |error, (line, column)| {
            error.at_position(line, column)
        }))
    }
}

impl From<datafusion::error::DataFusionError> for Syntax {
    fn from(error: datafusion::error::DataFusionError) -> Self {
        match error.find_root() {
            datafusion::error::DataFusionError::SQL(parser, _) => (**parser).clone().into(),
            _ => Self(error.into()),
        }
    }
}

impl From<Error> for Syntax {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

fn parse(tokens: &Tokens, names: &Names) -> Result<Statement> {
    if let Some(definition) = definition::parse(tokens, &names.databases)? {
        return Ok(Statement::Server(definition));
    }
    let (last, mut tokens) = (tokens.last().cloned(), tokens::joined(tokens));
    let words = &InsertWords::take(&mut tokens);
    let whole = || {
        let mut parser = DFParserBuilder::new(tokens)
            .with_dialect(&PramenDialect)
            .build()?;
        let statement = match own::statement(&mut parser, words, names)? {
            Some(statement) => statement,
            None => classify(parser.parse_statement()?, words, names)?,
        };
        if !parser.parser.consume_token(&Token::EOF) {
            parser.parser.expected("`;`", parser.parser.peek_token())?
        }
        Ok::<_, Syntax>(statement)
    };
    whole().map_err(|Syntax(error)| match last {
        Some(last) if error.message().ends_with("found: EOF") => tokens::at(
            &last,
            error.map_text(|text| text.replace("found: EOF", "but the statement ends here")),
        ),
        _ => error,
    })
}

pub(super) fn query_of(text: &str) -> Result<Box<Query>, ParserError> {
    Parser::new(&PramenDialect)
        .try_with_sql(text)?
        .parse_query()
}

/// `SELECT * FROM name`.
pub(super) fn select_all(name: ObjectName) -> Result<Box<Query>> {
    let mut query = query_of("SELECT * FROM t").map_err(Error::invalid)?;
    let _ = ast::visit_relations_mut(&mut query, |relation| {
        relation.clone_from(&name);
        std::ops::ControlFlow::Break(())
    });
    Ok(query)
}

/// The name of a source, a view or a table in memory, which have no schemas.
fn local_name(name: &ObjectName) -> Result<String> {
    let [only] = &parts(name)[..] else {
        return Err(
            Error::invalid(format!("`{name}` cannot be made or dropped here")).with_help(
                "sources, views and tables in memory have plain names; for a database, ATTACH it \
                 first, and make views there with postgres_execute",
            ),
        );
    };
    Ok(only.clone())
}

pub(super) fn classify(
    statement: DfStatement,
    words: &InsertWords,
    names: &Names,
) -> Result<Statement> {
    let databases = &names.databases;
    let mut statement = match statement {
        DfStatement::Statement(statement) => statement,
        DfStatement::CreateExternalTable(mut definition) => {
            let (name, options) = (
                local_name(&definition.name)?,
                option_pairs(std::mem::take(&mut definition.options)),
            );
            return Ok(Statement::CreateSource {
                name,
                options,
                if_exists: IfExists::new(definition.or_replace, definition.if_not_exists),
                definition: definition.into(),
            });
        }
        DfStatement::CopyTo(copy) => {
            let mut query = match copy.source {
                CopyToSource::Relation(name) => select_all(name)?,
                CopyToSource::Query(query) => query,
            };
            rewrite::apply(&mut query)?;
            let verb = Verb::Copy {
                format: copy.stored_as,
                partition_by: copy.partitioned_by,
                options: option_pairs(copy.options),
            };
            return Ok(Statement::Write(Box::new(Write {
                query,
                destination: Destination::Files(copy.target),
                verb,
            })));
        }
        DfStatement::Explain(mut explain) => {
            return match classify(*explain.statement, words, names)? {
                Statement::Write(write) => Ok(Statement::Explain {
                    write,
                    analyze: explain.options.analyze,
                }),
                Statement::DataFusion(inner @ DfStatement::Statement(_)) if is_query(&inner) => {
                    explain.statement = inner.into();
                    Ok(Statement::DataFusion(DfStatement::Explain(explain)))
                }
                _ => Err(Error::invalid(
                    "EXPLAIN takes a query, or a write that reads one",
                )),
            };
        }
        reset @ DfStatement::Reset(_) => return Ok(Statement::DataFusion(reset)),
    };
    let is_spool = |table: &ast::TableObject| matches!(table, ast::TableObject::TableName(name) if matches!(&parts(name)[..], [only] if names.spools.contains(only)));
    match *statement {
        ast::Statement::Insert(insert) if is_spool(&insert.table) => dml::store(insert),
        ast::Statement::Insert(insert)
            if words.by_name
                || !matches!(&insert.table, ast::TableObject::TableName(name) if name.0.len() == 1) =>
        {
            dml::insert(insert, words, databases)
        }
        ast::Statement::Update(update) => edit::update(update, databases),
        ast::Statement::Delete(delete) => edit::delete(delete, databases),
        ast::Statement::CreateTable(create) if create.name.0.len() > 1 => {
            dml::create(create, databases)
        }
        ast::Statement::CreateView(mut view) if !view.materialized => {
            rewrite::apply(&mut view.query)?;
            let columns = view
                .columns
                .iter()
                .map(|column| normal(&column.name))
                .collect();
            Ok(Statement::CreateView {
                name: local_name(&view.name)?,
                query: view.query,
                columns,
                if_exists: IfExists::new(view.or_replace, view.if_not_exists),
            })
        }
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
            Ok(Statement::Describe(select_all(table_name)?))
        }
        ast::Statement::Truncate { .. } => Err(Error::invalid("TRUNCATE is not supported")
            .with_help("use DELETE FROM, or INSERT OVERWRITE to replace the rows")),
        ast::Statement::StartTransaction { ref modes, .. } if modes.is_empty() => {
            Ok(Statement::Begin)
        }
        ast::Statement::Commit { chain: false, .. } => Ok(Statement::Commit),
        ast::Statement::Rollback {
            chain: false,
            savepoint: None,
        } => Ok(Statement::Rollback),
        ast::Statement::Query(_)
        | ast::Statement::Insert(_)
        | ast::Statement::CreateTable(_)
        | ast::Statement::Set(_) => {
            rewrite::apply(&mut statement)?;
            Ok(Statement::DataFusion(DfStatement::Statement(statement)))
        }
        _ => Err(Error::invalid("this statement is not supported").with_help(
            "a database's objects are named through its ATTACH name, as in pg.schema.table; \
             anything else can run there with CALL postgres_execute('pg', $$...$$)",
        )),
    }
}

fn is_query(statement: &DfStatement) -> bool {
    matches!(statement, DfStatement::Statement(statement) if matches!(**statement, ast::Statement::Query(_)))
}
