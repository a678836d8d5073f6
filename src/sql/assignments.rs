//! The `SET` and `WHERE` of an `UPDATE` or an `ON CONFLICT`: what they do with the row that is
//! there, and so whether the order of two writes to one key matters.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{AssignmentTarget, BinaryOperator, Expr, FunctionArgExpr};

use super::columns::{Column, arguments, columns_in, operands, unnested};
use super::parts;
use super::server::Range;
use crate::checkpoint::DeliveryOrder;
use crate::{Error, Result};

pub(super) struct Assignment<'a> {
    pub(super) column: String,
    pub(super) value: &'a Expr,
}

/// The column of `target` that `name` is. To the server, `a.b` would be a field of the column `a`.
pub(super) fn written_column(name: &ast::ObjectName, target: &Range) -> Result<String> {
    match &parts(name)[..] {
        [column] => Ok(column.clone()),
        [table, column] if *table == target.name => Ok(column.clone()),
        _ => Err(
            Error::invalid(format!("`{name}` is not the name of a column")).with_help(
                "a field of a composite column cannot be written alone; give the whole column a \
                 value",
            ),
        ),
    }
}

pub(super) fn assignments<'a>(
    all: &'a [ast::Assignment],
    target: &Range,
) -> Result<Vec<Assignment<'a>>> {
    let one = |assignment: &'a ast::Assignment| match &assignment.target {
        AssignmentTarget::ColumnName(name) => Ok(Assignment {
            column: written_column(name, target)?,
            value: &assignment.value,
        }),
        AssignmentTarget::Tuple(_) => Err(Error::invalid(
            "set the columns one by one: SET a = ..., b = ...",
        )),
    };
    all.iter().map(one).collect()
}

fn is_test(operator: &BinaryOperator) -> bool {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or)
}

/// How a write combines a new row with the old one of its key.
pub(super) struct Combination<'a> {
    pub(super) assignments: &'a [Assignment<'a>],
    /// All must hold. Those that match the keys are not among them.
    pub(super) conditions: &'a [&'a Expr],
    /// Whether a column is surely one of the new row's.
    pub(super) is_new: &'a dyn Fn(&Column) -> bool,
}

impl Combination<'_> {
    pub(super) fn delivery_order(&self) -> DeliveryOrder {
        let replaces = self
            .assignments
            .iter()
            .all(|assignment| self.is_new_value(assignment.value));
        match self.conditions {
            all if replaces
                && all
                    .iter()
                    .all(|condition| self.only_skips_equal_rows(condition)) =>
            {
                DeliveryOrder::LatestWins
            }
            [only] if replaces && self.takes_newer_version(only) => DeliveryOrder::Any,
            [] if self
                .assignments
                .iter()
                .all(|assignment| self.accumulates(assignment)) =>
            {
                DeliveryOrder::Any
            }
            _ => DeliveryOrder::AsStored,
        }
    }

    /// Whether writing one row twice could give another result than writing it once, as with a sum.
    pub(super) fn counts_repeats(&self) -> bool {
        let picks_a_value = |call: &ast::Function| {
            ["greatest", "least", "coalesce", "nullif"]
                .contains(&parts(&call.name).concat().as_str())
        };
        let counts = |assignment: &Assignment| {
            // It does if it computes with the column's own old value, and does not only test it or
            // keep it.
            let computes = ast::visit_expressions(assignment.value, |part| {
                let operands = match part {
                    Expr::BinaryOp { left, op, right } if !is_test(op) => vec![&**left, &**right],
                    Expr::Function(call) if !picks_a_value(call) => vec![part],
                    _ => Vec::new(),
                };
                let is_own = |column: &Column| {
                    !(self.is_new)(column) && column.name.as_ref() == Some(&assignment.column)
                };
                if operands
                    .into_iter()
                    .flat_map(columns_in)
                    .any(|column| is_own(&column))
                {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            });
            computes.is_break()
        };
        self.assignments.iter().any(counts)
    }

    /// Whether `expr` depends on nothing in the database. A subquery may read the target.
    fn is_new_value(&self, expr: &Expr) -> bool {
        let is_subquery = |part: &Expr| {
            matches!(
                part,
                Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. }
            )
        };
        let found = ast::visit_expressions(expr, |part| {
            if is_subquery(part) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        found.is_continue() && columns_in(expr).iter().all(self.is_new)
    }

    fn is_old_value_of(&self, expr: &Expr, column: &str) -> bool {
        Column::of(expr)
            .is_some_and(|found| !(self.is_new)(&found) && found.name.as_deref() == Some(column))
    }

    /// Whether `old` is a column, and `new` is the value that it is set to.
    fn is_assigned(&self, old: &Expr, new: &Expr) -> bool {
        if let (Expr::Tuple(old), Expr::Tuple(new)) = (unnested(old), unnested(new)) {
            return old
                .iter()
                .zip(new)
                .all(|(old, new)| self.is_assigned(old, new));
        }
        let is_it = |assignment: &Assignment| {
            self.is_old_value_of(old, &assignment.column)
                && unnested(assignment.value) == unnested(new)
        };
        self.assignments.iter().any(is_it)
    }

    /// As in `t.a IS DISTINCT FROM excluded.a OR t.b <> excluded.b`.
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

    /// As in `excluded.version > t.version`. With `>=`, the order would decide between equal
    /// versions.
    fn takes_newer_version(&self, condition: &Expr) -> bool {
        matches!(unnested(condition), Expr::BinaryOp { left, op: BinaryOperator::Gt | BinaryOperator::Lt, right }
            if self.is_assigned(left, right) || self.is_assigned(right, left))
    }

    /// As in `n = t.n + excluded.n` or `seen = greatest(t.seen, excluded.seen)`. A value that
    /// depends on neither row, such as `now()`, is the same in any order too.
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
            Expr::Function(call) if matches!(&parts(&call.name)[..], [name] if name == "greatest" || name == "least") =>
            {
                matches!(arguments(call)[..], [FunctionArgExpr::Expr(one), FunctionArgExpr::Expr(other)]
                    if combines(one, other) || combines(other, one))
            }
            _ => false,
        }
    }
}
