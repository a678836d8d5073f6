//! `percentile_cont`, `percentile_disc` and `mode`.
//!
//! Each collects the values that are not NULL, in the order of `WITHIN GROUP`. A kernel then picks
//! from each group's list.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, ListArray, UInt64Array, make_comparator,
    new_empty_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;

use super::collecting::{collect, skipping_nulls};
use super::exactly;
use crate::dialect::registry::kernel::downcast;
use crate::dialect::registry::{
    AggregateCall, Call, FunctionKind, Overload, Param, Registry, Resolver, Returns, SortItem,
};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    for fraction in [Type::Float8, Type::array(Type::Float8)] {
        let summary = "The value at a fraction of the way through the values, interpolated.";
        registry
            .function("percentile_cont", summary)
            .with_kind(FunctionKind::OrderedSet)
            .add(Overload::aggregate(
                [fraction.clone(), Type::Float8],
                percentile_cont,
            ))
            .add(Overload::aggregate(
                [fraction.clone(), Type::Interval],
                percentile_cont,
            ));
        let summary = "The first value at or past a fraction of the way through the values.";
        registry
            .function("percentile_disc", summary)
            .with_kind(FunctionKind::OrderedSet)
            .add(Overload::aggregate(
                [fraction.into(), Param::Any],
                |resolver, clauses, args| {
                    let [fraction, value] = exactly(args)?;
                    resolver.call(
                        "pick_percentile",
                        [sorted_values(clauses, value)?, fraction],
                    )
                },
            ));
    }
    registry
        .function(
            "mode",
            "The most frequent value; of several, the first in order.",
        )
        .with_kind(FunctionKind::OrderedSet)
        .add(Overload::aggregate(
            [Param::Any],
            |resolver, clauses, args| {
                let [value] = exactly(args)?;
                resolver.call("pick_mode", [sorted_values(clauses, value)?])
            },
        ));

    let of_list = |params: &[Param], kernel| {
        Overload::kernel(params.to_vec(), Returns::From(result_type), kernel)
    };
    registry
        .internal("interpolate_percentile")
        .add(of_list(&[Param::Any, Param::Any], |call| {
            percentiles(call, interpolate)
        }));
    registry
        .internal("pick_percentile")
        .add(of_list(&[Param::Any, Param::Any], |call| {
            percentiles(call, pick)
        }));
    registry
        .internal("pick_mode")
        .add(of_list(&[Param::Any], mode));
}

/// An element of the list in the first argument; or an array of them, for an array of fractions.
fn result_type(args: &[Typed]) -> Result<Type> {
    match args.get(1).map(|fraction| &fraction.ty) {
        Some(Type::Array(_)) => Ok(args[0].ty.clone()),
        _ => Ok(args[0].ty.element().cloned().unwrap_or(Type::Unknown)),
    }
}

fn sorted_values(clauses: &AggregateCall, value: Typed) -> Result<Typed> {
    if clauses.order_by.len() != 1 {
        return Err(
            Error::invalid("this aggregate needs one expression to order by")
                .with_help("write WITHIN GROUP (ORDER BY x) after the call"),
        );
    }
    Ok(collect(&skipping_nulls(clauses, &value), value))
}

fn percentile_cont(
    resolver: &Resolver,
    clauses: &AggregateCall,
    args: Vec<Typed>,
) -> Result<Typed> {
    let [mut fraction, mut value] = exactly(args)?;
    let mut clauses = clauses.clone();
    // Without `WITHIN GROUP`, the call is `percentile_cont(value, fraction)`.
    if clauses.order_by.is_empty() && fraction.ty == value.ty {
        std::mem::swap(&mut fraction, &mut value);
        clauses.order_by.push(SortItem {
            sort: resolver.sort_key(value.clone())?.expr.sort(true, false),
            value: value.clone(),
        });
    }
    resolver.call(
        "interpolate_percentile",
        [sorted_values(&clauses, value)?, fraction],
    )
}

/// One percentile that is asked for.
struct Percentile {
    /// Where the group's values are among the elements of the lists. There is at least one.
    values: Range<usize>,
    fraction: f64,
}

/// Gives a value for each percentile out of the elements, and NULL where there is none.
type Method = fn(&Call, &ArrayRef, &[Option<Percentile>]) -> Result<ArrayRef>;

