//! The positions by which a `RANGE` frame measures its offsets.
//!
//! DataFusion adds an offset to a row's key, and finds the wrong rows if that overflows. A position
//! has the order of its value, and leaves room for the sum.

use datafusion::arrow::array::{ArrayRef, StringViewArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field};

use crate::dialect::registry::kernel::{Decimal, Int8, Interval, Time, Timestamp, downcast};
use crate::dialect::registry::{Call, Overload, Registry, Returns, scalar};
use crate::dialect::types::Type;
use crate::{Error, Result};

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// About 100,000 years, which leaves as much again for an offset.
const MAX_MICROS: u64 = 36_500_000 * MICROS_PER_DAY as u64;

/// The digits of a `numeric` on either side of the point. One more is left for a carry.
const WHOLE_DIGITS: usize = 39;
const FRACTION_DIGITS: usize = 36;

pub(super) fn register(registry: &mut Registry) {
    let precision = WHOLE_DIGITS + FRACTION_DIGITS + 1;
    let wide = DataType::Decimal256(precision as u8, FRACTION_DIGITS as i8);
    let wide = Type::other(&Field::new("", wide, true));
    registry
        .internal("range_position")
        .add(Overload::kernel(
            [Type::Numeric],
            Returns::Is(wide),
            of_numeric,
        ))
        .add(scalar!(|micros: Time| -> Int8 { micros }))
        .add(scalar!(|micros: Timestamp| -> Timestamp {
            if micros.unsigned_abs() > MAX_MICROS {
                Err(Error::invalid(
                    "a RANGE frame cannot measure from an infinite or distant time",
                )
                .with_help("leave such rows out, or use a ROWS frame"))?;
            }
            micros
        }))
        .add(scalar!(|interval: Interval| -> Decimal {
            let days = i128::from(interval.months) * 30 + i128::from(interval.days);
            days * i128::from(MICROS_PER_DAY) + i128::from(interval.nanoseconds / 1000)
        }));
}

fn of_numeric(call: &Call) -> Result<ArrayRef> {
    let numbers = call.column(0)?;
    for number in downcast::<StringViewArray>(&numbers)?.iter().flatten() {
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let is_finite = whole.ends_with(|last: char| last.is_ascii_digit());
        let fraction = fraction.trim_end_matches('0');
        if !is_finite || whole.len() > WHOLE_DIGITS || fraction.len() > FRACTION_DIGITS {
            let message = format!("a RANGE frame cannot measure with the number {number}");
            return Err(Error::invalid(message).with_help("round it, or cast it to float8"));
        }
    }
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    Ok(cast_with_options(
        &numbers,
        &call.result.data_type(),
        &options,
    )?)
}
