//! What the sums, the averages and the variances remember of their values.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, Decimal128Array, PrimitiveArray, StringViewArray,
};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int64Type,
};
use num_traits::Float;

use super::aggregate_udf::Summary;
use super::errors::out_of_range;
use super::finite::Finite;
use super::float::canonical;
use super::value::Number;
use crate::dialect::registry::kernel::{Output, Push, downcast};
use crate::dialect::types::{MAX_DECIMAL_DIGITS, Type};
use crate::{Error, Result};

/// Gives `visit` the number and the value of each row of `column` that is not NULL.
#[inline]
fn read_primitives<T: ArrowPrimitiveType>(
    column: &ArrayRef,
    mut visit: impl FnMut(usize, T::Native) -> Result<()>,
) -> Result<()> {
    let values = downcast::<PrimitiveArray<T>>(column)?.values();
    match column.nulls() {
        Some(nulls) => nulls
            .valid_indices()
            .try_for_each(|row| visit(row, values[row])),
        None => (0..)
            .zip(values)
            .try_for_each(|(row, value)| visit(row, *value)),
    }
}

/// Gives `visit` the number and the value of each of `values` that is not NULL.
fn read_each<T>(
    values: impl IntoIterator<Item = Option<T>>,
    mut visit: impl FnMut(usize, T) -> Result<()>,
) -> Result<()> {
    for (row, value) in values.into_iter().enumerate() {
        if let Some(value) = value {
            visit(row, value)?;
        }
    }
    Ok(())
}

#[cold]
fn sum_overflow(ty: &Type) -> Error {
    Error::invalid(format!("a sum is out of range for {ty}"))
        .with_help("sum a wider type, as in sum(x::numeric(60, 10))")
}

fn add_floats<F: Float>(a: F, b: F, ty: &Type) -> Result<F> {
    let sum = a + b;
    if sum.is_infinite() && a.is_finite() && b.is_finite() {
        return Err(sum_overflow(ty));
    }
    Ok(sum)
}

/// Makes `$native` the summary that is a sum in the type of its values.
macro_rules! plain_sum {
    ($native:ty, $arrow:ty, $name:literal, $add:expr, $finish:expr) => {
        impl Summary for $native {
            const NAME: &'static str = $name;

            fn data_type(_: &DataType) -> DataType {
                <$arrow>::DATA_TYPE
            }

            fn read(column: &ArrayRef, visit: impl FnMut(usize, Self) -> Result<()>) -> Result<()> {
                read_primitives::<$arrow>(column, visit)
            }

            #[inline]
            fn merge(&mut self, later: &Self) -> Result<()> {
                *self = $add(*self, *later)?;
                Ok(())
            }

            fn write(sums: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
                let sums = sums.into_iter().map(|sum| sum.map($finish));
                Ok(Arc::new(sums.collect::<PrimitiveArray<$arrow>>()))
            }
        }
    };
}

plain_sum!(
    f32,
    Float32Type,
    "sum_real",
    |a, b| add_floats(a, b, &Type::Float4),
    canonical
);
plain_sum!(
    f64,
    Float64Type,
    "sum_double",
    |a, b| add_floats(a, b, &Type::Float8),
    canonical
);
plain_sum!(
    i64,
    Int64Type,
    "sum_integer",
    |a: i64, b| a.checked_add(b).ok_or_else(|| sum_overflow(&Type::Int8)),
    std::convert::identity
);

/// The sum of decimals, in their units.
impl Summary for i128 {
    const NAME: &'static str = "sum_decimal";

    fn data_type(input: &DataType) -> DataType {
        match input {
            DataType::Decimal128(_, scale) => DataType::Decimal128(MAX_DECIMAL_DIGITS, *scale),
            other => other.clone(),
        }
    }

    fn read(column: &ArrayRef, visit: impl FnMut(usize, Self) -> Result<()>) -> Result<()> {
        read_primitives::<Decimal128Type>(column, visit)
    }

    #[inline]
    fn merge(&mut self, later: &Self) -> Result<()> {
        *self = self.checked_add(*later).ok_or_else(decimal_overflow)?;
        Ok(())
    }

    fn write(sums: Vec<Option<Self>>, data_type: &DataType) -> Result<ArrayRef> {
        let sums = Decimal128Array::from(sums).with_data_type(data_type.clone());
        sums.validate_decimal_precision(MAX_DECIMAL_DIGITS)
            .map_err(|_| decimal_overflow())?;
        Ok(Arc::new(sums))
    }
}

#[cold]
fn decimal_overflow() -> Error {
    Error::invalid(format!("a sum has more than {MAX_DECIMAL_DIGITS} digits"))
        .with_help("sum a wider type, as in sum(x::numeric(60, 10))")
}

/// The sum of `numeric`s of any size.
impl Summary for Number {
    const NAME: &'static str = "sum_numeric";

    fn data_type(_: &DataType) -> DataType {
        Type::Numeric.data_type()
    }

    fn read(column: &ArrayRef, mut visit: impl FnMut(usize, Self) -> Result<()>) -> Result<()> {
        if let DataType::Decimal128(_, scale) = column.data_type() {
            return read_primitives::<Decimal128Type>(column, |row, units| {
                visit(row, Finite::small(units, (*scale).into()).into())
            });
        }
        let texts: &StringViewArray = downcast(column)?;
        read_each(texts, |row, text| visit(row, Number::parse(text)?))
    }

