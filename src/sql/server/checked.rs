//! Expressions that have passed the checks. Each type's `Display` is its SQL for the server.

use std::fmt;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::Expr;

use super::checker::{check, verbatim};
use super::scope::Scope;
use crate::Result;
use crate::sql::expr::any_part;
use crate::sql::quote::{Ident, joined, list, literal};

/// An expression that the server can evaluate, and that means there what the user wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ServerExpr(pub(super) Arc<Expr>);

impl ServerExpr {
    /// Checks `expr`, which must be among those that `scope` was made from.
    pub(in crate::sql) fn try_new(expr: &Expr, scope: &Scope) -> Result<Self> {
        let mut expr = expr.clone();
        check(&mut expr, scope)?;
        Ok(Self(Arc::new(expr)))
    }

    /// `excluded."column"`: in an upsert, the value that was to be inserted into `column`.
    pub(in crate::sql) fn excluded(column: &Ident) -> Self {
        let names = vec![ast::Ident::new("excluded"), verbatim(column.as_str())];
        Self(Arc::new(Expr::CompoundIdentifier(names)))
    }

    /// Whether it multiplies or divides, which integers and floats do differently.
    pub(crate) fn multiplies_or_divides(&self) -> bool {
        use ast::BinaryOperator::{Divide, Multiply};
        any_part(&self.0, |part| {
            matches!(
                part,
                Expr::BinaryOp {
                    op: Divide | Multiply,
                    ..
                }
            )
        })
    }

    /// An expression of our own. A placeholder prints as it stands.
    pub(in crate::sql) fn generated(sql: String) -> Self {
        Self(Arc::new(Expr::value(ast::Value::Placeholder(sql))))
    }
}

impl fmt::Display for ServerExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The flags of `f` are not passed on: `{:#}` would spread the SQL over several lines.
        write!(f, "{}", self.0)
    }
}

/// Conditions that must all hold. It prints as `(a) AND (b)`, or as `true` if there are none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Conjunction(pub(in crate::sql) Vec<ServerExpr>);

impl Conjunction {
    /// Checks each of `conditions`.
    pub(in crate::sql) fn try_new(conditions: &[&Expr], scope: &Scope) -> Result<Self> {
        let checked = conditions
            .iter()
            .map(|condition| ServerExpr::try_new(condition, scope));
        Ok(Self(checked.collect::<Result<_>>()?))
    }

    /// The condition that the path in `column` is one of `paths`, or lies within one of them that
    /// is an archive.
    pub(in crate::sql) fn is_among_paths<'a>(
        column: &Ident,
        paths: impl Iterator<Item = &'a str>,
        has_archives: bool,
    ) -> Self {
        let paths = list(paths.map(literal));
        let mut condition = format!("{column} IN ({paths})");
        if has_archives {
            condition += &format!(" OR {} IN ({paths})", archive_in(column));
        }
        Self(vec![ServerExpr::generated(condition)])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &ServerExpr> {
        self.0.iter()
    }

    /// Whether there are no conditions, or none but `true`.
    pub(crate) fn is_always_true(&self) -> bool {
        let truth = Expr::value(ast::Value::Boolean(true));
        self.0.iter().all(|condition| *condition.0 == truth)
    }
}

impl fmt::Display for Conjunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("true");
        }
        let conditions = self.0.iter().map(|condition| format!("({condition})"));
        f.write_str(&joined(conditions, " AND "))
    }
}

/// The columns that an `UPDATE` sets, with their values. It prints as `"a" = x, "b" = y`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SetList(pub(in crate::sql) Vec<(Ident, ServerExpr)>);

impl SetList {
    /// Each column, with its value.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &(Ident, ServerExpr)> {
        self.0.iter()
    }

    /// Replaces the path in `column`, or that of its archive, which is the first of one of `pairs`,
    /// with the second.
    pub(in crate::sql) fn translating(
        column: &Ident,
        pairs: &[(String, String)],
        has_archives: bool,
    ) -> Self {
        let dictionary = literal(pairs.iter().cloned().collect::<serde_json::Value>());
        let mut value = format!("{dictionary}::jsonb ->> {column}::text");
        if has_archives {
            let archive = archive_in(column);
            let member = format!("substr({column}::text, length({archive}) + 1)");
            value = format!("coalesce({value}, ({dictionary}::jsonb ->> {archive}) || {member})");
        }
        let value = ServerExpr::generated(value);
        Self(vec![(column.clone(), value)])
    }
}

/// SQL for the path of the archive that the path in `column` leads into; NULL if there is none.
fn archive_in(column: &Ident) -> String {
    format!("substring({column}::text FROM '(?i)^(.*[.]zip(?:[?]~[0-9a-f]+)?)/')")
}

impl fmt::Display for SetList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let assignments = self
            .0
            .iter()
            .map(|(column, value)| format!("{column} = {value}"));
        f.write_str(&list(assignments))
    }
}
