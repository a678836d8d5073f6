//! What `EXISTS`, `IN`, `ANY` and `ALL` mean, as joins to the outer rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, ScalarValue};
use datafusion::functions_aggregate::expr_fn::{count, max, min};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit};

use super::flat::Flat;
use super::outer::{Outer, second_reader};
use super::steps::{self, count_rows, when};
use crate::{Error, Result};

/// `EXISTS (rows)` or `value operator ANY (rows)`, or the negation of either. `IN` and `ALL` are
/// forms of `ANY`.
pub(super) struct Test {
    rows: Arc<LogicalPlan>,
    comparison: Option<Comparison>,
    is_negated: bool,
}

struct Comparison {
    /// If the subquery has several columns, this is a call of `struct` with a value for each.
    value: Expr,
    operator: Operator,
}

/// A value of the outer row, and the output of the subquery that it is compared with.
struct Pair {
    value: Expr,
    element: Expr,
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
            let pairs = self.pairs(comparison, &flat)?;
            let operator = comparison.operator;
            // A semi join without a key would compare every pair of rows.
            let suits_semi_join = !test.is_negated && !flat.conditions.is_empty();
            if has_extremes(&flat, operator) && !suits_semi_join {
                let any = self.any(flat, &pairs, operator)?;
                let condition = if test.is_negated { !any } else { any };
                return self.wrap(|rows| steps::filter(rows, vec![condition]));
            }
            let mut matches = compare(&pairs, operator);
            if test.is_negated && flat.is_keyed() && operator == Operator::Eq {
                // NULLs are dealt with apart, so that the join below has a key to hash.
                let is_unknown = self.meets_null(&mut flat, &pairs)?;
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
                let pairs = self.pairs(comparison, &flat)?;
                self.any(flat, &pairs, comparison.operator)?
            }
        };
        Ok(if test.is_negated { !result } else { result })
    }

    /// `expr`, with each subquery replaced by its value for the outer row.
    pub(super) fn replace_subqueries(&mut self, expr: Expr) -> Result<Expr> {
        let replaced = expr.transform_down(|part| {
            let value = match (Test::of(&part)?, part) {
                (Some(test), _) => {
                    // DataFusion cannot always tell that rows are sorted by so long an expression.
                    let result = self.test(test)?;
                    self.names.add_column(&mut self.plan, result)?
                }
                (None, Expr::ScalarSubquery(subquery)) => self.scalar(subquery)?,
                (None, other) => return Ok(Transformed::no(other)),
            };
            Ok(Transformed::new(value, true, TreeNodeRecursion::Jump))
        })?;
        Ok(replaced.data)
    }

    pub(super) fn flatten_unordered(&mut self, plan: &LogicalPlan) -> Result<Flat> {
        let mut flat = self.flatten(plan)?;
        flat.order.clear();
        Ok(flat)
    }

    /// What `comparison` compares, in a form that may be used more than once.
    fn pairs(&mut self, comparison: &Comparison, flat: &Flat) -> Result<Vec<Pair>> {
        let values = match (&comparison.value, flat.outputs.len()) {
            (value, 1) => std::slice::from_ref(value),
            (Expr::ScalarFunction(row), width) if row.args.len() == width => &row.args,
            _ => return Err(Error::internal("a subquery has the wrong count of columns")),
        };
        let mut pairs = Vec::new();
        for (value, element) in values.iter().zip(flat.outputs.clone()) {
            let mut value = self.replace_subqueries(value.clone())?;
            if value.is_volatile() {
                value = self.names.add_column(&mut self.plan, value)?;
            }
            pairs.push(Pair { value, element });
        }
        Ok(pairs)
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
    fn any(&mut self, mut flat: Flat, pairs: &[Pair], operator: Operator) -> Result<Expr> {
        if let ([pair], true) = (pairs, has_extremes(&flat, operator)) {
            return self.any_by_extremes(flat, pair, operator);
        }
        let matches = compare(pairs, operator);
        if flat.rows.is_none() {
            return Ok(when(all_hold(flat.conditions), matches, Some(lit(false))));
        }
        if operator == Operator::Eq && flat.is_keyed() {
            let is_unknown = self.meets_null(&mut flat, pairs)?;
            flat.filter(matches)?;
            return Ok(self.exists(flat)?.or(null_if(is_unknown)));
        }
        let found = count(when(matches.clone(), lit(true), None));
        let [found, known, rows] = self.totals(flat, [found, count(matches), count_rows()])?;
        Ok(found.gt(lit(0_i64)).or(null_if(known.lt(rows))))
    }

    /// Whether `=` gives NULL for some row of `flat`.
    fn meets_null(&mut self, flat: &mut Flat, pairs: &[Pair]) -> Result<Expr> {
        let is_unknown = compare(pairs, Operator::Eq).is_null();
        let Some(rows) = &mut flat.rows else {
            let has_row = all_hold(flat.conditions.clone());
            return Ok(when(has_row, is_unknown, Some(lit(false))));
        };
        let null_values = any_null(pairs.iter().map(|pair| &pair.value), &self.plan);
        let null_elements = any_null(pairs.iter().map(|pair| &pair.element), rows);
        if null_values.is_some() || null_elements.is_some() {
            second_reader(rows)?;
        }
        if let ([pair], true) = (pairs, null_values.is_some() || null_elements.is_some()) {
            let calls = [count(pair.element.clone()), count_rows()];
            let [known, rows] = self.totals(flat.clone(), calls)?;
            let is_null = pair
                .value
                .clone()
                .is_null()
                .and(rows.clone().gt(lit(0_i64)));
            return Ok(known.lt(rows).or(is_null));
        }
        // Rows are compared one with another, so each search is among those that have a NULL.
        let mut searches = Vec::new();
        for has_null in [null_values, null_elements].into_iter().flatten() {
            let mut candidates = flat.clone();
            candidates.filter(has_null.and(is_unknown.clone()))?;
            searches.push(self.exists(candidates)?);
        }
        Ok(disjunction(searches).unwrap_or(lit(false)))
    }

    fn any_by_extremes(&mut self, flat: Flat, pair: &Pair, operator: Operator) -> Result<Expr> {
        let [least, greatest, known] = [min, max, count].map(|call| call(pair.element.clone()));
        let calls = [least, greatest, known, count_rows()];
        let [least, greatest, known, rows] = self.totals(flat, calls)?;
        let matches = |extreme| binary_expr(pair.value.clone(), operator, extreme);
        let any = matches(least).or(matches(greatest));
        let any = any.or(null_if(known.lt(rows.clone())));
        Ok(rows.gt(lit(0_i64)).and(any))
    }

    fn totals<const N: usize>(&mut self, flat: Flat, calls: [Expr; N]) -> Result<[Expr; N]> {
        let results = self.aggregate(flat, calls.into())?.try_into();
        results.map_err(|_| Error::internal("an aggregate of a subquery was lost"))
    }
}

