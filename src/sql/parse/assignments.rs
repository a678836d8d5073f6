//! The `SET` list of an `UPDATE` or of an `ON CONFLICT ... DO UPDATE`.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{AssignmentTarget, Expr};

use crate::sql::names::parts;
use crate::sql::quote::Ident;
use crate::sql::server::{Relation, Scope, ServerExpr};
use crate::{Error, Result};

/// `column = value`.
pub(super) struct Assignment<'a> {
    pub(super) column: String,
    pub(super) value: &'a Expr,
}

/// The column of `target` that `name` is. A qualifier must be the target's name: to the server, any
/// other `a.b` would be a field of the column `a`.
pub(super) fn written_column(name: &ast::ObjectName, target: &Relation) -> Result<String> {
    match &parts(name)[..] {
        [column] => Ok(column.clone()),
        [table, column] if *table == target.name => Ok(column.clone()),
        _ => Err(
            Error::invalid(format!("`{name}` is not the name of a column")).with_help(
                "a field of a composite column cannot be written alone; \
                 give the whole column a value",
            ),
        ),
    }
}

/// Reads a `SET` list on `target`. Each item must set whole columns.
pub(super) fn assignments<'a>(
    all: &'a [ast::Assignment],
    target: &Relation,
) -> Result<Vec<Assignment<'a>>> {
    let mut assignments = Vec::new();
    for assignment in all {
        let pairs: Vec<_> = match (&assignment.target, &assignment.value) {
            (AssignmentTarget::ColumnName(name), value) => vec![(name, value)],
            (AssignmentTarget::Tuple(names), Expr::Tuple(values))
                if names.len() == values.len() =>
            {
                names.iter().zip(values).collect()
            }
            (AssignmentTarget::Tuple(_), _) => {
                return Err(Error::invalid(
                    "set the columns one by one: SET a = ..., b = ...",
                ));
            }
        };
        for (name, value) in pairs {
            let column = written_column(name, target)?;
            assignments.push(Assignment { column, value });
        }
    }
    Ok(assignments)
}

/// The values of `assignments`, and then `conditions`.
pub(super) fn expressions<'a>(
    assignments: &[Assignment<'a>],
    conditions: &[&'a Expr],
) -> Vec<&'a Expr> {
    let values = assignments.iter().map(|assignment| assignment.value);
    values.chain(conditions.iter().copied()).collect()
}

/// Each column that is set, with its value checked for the server.
pub(super) fn checked_values(
    assignments: &[Assignment],
    scope: &Scope,
) -> Result<Vec<(Ident, ServerExpr)>> {
    let mut checked = Vec::new();
    for Assignment { column, value } in assignments {
        checked.push((Ident::new(column), ServerExpr::try_new(value, scope)?));
    }
    Ok(checked)
}
