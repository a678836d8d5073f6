//! What is known of one column of a plan: where it comes from, and how it changes as rows arrive.

use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result as DfResult};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, SortExpr};

use crate::dialect::{is_random, keyed_value, order_preserving_operand};

/// A larger lineage is replaced by a symbol. Each step of a plan could otherwise double it.
const MAX_LINEAGE_NODES: usize = 256;

/// How a value of a row that is in the result may change when more input arrives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Trend {
    Steady,
    /// It never falls. For a condition: once true, it stays true.
    Rising,
    /// It never rises. For a condition: once false, it stays false.
    Falling,
    Any,
}

impl Trend {
    fn reversed(self) -> Self {
        match self {
            Self::Rising => Self::Falling,
            Self::Falling => Self::Rising,
            other => other,
        }
    }

    /// The trend of something that follows both `self` and `other`.
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Steady, trend) | (trend, Self::Steady) => trend,
            _ if self == other => self,
            _ => Self::Any,
        }
    }
}

/// A column of a plan, or an expression over such columns.
#[derive(Debug, Clone)]
pub(in crate::plan) struct Value {
    /// The value as an expression over the columns of the input, and over symbols that stand for
    /// what is not traced. Two values with one lineage are equal.
    pub(in crate::plan) lineage: Expr,
    pub(super) trend: Trend,
}

impl Value {
    /// A value of which nothing is known but its trend.
    pub(super) fn untraced(trend: Trend) -> Self {
        Self {
            lineage: symbol(),
            trend,
        }
    }

    pub(super) fn is_steady(&self) -> bool {
        self.trend == Trend::Steady
    }

    /// The lineage of the value that is compared, if this is its sort key, and else its own.
    pub(super) fn compared(&self) -> Expr {
        keyed_value(&self.lineage).unwrap_or(&self.lineage).clone()
    }
}

/// One item of an `ORDER BY`.
#[derive(Debug, Clone)]
pub(in crate::plan) struct SortKey {
    pub(in crate::plan) lineage: Expr,
    pub(in crate::plan) is_descending: bool,
    pub(in crate::plan) nulls_first: bool,
}

impl SortKey {
    pub(super) fn of(key: &SortExpr, scope: Scope) -> Self {
        Self {
            lineage: scope.value_of(&key.expr).compared(),
            is_descending: !key.asc,
            nulls_first: key.nulls_first,
        }
    }

    pub(super) fn reversed(&self) -> Self {
        Self {
            lineage: self.lineage.clone(),
            is_descending: !self.is_descending,
            nulls_first: !self.nulls_first,
        }
    }
}

/// A column that no table has, and that equals no other.
fn symbol() -> Expr {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    Expr::Column(Column::new_unqualified(number.to_string()))
}

/// The columns that the expressions of one step can name.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub(super) schema: &'a DFSchema,
    pub(super) columns: &'a [Value],
    /// What the rows were grouped by. It is the same whichever of a group's rows fills a slot.
    pub(super) keys: &'a [Key],
}

/// A value by which rows are grouped.
#[derive(Clone)]
pub(in crate::plan) struct Key {
    pub(in crate::plan) lineage: Expr,
    /// The key as an expression over the input of the first step that groups.
    pub(super) expr: Expr,
}

impl Scope<'_> {
    pub(super) fn value_of(&self, expr: &Expr) -> Value {
        Value {
            lineage: self.lineage_of(expr).unwrap_or_else(symbol),
            trend: self.trend_of(expr),
        }
    }

    fn column(&self, column: &Column) -> Option<&Value> {
        self.columns.get(self.schema.maybe_index_of_column(column)?)
    }

    fn lineage_of(&self, expr: &Expr) -> Option<Expr> {
        if is_random(expr) {
            return None;
        }
        let traced = expr.clone().transform_up(|part| {
            Ok(match part {
                Expr::Alias(alias) => Transformed::yes(*alias.expr),
                Expr::Column(column) => {
                    let known = self.column(&column).map(|value| value.lineage.clone());
                    Transformed::yes(known.unwrap_or_else(symbol))
                }
                _ if is_untraceable(&part) => Transformed::yes(symbol()),
                other => Transformed::no(other),
            })
        });
        let lineage = traced.ok()?.data;
        let mut nodes = 0;
        let counted = lineage.apply(|_| {
            nodes += 1;
            Ok(TreeNodeRecursion::Continue)
        });
        (counted.is_ok() && nodes <= MAX_LINEAGE_NODES).then_some(lineage)
    }

    /// Whether nothing that `expr` reads can change.
    pub(super) fn is_steady(&self, expr: &Expr) -> bool {
        let is_steady = |column: &Column| self.column(column).is_some_and(Value::is_steady);
        let may_change = expr.exists(|part| {
            Ok(match part {
                Expr::Column(column) => !is_steady(column),
                // A host's subquery may refer to any column of the row.
                _ if is_untraceable(part) && part.contains_outer() => {
                    !self.columns.iter().all(Value::is_steady)
                }
                _ => false,
            })
        });
        !may_change.unwrap_or(true) || self.follows_from_keys(expr)
    }

    fn follows_from_keys(&self, expr: &Expr) -> bool {
        let keys: Vec<Expr> = self.keys.iter().map(|key| key.lineage.clone()).collect();
        self.lineage_of(expr)
            .is_some_and(|own| follows_from(&own, &keys))
    }

    fn trend_of(&self, expr: &Expr) -> Trend {
        if self.is_steady(expr) {
            return Trend::Steady;
        }
        match expr {
            Expr::Column(column) => self.column(column).map_or(Trend::Any, |own| own.trend),
            Expr::Alias(alias) => self.trend_of(&alias.expr),
            Expr::Not(operand) => self.trend_of(operand).reversed(),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let left = self.trend_of(left);
                let right = self.trend_of(right);
                match op {
                    Operator::And | Operator::Or => left.and(right),
                    Operator::Gt | Operator::GtEq => left.and(right.reversed()),
                    Operator::Lt | Operator::LtEq => left.reversed().and(right),
                    _ => Trend::Any,
                }
            }
            _ => order_preserving_operand(expr).map_or(Trend::Any, |own| self.trend_of(own)),
        }
    }
}

fn is_untraceable(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::ScalarSubquery(_)
            | Expr::InSubquery(_)
            | Expr::Exists(_)
            | Expr::SetComparison(_)
            | Expr::OuterReferenceColumn(..)
    )
}

/// Whether rows that agree on each of `known` must agree on `lineage` too.
pub(super) fn follows_from(lineage: &Expr, known: &[Expr]) -> bool {
    let mut follows = true;
    // The visitor never fails.
    let _ = lineage.apply(|part| {
        if known.contains(part) {
            return Ok(TreeNodeRecursion::Jump);
        }
        follows &= !matches!(part, Expr::Column(_));
        Ok(TreeNodeRecursion::Continue)
    });
    follows
}

/// `expr` with each part that is the first of a pair in `replacements` replaced by the second.
pub(super) fn replaced(expr: Expr, replacements: &[(Expr, Expr)]) -> DfResult<Expr> {
    let replaced = expr.transform_down(|part| {
        Ok(match replacements.iter().find(|(old, _)| *old == part) {
            Some((_, new)) => Transformed::new(new.clone(), true, TreeNodeRecursion::Jump),
            None => Transformed::no(part),
        })
    })?;
    Ok(replaced.data)
}
