//! The walk that checks an expression for the server, and makes its tree print as SQL that means
//! the same there.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, SelectItem, TableAlias, TableFactor, Value, ValueWithSpan,
    VisitMut, VisitorMut,
};

use super::scope::Scope;
use crate::sql::file_call::FileCall;
use crate::sql::names::{normalize, parts};
use crate::sql::quote::{Ident, literal};
use crate::sql::rewrite::balance;
use crate::{Error, Result};

/// Adapts `expr` for the server. Fails if it calls a model, reads a table outside the database, or
/// has a name that could mean something else there.
pub(super) fn check(expr: &mut Expr, scope: &Scope) -> Result<()> {
    match expr.visit(&mut Checker { scope }) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(error) => Err(error),
    }
}

struct Checker<'a> {
    scope: &'a Scope,
}

impl Checker<'_> {
    /// The error for something that the server cannot evaluate.
    fn refusal(&self, why: &str) -> Error {
        Error::invalid(format!(
            "this part of the statement runs in `{}`, and {why}",
            self.scope.database
        ))
        .with_help(
            "compute it in a query: UPDATE t SET ... FROM (query) s WHERE t.key = s.key; or test \
             the rows against one query, by IN or EXISTS, joined to the other conditions by AND",
        )
    }

    /// Gives a qualified column the qualifier that the server knows.
    fn resolve_column(&self, names: &mut Vec<ast::Ident>) -> Result<()> {
        let mut qualifier: Vec<String> = names.iter().map(normalize).collect();
        let column = qualifier.pop();
        let qualifier = self.scope.server_qualifier(&qualifier)?;
        *names = qualifier
            .iter()
            .chain(&column)
            .map(|part| verbatim(part))
            .collect();
        Ok(())
    }

    /// Takes the database's name off a table's, or gives a `WITH` query its private name.
    fn resolve_table(&self, name: &mut ObjectName, alias: &mut Option<TableAlias>) -> Result<()> {
        match &parts(name)[..] {
            [first, rest @ ..] if *first == self.scope.database && !rest.is_empty() => {
                let rest: Vec<ast::Ident> = rest.iter().map(|part| verbatim(part)).collect();
                *name = rest.into();
            }
            [only] if let Some(private) = self.scope.with_query_name(only) => {
                // Its columns may be qualified by the name that the user gave it.
                alias.get_or_insert(TableAlias {
                    explicit: true,
                    name: verbatim(only),
                    columns: Vec::new(),
                    at: None,
                });
                *name = vec![ast::Ident::new(private)].into();
            }
            _ => return Err(self.refusal(&format!("`{name}` is not in that database"))),
        }
        Ok(())
    }
}

impl VisitorMut for Checker<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            if let Some(private) = self.scope.with_query_name(&normalize(&cte.alias.name)) {
                cte.alias.name = ast::Ident::new(private);
            }
            quote_alias_afresh(&mut cte.alias);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        for item in &mut select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                quote_afresh(alias);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        } = factor
        {
            quote_alias_afresh(alias);
        }
        match factor {
            TableFactor::Table {
                name,
                alias,
                args: None,
                ..
            } => flow(self.resolve_table(name, alias)),
            _ if !matches!(FileCall::of(factor), Ok(None)) => {
                ControlFlow::Break(self.refusal("the server cannot read files"))
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_value(
        &mut self,
        ValueWithSpan { value, .. }: &mut ValueWithSpan,
    ) -> ControlFlow<Error> {
        if let Value::SingleQuotedString(text) | Value::NationalStringLiteral(text) = value {
            // A placeholder prints as it stands, so the string keeps our own quoting.
            *value = Value::Placeholder(literal(text));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        // The tree may be printed and dropped, by recursion, on a thread with a small stack.
        balance(expr);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Function(function) if pramen_udfs::syntax::is_call(function) => {
                return ControlFlow::Break(self.refusal("the server cannot call a model"));
            }
            Expr::Identifier(name) => quote_afresh(name),
            Expr::CompoundIdentifier(names) => return flow(self.resolve_column(names)),
            // Two signs would be printed with no space between them, and `--` starts a comment.
            Expr::UnaryOp { op, expr: operand } if *op != ast::UnaryOperator::Not => {
                if let Expr::UnaryOp { .. } = **operand {
                    **operand = Expr::Nested(operand.clone());
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

/// A name that prints exactly as [`Ident`] quotes it. The parser's own printing takes two quotes in
/// a row for one that is escaped already.
pub(super) fn verbatim(name: &str) -> ast::Ident {
    ast::Ident::new(Ident::new(name).to_string())
}

/// The name that `ident` stands for in a checked expression, where it may be [`verbatim`].
pub(super) fn checked_name(ident: &ast::Ident) -> String {
    let quoted = ident
        .value
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    match quoted {
        Some(inner) => inner.replace("\"\"", "\""),
        None => normalize(ident),
    }
}

/// Makes a quoted name [`verbatim`]. An unquoted one stays so, as it may be a keyword such as
/// `DEFAULT`.
fn quote_afresh(name: &mut ast::Ident) {
    if name.quote_style.is_some() {
        *name = verbatim(&name.value);
    }
}

fn quote_alias_afresh(alias: &mut TableAlias) {
    quote_afresh(&mut alias.name);
    for column in &mut alias.columns {
        quote_afresh(&mut column.name);
    }
}
