//! Calls in and below a join. The join's cheap conditions choose the pairs of rows before any call
//! is made.
//!
//! Arrays of two hold something for each side of the join: the left at 0, and the right at 1.

use std::sync::Arc;

use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, Join, JoinConstraint, LogicalPlan, LogicalPlanBuilder, Window, lit, when,
};
use pramen_core::Error;

use super::deferred::{Deferred, column, has_call, substitute};

/// For each side, whether its rows come through whole, and are never padded with NULLs.
fn is_whole(kind: JoinType) -> [bool; 2] {
    use JoinType::*;
    [
        matches!(kind, Inner | Left | LeftSemi | LeftAnti | LeftMark),
        matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark),
    ]
}

/// The sides that are not [whole](is_whole).
fn padded<'s, 'a>(
    sides: &'s mut [Deferred<'a>; 2],
    kind: JoinType,
) -> impl Iterator<Item = &'s mut Deferred<'a>> {
    sides
        .iter_mut()
        .zip(is_whole(kind))
        .filter(|(_, is_whole)| !is_whole)
        .map(|(side, _)| side)
}

/// The one side whose columns the join returns, if it does not return both.
fn only_side(kind: JoinType) -> Option<usize> {
    use JoinType::*;
    (!matches!(kind, Inner | Left | Right | Full)).then(|| usize::from(is_whole(kind)[1]))
}

/// Joins `sides`, the left and the right input of `join`, and keeps as many calls deferred as the
/// kind of join allows.
pub(super) fn join<'a>(join: &Join, mut sides: [Deferred<'a>; 2]) -> Result<Deferred<'a>> {
    let kind = join.join_type;
    // A filter on a side that may be padded decides matches, as a condition does; it cannot wait
    // until after the join. It is applied here, or else becomes one of the conditions below.
    if kind == JoinType::Full || join.null_aware || join.on.is_empty() {
        for side in padded(&mut sides, kind) {
            side.apply_filters()?;
        }
    }
    let mut keys = Vec::new();
    for (left, right) in &join.on {
        keys.push([
            sides[0].translate(left.clone(), join.left.schema())?,
            sides[1].translate(right.clone(), join.right.schema())?,
        ]);
    }
    let (mut costly, cheap): (Vec<Expr>, Vec<Expr>) =
        conditions(join, &sides)?.into_iter().partition(has_call);
    // A key with a call becomes a test of pairs, as long as another key keeps the pairs few.
    let is_costly = |key: &[Expr; 2]| key.iter().any(has_call);
    if join.null_equality == NullEquality::NullEqualsNothing
        && !join.null_aware
        && !keys.iter().all(is_costly)
    {
        for [left, right] in keys.extract_if(.., |key| is_costly(key)) {
            costly.push(left.eq(right));
        }
    }
    for pair in &mut keys {
        for (side, key) in sides.iter_mut().zip(pair) {
            if has_call(key) {
                side.apply_filters()?;
                *key = side.make_calls(key.clone(), &[])?;
            }
        }
    }
    for side in padded(&mut sides, kind) {
        costly.splice(..0, std::mem::take(&mut side.filters));
    }
    let cheap = Join {
        on: keys
            .into_iter()
            .map(|[left, right]| (left, right))
            .collect(),
        filter: conjunction(cheap),
        ..join.clone()
    };
    match conjunction(costly) {
        None => cheap_join(cheap, sides),
        Some(_) if join.null_aware => Err(Error::invalid(
            "a call cannot be in the condition of a NOT IN that depends on the outer row",
        )
        .with_help("write it as NOT EXISTS")
        .into()),
        Some(test) if kind == JoinType::Inner => {
            let mut joined = cheap_join(cheap, sides)?;
            joined.filter(test)?;
            Ok(joined)
        }
        Some(test) => tested_outer_join(cheap, test, sides),
    }
}

/// The conditions of `join` other than its keys, in terms of the plans of `sides`.
fn conditions(join: &Join, sides: &[Deferred; 2]) -> Result<Vec<Expr>> {
    let Some(filter) = &join.filter else {
        return Ok(Vec::new());
    };
    let schema = join.left.schema().join(join.right.schema())?;
    let columns = [&sides[0].columns[..], &sides[1].columns[..]].concat();
    Ok(split_conjunction_owned(substitute(
        filter.clone(),
        &schema,
        &columns,
    )?))
}

/// A join with no call in its conditions. The calls in the columns of `sides` stay deferred.
fn cheap_join<'a>(join: Join, mut sides: [Deferred<'a>; 2]) -> Result<Deferred<'a>> {
    let kind = join.join_type;
    for side in padded(&mut sides, kind) {
        // `coalesce(call, 'x')` must not fill in the padding.
        let is_real = side.compute(lit(true))?;
        for value in &mut side.columns {
            if value.try_as_col().is_none() {
                *value = when(is_real.clone(), std::mem::take(value)).end()?;
            }
        }
    }
    let mut columns = sides
        .each_mut()
        .map(|side| std::mem::take(&mut side.columns));
    let mut joined = combine(join, sides)?;
    joined.columns = match only_side(kind) {
        Some(side) => std::mem::take(&mut columns[side]),
        None => columns.concat(),
    };
    if matches!(kind, JoinType::LeftMark | JoinType::RightMark) {
        let mark = rename_last(&mut joined)?;
        joined.columns.push(mark);
    }
    Ok(joined)
}

