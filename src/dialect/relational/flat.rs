//! The one form that every subquery is brought into, and how such a form is grouped by outer row.

use std::sync::Arc;

use datafusion::common::{Column, JoinType, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, Sort, SortExpr, binary_expr, lit,
};

use super::outer::Outer;
use super::steps::{self, Names, as_equality, has_column, not_distinct, replace_columns, when};
use super::volatility::is_random;
use crate::Result;

/// `SELECT outputs FROM rows WHERE conditions ORDER BY order`, where `rows` does not depend on the
/// outer row. The expressions name the columns of both as plain columns. They cannot be confused,
/// because every column of `rows` has a name from [`Names`].
#[derive(Clone, Default)]
pub(super) struct Flat {
    /// `None` stands for one row without columns, which needs no join.
    pub(super) rows: Option<LogicalPlan>,
    pub(super) conditions: Vec<Expr>,
    pub(super) outputs: Vec<Expr>,
    pub(super) order: Vec<SortExpr>,
}

impl Flat {
    /// The form of a plan that does not depend on the outer row.
    pub(super) fn of(plan: LogicalPlan, names: &Names) -> Result<Self> {
        let (named, outputs) = names.assign(steps::columns(plan.schema()));
        Ok(Self {
            rows: Some(steps::project(plan, named)?),
            outputs,
            ..Self::default()
        })
    }

    pub(super) fn rows_mut(&mut self) -> &mut LogicalPlan {
        self.rows.get_or_insert_with(steps::one_row)
    }

    pub(super) fn take_rows(&mut self) -> LogicalPlan {
        self.rows.take().unwrap_or_else(steps::one_row)
    }

    fn owns(&self, column: &Column) -> bool {
        let rows = self.rows.as_ref();
        rows.is_some_and(|rows| has_column(rows.schema(), column))
    }

    /// Whether `expr` needs nothing of the outer row.
    pub(super) fn is_local(&self, expr: &Expr) -> bool {
        expr.column_refs().iter().all(|column| self.owns(column))
    }

    /// Whether `expr` needs nothing but the outer row.
    pub(super) fn is_outer(&self, expr: &Expr) -> bool {
        !expr.column_refs().iter().any(|column| self.owns(column))
    }

    /// Adds to `found` the outer columns that `exprs` and the conditions use, in a fixed order.
    pub(super) fn collect_outer_columns(&self, exprs: &[Expr], found: &mut Vec<Column>) {
        for expr in self.conditions.iter().chain(exprs) {
            for column in steps::columns_in(expr) {
                if !self.owns(&column) && !found.contains(&column) {
                    found.push(column);
                }
            }
        }
    }

    /// Keeps the rows for which `predicate` is true.
    pub(super) fn filter(&mut self, predicate: Expr) -> Result<()> {
        let mut local = Vec::new();
        for condition in split_conjunction_owned(predicate) {
            match self.rows.is_some() && self.is_local(&condition) {
                true => local.push(condition),
                false => self.conditions.push(condition),
            }
        }
        if let Some(rows) = self.rows.take() {
            self.rows = Some(steps::filter(rows, local)?);
        }
        Ok(())
    }

    /// Whether the conditions only equate values of the rows with values of the outer row, or are
    /// about the outer row alone.
    pub(super) fn is_keyed(&self) -> bool {
        let is_key = |condition: &Expr| self.as_key(condition).is_some();
        let mut conditions = self.conditions.iter();
        conditions.all(|condition| self.is_outer(condition) || is_key(condition))
    }

    /// The local side and the outer side of an equality.
    fn as_key<'e>(&self, condition: &'e Expr) -> Option<(&'e Expr, &'e Expr)> {
        let equality = as_equality(condition).filter(|_| !self.is_outer(condition))?;
        let left = equality.left.as_ref();
        let right = equality.right.as_ref();
        let mut orders = [(left, right), (right, left)].into_iter();
        orders.find(|(local, outer)| self.is_local(local) && self.is_outer(outer))
    }

    /// Keeps one row at most, if which one makes no difference to whether the conditions hold.
    pub(super) fn keep_any_row(&mut self) {
        if self.conditions.iter().all(|own| self.is_outer(own)) {
            self.rows = self.rows.take().map(|rows| steps::limit(rows, 1));
        }
    }
}

