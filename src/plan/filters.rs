//! The conditions by which a drain's query may leave rows of its spool out.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;

use crate::dialect::returns_set;
use crate::sql::stored_text;

/// What a walk over the syntax trees of a query and its views finds.
#[derive(Default)]
pub(super) struct Filters {
    /// A spool stores a hash of these, so each is in the form that [`stored_text`] gives.
    pub(super) conditions: Vec<String>,
    /// One row may give several, so the count of rows does not show that none was left out.
    pub(super) may_multiply: bool,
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
        self.conditions.extend(conditions.map(stored_text));
        self.may_multiply |= select.from.len() > 1;
        for join in select.from.iter().flat_map(|table| &table.joins) {
            self.may_multiply = true;
            if !matches!(
                join.join_operator,
                ast::JoinOperator::Left(_) | ast::JoinOperator::LeftOuter(_)
            ) {
                self.conditions.push(stored_text(join));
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
