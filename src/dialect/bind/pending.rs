//! What the steps of one `SELECT` share: its clauses, and the expressions still to be computed.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};
use datafusion::sql::sqlparser::ast;

use super::scope::Column;
use crate::Result;
use crate::dialect::typed::Typed;

/// The clauses of a `SELECT` that follow its `FROM` and its `WHERE`.
#[derive(Default)]
pub(super) struct Clauses<'a> {
    /// With none, it is `*`.
    pub(super) items: Option<&'a [ast::SelectItem]>,
    pub(super) distinct: Option<&'a ast::Distinct>,
    pub(super) group_by: Option<&'a ast::GroupByExpr>,
    pub(super) having: Option<&'a ast::Expr>,
    pub(super) qualify: Option<&'a ast::Expr>,
    pub(super) order_by: Option<&'a ast::OrderByKind>,
}

/// The expressions of a `SELECT` that are computed after its groups are formed. Each step that
/// computes a part of them, such as an aggregate, leaves a column in that part's place.
pub(super) struct Pending {
    /// The select list, and then whatever else the rows are sorted or told apart by.
    pub(super) columns: Vec<Column>,
    pub(super) having: Option<Expr>,
    pub(super) qualify: Option<Expr>,
}

impl Pending {
    pub(super) fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let columns = self.columns.iter_mut().map(|column| &mut column.value.expr);
        columns.chain(&mut self.having).chain(&mut self.qualify)
    }

    /// The position of `value` among the columns, to which it is added if it is new.
    pub(super) fn position_of(&mut self, value: Typed) -> usize {
        let known = self.columns.iter().position(|own| own.value == value);
        known.unwrap_or_else(|| {
            self.columns.push(Column::new("key", value));
            self.columns.len() - 1
        })
    }
}

/// The rows of `input` for which `condition` is true.
pub(super) fn filter(input: LogicalPlan, condition: Option<Expr>) -> Result<LogicalPlan> {
    Ok(match condition {
        Some(condition) => LogicalPlan::Filter(Filter::try_new(condition, Arc::new(input))?),
        None => input,
    })
}

/// Whether any part of `expr` passes `test`. Subqueries are not looked into.
pub(super) fn has_part(expr: &Expr, test: fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(true)
}
