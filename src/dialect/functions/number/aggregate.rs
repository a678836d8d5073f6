//! `sum`, `avg`, and the variances and standard deviations, for every type of number.

#[cfg(feature = "cluster")]
use std::sync::Arc;

use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
#[cfg(feature = "cluster")]
use datafusion::logical_expr::AggregateUDF;

use super::aggregate_summaries::{ExactMoments, FloatMoments};
use super::aggregate_udf::{Summary, summary_udf};
use super::decimal::leaves_room;
use super::finite::Finite;
use super::float::canonical;
use super::only_argument;
use super::series::sqrt;
use super::value::Number;
use crate::Result;
use crate::dialect::registry::kernel::{Bool, Bytea, Float8, Int8};
use crate::dialect::registry::{AggregateCall, FunctionKind, Overload, Registry, Resolver, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::{MAX_DECIMAL_DIGITS, Type};

/// DataFusion's sum of decimals does not look for overflow. With this many digits at most, that
/// would take ten trillion rows.
const MAX_UNCHECKED_DIGITS: u8 = 25;

/// How many more digits DataFusion gives a sum than its values have.
const SUM_EXTRA_DIGITS: u8 = 10;

/// The types that each of these aggregates takes. An `integer` that is held wide comes first, so
/// that it is not narrowed.
const NUMBER_TYPES: [Type; 7] = [
    Type::WideInt4,
    Type::Int2,
    Type::Int4,
    Type::Int8,
    Type::Numeric,
    Type::Float4,
    Type::Float8,
];

/// The aggregates that this family adds to DataFusion's.
#[cfg(feature = "cluster")]
pub(super) fn udfs() -> Vec<Arc<AggregateUDF>> {
    vec![
        summary_udf::<i64>(),
        summary_udf::<i128>(),
        summary_udf::<f32>(),
        summary_udf::<f64>(),
        summary_udf::<Number>(),
        summary_udf::<ExactMoments>(),
        summary_udf::<FloatMoments>(),
    ]
}

pub(super) fn register(registry: &mut Registry) {
    let mut add = |name, summary, rewrite| {
        let function = registry.function(name, summary);
        function.with_kind(FunctionKind::Aggregate);
        for ty in NUMBER_TYPES {
            function.add(Overload::aggregate([ty], rewrite));
        }
    };
    add("sum", "The sum of the values.", |resolver, call, args| {
        sum(resolver, call, only_argument(args)?)
    });
    add("avg", "The mean of the values.", average);
    add(
        "var_pop",
        "The variance of a whole population.",
        spread::<false, false>,
    );
    add(
        "var_samp",
        "The variance of a sample.",
        spread::<true, false>,
    );
    add("variance", "The same as `var_samp`.", spread::<true, false>);
    add(
        "stddev_pop",
        "The standard deviation of a whole population.",
        spread::<false, true>,
    );
    add(
        "stddev_samp",
        "The standard deviation of a sample.",
        spread::<true, true>,
    );
    add("stddev", "The same as `stddev_samp`.", spread::<true, true>);

    registry
        .internal("float_mean")
        .add(scalar!(|sum: Float8, count: Int8| -> Float8 {
            float_mean(sum, count as f64)
        }))
        .add(scalar!(|state: Bytea| -> Float8 {
            let moments = FloatMoments::decode(state)?;
            float_mean(moments.sum, moments.count)
        }));
    registry
        .internal("numeric_mean")
        .add(scalar!(|state: Bytea| -> Number {
            let moments = ExactMoments::decode(state)?;
            let count = Finite::from(moments.count).into();
            moments.sum.divided_by(&count, Finite::divide)?
        }));
    registry.internal("float_spread").add(scalar!(|state: Bytea,
                                                   is_sample: Bool,
                                                   is_root: Bool|
     -> Option<Float8> {
        float_spread(&FloatMoments::decode(state)?, is_sample, is_root)
    }));
    registry
        .internal("numeric_spread")
        .add(scalar!(|state: Bytea,
                      is_sample: Bool,
                      is_root: Bool|
         -> Option<Number> {
            exact_spread(&ExactMoments::decode(state)?, is_sample, is_root)?
        }));
}

/// The summary `S` of `value`, which is of type `result`.
fn summarize<S: Summary>(call: &AggregateCall, value: Typed, result: Type) -> Typed {
    let function = summary_udf::<S>();
    if call.is_distinct {
        return Typed::new(call.apply(function, vec![value.expr]), result);
    }
    Typed::new(call.apply_directly(function, vec![value.expr]), result)
}

fn sum(resolver: &Resolver, call: &AggregateCall, value: Typed) -> Result<Typed> {
    // DataFusion's own sum cannot drop distinct values from a frame.
    let has_quick_sum = !call.is_distinct || call.window.is_none();
    let quick_sum =
        |value: Typed, ty| Typed::new(call.apply_directly(sum_udaf(), vec![value.expr]), ty);
    Ok(match value.ty {
        Type::Int2 | Type::Int4 if has_quick_sum => {
            quick_sum(resolver.cast(value, &Type::Int8)?, Type::Int8)
        }
        Type::Int2 | Type::Int4 | Type::WideInt4 => {
            summarize::<i64>(call, resolver.cast(value, &Type::Int8)?, Type::Int8)
        }
        Type::Int8 => {
            let total = sum(resolver, call, resolver.as_numeric(value)?)?;
            resolver.cast(total, &Type::decimal(MAX_DECIMAL_DIGITS.into(), 0))?
        }
        Type::Decimal { precision, scale }
            if has_quick_sum && precision <= MAX_UNCHECKED_DIGITS =>
        {
            let precision = precision + SUM_EXTRA_DIGITS;
            quick_sum(value, Type::Decimal { precision, scale })
        }
        Type::Decimal { scale, .. } if leaves_room(scale.into()) => {
            let precision = MAX_DECIMAL_DIGITS;
            summarize::<i128>(call, value, Type::Decimal { precision, scale })
        }
        Type::Float4 => summarize::<f32>(call, value, Type::Float4),
        Type::Float8 => summarize::<f64>(call, value, Type::Float8),
        _ => summarize::<Number>(call, value, Type::Numeric),
    })
}

/// The encoded [`FloatMoments`] of a float, or the [`ExactMoments`] of any other number.
fn moments(resolver: &Resolver, call: &AggregateCall, value: Typed) -> Result<Typed> {
    if value.ty.is_float() {
        let value = resolver.cast(value, &Type::Float8)?;
        return Ok(summarize::<FloatMoments>(call, value, Type::Bytea));
    }
    Ok(summarize::<ExactMoments>(
        call,
        resolver.as_numeric(value)?,
        Type::Bytea,
    ))
}

fn average(resolver: &Resolver, call: &AggregateCall, args: Vec<Typed>) -> Result<Typed> {
    let value = only_argument(args)?;
    let is_float = value.ty.is_float();
    // A separate count must see the very rows that the sum does.
    let has_volatile_filter = call.filter.as_ref().is_some_and(|own| own.is_volatile());
    if call.is_distinct || has_volatile_filter || value.expr.is_volatile() {
        let name = if is_float {
            "float_mean"
        } else {
            "numeric_mean"
        };
        return resolver.call(name, [moments(resolver, call, value)?]);
    }
    let count = call.apply_directly(count_udaf(), vec![value.expr.clone()]);
    let count = Typed::new(count, Type::Int8);
    if is_float {
        let total = sum(resolver, call, resolver.cast(value, &Type::Float8)?)?;
        return resolver.call("float_mean", [total, count]);
    }
    let total = resolver.as_numeric(sum(resolver, call, value)?)?;
    resolver.call("/", [total, count])
}

/// A variance, or with `IS_ROOT` a standard deviation.
fn spread<const IS_SAMPLE: bool, const IS_ROOT: bool>(
    resolver: &Resolver,
    call: &AggregateCall,
    args: Vec<Typed>,
) -> Result<Typed> {
    let value = only_argument(args)?;
    let name = if value.ty.is_float() {
        "float_spread"
    } else {
        "numeric_spread"
    };
    let moments = moments(resolver, call, value)?;
    resolver.call(
        name,
        [moments, Typed::bool(IS_SAMPLE), Typed::bool(IS_ROOT)],
    )
}

fn float_mean(sum: f64, count: f64) -> f64 {
    // PostgreSQL's mean starts from 0, so that of -0 is 0.
    canonical((0.0 + sum) / count)
}

fn float_spread(moments: &FloatMoments, is_sample: bool, is_root: bool) -> Option<f64> {
    let freedom = moments.count - f64::from(is_sample);
    if freedom == 0.0 {
        return None;
    }
    let variance = moments.deviations / freedom;
    Some(canonical(if is_root { variance.sqrt() } else { variance }))
}

fn exact_spread(moments: &ExactMoments, is_sample: bool, is_root: bool) -> Result<Option<Number>> {
    let count = Finite::from(moments.count);
    let freedom = Finite::from(moments.count - i64::from(is_sample));
    if freedom.is_zero() {
        return Ok(None);
    }
    let (Some(sum), Some(squares)) = (moments.sum.finite(), moments.sum_of_squares.finite()) else {
        return Ok(Some(Number::NaN));
    };
    let deviations = &(&count * squares) - &(sum * sum);
    if deviations.sign() <= 0 {
        return Ok(Some(Number::ZERO));
    }
    let variance = deviations.divide(&(&count * &freedom))?;
    if is_root {
        return Ok(Some(sqrt(&variance, variance.scale).into()));
    }
    Ok(Some(variance.into()))
}
