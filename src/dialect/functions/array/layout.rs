//! Reading and building arrays of any number of dimensions.
//!
//! Each dimension is one level of lists. Kernels see an array as a [`Shape`] and a range of
//! elements, with the last dimension varying fastest, whatever the type of those elements.

use std::ops::{Deref, Range};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ListArray, NullBufferBuilder, new_empty_array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::interleave;

use crate::dialect::registry::kernel::{Argument, Reader, downcast};
use crate::dialect::registry::{Call, Returns, compact};
use crate::dialect::typed::Typed;
use crate::dialect::types::{MAX_DIMENSIONS, Type};
use crate::{Error, Result};

/// The most elements that a kernel makes for one batch of rows.
const MAX_ELEMENTS: usize = 100_000_000;

/// The result has the type of the first argument.
pub(super) const SAME_TYPE: Returns = Returns::From(|args| Ok(argument(args, 0)?.ty.clone()));

/// The argument at `index`, which the overload's parameters promise.
pub(super) fn argument(args: &[Typed], index: usize) -> Result<&Typed> {
    args.get(index)
        .ok_or_else(|| Error::internal("a call lacks an argument"))
}

/// Reads the argument at `index` as values of the marker `T`.
pub(super) fn reader<'a, T: Argument>(call: &Call<'a>, index: usize) -> Result<Reader<'a, T>> {
    Reader::try_new(call.args.get(index))
}

/// The position of the value for `row` in `values`, which may have one value for all rows.
pub(super) fn position(values: &dyn Array, row: usize) -> usize {
    if values.len() == 1 { 0 } else { row }
}

/// Fails if a batch of arrays cannot have `count` elements.
pub(super) fn check_size(count: usize) -> Result<()> {
    if count <= MAX_ELEMENTS {
        return Ok(());
    }
    let message = format!("an array or a series would have over {MAX_ELEMENTS} values");
    Err(Error::invalid(message).with_help("make it in smaller parts"))
}

/// The error for an array that does not start at 1.
pub(super) fn other_lower_bound() -> Error {
    Error::invalid("an array whose lower bound is not 1 is not supported")
        .with_help("leave out the bounds, and count its elements from 1")
}

/// The length of each dimension of one array. An empty array has no dimensions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Shape {
    lengths: [usize; MAX_DIMENSIONS],
    dimensions: usize,
}

impl Shape {
    pub(super) fn try_new(lengths: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut shape = Self::default();
        for length in lengths {
            let Some(slot) = shape.lengths.get_mut(shape.dimensions) else {
                return Err(too_many_dimensions());
            };
            *slot = length;
            shape.dimensions += 1;
        }
        Ok(if shape.contains(&0) {
            Self::default()
        } else {
            shape
        })
    }

    /// The shape of `count` arrays of the shape `inner`, one after another in a new dimension.
    pub(super) fn stack(count: usize, inner: &[usize]) -> Result<Self> {
        Self::try_new([count].into_iter().chain(inner.iter().copied()))
    }

    /// The lengths of all dimensions but the first.
    pub(super) fn inner(&self) -> &[usize] {
        self.get(1..).unwrap_or_default()
    }

    /// The length of the first dimension.
    pub(super) fn outer(&self) -> usize {
        self.lengths[0]
    }

    /// The length of the dimension with this `number`, counting from 1.
    pub(super) fn length(&self, number: i32) -> Option<usize> {
        let index = usize::try_from(number).ok()?.checked_sub(1)?;
        self.get(index).copied()
    }

    /// How many elements the array has.
    pub(super) fn elements(&self) -> usize {
        let lengths = self.iter().copied();
        lengths.reduce(usize::saturating_mul).unwrap_or(0)
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.lengths[..self.dimensions]
    }
}

pub(super) fn too_many_dimensions() -> Error {
    Error::invalid(format!("an array has over {MAX_DIMENSIONS} dimensions"))
        .with_help("use jsonb for data that is nested this deep")
}

