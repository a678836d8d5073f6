//! Any aggregate over a window's frame.
//!
//! DataFusion moves a frame by having the aggregate retract the rows that leave it. Many cannot,
//! and a sum of floats cannot forget an infinity or a rounding error. It may also read a partition
//! backwards to save a sort, which would reverse an `array_agg`. The wrapper allows neither.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};

use super::grouped_rows::row_count;
use super::wrapped::{Wrapped, coerce_arguments};

/// The rows of a block. A result costs at most two blocks of rows, however long the frame is.
const BLOCK_ROWS: usize = 128;

/// An aggregate with an `OVER` clause.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct WindowedFunc {
    name: String,
    function: Arc<AggregateUDF>,
    signature: Signature,
}

impl WindowedFunc {
    pub(super) fn wrap(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::from(Self {
            name: format!("windowed_{}", function.name()),
            signature: Signature::user_defined(function.signature().volatility),
            function,
        }))
    }
}

impl AggregateUDFImpl for WindowedFunc {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        coerce_arguments(&self.function, types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.function.return_field(fields)
    }

    fn is_nullable(&self) -> bool {
        self.function.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.function.default_value(data_type)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.function.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.function.accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let is_exact = args.return_type().is_integer() || args.return_type().is_decimal();
        if is_exact && ["count", "sum", "min", "max"].contains(&self.function.name()) {
            let own = self.function.create_sliding_accumulator(args.clone())?;
            if own.supports_retract_batch() {
                return Ok(own);
            }
        }
        Ok(Box::new(MovingFrame {
            inner: Wrapped::new(&self.function, &args, args.exprs.len()),
            head: Vec::new(),
            blocks: VecDeque::new(),
            tail: Vec::new(),
            blocks_state: None,
        }))
    }
}

/// The rows of a frame, in order: the `head`, the `blocks` and the `tail`.
#[derive(Debug)]
struct MovingFrame {
    inner: Wrapped,
    /// What is left of the block whose rows are leaving.
    head: Vec<ArrayRef>,
    blocks: VecDeque<Block>,
    /// The rows that do not fill a block yet.
    tail: Vec<ArrayRef>,
    /// The state of an accumulator after all the `blocks`, unless they have changed since.
    blocks_state: Option<Vec<ArrayRef>>,
}

#[derive(Debug)]
struct Block {
    rows: Vec<ArrayRef>,
    /// The state of an accumulator after these rows.
    state: Vec<ScalarValue>,
}

impl MovingFrame {
    fn merge_blocks(&self) -> Result<Vec<ArrayRef>> {
        let width = self.blocks.front().map_or(0, |block| block.state.len());
        let mut states = Vec::new();
        for index in 0..width {
            let column = self.blocks.iter().map(|block| block.state[index].clone());
            states.push(ScalarValue::iter_to_array(column)?);
        }
        let mut accumulator = self.inner.accumulator()?;
        accumulator.merge_batch(&states)?;
        let state = accumulator.state()?;
        state.iter().map(ScalarValue::to_array).collect()
    }

    /// An accumulator that has been given the whole frame.
    fn accumulate(&mut self) -> Result<Box<dyn Accumulator>> {
        if self.blocks_state.is_none() && !self.blocks.is_empty() {
            self.blocks_state = Some(self.merge_blocks()?);
        }
        let mut accumulator = self.inner.accumulator()?;
        if row_count(&self.head) > 0 {
            accumulator.update_batch(&self.head)?;
        }
        if let Some(state) = &self.blocks_state {
            accumulator.merge_batch(state)?;
        }
        if row_count(&self.tail) > 0 {
            accumulator.update_batch(&self.tail)?;
        }
        Ok(accumulator)
    }
}

/// Removes the first `count` of `rows`, and gives them.
fn split_off(rows: &mut [ArrayRef], count: usize) -> Vec<ArrayRef> {
    let mut first = Vec::new();
    for column in rows {
        first.push(column.slice(0, count));
        *column = column.slice(count, column.len() - count);
    }
    first
}

impl Accumulator for MovingFrame {
    fn update_batch(&mut self, rows: &[ArrayRef]) -> Result<()> {
        if row_count(&self.tail) == 0 {
            self.tail = rows.to_vec();
        } else {
            for (column, more) in self.tail.iter_mut().zip(rows) {
                *column = concat(&[column.as_ref(), more.as_ref()])?;
            }
        }
        while row_count(&self.tail) >= BLOCK_ROWS {
            let rows = split_off(&mut self.tail, BLOCK_ROWS);
            let mut accumulator = self.inner.accumulator()?;
            accumulator.update_batch(&rows)?;
            let state = accumulator.state()?;
            self.blocks.push_back(Block { rows, state });
            self.blocks_state = None;
        }
        Ok(())
    }

    fn retract_batch(&mut self, rows: &[ArrayRef]) -> Result<()> {
        let mut count = row_count(rows);
        while count > row_count(&self.head) {
            count -= row_count(&self.head);
            self.blocks_state = None;
            let Some(block) = self.blocks.pop_front() else {
                self.head.clear();
                let count = count.min(row_count(&self.tail));
                split_off(&mut self.tail, count);
                // A view's buffers would otherwise pile up for as long as the tail is never empty.
                self.head = std::mem::take(&mut self.tail);
                return Ok(());
            };
            self.head = block.rows;
        }
        split_off(&mut self.head, count);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.accumulate()?.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.accumulate()?.state()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        datafusion::common::internal_err!("the frames of a window cannot be merged")
    }

    /// The rows are slices of batches that the window holds anyway.
    fn size(&self) -> usize {
        let states = self.blocks.iter().flat_map(|block| &block.state);
        size_of_val(self) + states.map(ScalarValue::size).sum::<usize>()
    }
}
