//! Calls in and below a join. The join's cheap conditions choose the pairs of rows before any call
//! is made.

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

/// The sides whose rows come through whole, never padded with NULLs.
fn is_whole(kind: JoinType) -> [bool; 2] {
    use JoinType::*;
    [
        matches!(kind, Inner | Left | LeftSemi | LeftAnti | LeftMark),
        matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark),
    ]
}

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

pub(super) fn join<'a>(join: &Join, mut sides: [Deferred<'a>; 2]) -> Result<Deferred<'a>> {
    let kind = join.join_type;
    // A filter on a side that may be padded decides matches, as a condition does; it cannot wait
    // until after the join.

    for side in padded(&mut sides, kind) {
        if kind == JoinType::Full || join.null_aware || join.on.is_empty() {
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
    let both = [&sides[0].columns[..], &sides[1].columns[..]].concat();
    let filter = join
        .filter
        .clone()
        .map(|filter| {
            substitute(
                filter,
                &join.left.schema().join(join.right.schema())?,
                &both,
            )
        })
        .transpose()?;
    let (mut costly, cheap): (Vec<Expr>, Vec<Expr>) = filter
        .map(split_conjunction_owned)
        .unwrap_or_default()
        .into_iter()
        .partition(has_call);
    // A key with a call becomes a test of pairs, as long as another key keeps the pairs few.
    let is_costly = |key: &[Expr; 2]| key.iter().any(has_call);
    if join.null_equality == NullEquality::NullEqualsNothing
        && !join.null_aware
        && !keys.iter().all(is_costly)
    {
        costly.extend(
            keys.extract_if(.., |key| is_costly(key))
                .map(|[left, right]| left.eq(right)),
        );
    }
    for (index, key) in keys
        .iter_mut()
        .flat_map(|key| key.iter_mut().enumerate())
        .filter(|(_, key)| has_call(key))
    {
        sides[index].apply_filters()?;
        *key = sides[index].make_calls(key.clone(), &[])?;
    }
    for side in padded(&mut sides, kind) {
        costly.splice(..0, std::mem::take(&mut side.filters));
    }
    let keys = keys
        .into_iter()
        .map(|[left, right]| (left, right))
        .collect();
    let cheap = Join {
        on: keys,
        filter: conjunction(cheap),
        ..join.clone()
    };
    match conjunction(costly) {
        Some(_) if join.null_aware => Err(Error::invalid(
            "a call cannot be in the condition of a NOT IN that depends on the outer row",
        )
        .with_help("write it as NOT EXISTS")
        .into()),
        Some(test) if kind != JoinType::Inner => tested_outer_join(cheap, test, sides),
        test => {
            for side in padded(&mut sides, kind) {
                // `coalesce(call, 'x')` must not fill in the padding.
                let is_real = side.compute(lit(true))?;
                side.columns = side
                    .columns
                    .drain(..)
                    .map(|value| {
                        if value.try_as_col().is_some() {
                            Ok(value)
                        } else {
                            when(is_real.clone(), value).end()
                        }
                    })
                    .collect::<Result<_>>()?;
            }
            let [left, right] = sides
                .each_mut()
                .map(|side| std::mem::take(&mut side.columns));
            let mut joined = combine(cheap, sides)?;
            joined.columns = only_side(kind).map_or_else(
                || [&left[..], &right].concat(),
                |side| [left.clone(), right.clone()][side].clone(),
            );
            if matches!(kind, JoinType::LeftMark | JoinType::RightMark) {
                let mark = rename_last(&mut joined)?;
                joined.columns.push(mark);
            }
            test.map_or(Ok(()), |test| joined.filter(test))?;
            Ok(joined)
        }
    }
}

/// `join` over the plans of `sides`, with their deferred filters and no columns yet.
fn combine<'a>(join: Join, mut sides: [Deferred<'a>; 2]) -> Result<Deferred<'a>> {
    // In a padded row, the same call may have other arguments than those that it was made for.
    padded(&mut sides, join.join_type).for_each(Deferred::forget_calls);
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
    left.made.extend(right.made);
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
/// is in, one that passes `test` is ranked first if there is any, so the first pair speaks for the
/// row.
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
    let outer = if kind == Full {
        Full
    } else {
        [Left, Right][usize::from(is_kept[1])]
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
    let mut speaks = [lit(false), lit(false)];
    for side in (0..2).filter(|side| is_kept[*side]) {
        let rank = add_window(
            &mut pairs,
            row_number()
                .partition_by(vec![numbers[side].clone()])
                .order_by(vec![passes.clone().sort(false, false)])
                .build()?,
        )?;
        speaks[side] = numbers[side].clone().is_not_null().and(rank.eq(lit(1_u64)));
    }
    if let Some(side) = only_side(kind) {
        pairs.columns = std::mem::take(&mut columns[side]);
        pairs
            .columns
            .extend(matches!(kind, LeftMark | RightMark).then(|| passes.clone()));
        pairs.filter(speaks[side].clone().and(match kind {
            LeftSemi | RightSemi => passes,
            LeftAnti | RightAnti => !passes,
            _ => lit(true),
        }))?;
        return Ok(pairs);
    }
    // A pair can give its left row alone (0), its right row alone (1), or itself (2).
    let forms =
        LogicalPlanBuilder::values((0..3_i64).map(|form| vec![lit(form)]).collect())?.build()?;
    pairs.wrap(|input| {
        LogicalPlanBuilder::new_from_arc(input)
            .cross_join(forms)?
            .build()
    })?;
    let form = rename_last(&mut pairs)?;
    let is_form = |number: usize| form.clone().eq(lit(number as i64));
    let alone = speaks
        .into_iter()
        .enumerate()
        .map(|(side, speaks)| is_form(side).and(speaks).and(!passes.clone()));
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
