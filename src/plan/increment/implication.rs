//! Proving that all the rows of a query meet a condition. What cannot be proved counts as false.

use std::cmp::Ordering;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};

use super::shape::Shape;
use super::value::replaced;
use crate::Result;

/// Whether each of `rows` passes the filter whose shape is `filter`. That one selects all the columns
/// of a table whose columns stand for those of `rows`.
pub(in crate::plan) fn lies_within(
    session: &dyn Session,
    rows: &Shape,
    filter: &Shape,
) -> Result<bool> {
    let pairs = filter.columns.iter().zip(&rows.columns);
    let columns: Vec<(Expr, Expr)> = pairs
        .map(|(name, value)| (name.lineage.clone(), value.lineage.clone()))
        .collect();
    let Some(goal) = conjunction(filter.facts.clone()) else {
        return Ok(false);
    };
    let prover = Prover { session };
    let goal = prover.normalized(replaced(goal, &columns)?)?;
    let fact = prover.normalized(conjunction(rows.facts.clone()).unwrap_or(lit(true)))?;
    Ok(prover.implies(&fact, &goal))
}

struct Prover<'a> {
    session: &'a dyn Session,
}

impl Prover<'_> {
    fn implies(&self, fact: &Expr, goal: &Expr) -> bool {
        if fact == goal || *goal == lit(true) {
            return true;
        }
        if let Some(goals) = operands(goal, Operator::And) {
            return goals.iter().all(|goal| self.implies(fact, goal));
        }
        if let Some(facts) = operands(fact, Operator::Or) {
            return facts.iter().all(|fact| self.implies(fact, goal));
        }
        let mut facts = operands(fact, Operator::And).into_iter().flatten();
        let mut goals = operands(goal, Operator::Or).into_iter().flatten();
        facts.any(|fact| self.implies(fact, goal))
            || goals.any(|goal| self.implies(fact, goal))
            || self.bound_implies(fact, goal)
    }

    /// Whether `fact` compares a value with a constant in such a way that `goal` must hold.
    fn bound_implies(&self, fact: &Expr, goal: &Expr) -> bool {
        let Some(fact) = Bound::of(fact) else {
            return false;
        };
        if fact.operator != Operator::Eq {
            return Bound::of(goal).is_some_and(|goal| fact.is_within(&goal));
        }
        let constant = [(fact.value.clone(), lit(fact.limit.clone()))];
        let goal = replaced(goal.clone(), &constant).ok();
        goal.and_then(|goal| self.normalized(goal).ok()) == Some(lit(true))
    }

    /// `expr` with its constant parts computed, and with `BETWEEN` and `IN` written out.
    fn normalized(&self, expr: Expr) -> Result<Expr> {
        let normal = expr.transform_up(|part| {
            if let Some(constant) = self.constant(&part) {
                return Ok(Transformed::yes(lit(constant)));
            }
            Ok(Transformed::yes(match part {
                Expr::Between(range) if !range.negated => {
                    let value = *range.expr;
                    value
                        .clone()
                        .gt_eq(*range.low)
                        .and(value.lt_eq(*range.high))
                }
                Expr::InList(list) if !list.negated && list.list.len() <= MAX_LIST_ITEMS => {
                    let value = *list.expr;
                    let tests = list.list.into_iter().map(|item| value.clone().eq(item));
                    disjunction(tests).unwrap_or(lit(false))
                }
                other => other,
            }))
        })?;
        Ok(normal.data)
    }

    fn constant(&self, expr: &Expr) -> Option<ScalarValue> {
        if expr.any_column_refs() || expr.is_volatile() {
            return None;
        }
        let options = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Schema::empty().into(), Vec::new(), &options);
        let expr = self
            .session
            .create_physical_expr(expr.clone(), &DFSchema::empty());
        let values = expr.ok()?.evaluate(&row.ok()?).ok()?.into_array(1).ok()?;
        ScalarValue::try_from_array(&values, 0).ok()
    }
}

/// A longer list after `IN` implies only the very same list.
const MAX_LIST_ITEMS: usize = 64;

fn operands(expr: &Expr, operator: Operator) -> Option<[&Expr; 2]> {
    match expr {
        Expr::BinaryExpr(binary) if binary.op == operator => Some([&binary.left, &binary.right]),
        _ => None,
    }
}

/// The condition `value operator limit`.
struct Bound<'a> {
    value: &'a Expr,
    operator: Operator,
    limit: &'a ScalarValue,
}

impl<'a> Bound<'a> {
    fn of(condition: &'a Expr) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
            return None;
        };
        let (value, operator, limit) = match (&**left, &**right) {
            (value, Expr::Literal(limit, _)) => (value, *op, limit),
            (Expr::Literal(limit, _), value) => (value, op.swap()?, limit),
            _ => return None,
        };
        (!limit.is_null()).then_some(Self {
            value,
            operator,
            limit,
        })
    }

    /// Whether all values that meet this inequality meet `other` too.
    fn is_within(&self, other: &Self) -> bool {
        use Operator::{Gt, GtEq, Lt, LtEq};
        let order = self.limit.partial_cmp(other.limit);
        let Some(order) = order.filter(|_| self.value == other.value) else {
            return false;
        };
        match (self.operator, other.operator) {
            (Gt, Gt | GtEq) | (GtEq, GtEq) => order != Ordering::Less,
            (GtEq, Gt) => order == Ordering::Greater,
            (Lt, Lt | LtEq) | (LtEq, LtEq) => order != Ordering::Greater,
            (LtEq, Lt) => order == Ordering::Less,
            _ => false,
        }
    }
}
