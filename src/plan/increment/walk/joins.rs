//! The shape of steps that bring tables together: joins, unions and subqueries.

use datafusion::common::JoinType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Subquery, Union, lit};

use super::{READ_WHOLE, Walk, unsafe_step};
use crate::Error;
use crate::plan::increment::groups::{Groups, Kind};
use crate::plan::increment::shape::{Flow, Shape};
use crate::plan::increment::value::{Scope, Trend, Value, replaced};

/// What a join does with the rows of one of its sides.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Each is in the result once for every match.
    Matched,
    /// Each is in the result, with a match or without.
    Preserved,
    /// Each is in the result once, or not at all.
    Filtered,
    /// They decide which rows of the other side are in the result. More of them let more through.
    Admitting,
    /// Their absence shows in the result.
    Excluding,
}

/// The roles of the left and the right side.
fn roles(join_type: JoinType) -> [Role; 2] {
    use Role::*;
    match join_type {
        JoinType::Inner => [Matched, Matched],
        JoinType::Left | JoinType::LeftMark => [Preserved, Excluding],
        JoinType::Right | JoinType::RightMark => [Excluding, Preserved],
        JoinType::Full => [Excluding, Excluding],
        JoinType::LeftSemi => [Filtered, Admitting],
        JoinType::RightSemi => [Admitting, Filtered],
        JoinType::LeftAnti => [Filtered, Excluding],
        JoinType::RightAnti => [Excluding, Filtered],
    }
}

impl Walk<'_> {
    pub(super) fn join(&self, join: &Join) -> Shape {
        let left = self.shape(&join.left);
        let mut right = self.shape(&join.right);
        let are_both_read = left.reads_input() && right.reads_input();
        if are_both_read {
            // The two sides may be different rows of one table, whose columns have one lineage.
            right = Shape::untraced(right.flow, join.right.schema());
        }
        let conditions = conditions_of(join, &left, &right);
        let are_steady = conditions.iter().all(Value::is_steady);
        let roles = roles(join.join_type);

        let mut shape = Shape::new(Flow::Fixed, Vec::new());
        for (side, role) in [left, right].into_iter().zip(roles) {
            let is_padded = role == Role::Excluding && !roles.contains(&Role::Filtered);
            if is_padded {
                // Where the match may change, so may the columns that come with it.
                let trend = if are_steady {
                    Trend::Steady
                } else {
                    Trend::Any
                };
                let padded = side.columns.iter().map(|_| Value::untraced(trend));
                shape.columns.extend(padded);
            } else if !matches!(role, Role::Admitting | Role::Excluding) {
                shape.columns.extend(side.columns);
                shape.facts.extend(side.facts);
            }
            shape.has_own_rows |= side.has_own_rows;
            match (side.flow, role) {
                (Flow::Fixed, _) => {}
                (Flow::Unsafe(error), _) => shape.refuse(error),
                _ if are_both_read => shape.refuse(two_inputs()),
                (_, Role::Excluding) => shape.refuse(absence()),
                (flow, Role::Admitting) => shape.flow = admitted_by(flow),
                (flow, _) => shape.flow = flow,
            }
        }
        if matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark) {
            return with_mark(shape, join, are_steady);
        }
        for condition in conditions {
            match join.join_type {
                JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => {
                    shape.filter(condition);
                }
                JoinType::LeftAnti | JoinType::RightAnti if !are_steady => {
                    shape.filter(Value::untraced(Trend::Any));
                }
                _ => {}
            }
        }
        shape
    }

    pub(super) fn union(&self, union: &Union) -> Shape {
        let sides: Vec<Shape> = union.inputs.iter().map(|own| self.shape(own)).collect();
        let mut shape = Shape::untraced(Flow::Fixed, &union.schema);
        let mut alternatives = Vec::new();
        for side in &sides {
            for (column, own) in shape.columns.iter_mut().zip(&side.columns) {
                column.trend = column.trend.and(own.trend);
            }
            alternatives.push(facts_in_terms_of(side, &shape.columns));
            shape.flow = side_by_side(shape.flow, side.flow.clone());
        }
        shape.facts.extend(disjunction(alternatives));
        let has_own_rows = |side: &Shape| side.has_own_rows || !side.reads_input();
        shape.has_own_rows = shape.reads_input() && sides.iter().any(has_own_rows);
        shape
    }

    /// Takes in the subqueries that the expressions of `plan` have. The binder leaves only those
    /// that do not depend on the row; a host's plan has any.
    pub(super) fn add_subqueries(&self, plan: &LogicalPlan, shape: &mut Shape) {
        let is_filter = matches!(plan, LogicalPlan::Filter(_));
        for expr in plan.expressions() {
            for (subquery, only_admits) in subqueries(&expr, is_filter) {
                match self.shape(&subquery.subquery).flow {
                    Flow::Fixed => {}
                    Flow::Unsafe(error) => shape.refuse(error),
                    _ if shape.reads_input() => shape.refuse(two_inputs()),
                    Flow::Rows if only_admits => shape.flow = admitted_by(Flow::Rows),
                    _ => shape.refuse(absence()),
                }
            }
        }
    }
}