/// For each list of sorted values, its percentile at a fraction or at each of an array of them.
fn percentiles(call: &Call, method: Method) -> Result<ArrayRef> {
    let lists = call.column(0)?;
    let lists: &ListArray = downcast(&lists)?;
    let fractions = call.column(1)?;
    let fraction_lists: Option<&ListArray> = fractions.as_list_opt();
    let numbers: &Float64Array = downcast(fraction_lists.map_or(&fractions, ListArray::values))?;

    let mut wanted = Vec::new();
    let mut lengths = Vec::new();
    for row in 0..call.rows {
        let own = match fraction_lists {
            Some(arrays) if arrays.is_null(row) || lists.is_null(row) => 0..0,
            Some(arrays) => span(arrays, row),
            None => row..row + 1,
        };
        lengths.push(own.len());
        for index in own {
            let fraction = numbers.value(index);
            if numbers.is_valid(index) && !(0.0..=1.0).contains(&fraction) {
                let message = format!("the percentile {fraction} is not between 0 and 1");
                return Err(Error::invalid(message).with_help("write 0.95 for the 95th"));
            }
            let values = span(lists, row);
            let is_given = numbers.is_valid(index) && lists.is_valid(row);
            wanted.push(is_given.then_some(Percentile { values, fraction }));
        }
    }
    let results = method(call, lists.values(), &wanted)?;
    let (Some(arrays), Some(element)) = (fraction_lists, call.result.element()) else {
        return Ok(results);
    };
    Ok(Arc::new(ListArray::try_new(
        element.element_field(),
        OffsetBuffer::from_lengths(lengths),
        results,
        NullBuffer::union(lists.nulls(), arrays.nulls()),
    )?))
}

/// Where the list in `row` is among the elements.
fn span(lists: &ListArray, row: usize) -> Range<usize> {
    let offsets = lists.value_offsets();
    offsets[row] as usize..offsets[row + 1] as usize
}

fn pick(_: &Call, values: &ArrayRef, wanted: &[Option<Percentile>]) -> Result<ArrayRef> {
    let position = |own: &Percentile| {
        let rank = (own.fraction * own.values.len() as f64).ceil() as usize;
        (own.values.start + rank.saturating_sub(1)) as u64
    };
    let positions: UInt64Array = wanted
        .iter()
        .map(|own| own.as_ref().map(position))
        .collect();
    Ok(take(values, &positions, None)?)
}

/// A place between two neighbouring values.
struct Between {
    low: usize,
    high: usize,
    /// How far it is from the one to the other, from 0 to 1.
    weight: f64,
}

impl Between {
    fn new(percentile: &Percentile) -> Self {
        let place = percentile.fraction * percentile.values.len().saturating_sub(1) as f64;
        Self {
            low: percentile.values.start + place.floor() as usize,
            high: percentile.values.start + place.ceil() as usize,
            weight: place.fract(),
        }
    }

    fn float(&self, values: &Float64Array) -> f64 {
        let low = values.value(self.low);
        if self.low == self.high {
            return low;
        }
        low + self.weight * (values.value(self.high) - low)
    }

    /// Computes with the operators of intervals, which carry fractions of months into days.
    fn interval(&self, resolver: &Resolver, values: &ArrayRef) -> Result<ScalarValue> {
        let low = ScalarValue::try_from_array(values, self.low)?;
        let low = Typed::new(lit(low), Type::Interval);
        let high = ScalarValue::try_from_array(values, self.high)?;
        let high = Typed::new(lit(high), Type::Interval);
        let distance = resolver.call("-", [high, low.clone()])?;
        let part = resolver.call("*", [distance, Typed::new(lit(self.weight), Type::Float8)])?;
        let result = resolver.call("+", [low, part])?.constant().cloned();
        result.ok_or_else(|| Error::invalid("the intervals of a percentile are too far apart"))
    }
}

fn interpolate(call: &Call, values: &ArrayRef, wanted: &[Option<Percentile>]) -> Result<ArrayRef> {
    let places = wanted.iter().map(|own| own.as_ref().map(Between::new));
    if let Ok(floats) = downcast::<Float64Array>(values) {
        let results: Float64Array = places.map(|place| Some(place?.float(floats))).collect();
        return Ok(Arc::new(results));
    }
    if wanted.is_empty() {
        return Ok(new_empty_array(values.data_type()));
    }
    let resolver = Resolver::new(call.registry, 0, false);
    let mut results = Vec::new();
    for place in places {
        results.push(match place {
            Some(place) => place.interval(&resolver, values)?,
            None => ScalarValue::IntervalMonthDayNano(None),
        });
    }
    Ok(ScalarValue::iter_to_array(results)?)
}

/// In each sorted list, the start of the first of the longest runs of equal values.
fn mode(call: &Call) -> Result<ArrayRef> {
    let lists = call.column(0)?;
    let lists: &ListArray = downcast(&lists)?;
    let keys = call.registry.sort_keys(lists.values(), call.result)?;
    let compare = make_comparator(&keys, &keys, SortOptions::default())?;
    let mut positions = Vec::new();
    for row in 0..call.rows {
        let values = span(lists, row);
        let mut longest = 0..0;
        let mut start = values.start;
        for index in values {
            if compare(start, index).is_ne() {
                start = index;
            }
            if index + 1 - start > longest.len() {
                longest = start..index + 1;
            }
        }
        positions.push(lists.is_valid(row).then_some(longest.start as u64));
    }
    Ok(take(lists.values(), &UInt64Array::from(positions), None)?)
}