/// One array of an [`Arrays`].
pub(super) struct ArrayValue {
    pub(super) shape: Shape,
    /// Where its elements are in [`Arrays::elements`].
    pub(super) range: Range<usize>,
}

/// An argument that is an array in each row.
pub(super) struct Arrays<'a> {
    outer: ListArray,
    /// The lists of each further dimension.
    inner: Vec<ListArray>,
    /// The elements of all rows.
    pub(super) elements: ArrayRef,
    pub(super) element_type: &'a Type,
}

impl<'a> Arrays<'a> {
    /// The argument at `index`.
    pub(super) fn of(call: &'a Call, index: usize) -> Result<Self> {
        let ty = call.type_of(index)?;
        let outer = compact(downcast(call.arg(index)?)?)?;
        let mut elements = Arc::clone(outer.values());
        let mut inner = Vec::new();
        for _ in 1..ty.dimensions() {
            let lists = compact(downcast(&elements)?)?;
            check_rectangular(&outer, &inner, &lists)?;
            elements = Arc::clone(lists.values());
            inner.push(lists);
        }
        if inner.len() >= MAX_DIMENSIONS {
            return Err(too_many_dimensions());
        }
        Ok(Self {
            outer,
            inner,
            elements,
            element_type: ty.innermost(),
        })
    }

    /// Whether one array stands for all rows.
    pub(super) fn is_constant(&self) -> bool {
        self.outer.len() == 1
    }

    /// The array in `row`, or `None` for NULL.
    pub(super) fn get(&self, row: usize) -> Option<ArrayValue> {
        let row = position(&self.outer, row);
        if self.outer.is_null(row) {
            return None;
        }
        let mut range = contents(&self.outer, row..row + 1);
        let mut shape = Shape::default();
        shape.lengths[0] = range.len();
        shape.dimensions = 1;
        for lists in &self.inner {
            let count = range.len().max(1);
            range = contents(lists, range);
            shape.lengths[shape.dimensions] = range.len() / count;
            shape.dimensions += 1;
        }
        if range.is_empty() {
            shape = Shape::default();
        }
        Some(ArrayValue { shape, range })
    }

    /// The array in `row`, or an empty one for NULL.
    pub(super) fn get_or_empty(&self, row: usize) -> ArrayValue {
        self.get(row).unwrap_or(ArrayValue {
            shape: Shape::default(),
            range: 0..0,
        })
    }
}

impl ArrayValue {
    /// Its elements, for a function that takes arrays of at most one dimension.
    pub(super) fn flat(self, function: &str) -> Result<Range<usize>> {
        if self.shape.len() <= 1 {
            return Ok(self.range);
        }
        let message = format!("{function} takes an array of one dimension");
        Err(Error::invalid(message).with_help("flatten it with ARRAY(SELECT unnest(...))"))
    }
}

/// Where the contents of the lists at `positions` are among the values of `lists`.
fn contents(lists: &ListArray, positions: Range<usize>) -> Range<usize> {
    let offsets = lists.value_offsets();
    offsets[positions.start] as usize..offsets[positions.end] as usize
}

/// Checks that within each row of `outer`, the `lists` that lie under the levels `between` have one
/// length. DataFusion's list functions do not keep to that.
fn check_rectangular(outer: &ListArray, between: &[ListArray], lists: &ListArray) -> Result<()> {
    for row in 0..outer.len() {
        let mut range = contents(outer, row..row + 1);
        for level in between {
            range = contents(level, range);
        }
        let mut lengths = range.map(|index| lists.value_length(index));
        let first = lengths.next();
        if lengths.any(|length| Some(length) != first) {
            return Err(not_rectangular());
        }
    }
    Ok(())
}

pub(super) fn not_rectangular() -> Error {
    Error::invalid("the inner arrays of an array do not have the same dimensions")
        .with_help("pad them with NULLs; or write a list of lists, as in [[1], [2, 3]]")
}

