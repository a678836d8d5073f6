//! `postgres_query('pg', $$...$$)` in a `FROM`: a query that the server runs.

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, TableFactor};

use super::names::parts;
use super::quote::literal;
use crate::{Error, Result};

/// One call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ServerQuery {
    /// The attached name.
    pub(crate) database: String,
    pub(crate) sql: String,
}

impl ServerQuery {
    pub(crate) const FUNCTION: &str = "postgres_query";

    /// The call that `factor` is, if it is one.
    pub(crate) fn of(factor: &TableFactor) -> Result<Option<Self>> {
        let TableFactor::Table {
            name,
            args: Some(args),
            sample,
            with_ordinality,
            ..
        } = factor
        else {
            return Ok(None);
        };
        if parts(name) != [Self::FUNCTION] {
            return Ok(None);
        }
        let texts: Option<Vec<String>> = args.args.iter().map(quoted_text).collect();
        match texts.map(<[String; 2]>::try_from) {
            Some(Ok([database, sql])) if sample.is_none() && !with_ordinality => {
                Ok(Some(Self { database, sql }))
            }
            _ => Err(Error::invalid(
                "postgres_query takes a database's name and a query, both quoted",
            )
            .with_help("write FROM postgres_query('pg', $$SELECT ...$$)")),
        }
    }

    /// The name under which a statement reads its rows.
    pub(crate) fn table_name(&self) -> TableReference {
        let database = literal(&self.database);
        TableReference::bare(format!(
            "{}({database}, {})",
            Self::FUNCTION,
            literal(&self.sql)
        ))
    }
}

fn quoted_text(argument: &FunctionArg) -> Option<String> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(literal))) => {
            literal.value.clone().into_string()
        }
        _ => None,
    }
}
