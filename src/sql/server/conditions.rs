//! Conditions on the columns of one table: those of partial indexes, and the parts of a statement's
//! conditions that need no other row.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, UnaryOperator, visit_expressions, visit_expressions_mut,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::checked::ServerExpr;
use super::checker::checked_name;
use super::relation::Relation;
use super::scope::Scope;
use crate::sql::expr::{any_part, conjuncts};
use crate::sql::grammar::Grammar;
use crate::sql::quote::Ident;
use crate::{Error, Result};

impl ServerExpr {
    /// The condition of an index, from the `text` that the server's catalog has for it.
    pub(crate) fn from_catalog(text: &str) -> Result<Self> {
        let parse = || {
            let mut parser = Parser::new(&Grammar).try_with_sql(text).ok()?;
            let expr = parser.parse_expr().ok()?;
            parser.consume_token(&Token::EOF).then_some(expr)
        };
        let expr = parse().ok_or_else(|| {
            Error::invalid(format!("the condition of the index cannot be read: {text}"))
                .with_help("use MERGE, with the index's condition after ON")
        })?;
        Self::try_new(&expr, &Scope::new("", Relation::default(), None, [&expr]))
    }

    /// The same, with no table's name before a column's.
    pub(in crate::sql) fn unqualified(&self) -> Self {
        self.rewritten(|part| match part {
            Expr::CompoundIdentifier(names) => names.last().cloned().map(Expr::Identifier),
            _ => None,
        })
    }

    /// The columns that it names without a table.
    pub(crate) fn columns(&self) -> Vec<Ident> {
        let mut columns = Vec::new();
        let _ = visit_expressions(&*self.0, |part| {
            if let Expr::Identifier(name) = part {
                columns.push(Ident::new(&checked_name(name)));
            }
            ControlFlow::<()>::Continue(())
        });
        columns
    }

    /// Its SQL, in parentheses, with the `value` of each of its [columns](Self::columns).
    pub(crate) fn with_columns(&self, value: impl Fn(&Ident) -> String) -> String {
        let replaced = self.rewritten(|part| match part {
            Expr::Identifier(name) => Some(Expr::clone(
                &Self::generated(value(&Ident::new(&checked_name(name)))).0,
            )),
            _ => None,
        });
        format!("({replaced})")
    }

    fn rewritten(&self, replacement: impl Fn(&Expr) -> Option<Expr>) -> Self {
        let mut expr = Expr::clone(&self.0);
        let _ = visit_expressions_mut(&mut expr, |part| {
            if let Some(new) = replacement(part) {
                *part = new;
            }
            ControlFlow::<()>::Continue(())
        });
        Self(Arc::new(expr))
    }

    /// Of the conditions that `AND` joins in it, those that only compare constants and the columns
    /// which `is_own` picks by the parts of their names. They give the same answer every time, and
    /// fail for no row.
    pub(crate) fn plain_tests_of(&self, is_own: impl Fn(&[String]) -> bool) -> Vec<Self> {
        let is_plain = |part: &Expr| match part {
            Expr::Identifier(name) => is_own(&[checked_name(name)]),
            Expr::CompoundIdentifier(names) => {
                is_own(&names.iter().map(checked_name).collect::<Vec<_>>())
            }
            other => is_plain_operation(other),
        };
        let mut tests = conjuncts(Some(&self.0));
        tests.retain(|test| !any_part(test, |part| !is_plain(part)));
        tests
            .into_iter()
            .map(|test| Self(Arc::new(test.clone())))
            .collect()
    }
}

fn is_plain_operation(expr: &Expr) -> bool {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    match expr {
        Expr::BinaryOp { op, .. } => matches!(op, And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq),
        Expr::UnaryOp { op, expr } => *op == UnaryOperator::Not || matches!(**expr, Expr::Value(_)),
        Expr::Value(_)
        | Expr::TypedString(_)
        | Expr::Nested(_)
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsTrue(_)
        | Expr::IsNotTrue(_)
        | Expr::IsFalse(_)
        | Expr::IsNotFalse(_)
        | Expr::IsDistinctFrom(..)
        | Expr::IsNotDistinctFrom(..)
        | Expr::InList { .. }
        | Expr::Between { .. }
        | Expr::Like { .. }
        | Expr::ILike { .. } => true,
        _ => false,
    }
}
