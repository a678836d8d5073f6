//! What `EXISTS`, `IN`, `ANY`, `ALL` and a scalar subquery mean, as joins to the outer rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, ScalarValue};
use datafusion::functions_aggregate::expr_fn::{array_agg, count, first_value, max, min};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, Operator, Subquery, binary_expr, lit,
};

use super::flat::Flat;
use super::outer::{Outer, outer_references, second_reader};
use super::single_row::{is_single_row, single_value};
use super::steps::{self, when};
use crate::{Error, Result};

/// `EXISTS (rows)` or `value operator ANY (rows)`, or the negation of either. `IN` and `ALL` are
/// forms of `ANY`.
pub(super) struct Test {
    rows: Arc<LogicalPlan>,
    comparison: Option<Comparison>,
    is_negated: bool,
}

struct Comparison {
    value: Expr,
    operator: Operator,
}

impl Test {
    /// The test that `expr` is, if it is one.
    pub(super) fn of(expr: &Expr) -> Result<Option<Self>> {
        let any = |value: &Expr, operator| {
            let value = value.clone();
            Some(Comparison { value, operator })
        };
        let (subquery, comparison, is_negated) = match expr {
            Expr::Not(inner) => {
                return Ok(Self::of(inner)?.map(|test| Self {
                    is_negated: !test.is_negated,
                    ..test
                }));
            }
            Expr::Exists(exists) => (&exists.subquery, None, exists.negated),
            Expr::InSubquery(test) => (&test.subquery, any(&test.expr, Operator::Eq), test.negated),
            Expr::SetComparison(test) => match test.quantifier {
                SetQuantifier::Any => (&test.subquery, any(&test.expr, test.op), false),
                SetQuantifier::All => {
                    let opposite = test.op.negate().ok_or_else(|| {
                        Error::invalid(format!("`{} ALL` is not supported on a subquery", test.op))
                            .with_help("use NOT EXISTS")
                    })?;
                    (&test.subquery, any(&test.expr, opposite), true)
                }
            },
            _ => return Ok(None),
        };
        Ok(Some(Self {
            rows: Arc::clone(&subquery.subquery),
            comparison,
            is_negated,
        }))
    }
}

