//! The rows that an `UPDATE`, a `DELETE` or a `MERGE` joins its table to. pramen computes them, and
//! stages the columns that the statement names.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, TableFactor, TableWithJoins};

use super::columns::{Column, columns_in};
use super::edited_table::EditedTable;
use super::templates;
use crate::sql::quote::Ident;
use crate::sql::server::{Relation, Scope};
use crate::{Error, Result};

/// The error for a statement that uses a whole row of its source `name`. Only the columns that the
/// statement names are staged.
pub(crate) fn whole_row_of_source(name: &str) -> Error {
    Error::invalid(format!("a whole row of `{name}` cannot be used here"))
        .with_help("name the columns")
}

pub(super) struct StagedSource {
    /// The query that it stands for, with its own `ORDER BY` if it has one.
    pub(super) query: Box<Query>,
    /// The name by which the rest of the statement refers to it.
    pub(super) relation: Relation,
}

impl StagedSource {
    /// The source that `from` lists. It must be one table or query, with a name.
    pub(super) fn try_new(from: &[TableWithJoins]) -> Result<Self> {
        let unnamed = || {
            Error::invalid("the table can be joined to only one query, which needs a name")
                .with_help("put the joins into that query: (SELECT ... FROM a JOIN b ...) s")
        };
        let [
            table @ TableWithJoins {
                relation: factor,
                joins,
            },
        ] = from
        else {
            return Err(unnamed());
        };
        let is_query_or_table = matches!(
            factor,
            TableFactor::Derived { .. } | TableFactor::Table { .. }
        );
        if !is_query_or_table || !joins.is_empty() {
            return Err(unnamed());
        }
        let relation = Relation::of(factor).ok_or_else(unnamed)?;
        let query = match factor {
            TableFactor::Derived {
                subquery,
                alias: Some(alias),
                sample: None,
                ..
            } if alias.columns.is_empty() => subquery.clone(),
            _ => templates::select_all_from(table.clone())?,
        };
        Ok(Self { query, relation })
    }

    /// The names in `expressions` that may be its columns, once for each mention. A name with no
    /// qualifier may be.
    pub(super) fn mentions(&self, expressions: &[&Expr], scope: &Scope) -> Result<Vec<String>> {
        let mut mentioned = Vec::new();
        for Column { qualifier, name } in expressions.iter().copied().flat_map(columns_in) {
            if qualifier.is_empty() || scope.is_source(&qualifier) {
                mentioned.push(name.ok_or_else(|| whole_row_of_source(&self.relation.name))?);
            }
        }
        Ok(mentioned)
    }
}

/// The column of the source that `expr` is, if its qualifier says that it is one.
pub(super) fn source_column(expr: &Expr, scope: &Scope) -> Option<String> {
    let Column { qualifier, name } = Column::of(expr)?;
    name.filter(|_| scope.is_source(&qualifier))
}

/// The name that `expr` is, if it has no qualifier.
pub(super) fn bare_column(expr: &Expr) -> Option<String> {
    let Column { qualifier, name } = Column::of(expr)?;
    name.filter(|_| qualifier.is_empty())
}

/// The source's column and that of `target`, if `condition` equates the two.
pub(super) fn key_of(
    condition: &Expr,
    target: &EditedTable,
    scope: &Scope,
) -> Option<(String, Ident)> {
    let (left, right) = sides_of_equality(condition)?;
    let (name, other_side) = match (source_column(left, scope), source_column(right, scope)) {
        (None, Some(name)) => (name, left),
        (Some(name), None) => (name, right),
        _ => return None,
    };
    Some((name, target.column(other_side)?))
}

/// Like [`key_of`], and a name with no qualifier is taken for the source's if the other has the
/// target's.
pub(super) fn possible_key_of(
    condition: &Expr,
    target: &EditedTable,
    scope: &Scope,
) -> Option<(String, Ident)> {
    let (left, right) = sides_of_equality(condition)?;
    key_of(condition, target, scope).or_else(|| match (bare_column(left), bare_column(right)) {
        (Some(name), None) => Some((name, target.column(right)?)),
        (None, Some(name)) => Some((name, target.column(left)?)),
        _ => None,
    })
}

fn sides_of_equality(condition: &Expr) -> Option<(&Expr, &Expr)> {
    match condition {
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        } => Some((left, right)),
        _ => None,
    }
}
