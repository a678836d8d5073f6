//! Joining arrays with each other and with elements. A NULL array counts as an empty one.

use datafusion::arrow::array::ArrayRef;

use super::layout::{Arrays, ArraysBuilder, Shape, argument, position};
use crate::dialect::registry::{Call, Overload, Param, Registry, Resolver, Returns};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    let cat = Overload::kernel(
        [Param::Array, Param::Array],
        Returns::From(deepest_type),
        concat,
    );
    let flat = || Returns::From(flat_type);
    let append = Overload::kernel([Param::Array, Param::Element], flat(), append);
    let prepend = Overload::kernel([Param::Element, Param::Array], flat(), prepend);
    // The first overload takes a quoted literal or a NULL beside an array, as in PostgreSQL.
    registry
        .operator("||")
        .add(cat.clone())
        .add(append.clone())
        .add(prepend.clone());
    registry
        .function("array_cat", "One array after another.")
        .add(cat)
        .add(
            Overload::rewrite([Param::Array], concat_all)
                .variadic()
                .extension(),
        );
    registry
        .function("array_append", "An array with an element added at its end.")
        .add(append);
    registry
        .function(
            "array_prepend",
            "An array with an element added at its start.",
        )
        .add(prepend);
}

/// The type of the argument that has the most dimensions.
fn deepest_type(args: &[Typed]) -> Result<Type> {
    let left = &argument(args, 0)?.ty;
    let right = &argument(args, 1)?.ty;
    let is_right = right.dimensions() > left.dimensions();
    Ok(if is_right { right } else { left }.clone())
}

fn flat_type(args: &[Typed]) -> Result<Type> {
    Ok(Type::array(argument(args, 0)?.ty.innermost().clone()))
}

fn concat_all(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    let mut joined = argument(&args, 0)?.clone();
    for next in args.into_iter().skip(1) {
        joined = resolver.call("array_cat", [joined, next])?;
    }
    Ok(joined)
}

fn concat(call: &Call) -> Result<ArrayRef> {
    let lefts = Arrays::of(call, 0)?;
    let rights = Arrays::of(call, 1)?;
    let mut result = ArraysBuilder::new(call);
    for row in 0..call.rows {
        if lefts.get(row).is_none() && rights.get(row).is_none() {
            result.push_null();
            continue;
        }
        let left = lefts.get_or_empty(row);
        let right = rights.get_or_empty(row);
        result.start(joined_shape(left.shape, right.shape)?)?;
        result.pick(0, left.range);
        result.pick(1, right.range);
    }
    result.finish(&[&lefts.elements, &rights.elements])
}

/// Arrays are joined along their first dimension. One that lacks it is a single entry of the other.
fn joined_shape(left: Shape, right: Shape) -> Result<Shape> {
    if left.is_empty() {
        Ok(right)
    } else if right.is_empty() {
        Ok(left)
    } else if left.inner() == right.inner() {
        Shape::stack(left.outer() + right.outer(), left.inner())
    } else if *left == *right.inner() {
        Shape::stack(right.outer() + 1, &left)
    } else if *right == *left.inner() {
        Shape::stack(left.outer() + 1, &right)
    } else {
        Err(
            Error::invalid("arrays whose inner dimensions differ cannot be joined")
                .with_help("pad the inner arrays to one length"),
        )
    }
}

fn append(call: &Call) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 0)?;
    let added = call.arg(1)?;
    let mut result = ArraysBuilder::new(call);
    for row in 0..call.rows {
        let range = arrays.get_or_empty(row).flat("array_append")?;
        result.start(Shape::try_new([range.len() + 1])?)?;
        result.pick(0, range);
        result.pick(1, [position(added, row)]);
    }
    result.finish(&[&arrays.elements, added])
}

fn prepend(call: &Call) -> Result<ArrayRef> {
    let added = call.arg(0)?;
    let arrays = Arrays::of(call, 1)?;
    let mut result = ArraysBuilder::new(call);
    for row in 0..call.rows {
        let range = arrays.get_or_empty(row).flat("array_prepend")?;
        result.start(Shape::try_new([range.len() + 1])?)?;
        result.pick(0, [position(added, row)]);
        result.pick(1, range);
    }
    result.finish(&[added, &arrays.elements])
}