impl Outer<'_> {
    /// Keeps the outer rows for which `test` is true, by a semi join or an anti join.
    pub(super) fn keep(&mut self, test: Test) -> Result<()> {
        let mut flat = self.flatten_unordered(&test.rows)?;
        if let Some(comparison) = &test.comparison {
            let value = self.compared_value(comparison)?;
            let operator = comparison.operator;
            let element = first_output(&flat)?;
            if self.has_extremes(&flat, operator) && (test.is_negated || flat.conditions.is_empty())
            {
                let any = self.any_by_extremes(flat, value, operator)?;
                let condition = if test.is_negated { !any } else { any };
                return self.wrap(|rows| steps::filter(rows, vec![condition]));
            }
            let mut matches = binary_expr(value.clone(), operator, element);
            if test.is_negated && flat.is_keyed() && operator == Operator::Eq {
                // NULLs are dealt with apart, so that the join below has a key to hash.
                let is_unknown = self.meets_null(&mut flat, &value)?;
                self.wrap(|rows| steps::filter(rows, vec![!is_unknown]))?;
            } else if test.is_negated {
                matches = matches.is_not_false();
            }
            flat.filter(matches)?;
        }
        flat.keep_any_row();
        let conditions = flat.conditions;
        self.wrap(|outer| match (flat.rows, test.is_negated) {
            (Some(rows), false) => steps::join(outer, rows, JoinType::LeftSemi, conditions),
            (Some(rows), true) => steps::join(outer, rows, JoinType::LeftAnti, conditions),
            (None, false) => steps::filter(outer, conditions),
            (None, true) => steps::filter(outer, vec![!all_hold(conditions)]),
        })
    }

    /// The value of `test` for each outer row.
    fn test(&mut self, test: Test) -> Result<Expr> {
        let flat = self.flatten_unordered(&test.rows)?;
        let result = match &test.comparison {
            None => self.exists(flat)?,
            Some(comparison) => {
                let value = self.compared_value(comparison)?;
                self.any(flat, value, comparison.operator)?
            }
        };
        Ok(if test.is_negated { !result } else { result })
    }

    /// The value of a scalar subquery for each outer row.
    fn scalar(&mut self, subquery: Subquery) -> Result<Expr> {
        if outer_references(&subquery.subquery)?.is_empty() {
            return self.uncorrelated_scalar(subquery);
        }
        let mut flat = self.flatten_unordered(&subquery.subquery)?;
        let value = first_output(&flat)?;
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
        let Some(value) = steps::columns(rows.schema()).into_iter().next() else {
            return Err(no_column());
        };
        if is_total(&rows) || (has_one_row_at_most(&rows) && value.nullable(rows.schema())?) {
            return Ok(Expr::ScalarSubquery(subquery));
        }
        let calls = vec![array_agg(value).alias(self.names.fresh())];
        let values = Aggregate::try_new(Arc::new(steps::limit(rows, 2)), Vec::new(), calls)?;
        let subquery = subquery.with_plan(Arc::new(LogicalPlan::Aggregate(values)));
        Ok(single_value(Expr::ScalarSubquery(subquery)))
    }

    /// `expr`, with each subquery replaced by its value for the outer row.
    pub(super) fn replace_subqueries(&mut self, expr: Expr) -> Result<Expr> {
        let replaced = expr.transform_down(|part| {
            let value = match (Test::of(&part)?, part) {
                (Some(test), _) => self.test(test)?,
                (None, Expr::ScalarSubquery(subquery)) => self.scalar(subquery)?,
                (None, other) => return Ok(Transformed::no(other)),
            };
            Ok(Transformed::new(value, true, TreeNodeRecursion::Jump))
        })?;
        Ok(replaced.data)
    }

    fn flatten_unordered(&mut self, plan: &LogicalPlan) -> Result<Flat> {
        let mut flat = self.flatten(plan)?;
        flat.order.clear();
        Ok(flat)
    }

    /// The left side of a comparison, in a form that may be used more than once.
    fn compared_value(&mut self, comparison: &Comparison) -> Result<Expr> {
        let value = self.replace_subqueries(comparison.value.clone())?;
        match value.is_volatile() {
            true => self.names.add_column(&mut self.plan, value),
            false => Ok(value),
        }
    }

    fn exists(&mut self, mut flat: Flat) -> Result<Expr> {
        if flat.rows.is_none() {
            return Ok(all_hold(flat.conditions));
        }
        flat.keep_any_row();
        let [rows] = self.totals(flat, [count_rows()])?;
        Ok(rows.gt(lit(0_i64)).is_true())
    }

    /// `value operator ANY (flat)`: true if a comparison is, else NULL if one is, else false.
    fn any(&mut self, mut flat: Flat, value: Expr, operator: Operator) -> Result<Expr> {
        if self.has_extremes(&flat, operator) {
            return self.any_by_extremes(flat, value, operator);
        }
        let matches = binary_expr(value.clone(), operator, first_output(&flat)?);
        if flat.rows.is_none() {
            return Ok(when(all_hold(flat.conditions), matches, Some(lit(false))));
        }
        if operator == Operator::Eq && flat.is_keyed() {
            let is_unknown = self.meets_null(&mut flat, &value)?;
            flat.filter(matches)?;
            return Ok(self.exists(flat)?.or(null_if(is_unknown)));
        }
        let found = count(when(matches.clone(), lit(true), None));
        let [found, known, rows] = self.totals(flat, [found, count(matches), count_rows()])?;
        Ok(found.gt(lit(0_i64)).or(null_if(known.lt(rows))))
    }

    /// Whether comparing `value` with some row of `flat` gives NULL.
    fn meets_null(&mut self, flat: &mut Flat, value: &Expr) -> Result<Expr> {
        let element = first_output(flat)?;
        let Some(rows) = &mut flat.rows else {
            let is_null = value.clone().is_null().or(element.is_null());
            return Ok(when(
                all_hold(flat.conditions.clone()),
                is_null,
                Some(lit(false)),
            ));
        };
        if !element.nullable(rows.schema()).unwrap_or(true)
            && !value.nullable(self.plan.schema())?
        {
            return Ok(lit(false));
        }
        second_reader(rows)?;
        let [known, rows] = self.totals(flat.clone(), [count(element), count_rows()])?;
        let is_null = value.clone().is_null().and(rows.clone().gt(lit(0_i64)));
        Ok(known.lt(rows).or(is_null))
    }

    /// Whether the least and the greatest output of `flat` decide a comparison by `operator`, and
    /// are quick to find.
    fn has_extremes(&self, flat: &Flat, operator: Operator) -> bool {
        use Operator::{Gt, GtEq, Lt, LtEq, NotEq};
        let (Some(rows), Some(element)) = (&flat.rows, flat.outputs.first()) else {
            return false;
        };
        // `min` and `max` do not order NaN and nested NULLs as comparisons do.
        let is_ordered = element.get_type(rows.schema()).is_ok_and(|data_type| {
            !data_type.is_floating() && !data_type.is_nested() && !data_type.is_null()
        });
        matches!(operator, Lt | LtEq | Gt | GtEq | NotEq) && is_ordered && flat.is_keyed()
    }

    fn any_by_extremes(&mut self, flat: Flat, value: Expr, operator: Operator) -> Result<Expr> {
        let element = first_output(&flat)?;
        let calls = [
            min(element.clone()),
            max(element.clone()),
            count(element),
            count_rows(),
        ];
        let [least, greatest, known, rows] = self.totals(flat, calls)?;
        let matches = |extreme| binary_expr(value.clone(), operator, extreme);
        let any = matches(least).or(matches(greatest));
        let any = any.or(null_if(known.lt(rows.clone())));
        Ok(rows.gt(lit(0_i64)).and(any))
    }

    fn totals<const N: usize>(&mut self, flat: Flat, calls: [Expr; N]) -> Result<[Expr; N]> {
        let results = self.aggregate(flat, calls.into())?.try_into();
        results.map_err(|_| Error::internal("an aggregate of a subquery was lost"))
    }
}

fn count_rows() -> Expr {
    count(lit(1_i64))
}

/// Whether all `conditions` are true. It is never NULL.
fn all_hold(conditions: Vec<Expr>) -> Expr {
    conjunction(conditions).map_or(lit(true), Expr::is_true)
}

/// NULL if `condition` is true, and false if it is false.
fn null_if(condition: Expr) -> Expr {
    condition.and(lit(ScalarValue::Boolean(None)))
}

fn first_output(flat: &Flat) -> Result<Expr> {
    flat.outputs.first().cloned().ok_or_else(no_column)
}

fn no_column() -> Error {
    Error::invalid("this subquery has no column").with_help("select exactly one")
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