/// Whether all `conditions` are true. It is never NULL.
fn all_hold(conditions: Vec<Expr>) -> Expr {
    conjunction(conditions).map_or(lit(true), Expr::is_true)
}

/// NULL if `condition` is true, and false if it is false.
fn null_if(condition: Expr) -> Expr {
    condition.and(lit(ScalarValue::Boolean(None)))
}

fn compare(pairs: &[Pair], operator: Operator) -> Expr {
    let compare = |pair: &Pair| binary_expr(pair.value.clone(), operator, pair.element.clone());
    conjunction(pairs.iter().map(compare)).unwrap_or(lit(true))
}

/// Whether one of `exprs` is NULL in a row of `plan`; `None` if that cannot be.
fn any_null<'a>(exprs: impl Iterator<Item = &'a Expr>, plan: &LogicalPlan) -> Option<Expr> {
    let nullable = exprs.filter(|expr| expr.nullable(plan.schema()).unwrap_or(true));
    disjunction(nullable.cloned().map(Expr::is_null))
}

/// Whether the least and the greatest output of `flat` decide a comparison by `operator`, and are
/// quick to find.
fn has_extremes(flat: &Flat, operator: Operator) -> bool {
    use Operator::{Gt, GtEq, Lt, LtEq, NotEq};
    let (Some(rows), [element]) = (&flat.rows, &flat.outputs[..]) else {
        return false;
    };
    // `min` and `max` do not order NaN and nested NULLs as comparisons do.
    let is_ordered = element.get_type(rows.schema()).is_ok_and(|data_type| {
        !data_type.is_floating() && !data_type.is_nested() && !data_type.is_null()
    });
    matches!(operator, Lt | LtEq | Gt | GtEq | NotEq) && is_ordered && flat.is_keyed()
}
