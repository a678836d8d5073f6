//! The window functions whose offset, default or count may differ from row to row. They are given
//! a whole partition at once.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Int32Array, new_null_array};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::cast::as_int32_array;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl,
};

use crate::Error;
use crate::dialect::typed::scalar_at;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ByRow {
    /// Takes a value, an offset and a default.
    Lag,
    /// Takes a value, an offset and a default.
    Lead,
    /// Takes a value and a position.
    Nth,
    /// Takes the number of parts.
    Tile,
}

impl ByRow {
    #[cfg(feature = "cluster")]
    pub(super) const ALL: [Self; 4] = [Self::Lag, Self::Lead, Self::Nth, Self::Tile];

    pub(super) fn udf(self) -> Arc<WindowUDF> {
        let count = match self {
            Self::Lag | Self::Lead => 3,
            Self::Nth => 2,
            Self::Tile => 1,
        };
        Arc::new(WindowUDF::from(ByRowFunc {
            kind: self,
            signature: Signature::any(count, Volatility::Immutable),
        }))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ByRowFunc {
    kind: ByRow,
    signature: Signature,
}

impl WindowUDFImpl for ByRowFunc {
    fn name(&self) -> &str {
        match self.kind {
            ByRow::Lag => "lag_by_row",
            ByRow::Lead => "lead_by_row",
            ByRow::Nth => "nth_value_by_row",
            ByRow::Tile => "ntile_by_row",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        let first = args.get_input_field(0);
        let data_type = first.map_or(DataType::Null, |field| field.data_type().clone());
        Ok(Arc::new(Field::new(args.name(), data_type, true)))
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Evaluator {
            kind: self.kind,
            row: 0,
        }))
    }
}

#[derive(Debug)]
struct Evaluator {
    kind: ByRow,
    /// The row whose frame comes next.
    row: usize,
}

impl PartitionEvaluator for Evaluator {
    fn uses_window_frame(&self) -> bool {
        self.kind == ByRow::Nth
    }

    fn evaluate(&mut self, args: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        let positions = as_int32_array(&args[1])?;
        let row = self.row;
        self.row += 1;
        if positions.is_valid(row) {
            let index = frame.start + positive(positions.value(row), "nth_value")? - 1;
            if index < frame.end {
                return scalar_at(&args[0], index);
            }
        }
        ScalarValue::try_from(args[0].data_type())
    }

    fn evaluate_all(&mut self, args: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        match self.kind {
            ByRow::Lag => shift(args, -1),
            ByRow::Lead => shift(args, 1),
            ByRow::Nth | ByRow::Tile => tiles(as_int32_array(&args[0])?),
        }
    }
}

fn positive(number: i32, function: &str) -> Result<usize> {
    if number < 1 {
        let message = format!("{function} was given {number}, and counts from 1");
        return Err(Error::invalid(message)
            .with_help("give it 1 or more")
            .into());
    }
    Ok(number as usize)
}

/// For each row, the value at its offset times `direction`, or else its default.
fn shift(args: &[ArrayRef], direction: i64) -> Result<ArrayRef> {
    let values = &args[0];
    let null = new_null_array(values.data_type(), 1);
    let sources = [values.as_ref(), args[2].as_ref(), null.as_ref()];
    let mut picks = Vec::with_capacity(values.len());
    for (row, offset) in as_int32_array(&args[1])?.iter().enumerate() {
        let target = offset.map(|offset| row as i64 + direction * i64::from(offset));
        picks.push(match target.map(usize::try_from) {
            Some(Ok(target)) if target < values.len() => (0, target),
            Some(_) => (1, row),
            None => (2, 0),
        });
    }
    Ok(interleave(&sources, &picks)?)
}

/// The part that each row is in. The first count that is not NULL holds for the rest of the
/// partition, and the parts start at its row. The first parts are one row longer, if need be.
fn tiles(counts: &Int32Array) -> Result<ArrayRef> {
    let rows = counts.len();
    let start = counts.iter().position(|count| count.is_some());
    let mut tiles = vec![None; start.unwrap_or(rows)];
    if let Some(start) = start {
        let count = positive(counts.value(start), "ntile")?;
        for tile in 0..count.min(rows) {
            let length = rows / count + usize::from(tile < rows % count);
            tiles.extend(std::iter::repeat_n(Some(tile as i32 + 1), length));
        }
        tiles.truncate(rows);
    }
    Ok(Arc::new(Int32Array::from(tiles)))
}
