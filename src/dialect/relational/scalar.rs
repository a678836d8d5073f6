//! What a subquery that is used as a value means.

use std::sync::Arc;

use datafusion::functions_aggregate::expr_fn::{array_agg, first_value};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Subquery, lit};

use super::outer::{Outer, outer_references};
use super::single_row::{is_single_row, single_value};
use super::steps::{self, count_rows, when};
use crate::{Error, Result};

impl Outer<'_> {
    /// The value of a scalar subquery for each outer row.
    pub(super) fn scalar(&mut self, subquery: Subquery) -> Result<Expr> {
        if outer_references(&subquery.subquery)?.is_empty() {
            return self.uncorrelated_scalar(subquery);
        }
        let mut flat = self.flatten_unordered(&subquery.subquery)?;
        let value = only(&flat.outputs)?;
        if flat.rows.is_none() {
            return Ok(match conjunction(flat.conditions) {
                Some(condition) => when(condition, value, None),
                None => value,
            });
        }
        // The value is computed after the join, so it cannot fail for a row that nobody asked for.
        let mut columns = steps::columns_in(&value);
        columns.retain(|column| flat.is_local(&Expr::Column(column.clone())));
        let first = |column| first_value(Expr::Column(column), Vec::new());
        let mut calls: Vec<_> = columns.iter().cloned().map(first).collect();
        calls.push(count_rows());
        flat.outputs.clear();
        let mut results = self.aggregate(flat, calls)?;
        let rows = results.pop().unwrap_or_default();
        let value = steps::replace_columns(value, |column| {
            let index = columns.iter().position(|own| own == column)?;
            results.get(index).cloned()
        })?;
        Ok(when(is_single_row(rows), value, None))
    }

    /// DataFusion computes such a subquery before anything else, so it must not fail for having
    /// several rows: perhaps no outer row needs it. It also takes the result for never NULL if the
    /// subquery's column is, although there may be no row.
    fn uncorrelated_scalar(&self, subquery: Subquery) -> Result<Expr> {
        let rows = subquery.subquery.as_ref().clone();
        let value = only(&steps::columns(rows.schema()))?;
        if is_total(&rows) || (has_one_row_at_most(&rows) && value.nullable(rows.schema())?) {
            return Ok(Expr::ScalarSubquery(subquery));
        }
        let calls = vec![array_agg(value).alias(self.names.fresh())];
        let values = Aggregate::try_new(Arc::new(steps::limit(rows, 2)), Vec::new(), calls)?;
        let subquery = subquery.with_plan(Arc::new(LogicalPlan::Aggregate(values)));
        Ok(single_value(Expr::ScalarSubquery(subquery)))
    }
}

fn only(columns: &[Expr]) -> Result<Expr> {
    match columns {
        [column] => Ok(column.clone()),
        _ => Err(Error::internal(
            "a scalar subquery does not have one column",
        )),
    }
}

/// Whether `plan` has exactly one row, as an aggregate without `GROUP BY` does.
fn is_total(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        LogicalPlan::Projection(projection) => is_total(&projection.input),
        LogicalPlan::SubqueryAlias(alias) => is_total(&alias.input),
        _ => false,
    }
}

fn has_one_row_at_most(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Limit(limit) => limit.fetch.as_deref() == Some(&lit(1_i64)),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            plan.inputs().into_iter().all(has_one_row_at_most)
        }
        _ => is_total(plan),
    }
}
