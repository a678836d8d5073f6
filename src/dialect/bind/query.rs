//! A whole query: its `WITH`, its body, and its `ORDER BY` and `LIMIT`.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Values};
use datafusion::sql::sqlparser::ast::{self, LimitClause, SetExpr};

use super::output::column_named;
use super::pending::Clauses;
use super::scope::{Column, Relation, Scope};
use super::{Binder, refusal};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &ast::Query) -> Result<Relation> {
        let visible_ctes = self.ctes.len();
        let relation = self.query_with_ctes(query);
        self.ctes.truncate(visible_ctes);
        relation
    }

    fn query_with_ctes(&mut self, query: &ast::Query) -> Result<Relation> {
        if !query.locks.is_empty() {
            return Err(refusal("FOR UPDATE or FOR SHARE", "leave it out"));
        }
        if query.for_clause.is_some() || query.settings.is_some() || query.format_clause.is_some() {
            return Err(refusal("FOR, SETTINGS or FORMAT", "leave it out"));
        }
        if let Some(with) = &query.with {
            self.define_ctes(with)?;
        }
        if !query.pipe_operators.is_empty() {
            return self.pipe(query);
        }
        self.ordered_body(query)
    }

    /// The body of `query`, with its `ORDER BY` and its `LIMIT`.
    pub(super) fn ordered_body(&mut self, query: &ast::Query) -> Result<Relation> {
        if let SetExpr::Query(inner) = &*query.body
            && let Some(merged) = merged(query, inner)
        {
            return self.query(&merged);
        }
        let order_by = query.order_by.as_ref().map(|order_by| &order_by.kind);
        let mut relation = match (&*query.body, order_by) {
            (SetExpr::Select(select), _) => self.select(select, order_by)?,
            (body, None) => self.body(body)?,
            (body, Some(_)) => {
                let source = self.body(body)?.into_source(None, Vec::new())?;
                let clauses = Clauses {
                    order_by,
                    ..Clauses::default()
                };
                self.select_from(source, &clauses)?
            }
        };
        relation.plan = self.limit(relation.plan, query)?;
        Ok(relation)
    }

    /// A `SELECT`, a `VALUES` or a set operation.
    pub(super) fn body(&mut self, body: &SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation { .. } => self.set_operations(body),
            SetExpr::Table(_) => Err(refusal("TABLE name", "write SELECT * FROM name")),
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                Err(refusal(
                    "a write inside a query, or after WITH",
                    "start the statement with the write, as in INSERT INTO t WITH ... SELECT ...",
                ))
            }
        }
    }

    fn values(&mut self, values: &ast::Values) -> Result<Relation> {
        let width = values.rows.first().map_or(0, |row| row.len());
        if values.rows.iter().any(|row| row.len() != width) {
            return Err(Error::invalid("the rows of VALUES differ in length")
                .with_help("give each row a value for every column"));
        }
        let scope = Scope::default();
        let mut rows = vec![Vec::with_capacity(width); values.rows.len()];
        let mut columns = Vec::new();
        for index in 0..width {
            let mut cells = Vec::with_capacity(rows.len());
            for row in &values.rows {
                cells.push(self.plain_expr(&row[index], &scope, "VALUES")?);
            }
            // A column of NULLs takes its type from where it is used.
            let (cells, ty) = if cells
                .iter()
                .all(|cell| cell.ty == Type::Unknown && cell.is_null())
            {
                (cells, Type::Unknown)
            } else {
                self.resolver.traced_unify(cells, "the rows of VALUES")?
            };
            for (row, cell) in rows.iter_mut().zip(cells) {
                row.push(cell.expr);
            }
            let name = format!("column{}", index + 1);
            let value = Typed::new(column_named(&self.fresh_name(&name)), ty);
            columns.push(Column::new(name, value));
        }
        if rows.iter().flatten().any(needs_a_step) {
            return self.values_as_union(rows, &columns);
        }
        let fields = columns.iter().map(|column| {
            let name = column.value.expr.qualified_name().1;
            column.value.ty.field(&name)
        });
        let schema = DFSchema::from_unqualified_fields(fields.collect(), Default::default())?;
        let plan = LogicalPlan::Values(Values {
            schema: Arc::new(schema),
            values: rows,
        });
        Ok(Relation { plan, columns })
    }

    /// `VALUES` as the union of a `SELECT` for each row.
    fn values_as_union(&mut self, rows: Vec<Vec<Expr>>, columns: &[Column]) -> Result<Relation> {
        let mut branches = Vec::new();
        for row in rows {
            let cells = columns.iter().zip(row).map(|(column, cell)| {
                Column::new(&column.name, Typed::new(cell, column.value.ty.clone()))
            });
            let one_row = LogicalPlanBuilder::empty(true).build()?;
            branches.push(self.project(one_row, cells.collect())?);
        }
        self.union_all(branches)
    }
}

/// `inner`, which is in parentheses, with the `ORDER BY`, `LIMIT` and `OFFSET` that follow it in
/// `outer` as its own. `None` if there are none, or if it has one of them too.
fn merged(outer: &ast::Query, inner: &ast::Query) -> Option<ast::Query> {
    fn either<T: Clone>(one: &Option<T>, other: &Option<T>) -> Option<Option<T>> {
        (one.is_none() || other.is_none()).then(|| one.as_ref().or(other.as_ref()).cloned())
    }
    let has_clause =
        outer.order_by.is_some() || outer.limit_clause.is_some() || outer.fetch.is_some();
    if !has_clause || !inner.pipe_operators.is_empty() {
        return None;
    }
    let bounds = |query: &ast::Query| match &query.limit_clause {
        None => Some((None, None)),
        Some(LimitClause::LimitOffset {
            limit,
            offset,
            limit_by,
        }) if limit_by.is_empty() => Some((limit.clone(), offset.clone())),
        Some(_) => None,
    };
    let (outer_limit, outer_offset) = bounds(outer)?;
    let (inner_limit, inner_offset) = bounds(inner)?;
    let limit = either(&outer_limit, &inner_limit)?;
    let fetch = either(&outer.fetch, &inner.fetch)?;
    if limit.is_some() && fetch.is_some() {
        return None;
    }
    Some(ast::Query {
        order_by: either(&outer.order_by, &inner.order_by)?,
        limit_clause: Some(LimitClause::LimitOffset {
            limit,
            offset: either(&outer_offset, &inner_offset)?,
            limit_by: Vec::new(),
        }),
        fetch,
        ..inner.clone()
    })
}

/// Whether `cell` cannot be computed while the plan is made, as DataFusion does with `VALUES`.
fn needs_a_step(cell: &Expr) -> bool {
    let found = cell.exists(|part| {
        Ok(part.is_volatile_node()
            || matches!(
                part,
                Expr::OuterReferenceColumn(..)
                    | Expr::ScalarSubquery(_)
                    | Expr::Exists(_)
                    | Expr::InSubquery(_)
                    | Expr::SetComparison(_)
            ))
    });
    found.unwrap_or(true)
}
