//! DataFusion's pipe operators, as in `FROM t |> WHERE a > 1 |> SELECT a`.

use datafusion::sql::sqlparser::ast::{self, PipeOperator, SelectItem, SetExpr, SetOperator};

use super::pending::Clauses;
use super::scope::{Relation, Source};
use super::{Binder, refusal};
use crate::Result;

impl Binder<'_> {
    /// The body of `query`, and then each of its pipe operators.
    pub(super) fn pipe(&mut self, query: &ast::Query) -> Result<Relation> {
        let mut source = match &*query.body {
            // The tables keep their names for the steps that follow.
            SetExpr::Select(select) if only_reads(select, query) => self.filtered_source(select)?,
            _ => unnamed(self.ordered_body(query)?)?,
        };
        for step in &query.pipe_operators {
            source = self.pipe_step(source, step)?;
        }
        self.select_from(source, &Clauses::default())
    }

    fn pipe_step(&mut self, mut source: Source, step: &PipeOperator) -> Result<Source> {
        let select = |binder: &mut Self, source, items: &[SelectItem], group_by| {
            let clauses = Clauses {
                items: Some(items),
                group_by,
                ..Clauses::default()
            };
            unnamed(binder.select_from(source, &clauses)?)
        };
        let (operator, quantifier, queries) = match step {
            PipeOperator::Where { expr } => return self.filter_source(source, expr),
            PipeOperator::Join(join) => return self.join(source, join),
            PipeOperator::Limit { expr, offset } => {
                source.plan = self.limit_to(source.plan, Some(expr), offset.as_ref())?;
                return Ok(source);
            }
            PipeOperator::OrderBy { exprs } => {
                let order_by = ast::OrderByKind::Expressions(exprs.clone());
                let clauses = Clauses {
                    order_by: Some(&order_by),
                    ..Clauses::default()
                };
                return unnamed(self.select_from(source, &clauses)?);
            }
            PipeOperator::Select { exprs } => return select(self, source, exprs, None),
            PipeOperator::Extend { exprs } => {
                let all = [SelectItem::Wildcard(Default::default())];
                return select(self, source, &[&all, &exprs[..]].concat(), None);
            }
            PipeOperator::Aggregate {
                full_table_exprs,
                group_by_expr,
            } => {
                let items: Vec<_> = group_by_expr
                    .iter()
                    .chain(full_table_exprs)
                    .map(item)
                    .collect();
                let keys = group_by_expr.iter().map(|key| key.expr.expr.clone());
                let group_by = ast::GroupByExpr::Expressions(keys.collect(), Vec::new());
                return select(self, source, &items, Some(&group_by));
            }
            PipeOperator::As { alias } => {
                let relation = self.select_from(source, &Clauses::default())?;
                return relation.into_source(None, vec![crate::sql::normalize(alias)]);
            }
            PipeOperator::Union {
                set_quantifier,
                queries,
            } => (SetOperator::Union, set_quantifier, queries),
            PipeOperator::Intersect {
                set_quantifier,
                queries,
            } => (SetOperator::Intersect, set_quantifier, queries),
            PipeOperator::Except {
                set_quantifier,
                queries,
            } => (SetOperator::Except, set_quantifier, queries),
            _ => return Err(refusal("this pipe operator", "write |> SELECT")),
        };
        let mut left = self.select_from(source, &Clauses::default())?;
        for query in queries {
            let right = self.query(query)?;
            left = self.set_operation(left, operator, *quantifier, right)?;
        }
        unnamed(left)
    }
}

fn unnamed(relation: Relation) -> Result<Source> {
    relation.into_source(None, Vec::new())
}

fn item(written: &ast::ExprWithAliasAndOrderBy) -> SelectItem {
    let expr = written.expr.expr.clone();
    match written.expr.alias.clone() {
        Some(alias) => SelectItem::ExprWithAlias { expr, alias },
        None => SelectItem::UnnamedExpr(expr),
    }
}

/// Whether `select`, the body of `query`, is just `FROM ... [WHERE ...]`.
fn only_reads(select: &ast::Select, query: &ast::Query) -> bool {
    let has_no_groups =
        matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty());
    let is_all = |item: &ast::SelectItem| *item == ast::SelectItem::Wildcard(Default::default());
    matches!(&select.projection[..], [item] if is_all(item))
        && select.distinct.is_none()
        && has_no_groups
        && select.having.is_none()
        && select.qualify.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
}
