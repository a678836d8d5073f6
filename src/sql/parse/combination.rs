//! What the `SET` and `WHERE` of an `UPDATE` or an `ON CONFLICT` do with the row that is there,
//! and so whether the order of two writes to one key matters.
//!
//! Only a few forms are recognised. For any other, the order is taken to matter.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, FunctionArgExpr, Value};

use super::assignments::Assignment;
use super::columns::{Column, columns_in};
use crate::checkpoint::DeliveryOrder;
use crate::sql::expr::{any_part, arguments, is_call_of, operands, unnested};

/// Functions that return one of their arguments, or NULL, and compute nothing.
const PICKING_FUNCTIONS: [&str; 4] = ["greatest", "least", "coalesce", "nullif"];

/// How a write combines a new row with the old one of its key.
pub(super) struct Combination<'a> {
    pub(super) assignments: &'a [Assignment<'a>],
    /// What must all hold for the old row to be changed, besides the equality of the keys.
    pub(super) conditions: &'a [&'a Expr],
    /// Whether a column is surely one of the new row's.
    pub(super) is_new: &'a dyn Fn(&Column) -> bool,
}

impl Combination<'_> {
    /// The orders in which writes to one key may arrive, and still leave the same row.
    pub(super) fn delivery_order(&self) -> DeliveryOrder {
        let replaces = self
            .assignments
            .iter()
            .all(|set| self.is_new_value(set.value));
        let accumulates = self.assignments.iter().all(|set| self.accumulates(set));
        let always_applies = self
            .conditions
            .iter()
            .all(|test| self.only_skips_equal_rows(test));
        match self.conditions {
            _ if replaces && always_applies => DeliveryOrder::LatestWins,
            [only] if replaces && self.takes_newer_version(only) => DeliveryOrder::Any,
            [] if accumulates => DeliveryOrder::Any,
            _ => DeliveryOrder::AsStored,
        }
    }

    /// Whether writing one row twice could give another result than writing it once, as with a sum.
    pub(super) fn counts_repeats(&self) -> bool {
        self.assignments
            .iter()
            .any(|set| self.computes_with_old_value(set))
    }

    /// Whether the write asks for each run's own part of a total, and not for all of it: it adds the
    /// part to what is there, or says `WHERE true`.
    pub(super) fn takes_parts(&self) -> bool {
        let is_true = |test: &&Expr| matches!(unnested(test), Expr::Value(literal) if literal.value == Value::Boolean(true));
        let accumulates =
            self.conditions.is_empty() && self.assignments.iter().all(|set| self.accumulates(set));
        // A count of the writes, as in `version = t.version + 1`, takes nothing from the query.
        let combines = |set: &Assignment| {
            self.computes_with_old_value(set) && columns_in(set.value).iter().any(self.is_new)
        };
        accumulates || self.assignments.iter().any(combines) || self.conditions.iter().any(is_true)
    }

    /// Whether a condition may turn a new row away for its own values, so that an earlier row of its
    /// key stays.
    pub(super) fn selects_new_rows(&self) -> bool {
        self.conditions.iter().any(|test| {
            let columns = columns_in(test);
            !columns.is_empty() && columns.iter().all(self.is_new)
        })
    }

    /// Whether a condition may turn a newer row away. The table then does not show how new the
    /// latest row of its key is. Comparing versions, or all the values, turns none away.
    pub(super) fn may_skip_newer_rows(&self) -> bool {
        use BinaryOperator::{Gt, GtEq, Lt, LtEq};
        let compares_versions = |test: &Expr| match unnested(test) {
            Expr::BinaryOp {
                left,
                op: Gt | GtEq | Lt | LtEq,
                right,
            } => self.is_assigned(left, right) || self.is_assigned(right, left),
            _ => false,
        };
        let compares_all = |test: &Expr| {
            let tested = columns_in(test);
            let is_tested = |set: &Assignment| {
                tested
                    .iter()
                    .any(|own| self.is_old_column(own, &set.column))
            };
            self.only_skips_equal_rows(test) && self.assignments.iter().all(is_tested)
        };
        !self
            .conditions
            .iter()
            .all(|test| compares_versions(test) || compares_all(test))
    }

    /// Whether a column's new value is computed from its old one. Testing the old value, or keeping
    /// it, does not count.
    fn computes_with_old_value(&self, Assignment { column, value }: &Assignment) -> bool {
        let reads_old_value = |expr: &Expr| {
            columns_in(expr)
                .iter()
                .any(|found| self.is_old_column(found, column))
        };
        any_part(value, |part| match part {
            Expr::BinaryOp { left, op, right } if !is_test(op) => {
                reads_old_value(left) || reads_old_value(right)
            }
            Expr::Function(call) if !is_call_of(call, &PICKING_FUNCTIONS) => reads_old_value(part),
            _ => false,
        })
    }

    /// Whether `expr` depends on nothing in the database. A subquery may read the target.
    fn is_new_value(&self, expr: &Expr) -> bool {
        let has_subquery = any_part(expr, |part| {
            matches!(
                part,
                Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. }
            )
        });
        !has_subquery && columns_in(expr).iter().all(self.is_new)
    }

    /// Whether `found` may be the old row's column `name`.
    fn is_old_column(&self, found: &Column, name: &str) -> bool {
        !(self.is_new)(found) && found.name.as_deref() == Some(name)
    }

    fn is_old_value_of(&self, expr: &Expr, column: &str) -> bool {
        Column::of(expr).is_some_and(|found| self.is_old_column(&found, column))
    }

    /// Whether `old` is a column, and `new` is the value that it is set to. Two tuples are compared
    /// item by item.
    fn is_assigned(&self, old: &Expr, new: &Expr) -> bool {
        if let (Expr::Tuple(old), Expr::Tuple(new)) = (unnested(old), unnested(new)) {
            return old
                .iter()
                .zip(new)
                .all(|(old, new)| self.is_assigned(old, new));
        }
        let is_this_pair = |assignment: &Assignment| {
            self.is_old_value_of(old, &assignment.column)
                && unnested(assignment.value) == unnested(new)
        };
        self.assignments.iter().any(is_this_pair)
    }

    /// Whether `condition` only spares rows that would not change, as `t.a IS DISTINCT FROM
    /// excluded.a OR t.b <> excluded.b` does.
    fn only_skips_equal_rows(&self, condition: &Expr) -> bool {
        operands(condition, &BinaryOperator::Or)
            .into_iter()
            .all(|test| match test {
                Expr::IsDistinctFrom(left, right)
                | Expr::BinaryOp {
                    left,
                    op: BinaryOperator::NotEq,
                    right,
                } => self.is_assigned(left, right) || self.is_assigned(right, left),
                _ => false,
            })
    }

    /// Whether `condition` is like `excluded.version > t.version`. With `>=`, the order would
    /// decide between equal versions.
    fn takes_newer_version(&self, condition: &Expr) -> bool {
        match unnested(condition) {
            Expr::BinaryOp {
                left,
                op: BinaryOperator::Gt | BinaryOperator::Lt,
                right,
            } => self.is_assigned(left, right) || self.is_assigned(right, left),
            _ => false,
        }
    }

    /// Whether the column ends the same in any order, as with `n = t.n + excluded.n` or `seen =
    /// greatest(t.seen, excluded.seen)`. A value that depends on neither row, such as `now()`,
    /// counts too.
    fn accumulates(&self, Assignment { column, value }: &Assignment) -> bool {
        let combines =
            |old: &Expr, new: &Expr| self.is_old_value_of(old, column) && self.is_new_value(new);
        match unnested(value) {
            value if self.is_new_value(value) => columns_in(value).is_empty(),
            Expr::BinaryOp {
                left,
                op: BinaryOperator::Plus,
                right,
            } => combines(left, right) || combines(right, left),
            Expr::BinaryOp {
                left,
                op: BinaryOperator::Minus,
                right,
            } => combines(left, right),
            Expr::Function(call) if is_call_of(call, &["greatest", "least"]) => {
                match arguments(call)[..] {
                    [FunctionArgExpr::Expr(one), FunctionArgExpr::Expr(other)] => {
                        combines(one, other) || combines(other, one)
                    }
                    _ => false,
                }
            }
            _ => false,
        }
    }
}

/// Whether `operator` gives a truth value.
fn is_test(operator: &BinaryOperator) -> bool {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or)
}
