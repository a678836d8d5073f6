//! A `SELECT`, whose clauses become steps in the order in which SQL applies them.

use std::rc::Rc;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, Filter, LogicalPlan};
use datafusion::sql::sqlparser::ast;

use super::scope::{Column, Relation, Scope, Source, visible};
use super::{Binder, point_at, refusal};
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

impl Binder<'_> {
    pub(super) fn select(
        &mut self,
        select: &ast::Select,
        order_by: Option<&ast::OrderByKind>,
    ) -> Result<Relation> {
        self.select_unlocated(select, order_by)
            .map_err(|error| point_at(error, select.select_token.0.span))
    }

    fn select_unlocated(
        &mut self,
        select: &ast::Select,
        order_by: Option<&ast::OrderByKind>,
    ) -> Result<Relation> {
        refuse_foreign_clauses(select)?;
        let mut source = self.filtered_source(select)?;
        source.scope.windows = select.named_window.as_slice().into();
        let clauses = Clauses {
            items: Some(&select.projection),
            distinct: select.distinct.as_ref(),
            group_by: Some(&select.group_by),
            having: select.having.as_ref(),
            qualify: select.qualify.as_ref(),
            order_by,
        };
        self.select_from(source, &clauses)
    }

    /// The rows of the `FROM` of `select` that pass its `WHERE`.
    pub(super) fn filtered_source(&mut self, select: &ast::Select) -> Result<Source> {
        let source = self.tables(&select.from)?;
        match &select.selection {
            Some(condition) => self.filter_source(source, condition),
            None => Ok(source),
        }
    }

    pub(super) fn filter_source(
        &mut self,
        source: Source,
        condition: &ast::Expr,
    ) -> Result<Source> {
        let condition = self.plain_condition(condition, &source.scope, "WHERE")?;
        Ok(Source {
            plan: filter(source.plan, Some(condition))?,
            scope: source.scope,
        })
    }

    /// The result of `clauses` over `source`.
    pub(super) fn select_from(&mut self, source: Source, clauses: &Clauses) -> Result<Relation> {
        let outputs = match clauses.items {
            Some(items) => self.select_list(items, &source.scope)?,
            None => visible(&source.scope.columns).cloned().collect(),
        };
        let width = outputs.len();
        let scope = Scope {
            outputs: Rc::from(outputs.as_slice()),
            ..source.scope
        };
        let mut condition = |clause: Option<&ast::Expr>| {
            clause.map(|expr| self.condition(expr, &scope)).transpose()
        };
        let mut pending = Pending {
            columns: outputs,
            having: condition(clauses.having)?,
            qualify: condition(clauses.qualify)?,
        };
        let order = self.order(clauses, &scope, &mut pending)?;

        let plan = self.group(source.plan, clauses.group_by, &scope, &mut pending)?;
        let plan = filter(plan, pending.having.take())?;
        let plan = self.compute_windows(plan, &mut pending)?;
        let plan = filter(plan, pending.qualify.take())?;
        let plan = self.expand_sets(plan, pending.exprs().collect())?;

        let relation = self.project(plan, pending.columns)?;
        let mut relation = self.apply_order(relation, &order)?;
        relation.columns.truncate(width);
        Ok(relation)
    }
}

/// The parser reads the clauses of other databases too.
fn refuse_foreign_clauses(select: &ast::Select) -> Result<()> {
    let clauses = [
        (select.top.is_some(), "TOP", "write LIMIT"),
        (
            select.into.is_some(),
            "SELECT INTO",
            "write CREATE TABLE name AS SELECT",
        ),
        (
            select.exclude.is_some(),
            "EXCLUDE here",
            "write * EXCLUDE (name)",
        ),
        (
            !select.lateral_views.is_empty(),
            "LATERAL VIEW",
            "write FROM t, unnest(t.list)",
        ),
        (select.prewhere.is_some(), "PREWHERE", "write WHERE"),
        (
            !select.connect_by.is_empty(),
            "CONNECT BY",
            "write WITH RECURSIVE",
        ),
        (
            !select.cluster_by.is_empty(),
            "CLUSTER BY",
            "write ORDER BY",
        ),
        (
            !select.distribute_by.is_empty(),
            "DISTRIBUTE BY",
            "leave it out",
        ),
        (!select.sort_by.is_empty(), "SORT BY", "write ORDER BY"),
        (
            select.value_table_mode.is_some(),
            "SELECT AS",
            "leave AS out",
        ),
    ];
    match clauses.into_iter().find(|(is_there, ..)| *is_there) {
        Some((_, clause, instead)) => Err(refusal(clause, instead)),
        None => Ok(()),
    }
}
