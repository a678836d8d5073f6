//! `ORDER BY`, `DISTINCT` and `LIMIT`.

use std::sync::Arc;

use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, Limit, LogicalPlan, LogicalPlanBuilder, Sort,
    SortExpr, WindowFrame, lit,
};
use datafusion::sql::sqlparser::ast::{self, LimitClause, OrderByKind, Spanned};

use super::output::{column_named, projection, sample_of};
use super::pending::{Clauses, Pending};
use super::scope::{Column, Relation, Scope, find};
use super::set_returning::has_set;
use super::{Binder, point_at, refusal};
use crate::dialect::registry::SortItem;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::sql::normalize;
use crate::{Error, Result};

/// How a `SELECT` sorts its rows and tells them apart. Columns are given by their positions among
/// the [`Pending`] ones.
pub(super) struct Order {
    keys: Vec<(usize, ast::OrderByOptions)>,
    uniqueness: Uniqueness,
}

impl Order {
    /// The position of each key.
    pub(super) fn positions(&self) -> impl Iterator<Item = usize> {
        self.keys.iter().map(|(position, _)| *position)
    }

    /// Whether `columns` have sets that are expanded after the sort, because it needs none of them.
    pub(super) fn precedes_sets(&self, columns: &[Column]) -> bool {
        let is_set = |column: &Column| has_set(&column.value.expr);
        !self.keys.is_empty()
            && !matches!(self.uniqueness, Uniqueness::Rows)
            && columns.iter().any(is_set)
            && !self.positions().any(|key| is_set(&columns[key]))
    }
}

enum Uniqueness {
    None,
    Rows,
    /// `DISTINCT ON` this many of the first keys.
    FirstKeys(usize),
}

/// Sorts by `key`. NULL is larger than any value, unless `options` say otherwise.
fn sort_by(key: Expr, options: ast::OrderByOptions) -> SortExpr {
    let is_ascending = options.asc.unwrap_or(true);
    key.sort(is_ascending, options.nulls_first.unwrap_or(!is_ascending))
}

/// The position in the select list that `expr` stands for, if it is a plain number.
pub(super) fn output_position(expr: &ast::Expr, outputs: &[Column]) -> Result<Option<usize>> {
    let number = match expr {
        ast::Expr::Nested(inner) => return output_position(inner, outputs),
        ast::Expr::Value(literal) if let ast::Value::Number(number, _) = &literal.value => number,
        _ => return Ok(None),
    };
    match number.parse::<usize>() {
        Ok(position) if (1..=outputs.len()).contains(&position) => Ok(Some(position - 1)),
        _ => {
            let error = Error::invalid(format!("the select list has no column {number}"))
                .with_help("count its columns from 1");
            Err(point_at(error, expr.span()))
        }
    }
}

/// The one name that `expr` consists of.
pub(super) fn bare_name(expr: &ast::Expr) -> Option<String> {
    match expr {
        ast::Expr::Nested(inner) => bare_name(inner),
        ast::Expr::Identifier(name) => Some(normalize(name)),
        _ => None,
    }
}

