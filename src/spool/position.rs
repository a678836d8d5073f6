//! A row's position in the order of storing.
//!
//! Rows that arrive together are split by lane into siblings: up to three batches, with consecutive
//! ordinals. So that their order is not lost, a sibling's segment has one more column than its
//! layout, with each row's distance from the position of its batch.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Int64Type, Schema};

use crate::Result;
use crate::checkpoint::Sequence;

/// The greatest difference between the ordinals of two siblings.
pub(super) const MAX_SIBLING_DISTANCE: i64 = 2;
/// The difference between the positions of consecutive batches, which leaves room for their rows.
const POSITIONS_PER_BATCH: i64 = 1 << 24;

/// The position of the batch with this `ordinal`, which is that of all its rows unless it has
/// siblings.
pub(super) fn of_batch(ordinal: i64) -> i64 {
    ordinal.saturating_mul(POSITIONS_PER_BATCH)
}

/// The first `kept` columns of `rows`, and then `values` as the column
/// [`Sequence::POSITION_COLUMN`].
fn with_last_column(rows: &RecordBatch, kept: usize, values: Int64Array) -> Result<RecordBatch> {
    let field = Arc::new(Field::new(
        Sequence::POSITION_COLUMN,
        DataType::Int64,
        false,
    ));
    let fields: Fields = rows
        .schema_ref()
        .fields()
        .iter()
        .take(kept)
        .cloned()
        .chain([field])
        .collect();
    let columns = rows
        .columns()
        .iter()
        .take(kept)
        .cloned()
        .chain([Arc::new(values) as ArrayRef])
        .collect();
    Ok(RecordBatch::try_new(Schema::new(fields).into(), columns)?)
}

/// `rows`, before they are split by lane, with a last column of their distances from one of the
/// siblings: the one that is stored with this many `before` it.
pub(super) fn with_distances(rows: &RecordBatch, before: usize) -> Result<RecordBatch> {
    let distance = |row: usize| (row as i64).min(POSITIONS_PER_BATCH - 1) - of_batch(before as i64);
    with_last_column(
        rows,
        rows.num_columns(),
        (0..rows.num_rows()).map(distance).collect(),
    )
}

/// The `rows` of the segment of the batch with this `ordinal`: the `columns` of its layout, and
/// then each row's position as the column [`Sequence::POSITION_COLUMN`].
pub(super) fn with_positions(
    rows: &RecordBatch,
    columns: usize,
    ordinal: i64,
) -> Result<RecordBatch> {
    let positions = match rows
        .columns()
        .get(columns)
        .and_then(|distances| distances.as_primitive_opt::<Int64Type>())
    {
        Some(distances) => distances.unary(|distance| of_batch(ordinal).saturating_add(distance)),
        None => Int64Array::from_value(of_batch(ordinal), rows.num_rows()),
    };
    with_last_column(rows, columns, positions)
}
