//! The window functions that number a partition's rows, and the ranks that a row would have.

use std::sync::Arc;

use datafusion::functions::core::r#struct;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_window::cume_dist::cume_dist_udwf;
use datafusion::functions_window::rank::{dense_rank_udwf, percent_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Expr, Operator, WindowUDF, binary_expr, cast, lit};

use super::by_row::ByRow;
use super::{exactly, over, window_function};
use crate::dialect::registry::{AggregateCall, Overload, Param, Registry, Resolver};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

const NO_PARAMS: [Param; 0] = [];

pub(super) fn register(registry: &mut Registry) {
    let hypothetical = |rewrite| Overload::aggregate([Param::Written], rewrite).variadic();
    window_function(registry, "row_number", "The row's number, from 1.")
        .add(Overload::aggregate(NO_PARAMS, |_, clauses, _| {
            number(clauses, row_number_udwf())
        }));
    window_function(
        registry,
        "rank",
        "The number of the first of the row's peers.",
    )
    .add(Overload::aggregate(NO_PARAMS, |_, clauses, _| {
        number(clauses, rank_udwf())
    }))
    .add(hypothetical(|resolver, clauses, args| {
        let place = Place::try_new(resolver, clauses, args)?;
        Ok(Typed::new(
            count_where(clauses, place.is_before) + lit(1_i64),
            Type::Int8,
        ))
    }));
    window_function(
        registry,
        "dense_rank",
        "The number of the row's group of peers.",
    )
    .add(Overload::aggregate(NO_PARAMS, |_, clauses, _| {
        number(clauses, dense_rank_udwf())
    }))
    .add(hypothetical(|resolver, clauses, args| {
        let place = Place::try_new(resolver, clauses, args)?;
        let keys = clauses.order_by.iter().map(|item| item.sort.expr.clone());
        let mut distinct = super::filtered(&clauses.as_set(), place.is_before);
        distinct.is_distinct = true;
        let count = distinct.apply_directly(count_udaf(), vec![r#struct().call(keys.collect())]);
        Ok(Typed::new(count + lit(1_i64), Type::Int8))
    }));
    window_function(
        registry,
        "percent_rank",
        "The share of the other rows that rank lower.",
    )
    .add(Overload::aggregate(NO_PARAMS, |_, clauses, _| {
        share(clauses, percent_rank_udwf())
    }))
    .add(hypothetical(|resolver, clauses, args| {
        let place = Place::try_new(resolver, clauses, args)?;
        let all = Typed::new(count_where(clauses, lit(true)), Type::Int8);
        let all = resolver.call("greatest", [all, Typed::int8(1)])?;
        Ok(quotient(count_where(clauses, place.is_before), all.expr))
    }));
    window_function(
        registry,
        "cume_dist",
        "The share of the rows that rank no higher.",
    )
    .add(Overload::aggregate(NO_PARAMS, |_, clauses, _| {
        share(clauses, cume_dist_udwf())
    }))
    .add(hypothetical(|resolver, clauses, args| {
        let place = Place::try_new(resolver, clauses, args)?;
        let part = count_where(clauses, place.is_before.or(place.is_peer)) + lit(1_i64);
        Ok(quotient(part, count_where(clauses, lit(true)) + lit(1_i64)))
    }));
    let summary = "Which of n nearly equal parts of the partition the row is in.";
    window_function(registry, "ntile", summary).add(Overload::aggregate(
        [Type::Int4],
        |_, clauses, args| {
            let [parts] = exactly(args)?;
            let tile = over(clauses, ByRow::Tile.udf(), vec![parts.expr])?;
            Ok(Typed::new(tile, Type::Int4))
        },
    ));
}

/// A call of `function`, which gives unsigned integers.
fn number(clauses: &AggregateCall, function: Arc<WindowUDF>) -> Result<Typed> {
    let unsigned = over(clauses, function, Vec::new())?;
    Ok(Typed::new(
        cast(unsigned, Type::Int8.data_type()),
        Type::Int8,
    ))
}

fn share(clauses: &AggregateCall, function: Arc<WindowUDF>) -> Result<Typed> {
    Ok(Typed::new(
        over(clauses, function, Vec::new())?,
        Type::Float8,
    ))
}

/// How a row of the group stands to the values in `rank(values) WITHIN GROUP (ORDER BY ...)`.
struct Place {
    is_before: Expr,
    is_peer: Expr,
}

impl Place {
    /// `args` are the values, and then the expressions that are ordered by.
    fn try_new(resolver: &Resolver, clauses: &AggregateCall, args: Vec<Typed>) -> Result<Self> {
        if clauses.window.is_some() || args.len() != 2 * clauses.order_by.len() {
            let help = "write rank() OVER (ORDER BY x), or rank(value) WITHIN GROUP (ORDER BY x)";
            let message = "a rank takes one argument for each expression of WITHIN GROUP";
            return Err(Error::invalid(message).with_help(help));
        }
        let mut is_before = lit(false);
        let mut is_peer = lit(true);
        for (given, item) in args.into_iter().zip(&clauses.order_by).rev() {
            if given.constant().is_none() {
                return Err(Error::invalid("the arguments of a rank must be constants")
                    .with_help("write count(*) FILTER (WHERE x < value) + 1"));
            }
            let (values, _) =
                resolver.unify(vec![item.value.clone(), given], "the ranked values")?;
            let [own, given] = exactly(values)?;
            let own = resolver.sort_key(own)?.expr;
            let given = resolver.sort_key(given)?.expr;
            let operator = if item.sort.asc {
                Operator::Lt
            } else {
                Operator::Gt
            };
            let by_nulls = match item.sort.nulls_first {
                true => own.clone().is_null().and(given.clone().is_not_null()),
                false => own.clone().is_not_null().and(given.clone().is_null()),
            };
            let is_less = binary_expr(own.clone(), operator, given.clone()).or(by_nulls);
            let is_same = binary_expr(own, Operator::IsNotDistinctFrom, given);
            is_before = is_less.or(is_same.clone().and(is_before));
            is_peer = is_same.and(is_peer);
        }
        Ok(Self { is_before, is_peer })
    }
}

fn count_where(clauses: &AggregateCall, condition: Expr) -> Expr {
    super::filtered(&clauses.as_set(), condition).apply_directly(count_udaf(), vec![lit(1_i64)])
}

fn quotient(part: Expr, whole: Expr) -> Typed {
    let as_float = |count| cast(count, Type::Float8.data_type());
    Typed::new(as_float(part) / as_float(whole), Type::Float8)
}