impl Outer<'_> {
    /// Repeats the rows of `flat` for each distinct value of the outer `columns`, which must
    /// include those of its conditions. `exprs` are rewritten to use the copies of those columns,
    /// which are returned, and the conditions become that each copy has the outer row's value.
    pub(super) fn bind(
        &mut self,
        flat: &mut Flat,
        columns: &[Column],
        exprs: &mut [Expr],
    ) -> Result<Vec<Expr>> {
        let mut copies = Vec::new();
        let mut rows = flat.rows.take();
        let mut pending = std::mem::take(&mut flat.conditions);
        if !columns.is_empty() {
            let domain = self.domain(columns)?;
            copies = steps::columns(domain.schema());
            let copy = |column: &Column| {
                let index = columns.iter().position(|own| own == column)?;
                copies.get(index).cloned()
            };
            for expr in pending.iter_mut().chain(exprs) {
                *expr = replace_columns(std::mem::take(expr), copy)?;
            }
            rows = Some(match rows {
                Some(rows) => steps::join(domain, rows, JoinType::Inner, Vec::new())?,
                None => domain,
            });
        }
        flat.rows = Some(steps::filter(rows.unwrap_or_else(steps::one_row), pending)?);
        flat.conditions = same_values(&copies, columns);
        Ok(copies)
    }

    /// Makes `exprs` computable from the rows of `flat` alone. A random one gets rows of its own
    /// for each outer row.
    pub(super) fn localize(&mut self, flat: &mut Flat, exprs: &mut [Expr]) -> Result<()> {
        if exprs
            .iter()
            .all(|own| flat.is_local(own) && !is_random(own))
        {
            return Ok(());
        }
        self.bind_as_needed(flat, exprs)
    }

    fn bind_as_needed(&mut self, flat: &mut Flat, exprs: &mut [Expr]) -> Result<()> {
        let mut columns = Vec::new();
        flat.collect_outer_columns(exprs, &mut columns);
        if exprs.iter().any(is_random) {
            flat.collect_outer_columns(&[self.row_id()?], &mut columns);
        }
        self.bind(flat, &columns, exprs)?;
        Ok(())
    }

    /// Like [`Self::localize`], and returns columns that group the rows of `flat` so that an outer
    /// row matches one whole group, or nothing. The conditions then use no other local columns.
    pub(super) fn partition(&mut self, flat: &mut Flat, exprs: &mut [Expr]) -> Result<Vec<Expr>> {
        match flat.is_keyed() {
            true => self.localize(flat, exprs)?,
            false => self.bind_as_needed(flat, exprs)?,
        }
        let mut keys = Vec::new();
        for condition in std::mem::take(&mut flat.conditions) {
            let (Some((local, outer)), Some(equality)) =
                (flat.as_key(&condition), as_equality(&condition))
            else {
                flat.conditions.push(condition);
                continue;
            };
            // A new name, because the same rows may be grouped and joined more than once.
            let key = self.names.add_column(flat.rows_mut(), local.clone())?;
            let condition = binary_expr(outer.clone(), equality.op, key.clone());
            flat.conditions.push(condition);
            keys.push(key);
        }
        Ok(keys)
    }

    /// [`Self::partition`], which also makes the order of `flat` local.
    pub(super) fn partition_in_order(
        &mut self,
        flat: &mut Flat,
        exprs: &mut Vec<Expr>,
    ) -> Result<Vec<Expr>> {
        let count = exprs.len();
        exprs.extend(flat.order.iter().map(|key| key.expr.clone()));
        let keys = self.partition(flat, exprs)?;
        for (index, expr) in exprs.split_off(count).into_iter().enumerate() {
            flat.order[index].expr = self.names.add_column(flat.rows_mut(), expr)?;
        }
        Ok(keys)
    }

    /// Groups the rows that `flat` has for each outer row. The outputs are `groups`, then `calls`.
    /// No rows give no group, even if `groups` is empty.
    pub(super) fn group(
        &mut self,
        mut flat: Flat,
        groups: Vec<Expr>,
        calls: Vec<Expr>,
    ) -> Result<Flat> {
        let count = groups.len();
        let mut exprs = [groups, calls].concat();
        let mut keys = self.partition_in_order(&mut flat, &mut exprs)?;
        let (calls, results) = self.names.assign(exprs.split_off(count));
        let mut rows = flat.take_rows();
        let mut outputs = Vec::new();
        for group in exprs {
            let key = self.names.add_column(&mut rows, group)?;
            keys.push(key.clone());
            outputs.push(key);
        }
        outputs.extend(results);
        if !flat.order.is_empty() && !calls.is_empty() {
            rows = LogicalPlan::Sort(Sort {
                expr: flat.order,
                input: Arc::new(rows),
                fetch: None,
            });
        }
        let rows = match keys.is_empty() && calls.is_empty() {
            true => steps::limit(rows, 1),
            false => LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(rows), keys, calls)?),
        };
        Ok(Flat {
            rows: Some(rows),
            conditions: flat.conditions,
            outputs,
            order: Vec::new(),
        })
    }

    /// Gives each outer row the results of the aggregate `calls` over its rows of `flat`.
    pub(super) fn aggregate(&mut self, flat: Flat, calls: Vec<Expr>) -> Result<Vec<Expr>> {
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let mut grouped = self.group(flat, Vec::new(), calls.clone())?;
        let is_one_row = grouped.conditions.iter().all(|own| grouped.is_outer(own));
        let rows = grouped.take_rows();
        let mut results = Vec::new();
        for (call, result) in calls.into_iter().zip(grouped.outputs) {
            let empty = result_for_no_rows(call, &result, &rows)?;
            results.push(match empty.is_null() {
                true => result,
                false => when(result.clone().is_not_null(), result, Some(lit(empty))),
            });
        }
        // A join holds its left side in memory.
        self.wrap(|outer| match is_one_row {
            true => steps::join(rows, outer, JoinType::Right, grouped.conditions),
            false => steps::join(outer, rows, JoinType::Left, grouped.conditions),
        })?;
        Ok(results)
    }
}

/// The conditions that each of `copies` has the value of its outer column.
pub(super) fn same_values(copies: &[Expr], columns: &[Column]) -> Vec<Expr> {
    let same =
        |(copy, column): (&Expr, &Column)| not_distinct(Expr::Column(column.clone()), copy.clone());
    copies.iter().zip(columns).map(same).collect()
}

/// What the aggregate `call`, which is the column `result` of `rows`, gives for an empty input.
fn result_for_no_rows(call: Expr, result: &Expr, rows: &LogicalPlan) -> Result<ScalarValue> {
    let data_type = result.get_type(rows.schema())?;
    Ok(match call.unalias() {
        Expr::AggregateFunction(call) => match call.func.name() {
            "count" | "regr_count" | "approx_distinct" => ScalarValue::new_zero(&data_type)?,
            _ => call.func.default_value(&data_type)?,
        },
        _ => ScalarValue::try_from(&data_type)?,
    })
}
