//! A chunk, split into the cells of its wanted columns. A cell points into the chunk's text, so
//! splitting copies only the values that have escapes.

use std::ops::Range;

use crate::Error;
use crate::source::convert::{Kind, Value};

/// Where a value is, in eight bytes. Chunks are far smaller than the 2^30 bytes that it can span.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::source) struct Cell {
    start: u32,
    /// The length, shifted left by two, and the [`Kind`] in the two lowest bits: zero for NULL.
    length_and_kind: u32,
}

impl Cell {
    pub(in crate::source) const NULL: Self = Self {
        start: 0,
        length_and_kind: 0,
    };

    /// A cell for the value at `span` of the chunk's text.
    #[inline]
    pub(in crate::source) fn new(kind: Kind, span: Range<usize>) -> Self {
        Self {
            start: span.start as u32,
            length_and_kind: (span.len() as u32) << 2 | kind as u32,
        }
    }
}

/// A record that gives no row, because it is malformed or has a bad value.
#[derive(Debug)]
pub(in crate::source) struct BadRecord {
    /// Where the fault is in the chunk's text, which decides the line that the error names.
    pub(in crate::source) offset: usize,
    /// Where the record is in the chunk's text.
    pub(in crate::source) record: Range<usize>,
    /// The column with the bad value, if the fault is in one.
    pub(in crate::source) column: Option<String>,
    pub(in crate::source) error: Error,
    /// What follows cannot be trusted, so setting the record aside would not do.
    pub(in crate::source) is_fatal: bool,
}

/// The rows of one chunk, by column. A format adds a row by pushing a cell to each column, and then
/// the record's range to `records`.
#[derive(Debug)]
pub(in crate::source) struct Cells<'a> {
    text: &'a str,
    /// Values that differ from their text. Their offsets follow on from the end of `text`.
    unescaped: String,
    /// A column that ends early is NULL from there on.
    pub(in crate::source) columns: Vec<Vec<Cell>>,
    /// Where each row's record is in the text.
    pub(in crate::source) records: Vec<Range<usize>>,
    /// The malformed records, in order.
    pub(in crate::source) bad_records: Vec<BadRecord>,
    /// How many empty rows were skipped that the user should know of.
    pub(in crate::source) empty_rows: u64,
    /// How many of those come after the last row.
    pub(in crate::source) trailing_empty_rows: u64,
}

impl<'a> Cells<'a> {
    /// No rows yet, in so many `columns`, with room for `expected_rows`.
    pub(in crate::source) fn new(text: &'a str, columns: usize, expected_rows: usize) -> Self {
        Self {
            text,
            unescaped: String::new(),
            columns: (0..columns)
                .map(|_| Vec::with_capacity(expected_rows))
                .collect(),
            records: Vec::with_capacity(expected_rows),
            bad_records: Vec::new(),
            empty_rows: 0,
            trailing_empty_rows: 0,
        }
    }

    /// A cell for a value that is not in the text as it stands, and is made of `pieces`.
    pub(in crate::source) fn store<'b>(
        &mut self,
        kind: Kind,
        pieces: impl IntoIterator<Item = &'b str>,
    ) -> Cell {
        let start = self.text.len() + self.unescaped.len();
        self.unescaped.extend(pieces);
        Cell::new(kind, start..self.text.len() + self.unescaped.len())
    }

    /// Takes back the cells of the row in progress.
    pub(in crate::source) fn drop_row(&mut self) {
        for column in &mut self.columns {
            column.truncate(self.records.len());
        }
    }

    /// Drops the row in progress, and notes its record as malformed. The arguments are the fields
    /// of [`BadRecord`].
    pub(in crate::source) fn add_bad_record(
        &mut self,
        offset: usize,
        record: Range<usize>,
        error: Error,
        is_fatal: bool,
    ) {
        self.drop_row();
        self.bad_records.push(BadRecord {
            offset,
            record,
            column: None,
            error,
            is_fatal,
        });
    }

    #[inline(always)]
    fn read(&self, cell: Cell) -> Value<'_> {
        let start = cell.start as usize;
        let length = cell.length_and_kind as usize >> 2;
        let text = match start.checked_sub(self.text.len()) {
            Some(start) => self.unescaped.get(start..start + length),
            None => self.text.get(start..start + length),
        };
        match (cell.length_and_kind & 3, text.unwrap_or_default()) {
            (0, _) => Value::Null,
            (1, text) => Value::Field(text),
            (2, text) => Value::String(text),
            (_, text) => Value::Json(text),
        }
    }

    /// The value of one column in one row.
    #[inline]
    pub(in crate::source) fn value(&self, column: usize, row: usize) -> Value<'_> {
        self.read(self.columns[column].get(row).copied().unwrap_or(Cell::NULL))
    }

    /// The values of one column, one for each row.
    pub(super) fn column(&self, column: usize) -> impl ExactSizeIterator<Item = Value<'_>> {
        let cells = &self.columns[column][..];
        (0..self.records.len())
            .map(move |row| self.read(cells.get(row).copied().unwrap_or(Cell::NULL)))
    }

    /// Where a value starts in the text, if it is within its record there.
    pub(super) fn offset(&self, column: usize, row: usize) -> Option<usize> {
        self.columns[column]
            .get(row)
            .map(|cell| cell.start as usize)
            .filter(|start| self.records[row].contains(start))
    }
}
