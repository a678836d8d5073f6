//! The queries that stand for shorter forms, such as `SELECT * FROM t` for the `t` of `COPY t`.
//!
//! Each is parsed from a fixed text, and the user's parts are then put into its tree. Nothing that
//! a user wrote is ever printed and parsed again.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, SelectItem, SetExpr, TableAliasColumnDef, TableWithJoins,
};
use datafusion::sql::sqlparser::parser::Parser;

use crate::sql::grammar::Grammar;
use crate::sql::quote::Ident;
use crate::sql::server::Conjunction;
use crate::{Error, Result};

fn template(sql: &'static str) -> Result<Box<Query>> {
    let mut parser = Parser::new(&Grammar)
        .try_with_sql(sql)
        .map_err(Error::internal)?;
    parser.parse_query().map_err(Error::internal)
}

pub(super) fn select_of(template: &mut Query) -> Result<&mut Select> {
    match &mut *template.body {
        SetExpr::Select(select) => Ok(select),
        _ => Err(Error::internal("a query's template is not a SELECT")),
    }
}

/// `SELECT * FROM name`.
pub(super) fn select_all(name: &ObjectName) -> Result<Box<Query>> {
    let mut query = template("SELECT * FROM t")?;
    let _ = ast::visit_relations_mut(&mut query, |relation| {
        relation.clone_from(name);
        ControlFlow::Break(())
    });
    Ok(query)
}

/// `SELECT * FROM name WHERE condition`.
pub(super) fn select_where(name: &ObjectName, condition: Expr) -> Result<Box<Query>> {
    let mut query = select_all(name)?;
    select_of(&mut query)?.selection = Some(condition);
    Ok(query)
}

/// `SELECT * FROM from`, for any item of a `FROM`.
pub(super) fn select_all_from(from: TableWithJoins) -> Result<Box<Query>> {
    let mut query = template("SELECT * FROM t")?;
    select_of(&mut query)?.from = vec![from];
    Ok(query)
}

/// `SELECT * FROM postgres_query(database, sql) AS alias`.
pub(super) fn select_from_server(database: &str, sql: &str, alias: &str) -> Result<Box<Query>> {
    let mut query = template("SELECT * FROM postgres_query('', '') AS t")?;
    let mut texts = [database, sql].into_iter();
    let _: ControlFlow<()> = ast::visit_expressions_mut(&mut query, |argument| {
        let text = texts.next().unwrap_or_default().to_owned();
        *argument = Expr::value(ast::Value::SingleQuotedString(text));
        ControlFlow::Continue(())
    });
    for from in &mut select_of(&mut query)?.from {
        if let ast::TableFactor::Table {
            alias: Some(own), ..
        } = &mut from.relation
        {
            own.name = ast::Ident::with_quote('"', alias);
        }
    }
    Ok(query)
}

/// `EXISTS (SELECT 1 FROM from WHERE condition)`.
pub(super) fn exists(from: Vec<TableWithJoins>, condition: Option<Expr>) -> Result<Expr> {
    let mut subquery = select_one()?;
    let select = select_of(&mut subquery)?;
    select.from = from;
    select.selection = condition;
    Ok(Expr::Exists {
        subquery,
        negated: false,
    })
}

/// `SELECT 1`.
pub(crate) fn select_one() -> Result<Box<Query>> {
    template("SELECT 1")
}

/// `SELECT expr`.
pub(super) fn select_value(expr: Expr) -> Result<Box<Query>> {
    let mut query = select_one()?;
    select_of(&mut query)?.projection = vec![SelectItem::UnnamedExpr(expr)];
    Ok(query)
}

/// A query whose one value says whether `condition` is true, and that has it in a `WHERE`.
pub(super) fn select_whether(condition: Expr) -> Result<Box<Query>> {
    let mut query = template("SELECT count(*) > 0 FROM (SELECT 1) _one")?;
    select_of(&mut query)?.selection = Some(condition);
    Ok(query)
}

/// The rows of `table` that meet `condition`.
pub(crate) fn select_meeting(table: &Ident, condition: &Conjunction) -> Result<Box<Query>> {
    // A checked condition has its strings in the server's spelling, and not as values.
    let sql = format!("SELECT * FROM {table} WHERE {condition}");
    let parser = Parser::new(&Grammar).try_with_sql(&sql);
    let query = parser.and_then(|mut parser| parser.parse_query());
    query.map_err(Error::invalid)
}

/// The rows of `rows`, with its columns named `columns`.
pub(super) fn with_column_names(rows: Box<Query>, columns: &[Ident]) -> Result<Box<Query>> {
    let mut query = template("WITH _rows AS (SELECT 1) SELECT * FROM _rows")?;
    let Some(cte) = query
        .with
        .as_mut()
        .and_then(|with| with.cte_tables.first_mut())
    else {
        return Err(Error::internal("a query's template has no WITH"));
    };
    cte.query = rows;
    for column in columns {
        cte.alias.columns.push(TableAliasColumnDef {
            name: ast::Ident::with_quote('"', column.as_str()),
            data_type: None,
        });
    }
    Ok(query)
}
