//! Distinct names for the columns of a `SELECT`.
//!
//! DataFusion names a column by its expression, less any casts, and refuses two of one name. So it
//! would refuse `SELECT NULL, NULL` and `SELECT a, a::text`.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Select, SelectItem};

use crate::sql::names::normalize;

/// Gives the alias `columnN`, by its position, to each column that would repeat an earlier name.
pub(super) fn alias_repeats(select: &mut Select) {
    let mut seen = HashSet::new();
    for (item, number) in select.projection.iter_mut().zip(1..) {
        if let SelectItem::UnnamedExpr(expr) = item
            && !seen.insert(default_name(expr))
        {
            *item = SelectItem::ExprWithAlias {
                alias: Ident::with_quote('"', format!("column{number}")),
                expr: expr.clone(),
            };
        }
    }
}

/// A stand-in for the name that DataFusion gives to a column without an alias. That name is the
/// expression printed, so this prints it too.
fn default_name(expr: &Expr) -> String {
    match expr {
        Expr::Cast { expr, .. }
        | Expr::Nested(expr)
        | Expr::AtTimeZone {
            timestamp: expr, ..
        } => default_name(expr),
        // DataFusion does not name a subquery by what is in it.
        Expr::Subquery(_) | Expr::Exists { .. } => String::new(),
        Expr::Identifier(column) => normalize(column),
        Expr::CompoundIdentifier(_) => expr.to_string(),
        other => other.to_string().replace('"', "").to_lowercase(),
    }
}
