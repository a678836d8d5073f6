//! The lengths and bounds of arrays. An empty array has no dimensions, so most of these are NULL
//! for it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int32Array, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::functions_nested::cardinality::cardinality_udf;
use datafusion::functions_nested::dimension::{array_dims_udf, array_ndims_udf};

use super::layout::{Arrays, Shape, argument, reader};
use super::lists::{call_datafusion, is_list_of_lists};
use crate::dialect::registry::kernel::Int4;
use crate::dialect::registry::{Call, Overload, Param, Registry, Resolver, Returns};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    let integer = || Returns::Is(Type::Int4);
    let with_dimension = || [Param::Array, Param::Is(Type::Int4)];
    registry
        .function("array_lower", "The first subscript of a dimension: 1.")
        .add(Overload::kernel(with_dimension(), integer(), |call| {
            measure_dimension(call, |_| 1)
        }));
    registry
        .function("array_upper", "The last subscript of a dimension.")
        .add(Overload::kernel(with_dimension(), integer(), |call| {
            measure_dimension(call, |length| length)
        }));
    registry
        .function(
            "array_length",
            "The length of a dimension, or NULL for an empty array. With no dimension given, the \
             length of the first, or 0.",
        )
        .add(Overload::rewrite(with_dimension(), array_length))
        .add(
            Overload::kernel([Param::Array], integer(), |call| {
                measure(call, |shape, _| Some(shape.outer()))
            })
            .extension(),
        );

    registry.internal("nested_length").add(Overload::kernel(
        with_dimension(),
        integer(),
        nested_length,
    ));

    registry
        .function("cardinality", "How many elements an array or a map has.")
        .add(Overload::rewrite([Param::Array], cardinality))
        .add(Overload::rewrite([Param::Any], map_cardinality).extension());
    registry
        .internal("count_elements")
        .add(Overload::kernel([Param::Array], integer(), |call| {
            measure(call, |shape, _| Some(shape.elements()))
        }));

    registry
        .function("array_ndims", "How many dimensions an array has.")
        .add(Overload::rewrite([Param::Array], array_ndims));
    registry.internal("count_dimensions").add(Overload::kernel(
        [Param::Array],
        integer(),
        |call| measure(call, |shape, _| (!shape.is_empty()).then_some(shape.len())),
    ));

    registry
        .function("array_dims", "The bounds of an array, as in `[1:2][1:3]`.")
        .add(Overload::rewrite([Param::Array], array_dims));
    registry.internal("print_bounds").add(Overload::kernel(
        [Param::Array],
        Returns::Is(Type::Text),
        print_bounds,
    ));
}

/// An integer for each array, from its shape and the number of its row.
fn measure(call: &Call, size: impl Fn(Shape, usize) -> Option<usize>) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 0)?;
    let sizes = (0..call.rows).map(|row| Some(size(arrays.get(row)?.shape, row)? as i32));
    Ok(Arc::new(sizes.collect::<Int32Array>()))
}

/// An integer for each array, from the length of the dimension that the second argument names.
fn measure_dimension(call: &Call, size: fn(usize) -> usize) -> Result<ArrayRef> {
    let dimensions = reader::<Int4>(call, 1)?;
    measure(call, |shape, row| {
        shape.length(dimensions.get(row)?).map(size)
    })
}

fn array_length(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    let array = argument(&args, 0)?;
    let dimension = argument(&args, 1)?;
    if is_list_of_lists(&array.ty) && dimension.constant_integer() != Some(1) {
        return resolver.call("nested_length", args);
    }
    resolver.call("array_upper", args)
}

/// `array_length` of lists of lists, where the first list of each level stands for that level.
fn nested_length(call: &Call) -> Result<ArrayRef> {
    let lists = call.column(0)?;
    let dimensions = reader::<Int4>(call, 1)?;
    let length = |row: usize| {
        let depth = dimensions.get(row).filter(|depth| *depth > 0)?;
        let mut level = list_at(&lists, row)?;
        for _ in 1..depth {
            level = list_at(&level, 0)?;
        }
        Some(level.len() as i32)
    };
    Ok(Arc::new((0..call.rows).map(length).collect::<Int32Array>()))
}

/// The list at `index`; `None` if there is none, or if `lists` holds something else.
fn list_at(lists: &ArrayRef, index: usize) -> Option<ArrayRef> {
    if index >= lists.len() || lists.is_null(index) {
        return None;
    }
    match lists.data_type() {
        DataType::List(_) => Some(lists.as_list::<i32>().value(index)),
        DataType::LargeList(_) => Some(lists.as_list::<i64>().value(index)),
        DataType::FixedSizeList(..) => Some(lists.as_fixed_size_list().value(index)),
        _ => None,
    }
}

fn cardinality(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    if is_list_of_lists(&argument(&args, 0)?.ty) {
        return resolver.cast(call_datafusion(cardinality_udf(), args)?, &Type::Int4);
    }
    resolver.call("count_elements", args)
}

fn map_cardinality(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    let ty = &argument(&args, 0)?.ty;
    if !matches!(ty.data_type(), DataType::Map(..)) {
        return Err(
            Error::invalid(format!("there is no function cardinality({ty})"))
                .with_help("give it an array or a map; for JSON, use jsonb_array_length"),
        );
    }
    resolver.cast(call_datafusion(cardinality_udf(), args)?, &Type::Int4)
}

fn array_ndims(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    if is_list_of_lists(&argument(&args, 0)?.ty) {
        return resolver.cast(call_datafusion(array_ndims_udf(), args)?, &Type::Int4);
    }
    resolver.call("count_dimensions", args)
}

fn array_dims(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    if is_list_of_lists(&argument(&args, 0)?.ty) {
        return call_datafusion(array_dims_udf(), args);
    }
    resolver.call("print_bounds", args)
}

fn print_bounds(call: &Call) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 0)?;
    let bounds = |row: usize| {
        let shape = arrays.get_or_empty(row).shape;
        let text: String = shape.iter().map(|length| format!("[1:{length}]")).collect();
        (!text.is_empty()).then_some(text)
    };
    Ok(Arc::new(
        (0..call.rows).map(bounds).collect::<StringViewArray>(),
    ))
}