impl Binder<'_> {
    /// Binds `ORDER BY` and `DISTINCT`, and adds to `pending` what they need computed.
    pub(super) fn order(
        &mut self,
        clauses: &Clauses,
        scope: &Scope,
        pending: &mut Pending,
    ) -> Result<Order> {
        let width = scope.outputs.len();
        let mut keys = Vec::new();
        match clauses.order_by {
            Some(OrderByKind::All(options)) => keys.extend((0..width).map(|key| (key, *options))),
            Some(OrderByKind::Expressions(items)) => {
                for item in items {
                    keys.push((self.order_column(&item.expr, scope, pending)?, item.options));
                }
            }
            None => {}
        }
        // A key that is there a second time decides nothing.
        let mut seen = std::collections::HashSet::new();
        keys.retain(|(column, _)| seen.insert(*column));
        let uniqueness = match clauses.distinct {
            None | Some(ast::Distinct::All) => Uniqueness::None,
            Some(ast::Distinct::Distinct) if pending.columns.len() > width => {
                return Err(Error::invalid(
                    "SELECT DISTINCT is sorted by a value that it does not select",
                )
                .with_help("add that value to the select list"));
            }
            Some(ast::Distinct::Distinct) => Uniqueness::Rows,
            Some(ast::Distinct::On(exprs)) => {
                let mut on = Vec::new();
                for expr in exprs {
                    on.push(self.order_column(expr, scope, pending)?);
                }
                let is_set = |column: &usize| has_set(&pending.columns[*column].value.expr);
                if keys.is_empty() && on.iter().any(is_set) {
                    return Err(refusal(
                        "DISTINCT ON a set-returning function without ORDER BY",
                        "add an ORDER BY that says which row to keep",
                    ));
                }
                Uniqueness::FirstKeys(lead_with(&on, &mut keys)?)
            }
        };
        Ok(Order { keys, uniqueness })
    }

    /// The position of what `expr` stands for. A name of the select list goes before a table's.
    fn order_column(
        &mut self,
        expr: &ast::Expr,
        scope: &Scope,
        pending: &mut Pending,
    ) -> Result<usize> {
        let value = if let Some(position) = output_position(expr, &scope.outputs)? {
            // Two calls of a volatile function are equal as expressions, but not as values.
            if scope.outputs[position].value.expr.is_volatile() {
                return Ok(position);
            }
            scope.outputs[position].value.clone()
        } else if let Some(name) = bare_name(expr)
            && let Some(output) = find(&scope.outputs, &name)?
        {
            let is_output = |column: &Column| std::ptr::eq(column, output);
            match scope.outputs.iter().position(is_output) {
                Some(position) if output.value.expr.is_volatile() => return Ok(position),
                _ => output.value.clone(),
            }
        } else {
            self.expr(expr, scope)?
        };
        Ok(pending.position_of(value))
    }

    /// Sorts `relation`, whose columns are the [`Pending`] ones, and drops its repeated rows.
    pub(super) fn apply_order(
        &mut self,
        mut relation: Relation,
        order: &Order,
    ) -> Result<Relation> {
        if let Uniqueness::Rows = order.uniqueness {
            relation = self.distinct(relation)?;
        }
        if order.keys.is_empty() {
            return Ok(relation);
        }
        let mut keys = Vec::new();
        for (position, _) in &order.keys {
            let value = relation.columns[*position].value.clone();
            keys.push(Column::new("key", self.resolver.sort_key(value)?));
        }
        if keys.iter().any(|key| key.value.expr.try_as_col().is_none()) {
            let extended = self.extend(relation.plan, keys)?;
            relation.plan = extended.plan;
            keys = extended.columns;
        }
        let sorts: Vec<SortExpr> = keys
            .into_iter()
            .zip(&order.keys)
            .map(|(key, (_, options))| sort_by(key.value.expr, *options))
            .collect();
        let (plan, sorts) = match order.uniqueness {
            Uniqueness::FirstKeys(count) => (
                self.first_of_each(relation.plan, &sorts, count)?,
                sorts[..count].to_vec(),
            ),
            _ => (relation.plan, sorts),
        };
        relation.plan = LogicalPlan::Sort(Sort {
            expr: sorts,
            input: Arc::new(plan),
            fetch: None,
        });
        Ok(relation)
    }

    /// Of the rows that are equal in the first `count` of `sorts`, the first by the others.
    fn first_of_each(
        &mut self,
        input: LogicalPlan,
        sorts: &[SortExpr],
        count: usize,
    ) -> Result<LogicalPlan> {
        let name = self.fresh_name("position");
        let (groups, order) = sorts.split_at(count);
        let position = row_number()
            .partition_by(groups.iter().map(|key| key.expr.clone()).collect())
            .order_by(order.to_vec())
            .window_frame(WindowFrame::new(Some(true)))
            .build()?;
        let numbered = LogicalPlanBuilder::new(input).window([position.alias(&name)])?;
        Ok(numbered
            .filter(column_named(&name).eq(lit(1_u64)))?
            .build()?)
    }

    /// `relation` without repeated rows. Its plan must have no columns but its own.
    pub(super) fn distinct(&mut self, relation: Relation) -> Result<Relation> {
        let mut keys = Vec::new();
        let mut samples = Vec::new();
        let columns = super::output::all_columns(&relation.plan);
        for expr in &columns {
            let column = relation.columns.iter().find(|own| own.value.expr == *expr);
            match column {
                Some(column) if self.resolver.needs_key_to_group(&column.value.ty)? => {
                    let key = self.resolver.sort_key(column.value.clone())?;
                    keys.push(key.expr.alias(self.fresh_name("key")));
                    samples.push(sample_of(expr));
                }
                _ => keys.push(expr.clone()),
            }
        }
        let input = Arc::new(relation.plan);
        let plan = if samples.is_empty() {
            LogicalPlan::Distinct(Distinct::All(input))
        } else {
            let groups = Aggregate::try_new(input, keys, samples)?;
            projection(LogicalPlan::Aggregate(groups), columns)?
        };
        Ok(Relation {
            plan,
            columns: relation.columns,
        })
    }

    /// The `ORDER BY` of an aggregate or a window, where a number is just a number.
    pub(super) fn sort_items(
        &mut self,
        items: &[ast::OrderByExpr],
        scope: &Scope,
    ) -> Result<Vec<SortItem>> {
        let mut sorts = Vec::new();
        for item in items {
            let value = self.expr(&item.expr, scope)?;
            let key = self.resolver.sort_key(value.clone())?;
            sorts.push(SortItem {
                value,
                sort: sort_by(key.expr, item.options),
            });
        }
        Ok(sorts)
    }

    /// Applies the `LIMIT`, `OFFSET` and `FETCH` of `query`.
    pub(super) fn limit(&mut self, plan: LogicalPlan, query: &ast::Query) -> Result<LogicalPlan> {
        let (mut count, offset) = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit_by, .. }) if !limit_by.is_empty() => {
                return Err(refusal(
                    "LIMIT BY",
                    "write QUALIFY row_number() OVER (...) <= n",
                ));
            }
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
            None => (None, None),
        };
        let one = ast::Expr::value(ast::Value::Number("1".to_owned(), false));
        if let Some(fetch) = &query.fetch {
            if fetch.with_ties || fetch.percent {
                return Err(refusal(
                    "FETCH with PERCENT or WITH TIES",
                    "write QUALIFY rank() OVER (ORDER BY ...) <= n",
                ));
            }
            count = Some(fetch.quantity.as_ref().unwrap_or(&one));
        }
        self.limit_to(plan, count, offset)
    }

    /// At most `count` rows of `plan`, after the first `offset`.
    pub(super) fn limit_to(
        &mut self,
        plan: LogicalPlan,
        count: Option<&ast::Expr>,
        offset: Option<&ast::Expr>,
    ) -> Result<LogicalPlan> {
        let mut rows = |expr: Option<&ast::Expr>| match expr {
            Some(expr) => self
                .row_count(expr)
                .map_err(|error| point_at(error, expr.span())),
            None => Ok(None),
        };
        let fetch = rows(count)?.map(Box::new);
        let skip = rows(offset)?.map(Box::new);
        if fetch.is_none() && skip.is_none() {
            return Ok(plan);
        }
        let input = Arc::new(plan);
        Ok(LogicalPlan::Limit(Limit { skip, fetch, input }))
    }

    /// The value of a `LIMIT` or an `OFFSET`. NULL is as if there were none.
    fn row_count(&mut self, expr: &ast::Expr) -> Result<Option<Expr>> {
        /// More rows than any query has, and few enough that sums of limits do not overflow.
        const MAX_ROWS: i64 = 1 << 48;

        let value = self.plain_expr(expr, &Scope::default(), "LIMIT")?;
        let value: Typed = self.resolver.cast(value, &Type::Int8)?;
        match value.constant_integer() {
            _ if value.is_null() => Ok(None),
            Some(..0) => Err(Error::invalid("LIMIT and OFFSET cannot be negative")),
            Some(count) => Ok(Some(lit(count.min(MAX_ROWS)))),
            None if value.expr.is_volatile() => Err(refusal(
                "a volatile LIMIT or OFFSET",
                "put it in a subquery, as in LIMIT (SELECT ...)",
            )),
            None => Ok(Some(value.expr)),
        }
    }
}

/// Makes the columns `on` the first of `keys`, and returns how many keys they are.
fn lead_with(on: &[usize], keys: &mut Vec<(usize, ast::OrderByOptions)>) -> Result<usize> {
    let mut leading = keys.iter().take_while(|(key, _)| on.contains(key)).count();
    for column in on {
        if keys[..leading].iter().any(|(key, _)| key == column) {
            continue;
        }
        if leading < keys.len() {
            return Err(
                Error::invalid("ORDER BY does not start with the values of DISTINCT ON")
                    .with_help("put them first in ORDER BY"),
            );
        }
        keys.push((*column, ast::OrderByOptions::default()));
        leading += 1;
    }
    Ok(leading)
}
