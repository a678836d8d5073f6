//! Whether a condition may hold of a row because another table lacks a row.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, JoinOperator, Query, SetExpr, TableFactor, TableWithJoins,
};

use super::Conjunction;
use crate::sql::expr::{any_part, unnested};

impl Conjunction {
    /// Whether a row that is missing from a subquery's table could make it true.
    pub(crate) fn may_test_absence(&self) -> bool {
        !self.iter().all(|condition| tests_presence(&condition.0))
    }
}

/// Whether `condition` is known to ask its subqueries only for rows that they have, or for a bound
/// such as `at < (SELECT max(at) ...)`.
fn tests_presence(condition: &Expr) -> bool {
    use BinaryOperator::{And, Gt, GtEq, Lt, LtEq, Or};
    match unnested(condition) {
        Expr::BinaryOp { left, op, right } => match op {
            And | Or => tests_presence(left) && tests_presence(right),
            Lt | LtEq | Gt | GtEq => true,
            _ => !has_subquery(condition),
        },
        Expr::InSubquery {
            subquery,
            negated: false,
            ..
        }
        | Expr::Exists {
            subquery,
            negated: false,
        } => only_picks_rows(subquery),
        _ => !has_subquery(condition),
    }
}

/// Whether `query` only filters and joins the rows of tables.
fn only_picks_rows(query: &Query) -> bool {
    let SetExpr::Select(select) = &*query.body else {
        return false;
    };
    query.with.is_none()
        && select.having.is_none()
        && select.from.iter().all(is_inner_join_of_tables)
        && select.selection.iter().all(tests_presence)
}

fn is_inner_join_of_tables(item: &TableWithJoins) -> bool {
    let is_table = |factor: &TableFactor| matches!(factor, TableFactor::Table { .. });
    is_table(&item.relation)
        && item.joins.iter().all(|join| {
            let is_inner = matches!(
                join.join_operator,
                JoinOperator::Join(_) | JoinOperator::Inner(_)
            );
            is_inner && is_table(&join.relation)
        })
}

fn has_subquery(expr: &Expr) -> bool {
    any_part(expr, |part| {
        matches!(
            part,
            Expr::InSubquery { .. } | Expr::Exists { .. } | Expr::Subquery(_)
        )
    })
}
