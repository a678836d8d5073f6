//! The functions that give rows: the elements of an array, its subscripts, and series of numbers.
//! Each kernel gives an array of one dimension, whose elements are the rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array};
use datafusion::arrow::datatypes::{Decimal128Type, DecimalType};

use super::layout::{Arrays, ArraysBuilder, ListsBuilder, Shape, argument, check_size, reader};
use crate::dialect::registry::kernel::{ArrayOf, Bool, Int4, Int8, Numeric};
use crate::dialect::registry::{Call, FunctionKind, Overload, Param, Registry, Returns, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::{MAX_DECIMAL_DIGITS, Type};
use crate::value::ValueError;
use crate::value::number::Digits;
use crate::{Error, Result};

const ROWS: FunctionKind = FunctionKind::SetReturning { column: None };

pub(super) fn register(registry: &mut Registry) {
    let flat = Returns::From(|args| Ok(Type::array(argument(args, 0)?.ty.innermost().clone())));
    registry
        .function("unnest", "A row for each element of an array.")
        .with_kind(ROWS)
        .add(Overload::kernel([Param::Array], flat, unnest));

    let params = [Param::Array, Type::Int4.into(), Type::Bool.into()];
    let integers = Returns::Is(Type::array(Type::Int4));
    registry
        .function(
            "generate_subscripts",
            "A row for each subscript of a dimension; backwards if a third argument is true.",
        )
        .with_kind(ROWS)
        .add(Overload::kernel(params, integers, subscripts).with_defaults(&["false"]));

    let series = registry.function(
        "generate_series",
        "A row for each value from a start to a stop, by a step.",
    );
    let of_integers = scalar!(made = |_| 0, |start: Int4,
                                             stop: Int4,
                                             step: Int4|
     -> ArrayOf<Int4> {
        steps(start.into(), stop.into(), step.into(), &mut made)?.map(|value| Some(value as i32))
    });
    let of_bigints = scalar!(made = |_| 0, |start: Int8,
                                            stop: Int8,
                                            step: Int8|
     -> ArrayOf<Int8> {
        steps(start.into(), stop.into(), step.into(), &mut made)?.map(|value| Some(value as i64))
    });
    let of_numerics = scalar!(made = |_| 0, |start: Numeric,
                                             stop: Numeric,
                                             step: Numeric|
     -> ArrayOf<Numeric> {
        numeric_steps(start, stop, step, &mut made)?.map(Some)
    });
    let from_zero = Overload::rewrite([Type::Int8], |resolver, mut args| {
        args.insert(0, Typed::int8(0));
        resolver.call("generate_series", args)
    });
    series
        .with_kind(ROWS)
        .add(of_integers.with_defaults(&["1"]))
        .add(of_bigints.with_defaults(&["1"]))
        .add(of_numerics.with_defaults(&["1"]))
        .add(from_zero.extension());
}

fn unnest(call: &Call) -> Result<ArrayRef> {
    if call.type_of(0)? == call.result {
        return call.column(0);
    }
    let arrays = Arrays::of(call, 0)?;
    let mut result = ArraysBuilder::new(call);
    for row in 0..call.rows {
        let range = arrays.get_or_empty(row).range;
        result.start(Shape::try_new([range.len()])?)?;
        result.pick(0, range);
    }
    result.finish(&[&arrays.elements])
}

fn subscripts(call: &Call) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 0)?;
    let dimensions = reader::<Int4>(call, 1)?;
    let backwards = reader::<Bool>(call, 2)?;
    let mut lists = ListsBuilder::new(call);
    let mut subscripts = Vec::new();
    for row in 0..call.rows {
        let shape = arrays.get_or_empty(row).shape;
        let length = dimensions.get(row).and_then(|number| shape.length(number));
        let (Some(length), Some(is_backwards)) = (length, backwards.get(row)) else {
            lists.push_null();
            continue;
        };
        lists.push(Shape::try_new([length])?)?;
        if is_backwards {
            subscripts.extend((1..=length as i32).rev());
        } else {
            subscripts.extend(1..=length as i32);
        }
    }
    lists.finish(Arc::new(Int32Array::from(subscripts)))
}

/// The values from `start` that do not pass `stop`. `made` counts those of the whole batch.
fn steps(
    start: i128,
    stop: i128,
    step: i128,
    made: &mut usize,
) -> Result<impl Iterator<Item = i128> + use<>> {
    if step == 0 {
        return Err(Error::invalid("the step of generate_series is zero")
            .with_help("give a step that leads from the start to the stop"));
    }
    let is_empty = if step > 0 { start > stop } else { start < stop };
    let count = if is_empty {
        0
    } else {
        let gaps = stop.abs_diff(start) / step.unsigned_abs();
        usize::try_from(gaps)
            .unwrap_or(usize::MAX)
            .saturating_add(1)
    };
    *made = made.saturating_add(count);
    check_size(*made)?;
    // The product may wrap, but the sum lies between the start and the stop.
    Ok((0..count).map(move |index| start.wrapping_add(step.wrapping_mul(index as i128))))
}

/// The first value is `start` as it is. The others are sums, and have the step's digits too.
fn numeric_steps<'a>(
    start: &'a str,
    stop: &str,
    step: &str,
    made: &mut usize,
) -> Result<impl Iterator<Item = String> + use<'a>> {
    let scale_of = |text: &str| Digits::parse(text).map_or(0, |digits| digits.scale());
    let shown_scale = scale_of(start).max(scale_of(step));
    let scale = shown_scale.max(scale_of(stop));
    let values = steps(
        units(start, scale)?,
        units(stop, scale)?,
        units(step, scale)?,
        made,
    )?;
    let excess = 10_i128.pow((scale - shown_scale) as u32);
    Ok(values.enumerate().map(move |(index, value)| match index {
        0 => start.to_owned(),
        _ => Decimal128Type::format_decimal(value / excess, u8::MAX, shown_scale as i8),
    }))
}

/// `number` in units of ten to the minus `scale`.
fn units(number: &str, scale: i64) -> Result<i128> {
    match Digits::parse(number).and_then(|digits| digits.scaled(scale)) {
        Ok((units, _)) if scale <= MAX_DECIMAL_DIGITS.into() => Ok(units),
        _ => Err(ValueError::new("cannot be used in generate_series")
            .with_help("give it finite numbers that fit in 38 digits together")
            .error(number)),
    }
}
