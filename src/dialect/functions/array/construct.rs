//! Making an array from its elements.

use std::iter::repeat_n;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::ScalarValue;

use super::layout::{
    Arrays, ArraysBuilder, Shape, argument, not_rectangular, other_lower_bound, position, reader,
    too_many_dimensions,
};
use crate::dialect::registry::kernel::{ArrayOf, Int4};
use crate::dialect::registry::{Call, Overload, Param, Registry, Returns};
use crate::dialect::typed::Typed;
use crate::dialect::types::{MAX_DIMENSIONS, Type};
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    // The arguments of these two have one type already.
    registry
        .internal("make_array_of")
        .add(Overload::kernel([Param::Any], Returns::From(array_type), make_array).variadic());
    registry
        .internal("make_list_of")
        .add(Overload::kernel([Param::Any], Returns::From(list_type), make_list).variadic());

    let integers = || Param::Is(Type::array(Type::Int4));
    let filled = || Returns::From(filled_type);
    registry
        .function(
            "array_fill",
            "An array of copies of one value, with the given length in each dimension.",
        )
        .add(Overload::kernel([Param::Any, integers()], filled(), fill))
        .add(Overload::kernel(
            [Param::Any, integers(), integers()],
            filled(),
            fill,
        ));
}

/// An array of arrays has one more dimension than they have.
fn array_type(args: &[Typed]) -> Result<Type> {
    let element = &argument(args, 0)?.ty;
    if element.dimensions() >= MAX_DIMENSIONS {
        return Err(too_many_dimensions());
    }
    Ok(Type::array(element.clone()))
}

/// A list of arrays has one dimension, and each of them is an element.
fn list_type(args: &[Typed]) -> Result<Type> {
    Ok(Type::array(match &argument(args, 0)?.ty {
        list @ Type::Array(_) => Type::other(&list.field("")),
        element => element.clone(),
    }))
}

fn make_list(call: &Call) -> Result<ArrayRef> {
    let shape = Shape::try_new([call.args.len()])?;
    let mut result = ArraysBuilder::new(call);
    for row in 0..call.rows {
        result.start(shape)?;
        for (source, values) in call.args.iter().enumerate() {
            result.pick(source, [position(values, row)]);
        }
    }
    result.finish(&call.args.iter().collect::<Vec<_>>())
}

/// Inner arrays must have one shape. A NULL among them counts as empty.
fn make_array(call: &Call) -> Result<ArrayRef> {
    if call.result.dimensions() == 1 {
        return make_list(call);
    }
    let parts = (0..call.args.len()).map(|index| Arrays::of(call, index));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let mut result = ArraysBuilder::new(call);
    for row in 0..call.rows {
        let first = parts.first().map(|part| part.get_or_empty(row).shape);
        let inner = first.unwrap_or_default();
        let count = if inner.is_empty() { 0 } else { parts.len() };
        result.start(Shape::stack(count, &inner)?)?;
        for (source, part) in parts.iter().enumerate() {
            let array = part.get_or_empty(row);
            if array.shape != inner {
                return Err(not_rectangular());
            }
            result.pick(source, array.range);
        }
    }
    result.finish(&parts.iter().map(|part| &part.elements).collect::<Vec<_>>())
}

/// The result of `array_fill` has one dimension, unless constant lengths say otherwise.
fn filled_type(args: &[Typed]) -> Result<Type> {
    let dimensions = match argument(args, 1)?.constant() {
        Some(ScalarValue::List(lengths)) if lengths.is_valid(0) => lengths.value(0).len(),
        _ => 1,
    };
    let list = list_type(args)?;
    let dimensions = dimensions.clamp(1, MAX_DIMENSIONS);
    Ok(Type::array_with(dimensions, list.innermost().clone()))
}

fn fill(call: &Call) -> Result<ArrayRef> {
    let values = call.arg(0)?;
    let all_lengths = reader::<ArrayOf<Int4>>(call, 1)?;
    let all_bounds = reader::<ArrayOf<Int4>>(call, 2).ok();
    let mut result = ArraysBuilder::new(call);
    for row in 0..call.rows {
        let lengths = all_lengths.get(row).ok_or_else(bad_lengths)?;
        if let Some(all_bounds) = &all_bounds
            && all_bounds.get(row) != Some(vec![Some(1); lengths.len()])
        {
            return Err(other_lower_bound());
        }
        let lengths = lengths
            .into_iter()
            .map(|length| usize::try_from(length?).ok());
        let lengths: Vec<usize> = lengths.collect::<Option<_>>().ok_or_else(bad_lengths)?;
        let shape = Shape::try_new(lengths)?;
        result.start(shape)?;
        result.pick(0, repeat_n(position(values, row), shape.elements()));
    }
    result.finish(&[values])
}

fn bad_lengths() -> Error {
    Error::invalid("a length for array_fill is NULL or negative")
        .with_help("give a length for each dimension, as in array_fill(0, ARRAY[3])")
}