    fn merge(&mut self, later: &Self) -> Result<()> {
        *self = self.plus(later);
        Ok(())
    }

    fn write(sums: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        let mut column = Number::builder(&Type::Numeric, sums.len());
        for sum in sums {
            <Option<Number>>::push(&mut column, sum)?;
        }
        Number::finish(column)
    }
}

fn damaged_summary() -> Error {
    Error::internal("the state of an aggregate cannot be read")
}

/// What the variance of integers or `numeric`s is computed from, exactly.
#[derive(Debug, Clone)]
pub(super) struct ExactMoments {
    pub(super) count: i64,
    pub(super) sum: Number,
    pub(super) sum_of_squares: Number,
}

impl ExactMoments {
    /// Reads the three numbers, which have spaces between them.
    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        let text = std::str::from_utf8(bytes).map_err(|_| damaged_summary())?;
        let mut parts = text.split(' ');
        let mut next = || parts.next().ok_or_else(damaged_summary);
        let count = next()?.parse().map_err(|_| damaged_summary())?;
        let sum = Number::parse(next()?)?;
        let scale = sum.finite().map_or(0, |sum| 2 * sum.scale);
        let sum_of_squares =
            Number::parse(next()?)?.map(|own| Finite::new(own.units.clone(), scale));
        Ok(Self {
            count,
            sum,
            sum_of_squares,
        })
    }

    /// The squares are written without their point. Their scale is twice that of the sum, which may
    /// be more than a `numeric` can have.
    fn encode(self) -> String {
        let squares = self
            .sum_of_squares
            .map(|own| Finite::new(own.units.clone(), 0));
        format!("{} {} {squares}", self.count, self.sum)
    }
}

impl Summary for ExactMoments {
    const NAME: &'static str = "numeric_moments";

    fn data_type(_: &DataType) -> DataType {
        Type::Bytea.data_type()
    }

    fn read(column: &ArrayRef, mut visit: impl FnMut(usize, Self) -> Result<()>) -> Result<()> {
        if let Some(states) = column.as_binary_view_opt() {
            return read_each(states, |row, bytes| visit(row, Self::decode(bytes)?));
        }
        Number::read(column, |row, value| {
            let moments = Self {
                count: 1,
                sum_of_squares: value.clone().abs().map(|own| own * own),
                sum: value,
            };
            visit(row, moments)
        })
    }

    fn merge(&mut self, later: &Self) -> Result<()> {
        self.count += later.count;
        self.sum.merge(&later.sum)?;
        self.sum_of_squares.merge(&later.sum_of_squares)
    }

    fn write(summaries: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        let states = summaries.into_iter().map(|own| own.map(Self::encode));
        Ok(Arc::new(states.collect::<BinaryViewArray>()))
    }
}

/// What the variance of floats is computed from, by the method of Youngs and Cramer.
#[derive(Debug, Clone)]
pub(super) struct FloatMoments {
    pub(super) count: f64,
    pub(super) sum: f64,
    /// The sum of the squares of the values' distances from their mean.
    pub(super) deviations: f64,
}

impl FloatMoments {
    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        let ([count, sum, deviations], []) = bytes.as_chunks() else {
            return Err(damaged_summary());
        };
        Ok(Self {
            count: f64::from_le_bytes(*count),
            sum: f64::from_le_bytes(*sum),
            deviations: f64::from_le_bytes(*deviations),
        })
    }

    fn encode(self) -> Vec<u8> {
        [self.count, self.sum, self.deviations]
            .map(f64::to_le_bytes)
            .concat()
    }
}

impl Summary for FloatMoments {
    const NAME: &'static str = "float_moments";

    fn data_type(_: &DataType) -> DataType {
        Type::Bytea.data_type()
    }

    fn read(column: &ArrayRef, mut visit: impl FnMut(usize, Self) -> Result<()>) -> Result<()> {
        if let Some(states) = column.as_binary_view_opt() {
            return read_each(states, |row, bytes| visit(row, Self::decode(bytes)?));
        }
        read_primitives::<Float64Type>(column, |row, value| {
            let moments = Self {
                count: 1.0,
                sum: value,
                deviations: if value.is_finite() { 0.0 } else { f64::NAN },
            };
            visit(row, moments)
        })
    }

    #[inline]
    fn merge(&mut self, later: &Self) -> Result<()> {
        let count = self.count + later.count;
        let sum = add_floats(self.sum, later.sum, &Type::Float8)?;
        // The two forms are equal but for their rounding, which is PostgreSQL's in each case.
        let between = if later.count == 1.0 {
            let gap = later.sum * count - sum;
            gap * gap / (count * self.count)
        } else {
            let gap = self.sum / self.count - later.sum / later.count;
            self.count * later.count * gap * gap / count
        };
        let deviations = self.deviations + later.deviations + between;
        if deviations.is_infinite() {
            return Err(out_of_range("a variance", &Type::Float8));
        }
        *self = Self {
            count,
            sum,
            deviations,
        };
        Ok(())
    }

    fn write(summaries: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        let states = summaries.into_iter().map(|own| own.map(Self::encode));
        Ok(Arc::new(states.collect::<BinaryViewArray>()))
    }
}
