//! `width_bucket`, which numbers the bars of a histogram.

use super::errors::out_of_range;
use super::finite::Finite;
use super::units::Rounding;
use super::value::Number;
use crate::dialect::registry::kernel::{Float8, Int4, Numeric};
use crate::dialect::registry::{Registry, scalar};
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    registry
        .function(
            "width_bucket",
            "The number of the histogram's bucket that a value is in.",
        )
        .add(scalar!(|value: Float8,
                      start: Float8,
                      end: Float8,
                      count: Int4|
         -> Int4 {
            float_bucket(value, start, end, count)?
        }))
        .add(scalar!(|value: Numeric,
                      start: Numeric,
                      end: Numeric,
                      count: Int4|
         -> Int4 {
            let value = Number::parse(value)?;
            numeric_bucket(&value, &Number::parse(start)?, &Number::parse(end)?, count)?
        }));
}

fn no_bucket() -> Error {
    Error::invalid("width_bucket has no bucket for these arguments").with_help(
        "give it a value that is not NaN, two different finite bounds, and a positive count",
    )
}

/// The bucket of a `value` that is not between the bounds, or `None` if it is.
fn outer_bucket<T: PartialOrd>(value: &T, start: &T, end: &T, count: i32) -> Result<Option<i32>> {
    if count <= 0 || start == end {
        return Err(no_bucket());
    }
    let is_rising = start < end;
    if value != start && (value < start) == is_rising {
        return Ok(Some(0));
    }
    if value == end || (value > end) == is_rising {
        let last = count.checked_add(1);
        return last
            .map(Some)
            .ok_or_else(|| out_of_range(format!("{count} + 1"), &Type::Int4));
    }
    Ok(None)
}

fn float_bucket(value: f64, start: f64, end: f64, count: i32) -> Result<i32> {
    if value.is_nan() || !start.is_finite() || !end.is_finite() {
        return Err(no_bucket());
    }
    if let Some(bucket) = outer_bucket(&value, &start, &end, count)? {
        return Ok(bucket);
    }
    let position = f64::from(count) * (value - start) / (end - start);
    if !position.is_finite() {
        return Err(out_of_range("the width of the histogram", &Type::Float8));
    }
    Ok((position + 1.0) as i32)
}

fn numeric_bucket(value: &Number, start: &Number, end: &Number, count: i32) -> Result<i32> {
    let (Some(first), Some(last), false) = (start.finite(), end.finite(), *value == Number::NaN)
    else {
        return Err(no_bucket());
    };
    if let Some(bucket) = outer_bucket(value, start, end, count)? {
        return Ok(bucket);
    }
    let distance = value.finite().ok_or_else(no_bucket)? - first;
    let position = (&distance * &Finite::from(i64::from(count))).divide(&(last - first))?;
    let bucket = &position.round(0, Rounding::Down) + &Finite::ONE;
    bucket
        .to_integer()
        .ok_or_else(|| out_of_range(&bucket, &Type::Int4))
}
