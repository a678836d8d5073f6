//! The numbers of `WITH ORDINALITY`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Int64Array, ListArray};
use datafusion::arrow::buffer::OffsetBuffer;

use crate::Result;
use crate::dialect::registry::kernel::downcast;
use crate::dialect::registry::{Call, Overload, Param, Registry, Returns};
use crate::dialect::types::Type;

pub(super) fn register(registry: &mut Registry) {
    let result = Returns::Is(Type::array(Type::Int8));
    registry
        .internal("ordinals")
        .add(Overload::kernel([Param::Any], result, ordinals).variadic());
}

/// For each row, the numbers from 1 to the length of the longest of its arrays.
fn ordinals(call: &Call) -> Result<ArrayRef> {
    let mut lengths = vec![0; call.rows];
    for index in 0..call.args.len() {
        let arrays = call.column(index)?;
        let arrays: &ListArray = downcast(&arrays)?;
        for (row, longest) in lengths.iter_mut().enumerate() {
            if arrays.is_valid(row) {
                *longest = (arrays.value_length(row) as usize).max(*longest);
            }
        }
    }
    let numbers = lengths.iter().flat_map(|length| 1..=*length as i64);
    Ok(Arc::new(ListArray::try_new(
        Type::Int8.element_field(),
        OffsetBuffer::from_lengths(lengths.iter().copied()),
        Arc::new(Int64Array::from_iter_values(numbers)),
        None,
    )?))
}
