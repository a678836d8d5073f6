//! The conditions by which a query may leave out rows of a spool, or of a checkpointed file.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;

use super::query::Query;
use crate::checkpoint::SourceNote;
use crate::dialect::returns_set;
use crate::sql::{normalize, stored_text};
use crate::value::name::folded;

/// What a walk over the syntax trees of a query and its views finds.
#[derive(Default)]
pub(super) struct Filters {
    /// A spool stores a hash of these, so each is in the form that [`stored_text`] gives.
    pub(super) conditions: Vec<String>,
    /// One row may give several, so the count of rows does not show that none was left out.
    pub(super) may_multiply: bool,
    /// The joins among the conditions.
    joins: Vec<String>,
    /// The other conditions, cut at each `AND`.
    parts: Vec<ast::Expr>,
}

impl ast::Visitor for Filters {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        self.may_multiply |= matches!(*query.body, ast::SetExpr::SetOperation { .. });
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<()> {
        let conditions = [&select.selection, &select.having, &select.qualify]
            .into_iter()
            .flatten();
        for condition in conditions {
            self.conditions.push(stored_text(condition));
            add_parts(condition, &mut self.parts);
        }
        self.may_multiply |= select.from.len() > 1;
        for join in select.from.iter().flat_map(|table| &table.joins) {
            self.may_multiply = true;
            if !matches!(
                join.join_operator,
                ast::JoinOperator::Left(_) | ast::JoinOperator::LeftOuter(_)
            ) {
                self.conditions.push(stored_text(join));
                self.joins.push(stored_text(join));
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        if let ast::Expr::Function(call) = expr {
            self.may_multiply |= crate::sql::parts(&call.name)
                .last()
                .is_some_and(|name| returns_set(name));
        }
        ControlFlow::Continue(())
    }
}

fn add_parts(condition: &ast::Expr, parts: &mut Vec<ast::Expr>) {
    let mut pending = vec![condition];
    while let Some(part) = pending.pop() {
        match part {
            ast::Expr::Nested(inner) => pending.push(inner),
            ast::Expr::BinaryOp {
                left,
                op: ast::BinaryOperator::And,
                right,
            } => pending.extend([&**left, &**right]),
            _ => parts.push(part.clone()),
        }
    }
}

/// The conditions by which a write may leave out rows of a file that it loads, with their parameters
/// filled in. They come from the syntax, so that no file is opened for them.
#[derive(Debug, Default)]
pub(super) struct RowFilter(BTreeSet<String>);

impl RowFilter {
    /// The filter of `query`. A condition on `path_columns` alone leaves out whole files, which then
    /// do not count as loaded, so it is no part of that.
    pub(super) fn of(query: &Query, path_columns: impl FnOnce() -> Vec<String>) -> Self {
        let mut filters = Filters::default();
        query.visit(&mut filters);
        for statement in query.derivations().flat_map(|(_, own)| &own.statements) {
            let _ = ast::Visit::visit(statement, &mut filters);
        }
        filters
            .parts
            .retain(|part| *part != ast::Expr::value(ast::Value::Boolean(true)));
        if !filters.parts.is_empty() {
            let path_columns: Vec<String> = path_columns().iter().map(|own| folded(own)).collect();
            filters
                .parts
                .retain(|part| !is_only_on(part, &path_columns));
        }
        let parts = filters.parts.into_iter().map(canonical_text);
        Self(parts.chain(filters.joins).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn text(&self) -> String {
        let conditions: Vec<&str> = self.0.iter().map(String::as_str).collect();
        conditions.join("\n")
    }

    /// The hash that a checkpoint stores.
    pub(super) fn hash(&self) -> String {
        blake3::hash(self.text().as_bytes()).to_hex()[..16].to_owned()
    }

    /// A hash that tells the statement with this filter and this `text` from others.
    pub(super) fn signature_with(&self, text: &str) -> i64 {
        SourceNote::hash_of(&format!("{text}{}", self.hash()))
    }
}

/// Whether `condition` names some of `columns`, and nothing else.
fn is_only_on(condition: &ast::Expr, columns: &[String]) -> bool {
    let mut names = Vec::new();
    let _ = ast::visit_expressions(condition, |expr| {
        match expr {
            ast::Expr::Identifier(name) => names.push(folded(&name.value)),
            ast::Expr::CompoundIdentifier(parts) => {
                names.extend(parts.last().map(|name| folded(&name.value)));
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    !names.is_empty() && names.iter().all(|name| columns.contains(name))
}

/// The text of `condition`, in which it does not matter how a name is written.
fn canonical_text(mut condition: ast::Expr) -> String {
    let _ = ast::visit_expressions_mut(&mut condition, |expr| {
        let name = match &*expr {
            ast::Expr::Identifier(name) => Some(name),
            ast::Expr::CompoundIdentifier(parts) => parts.last(),
            _ => None,
        };
        if let Some(name) = name {
            *expr = ast::Expr::Identifier(ast::Ident::with_quote('"', normalize(name)));
        }
        ControlFlow::<()>::Continue(())
    });
    stored_text(&condition)
}
