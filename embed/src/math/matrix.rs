//! Row-major matrices whose rows start on cache lines, and views of parts of them.

use std::ops::Range;

/// The floats in a cache line, which is also the widest SIMD vector.
pub(super) const LINE: usize = 16;

/// Floats that start on a cache line: a SIMD load that straddles two lines costs double.
#[derive(Default)]
pub(super) struct AlignedBuffer {
    storage: Vec<f32>,
    used: Range<usize>,
}

impl AlignedBuffer {
    /// Changes the length, and leaves the values unspecified. The memory is kept for reuse.
    pub(super) fn resize(&mut self, len: usize) {
        if self.storage.len() < len + LINE {
            self.storage = vec![0.0; len + LINE];
        }
        let misalignment = self.storage.as_ptr().addr() / size_of::<f32>() % LINE;
        let start = LINE - misalignment;
        self.used = start..start + len;
    }

    #[inline]
    pub(super) fn values(&self) -> &[f32] {
        &self.storage[self.used.clone()]
    }

    #[inline]
    pub(super) fn values_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.used.clone()]
    }
}

/// A matrix whose rows are padded to whole cache lines. The padding never affects a result.
#[derive(Default)]
pub(crate) struct Matrix {
    buffer: AlignedBuffer,
    rows: usize,
    columns: usize,
}

impl Matrix {
    /// Changes the shape, and leaves the values unspecified. `columns` is not zero.
    pub(crate) fn resize(&mut self, rows: usize, columns: usize) {
        self.rows = rows;
        self.columns = columns;
        self.buffer.resize(rows * self.stride());
    }

    /// The distance from the start of one row to the start of the next.
    #[inline]
    pub(super) fn stride(&self) -> usize {
        self.columns.next_multiple_of(LINE)
    }

    /// All the rows, with their padding.
    #[inline]
    pub(super) fn padded_mut(&mut self) -> &mut [f32] {
        self.buffer.values_mut()
    }

    #[inline]
    pub(crate) fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let start = row * self.stride();
        &mut self.buffer.values_mut()[start..][..self.columns]
    }

    #[inline]
    pub(crate) fn rows_mut(&mut self) -> impl Iterator<Item = &mut [f32]> {
        let columns = self.columns;
        let stride = self.stride();
        let padded_rows = self.padded_mut().chunks_exact_mut(stride);
        padded_rows.map(move |row| &mut row[..columns])
    }

    #[inline]
    pub(crate) fn view(&self) -> View<'_> {
        View {
            values: self.buffer.values(),
            stride: self.stride(),
            rows: self.rows,
            columns: self.columns,
        }
    }
}

/// A rectangle of a matrix.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    values: &'a [f32],
    stride: usize,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl<'a> View<'a> {
    /// `values` as rows of `columns` each, with no padding. `columns` is not zero.
    pub(crate) fn new(values: &'a [f32], columns: usize) -> Self {
        Self {
            values,
            stride: columns,
            rows: values.len() / columns,
            columns,
        }
    }

    #[inline]
    pub(crate) fn slice_rows(self, rows: Range<usize>) -> Self {
        Self {
            values: &self.values[rows.start * self.stride..],
            rows: rows.len(),
            ..self
        }
    }

    #[inline]
    pub(crate) fn slice_columns(self, columns: Range<usize>) -> Self {
        Self {
            values: &self.values[columns.start..],
            columns: columns.len(),
            ..self
        }
    }

    #[inline]
    pub(crate) fn row(self, row: usize) -> &'a [f32] {
        &self.values[row * self.stride..][..self.columns]
    }

    #[inline]
    pub(crate) fn iter_rows(self) -> impl Iterator<Item = &'a [f32]> {
        (0..self.rows).map(move |row| self.row(row))
    }
}