/// The conditions that a pair of rows must meet.
fn conditions_of(join: &Join, left: &Shape, right: &Shape) -> Vec<Value> {
    let Ok(schema) = join.left.schema().join(join.right.schema()) else {
        return vec![Value::untraced(Trend::Any)];
    };
    let scope = Scope {
        schema: &schema,
        columns: &[&left.columns[..], &right.columns[..]].concat(),
        keys: &[],
    };
    let keys = join.on.iter().cloned().map(|(left, right)| left.eq(right));
    let others = join.filter.iter().flat_map(split_conjunction).cloned();
    keys.chain(others).map(|own| scope.value_of(&own)).collect()
}

/// A mark join has the columns of its preserved side, and then one that says if there is a match.
fn with_mark(mut shape: Shape, join: &Join, is_steady: bool) -> Shape {
    let width = join.schema.fields().len().saturating_sub(1);
    if join.join_type == JoinType::RightMark {
        let padded = shape.columns.len().saturating_sub(width);
        shape.columns.drain(..padded);
    }
    shape.columns.truncate(width);
    let trend = if is_steady { Trend::Steady } else { Trend::Any };
    shape.columns.push(Value::untraced(trend));
    shape
}

/// The flow of rows that are in the result once, however many rows of `flow` admit them.
fn admitted_by(flow: Flow) -> Flow {
    let once = Groups::without_keys(Kind::Distinct);
    Flow::Groups(Box::new(match flow {
        Flow::Groups(lower) => lower.beside(once),
        _ => once,
    }))
}

/// The flow of a `UNION ALL` of two plans.
fn side_by_side(one: Flow, other: Flow) -> Flow {
    let neutral = || Groups::without_keys(Kind::Distinct);
    match (one, other) {
        (Flow::Unsafe(error), _) | (_, Flow::Unsafe(error)) => Flow::Unsafe(error),
        (Flow::Groups(one), Flow::Groups(other)) => Flow::Groups(Box::new(one.beside(*other))),
        (Flow::Groups(only), _) | (_, Flow::Groups(only)) => {
            Flow::Groups(Box::new(only.beside(neutral())))
        }
        (Flow::Fixed, Flow::Fixed) => Flow::Fixed,
        _ => Flow::Rows,
    }
}

/// What is known of the rows of one `side` of a union, whose `columns` take the place of its own.
fn facts_in_terms_of(side: &Shape, columns: &[Value]) -> Expr {
    let mut facts = Vec::new();
    let mut renamed = Vec::new();
    for (own, column) in side.columns.iter().zip(columns) {
        if own.lineage.any_column_refs() {
            renamed.push((own.lineage.clone(), column.lineage.clone()));
        } else {
            facts.push(column.lineage.clone().eq(own.lineage.clone()));
        }
    }
    let known = side.facts.iter().cloned();
    facts.extend(known.filter_map(|fact| replaced(fact, &renamed).ok()));
    conjunction(facts).unwrap_or(lit(true))
}

/// The subqueries in `expr`, and for each whether more rows in it can only let more rows through.
fn subqueries(expr: &Expr, only_admits: bool) -> Vec<(Subquery, bool)> {
    let mut found = match expr {
        Expr::Exists(Exists { subquery, negated })
        | Expr::InSubquery(InSubquery {
            subquery, negated, ..
        }) => {
            vec![(subquery.clone(), only_admits && !negated)]
        }
        Expr::ScalarSubquery(subquery) | Expr::SetComparison(SetComparison { subquery, .. }) => {
            vec![(subquery.clone(), false)]
        }
        _ => Vec::new(),
    };
    let keeps_sense = matches!(expr, Expr::BinaryExpr(binary) if binary.op.is_logic_operator());
    // The visitor never fails.
    let _ = expr.apply_children(|child| {
        found.extend(subqueries(child, only_admits && keeps_sense));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

fn two_inputs() -> Error {
    unsafe_step(
        "joining two checkpointed inputs would lose the matches between new rows and old ones",
        "read one of them through a source without `checkpoint`",
    )
}

fn absence() -> Error {
    unsafe_step(
        "a checkpointed source cannot say which rows are absent",
        READ_WHOLE,
    )
}