/// `join` over the plans of `sides`, with their deferred filters and no columns yet.
fn combine<'a>(join: Join, mut sides: [Deferred<'a>; 2]) -> Result<Deferred<'a>> {
    // In a padded row, the same call may have other arguments than those that it was made for.
    for side in padded(&mut sides, join.join_type) {
        side.forget_calls();
    }
    let [mut left, right] = sides;
    let Join {
        on,
        filter,
        join_type,
        null_equality,
        null_aware,
        ..
    } = join;
    left.wrap(|input| {
        Join::try_new(
            input,
            Arc::new(right.plan),
            on,
            filter,
            join_type,
            JoinConstraint::On,
            null_equality,
            null_aware,
        )
        .map(LogicalPlan::Join)
    })?;
    left.filters.extend(right.filters);
    left.planned.extend(right.planned);
    left.dependence = left.dependence.max(right.dependence);
    Ok(left)
}

/// Gives the plan's last column a name that no later step will use again.
fn rename_last(relation: &mut Deferred) -> Result<Expr> {
    let mut all: Vec<Expr> = relation
        .plan
        .schema()
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect();
    let name = relation.fresh("value");
    let last = all.pop().map(|last| last.alias(&name));
    relation.wrap(|input| {
        LogicalPlanBuilder::new_from_arc(input)
            .project(all.into_iter().chain(last))?
            .build()
    })?;
    Ok(column(name))
}

/// Adds the window `function` as a column of the plan, and returns that column.
fn add_window(relation: &mut Deferred, function: Expr) -> Result<Expr> {
    let name = relation.fresh("rank");
    relation.wrap(|input| {
        Window::try_new(vec![function.alias(&name)], input).map(LogicalPlan::Window)
    })?;
    Ok(column(name))
}

/// A join that must know whether a row has no match, where `test` decides a match.
///
/// Each side's rows are numbered, and joined on the cheap conditions alone. Of the pairs that a row
/// is in, one that passes `test` is ranked first if there is any, so the first pair shows whether
/// the row has a match.
fn tested_outer_join<'a>(
    cheap: Join,
    test: Expr,
    mut sides: [Deferred<'a>; 2],
) -> Result<Deferred<'a>> {
    use JoinType::*;
    let kind = cheap.join_type;
    let numbers = [
        add_window(&mut sides[0], row_number())?,
        add_window(&mut sides[1], row_number())?,
    ];
    let mut columns = sides
        .each_mut()
        .map(|side| std::mem::take(&mut side.columns));
    let is_kept = if kind == Full {
        [true; 2]
    } else {
        is_whole(kind)
    };
    let outer = match is_kept {
        [true, true] => Full,
        [_, true] => Right,
        [_, false] => Left,
    };
    let mut pairs = combine(
        Join {
            join_type: outer,
            ..cheap
        },
        sides,
    )?;
    let is_pair = numbers[0]
        .clone()
        .is_not_null()
        .and(numbers[1].clone().is_not_null());
    let passes = pairs.make_calls(when(is_pair, test).end()?.is_true(), &[])?;
    let passes = pairs.compute(passes)?;
    let mut is_first = [lit(false), lit(false)];
    for side in (0..2).filter(|side| is_kept[*side]) {
        let rank = add_window(
            &mut pairs,
            row_number()
                .partition_by(vec![numbers[side].clone()])
                .order_by(vec![passes.clone().sort(false, false)])
                .build()?,
        )?;
        is_first[side] = numbers[side].clone().is_not_null().and(rank.eq(lit(1_u64)));
    }
    if let Some(side) = only_side(kind) {
        pairs.columns = std::mem::take(&mut columns[side]);
        if matches!(kind, LeftMark | RightMark) {
            pairs.columns.push(passes.clone());
        }
        pairs.filter(is_first[side].clone().and(match kind {
            LeftSemi | RightSemi => passes,
            LeftAnti | RightAnti => !passes,
            _ => lit(true),
        }))?;
        return Ok(pairs);
    }
    expand_pairs(pairs, kind, columns, is_first, &passes)
}

/// Turns the candidate `pairs` of a left, right or full join into its rows. A pair gives itself if
/// it `passes`. Otherwise it gives the row of each side for which it `is_first`, padded with NULLs.
fn expand_pairs<'a>(
    mut pairs: Deferred<'a>,
    kind: JoinType,
    columns: [Vec<Expr>; 2],
    is_first: [Expr; 2],
    passes: &Expr,
) -> Result<Deferred<'a>> {
    // Each pair comes in three forms: its left row alone (0), its right row alone (1), both (2).
    let forms =
        LogicalPlanBuilder::values((0..3_i64).map(|form| vec![lit(form)]).collect())?.build()?;
    pairs.wrap(|input| {
        LogicalPlanBuilder::new_from_arc(input)
            .cross_join(forms)?
            .build()
    })?;
    let form = rename_last(&mut pairs)?;
    let is_form = |number: usize| form.clone().eq(lit(number as i64));
    let alone = is_first
        .into_iter()
        .enumerate()
        .map(|(side, is_first)| is_form(side).and(is_first).and(!passes.clone()));
    pairs.filter(disjunction(alone.chain([is_form(2).and(passes.clone())])).unwrap_or_default())?;
    for (side, columns) in columns.into_iter().enumerate() {
        for value in columns {
            pairs.columns.push(if is_whole(kind)[side] {
                value
            } else {
                when(!is_form(1 - side), value).end()?
            });
        }
    }
    Ok(pairs)
}