/// Builds the lists of a column of arrays, from the shape of each.
pub(super) struct ListsBuilder<'a> {
    ty: &'a Type,
    /// For each dimension, where each of its lists starts, and where the last one ends.
    offsets: Vec<Vec<i32>>,
    nulls: NullBufferBuilder,
    elements: usize,
}

impl<'a> ListsBuilder<'a> {
    /// A builder of the result of `call`.
    pub(super) fn new(call: &Call<'a>) -> Self {
        Self {
            ty: call.result,
            offsets: vec![vec![0]; call.result.dimensions()],
            nulls: NullBufferBuilder::new(call.rows),
            elements: 0,
        }
    }

    pub(super) fn push_null(&mut self) {
        self.push_lists(0, 1, 0);
        self.nulls.append_null();
    }

    pub(super) fn push(&mut self, shape: Shape) -> Result<()> {
        self.nulls.append_non_null();
        if shape.is_empty() {
            self.push_lists(0, 1, 0);
            return Ok(());
        }
        if shape.len() != self.offsets.len() {
            let message = format!(
                "a {}-dimensional array cannot stand among {}-dimensional ones",
                shape.len(),
                self.offsets.len()
            );
            let help = "give all the arrays of a column one number of dimensions; text that is \
                        not a constant can be cast only to an array of one";
            return Err(Error::invalid(message).with_help(help));
        }
        self.elements = self.elements.saturating_add(shape.elements());
        check_size(self.elements)?;
        let mut count = 1;
        for (dimension, length) in shape.iter().enumerate() {
            self.push_lists(dimension, count, *length);
            count *= length;
        }
        Ok(())
    }

    /// Adds `count` lists of one `length` to a dimension.
    fn push_lists(&mut self, dimension: usize, count: usize, length: usize) {
        if let Some(offsets) = self.offsets.get_mut(dimension) {
            let end = offsets.last().copied().unwrap_or(0);
            offsets.extend((1..=count).map(|index| end + (index * length) as i32));
        }
    }

    /// The arrays, given all their `elements` in order.
    pub(super) fn finish(mut self, elements: ArrayRef) -> Result<ArrayRef> {
        let mut values = elements;
        let mut ty = self.ty.innermost().clone();
        for (dimension, offsets) in self.offsets.into_iter().enumerate().rev() {
            let nulls = if dimension == 0 {
                self.nulls.finish()
            } else {
                None
            };
            let offsets = OffsetBuffer::new(offsets.into());
            values = Arc::new(ListArray::try_new(
                ty.element_field(),
                offsets,
                values,
                nulls,
            )?);
            ty = Type::array(ty);
        }
        Ok(values)
    }
}

/// Builds a column of arrays out of the values of other columns, which are its sources.
pub(super) struct ArraysBuilder<'a> {
    lists: ListsBuilder<'a>,
    /// For each element, the number of its source and its position there.
    picks: Vec<(usize, usize)>,
}

impl<'a> ArraysBuilder<'a> {
    /// A builder of the result of `call`.
    pub(super) fn new(call: &Call<'a>) -> Self {
        Self {
            lists: ListsBuilder::new(call),
            picks: Vec::new(),
        }
    }

    pub(super) fn push_null(&mut self) {
        self.lists.push_null();
    }

    /// Starts an array, whose elements [`Self::pick`] must add next.
    pub(super) fn start(&mut self, shape: Shape) -> Result<()> {
        self.lists.push(shape)
    }

    /// Adds the values at `positions` in the source with the number `source`.
    pub(super) fn pick(&mut self, source: usize, positions: impl IntoIterator<Item = usize>) {
        let picks = positions.into_iter().map(|position| (source, position));
        self.picks.extend(picks);
    }

    pub(super) fn finish(self, sources: &[&ArrayRef]) -> Result<ArrayRef> {
        if self.picks.is_empty() {
            let none = new_empty_array(&self.lists.ty.innermost().data_type());
            return self.lists.finish(none);
        }
        let sources: Vec<&dyn Array> = sources.iter().map(|source| source.as_ref()).collect();
        self.lists.finish(interleave(&sources, &self.picks)?)
    }
}
