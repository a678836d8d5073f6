//! `read_csv('in/', header => false)` and its siblings in a `FROM`: a source with options, in
//! place.

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, TableFactor, Value,
};

use super::names::{normalize, parts};
use super::quote::literal;
use crate::address::shown_location;
use crate::{Error, Result};

/// Each function, with its word after `STORED AS`.
const FUNCTIONS: [(&str, &str); 5] = [
    ("read_csv", "CSV"),
    ("read_json", "JSON"),
    ("read_parquet", "PARQUET"),
    ("read_xlsx", "XLSX"),
    ("read_documents", "DOCUMENT"),
];

/// One call. Its location may hold a secret, so it cannot be printed.
pub(crate) struct FileCall {
    pub(crate) function: &'static str,
    pub(crate) stored_as: &'static str,
    pub(crate) location: String,
    pub(crate) options: Vec<(String, String)>,
}

impl FileCall {
    /// The call that `factor` is, if it is one.
    pub(crate) fn of(factor: &TableFactor) -> Result<Option<Self>> {
        let TableFactor::Table {
            name,
            args: Some(args),
            with_ordinality,
            ..
        } = factor
        else {
            return Ok(None);
        };
        let name = parts(name);
        let Some((function, stored_as)) = FUNCTIONS.into_iter().find(|(own, _)| name == [*own])
        else {
            return Ok(None);
        };
        let misuse = |message: &str| {
            Error::invalid(format!("{function} {message}")).with_help(format!(
                "write FROM {function}('in/', file_column => 'file'), with constants"
            ))
        };
        if *with_ordinality {
            return Err(misuse("cannot be used WITH ORDINALITY"));
        }
        let mut arguments = args.args.iter();
        let location = match arguments.next() {
            Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))) => constant(expr),
            _ => None,
        };
        let options: Option<Vec<_>> = arguments.map(option).collect();
        Ok(Some(Self {
            function,
            stored_as,
            location: location.ok_or_else(|| misuse("takes one location first, in quotes"))?,
            options: options.ok_or_else(|| misuse("takes each option as name => value"))?,
        }))
    }

    /// The name under which a statement reads its rows.
    pub(crate) fn table_name(&self) -> TableReference {
        let location = literal(shown_location(&self.location));
        let mut name = format!("{}({location}", self.function);
        for (key, value) in &self.options {
            name += &format!(", {key} => {}", literal(value));
        }
        TableReference::bare(name + ")")
    }
}

fn option(argument: &FunctionArg) -> Option<(String, String)> {
    match argument {
        FunctionArg::Named {
            name,
            arg: FunctionArgExpr::Expr(value),
            ..
        }
        | FunctionArg::ExprNamed {
            name: Expr::Identifier(name),
            arg: FunctionArgExpr::Expr(value),
            ..
        } => Some((normalize(name), constant(value)?)),
        // The option `null` has the name of a value.
        FunctionArg::ExprNamed {
            name: Expr::Value(name),
            arg: FunctionArgExpr::Expr(value),
            ..
        } if name.value == Value::Null => Some(("null".to_owned(), constant(value)?)),
        _ => None,
    }
}

/// The text of a string, a number or a boolean, or of several that `||` joins.
fn constant(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            Value::Number(..) | Value::Boolean(_) => Some(literal.to_string()),
            other => other.clone().into_string(),
        },
        Expr::BinaryOp {
            left,
            op: BinaryOperator::StringConcat,
            right,
        } => Some(constant(left)? + &constant(right)?),
        Expr::Nested(inner) => constant(inner),
        _ => None,
    }
}
