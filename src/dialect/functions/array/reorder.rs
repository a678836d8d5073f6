//! Sorting and reversing arrays along their first dimension, as PostgreSQL does from version 18.

use std::cmp::Ordering;
use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef};

use super::keys::element_keys;
use super::layout::{ArrayValue, Arrays, ArraysBuilder, SAME_TYPE, argument, reader};
use crate::Result;
use crate::dialect::registry::kernel::Bool;
use crate::dialect::registry::{Call, Overload, Param, Registry, Resolver};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

pub(super) fn register(registry: &mut Registry) {
    use Param::{Array, Written};
    registry
        .function("array_reverse", "An array in the opposite order.")
        .add(Overload::kernel([Array], SAME_TYPE, reverse));
    registry
        .function(
            "array_sort",
            "A sorted array. Two more arguments say whether it descends, and whether NULLs come \
             first.",
        )
        .add(
            Overload::rewrite([Array, Written], array_sort)
                .with_defaults(&["false"])
                .named(&["array", "descending"]),
        )
        .add(
            Overload::rewrite([Array, Written, Written], array_sort).named(&[
                "array",
                "descending",
                "nulls_first",
            ]),
        );
    let flag = || Param::Is(Type::Bool);
    registry
        .internal("sort_elements")
        .add(Overload::kernel([Array, flag()], SAME_TYPE, sort))
        .add(Overload::kernel([Array, flag(), flag()], SAME_TYPE, sort));
}

/// Also takes DataFusion's words for the options. With those, NULLs come first unless it is said.
fn array_sort(resolver: &Resolver, mut args: Vec<Typed>) -> Result<Typed> {
    if args.len() == 2 && option_word(argument(&args, 1)?).is_some() {
        args.push(Typed::bool(true));
    }
    for arg in &mut args {
        if let Some(flag) = option_word(arg) {
            *arg = Typed::bool(flag);
        }
    }
    resolver.call("sort_elements", args)
}

fn option_word(arg: &Typed) -> Option<bool> {
    match arg.constant_text()?.to_ascii_uppercase().as_str() {
        "DESC" | "NULLS FIRST" => Some(true),
        "ASC" | "NULLS LAST" => Some(false),
        _ => None,
    }
}

/// The elements of each entry in the first dimension of `array`.
fn entries(array: &ArrayValue) -> impl DoubleEndedIterator<Item = Range<usize>> + use<> {
    let size: usize = array.shape.inner().iter().product();
    let starts = array.range.clone().step_by(size);
    starts.map(move |start| start..start + size)
}

fn reverse(call: &Call) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 0)?;
    let mut result = ArraysBuilder::new(call);
    for row in 0..call.rows {
        let Some(array) = arrays.get(row) else {
            result.push_null();
            continue;
        };
        result.start(array.shape)?;
        result.pick(0, entries(&array).rev().flatten());
    }
    result.finish(&[&arrays.elements])
}

fn sort(call: &Call) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 0)?;
    let keys = element_keys(call, &arrays)?;
    let descending = reader::<Bool>(call, 1)?;
    // Without a third argument, NULLs come first just when the order descends.
    let nulls_first = reader::<Bool>(call, call.args.len() - 1)?;
    let mut result = ArraysBuilder::new(call);
    let mut sorted = Vec::new();
    for row in 0..call.rows {
        let (Some(array), Some(descending), Some(nulls_first)) =
            (arrays.get(row), descending.get(row), nulls_first.get(row))
        else {
            result.push_null();
            continue;
        };
        let is_flat = array.shape.len() == 1;
        let is_null = |entry: &Range<usize>| is_flat && arrays.elements.is_null(entry.start);
        let keys_of = |entry: &Range<usize>| entry.clone().map(|index| keys.row(index));
        sorted.extend(entries(&array));
        sorted.sort_by(|a, b| {
            reverse_if(nulls_first, is_null(a).cmp(&is_null(b)))
                .then_with(|| reverse_if(descending, keys_of(a).cmp(keys_of(b))))
        });
        result.start(array.shape)?;
        result.pick(0, sorted.drain(..).flatten());
    }
    result.finish(&[&arrays.elements])
}

fn reverse_if(is_reversed: bool, order: Ordering) -> Ordering {
    if is_reversed { order.reverse() } else { order }
}
