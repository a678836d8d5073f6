//! `count`, and the aggregates of booleans and bits.

use std::sync::Arc;

use datafusion::functions_aggregate::bit_and_or_xor::{bit_and_udaf, bit_or_udaf, bit_xor_udaf};
use datafusion::functions_aggregate::bool_and_or::{bool_and_udaf, bool_or_udaf};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::{AggregateUDF, lit};

use super::{aggregate, exactly};
use crate::Result;
use crate::dialect::registry::{AggregateCall, Overload, Param, Registry, Resolver};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

pub(super) fn register(registry: &mut Registry) {
    let summary = "How many rows there are, or how many values that are not NULL.";
    aggregate(registry, "count", summary)
        .add(Overload::aggregate([] as [Param; 0], count))
        .add(Overload::aggregate([Param::Written], count))
        .add(
            Overload::aggregate([Param::Written, Param::Written], count)
                .variadic()
                .extension(),
        );

    for name in ["bool_and", "every"] {
        aggregate(registry, name, "Whether all the values are true.")
            .add(Overload::aggregate([Type::Bool], |_, clauses, args| {
                fold(bool_and_udaf(), &clauses.as_set(), args)
            }));
    }
    aggregate(registry, "bool_or", "Whether any value is true.")
        .add(Overload::aggregate([Type::Bool], |_, clauses, args| {
            fold(bool_or_udaf(), &clauses.as_set(), args)
        }));

    for ty in [Type::Int2, Type::Int4, Type::Int8] {
        aggregate(registry, "bit_and", "The bits that all the values have.").add(
            Overload::aggregate([ty.clone()], |_, clauses, args| {
                fold(bit_and_udaf(), &clauses.as_set(), args)
            }),
        );
        aggregate(registry, "bit_or", "The bits that any value has.")
            .add(Overload::aggregate([ty.clone()], |_, clauses, args| {
                fold(bit_or_udaf(), &clauses.as_set(), args)
            }));
        let summary = "The bits that an odd number of the values have.";
        aggregate(registry, "bit_xor", summary)
            .add(Overload::aggregate([ty], |_, clauses, args| {
                fold(bit_xor_udaf(), clauses, args)
            }));
    }
}

/// How many rows there are in which no argument is NULL.
pub(super) fn count(_: &Resolver, clauses: &AggregateCall, args: Vec<Typed>) -> Result<Typed> {
    let plain = clauses.as_set();
    let expr = match &clauses.distinct_keys[..] {
        [] if args.is_empty() => plain.apply_directly(count_udaf(), vec![lit(1_i64)]),
        [] => plain.apply_directly(count_udaf(), args.into_iter().map(|arg| arg.expr).collect()),
        [key] if clauses.window.is_none() => {
            let distinct = AggregateCall {
                is_distinct: true,
                ..plain
            };
            distinct.apply_directly(count_udaf(), vec![key.clone()])
        }
        keys => clauses.apply(count_udaf(), keys.to_vec()),
    };
    Ok(Typed::new(expr, Type::Int8))
}

/// A call of `function`, whose result has the type of its argument.
fn fold(function: Arc<AggregateUDF>, clauses: &AggregateCall, args: Vec<Typed>) -> Result<Typed> {
    let [value] = exactly(args)?;
    let expr = clauses.apply(function, vec![value.expr]);
    Ok(Typed::new(expr, value.ty))
}
