//! A `SELECT`, whose clauses become steps in the order in which SQL applies them.

use std::rc::Rc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast;

use super::order::Order;
use super::pending::{Clauses, Pending, filter};
use super::scope::{Column, Relation, Scope, Source, visible};
use super::{Binder, point_at, refusal};
use crate::Result;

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
        let mut relation = if order.precedes_sets(&pending.columns) {
            self.sort_then_expand(plan, pending.columns, &order)?
        } else {
            let plan = self.expand_sets(plan, pending.exprs().collect())?;
            let relation = self.project(plan, pending.columns)?;
            self.apply_order(relation, &order)?
        };
        relation.columns.truncate(width);
        Ok(relation)
    }

    /// Sorts `input` and picks its rows, and only then gives each the rows of the sets in `columns`.
    fn sort_then_expand(
        &mut self,
        input: LogicalPlan,
        mut columns: Vec<Column>,
        order: &Order,
    ) -> Result<Relation> {
        let keys = order.positions().map(|key| columns[key].clone()).collect();
        let Relation {
            plan,
            columns: keys,
        } = self.extend(input, keys)?;
        for (position, key) in order.positions().zip(keys) {
            columns[position] = key;
        }
        let Relation { plan, mut columns } = self.apply_order(Relation { plan, columns }, order)?;
        let exprs = columns.iter_mut().map(|column| &mut column.value.expr);
        let plan = self.expand_sets(plan, exprs.collect())?;
        self.project(plan, columns)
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
