//! Kernels that run over whole slices, for the arithmetic that must be as quick as Arrow's.
//!
//! Each operation comes in two forms. The `quick` one has no branches and runs on every slot, NULL
//! or not. It gives a result, and whether that is in doubt. If any is, the `careful` one computes
//! the rows that are not NULL again, and only it can fail.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, PrimitiveArray, new_null_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::ArrowPrimitiveType;

use crate::Result;
use crate::dialect::registry::Call;
use crate::dialect::registry::kernel::downcast;

/// The results of an operation on the first argument of `call`.
#[inline]
pub(super) fn unary<In: ArrowPrimitiveType, Out: ArrowPrimitiveType>(
    call: &Call,
    quick: impl Fn(In::Native) -> (Out::Native, bool),
    careful: impl Fn(In::Native) -> Result<Out::Native>,
) -> Result<ArrayRef> {
    let column = call.column(0)?;
    let column: &PrimitiveArray<In> = downcast(&column)?;
    let values = column.values();
    let results = collect(values.iter().map(|value| quick(*value)));
    finish::<Out>(call, results, column.nulls().cloned(), |row| {
        careful(values[row])
    })
}

/// The results of an operation on the two arguments of `call`.
#[inline]
pub(super) fn binary<T: ArrowPrimitiveType>(
    call: &Call,
    quick: impl Fn(T::Native, T::Native) -> (T::Native, bool),
    careful: impl Fn(T::Native, T::Native) -> Result<T::Native>,
) -> Result<ArrayRef> {
    let left: &PrimitiveArray<T> = downcast(call.arg(0)?)?;
    let right: &PrimitiveArray<T> = downcast(call.arg(1)?)?;
    if left.null_count() == left.len() || right.null_count() == right.len() {
        return Ok(new_null_array(&call.result.data_type(), call.rows));
    }
    match (&left.values()[..], &right.values()[..]) {
        (_, &[b]) => unary::<T, T>(call, |a| quick(a, b), |a| careful(a, b)),
        (&[a], rights) => {
            let results = collect(rights.iter().map(|b| quick(a, *b)));
            finish::<T>(call, results, right.nulls().cloned(), |row| {
                careful(a, rights[row])
            })
        }
        (lefts, rights) => {
            let results = collect(lefts.iter().zip(rights).map(|(a, b)| quick(*a, *b)));
            let nulls = NullBuffer::union(left.nulls(), right.nulls());
            finish::<T>(call, results, nulls, |row| careful(lefts[row], rights[row]))
        }
    }
}

/// The results of the quick form of an operation.
struct QuickResults<T> {
    values: Vec<T>,
    is_in_doubt: bool,
}

#[inline]
fn collect<T>(results: impl Iterator<Item = (T, bool)>) -> QuickResults<T> {
    let mut is_in_doubt = false;
    let values = results.map(|(value, doubt)| {
        is_in_doubt |= doubt;
        value
    });
    QuickResults {
        values: values.collect(),
        is_in_doubt,
    }
}

fn finish<T: ArrowPrimitiveType>(
    call: &Call,
    mut results: QuickResults<T::Native>,
    nulls: Option<NullBuffer>,
    careful: impl Fn(usize) -> Result<T::Native>,
) -> Result<ArrayRef> {
    if results.is_in_doubt {
        for (row, value) in results.values.iter_mut().enumerate() {
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            *value = if is_valid {
                careful(row)?
            } else {
                T::Native::default()
            };
        }
    }
    let array = PrimitiveArray::<T>::try_new(results.values.into(), nulls)?;
    Ok(Arc::new(array.with_data_type(call.result.data_type())))
}
