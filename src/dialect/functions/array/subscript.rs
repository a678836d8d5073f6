//! Elements and slices of arrays. A subscript that is out of range is never an error.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::take;

use super::layout::{Arrays, ArraysBuilder, SAME_TYPE, Shape, argument, reader};
use crate::dialect::registry::kernel::{Int4, Int8, Reader};
use crate::dialect::registry::{Call, Overload, Param, Registry, Returns};
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    let with_subscripts = || [Param::Array, Param::Is(Type::Int8)];
    let element_type = Returns::From(|args| Ok(argument(args, 0)?.ty.innermost().clone()));
    registry
        .internal("array_subscript")
        .add(Overload::kernel(with_subscripts(), element_type, subscript).variadic());
    // A lower and an upper bound follow the array, for each dimension that is sliced.
    registry
        .internal("array_slice_of")
        .add(Overload::kernel(with_subscripts(), SAME_TYPE, slice).variadic());
    registry
        .function("trim_array", "An array without its last n elements.")
        .add(Overload::kernel(
            [Param::Array, Param::Is(Type::Int4)],
            SAME_TYPE,
            trim,
        ));
}

/// The arguments that follow the array.
fn subscripts<'a>(call: &Call<'a>) -> Result<Vec<Reader<'a, Int8>>> {
    (1..call.args.len())
        .map(|index| reader(call, index))
        .collect()
}

/// The element is NULL unless there is one subscript for each dimension.
fn subscript(call: &Call) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 0)?;
    let subscripts = subscripts(call)?;
    let locate = |row: usize| {
        let array = arrays.get(row)?;
        if array.shape.len() != subscripts.len() {
            return None;
        }
        let mut offset = 0;
        for (length, subscript) in array.shape.iter().zip(&subscripts) {
            let index = usize::try_from(subscript.get(row)?).ok()?.checked_sub(1)?;
            if index >= *length {
                return None;
            }
            offset = offset * length + index;
        }
        Some((array.range.start + offset) as u32)
    };
    let positions: UInt32Array = (0..call.rows).map(locate).collect();
    Ok(take(&arrays.elements, &positions, None)?)
}

fn slice(call: &Call) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 0)?;
    let bounds = subscripts(call)?;
    let mut result = ArraysBuilder::new(call);
    let mut kept = Vec::new();
    for row in 0..call.rows {
        let has_bounds = bounds.iter().all(|bound| bound.get(row).is_some());
        let Some(array) = arrays.get(row).filter(|_| has_bounds) else {
            result.push_null();
            continue;
        };
        if bounds.len() > 2 * array.shape.len() {
            result.start(Shape::default())?;
            continue;
        }
        kept.clear();
        let mut given = bounds.iter().filter_map(|bound| bound.get(row));
        for length in array.shape.iter() {
            let lower = given.next().unwrap_or(1).max(1);
            let upper = given.next().unwrap_or(i64::MAX).clamp(0, *length as i64);
            kept.push((lower - 1).min(upper) as usize..upper as usize);
        }
        result.start(Shape::try_new(kept.iter().map(Range::len))?)?;
        pick_slice(&mut result, array.range.start, &array.shape, &kept);
    }
    result.finish(&[&arrays.elements])
}

/// Picks the part that is `kept` of each dimension, from the array of `lengths` at `start`.
fn pick_slice(result: &mut ArraysBuilder, start: usize, lengths: &[usize], kept: &[Range<usize>]) {
    match (lengths, kept) {
        (_, [last]) => result.pick(0, start + last.start..start + last.end),
        ([_, inner_lengths @ ..], [first, inner_kept @ ..]) => {
            let stride: usize = inner_lengths.iter().product();
            for index in first.clone() {
                pick_slice(result, start + index * stride, inner_lengths, inner_kept);
            }
        }
        _ => {}
    }
}

fn trim(call: &Call) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 0)?;
    let counts = reader::<Int4>(call, 1)?;
    let mut result = ArraysBuilder::new(call);
    for row in 0..call.rows {
        let (Some(array), Some(count)) = (arrays.get(row), counts.get(row)) else {
            result.push_null();
            continue;
        };
        let length = array.shape.outer();
        let Some(left) = usize::try_from(count)
            .ok()
            .and_then(|count| length.checked_sub(count))
        else {
            let message = format!("cannot trim {count} elements from an array of {length}");
            return Err(Error::invalid(message).with_help("a slice takes any bounds: a[1:n]"));
        };
        let shape = Shape::stack(left, array.shape.inner())?;
        result.start(shape)?;
        result.pick(0, array.range.take(shape.elements()));
    }
    result.finish(&[&arrays.elements])
}
