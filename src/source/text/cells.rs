//! A chunk, split into the cells of its wanted columns. A cell points into the chunk's text.

use std::ops::Range;

use crate::Error;

/// What a file says, before it has a type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Value<'a> {
    Null,
    /// A CSV field, which may stand for anything.
    Field(&'a str),
    /// A JSON string, without its quotes and escapes.
    String(&'a str),
    /// Any other JSON value as it is written; or any at all, for a column of JSON.
    Json(&'a str),
}

impl<'a> Value<'a> {
    #[inline]
    pub(super) fn text(self) -> Option<&'a str> {
        match self {
            Self::Null => None,
            Self::Field(text) | Self::String(text) | Self::Json(text) => Some(text),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Zero is for NULL.
    Field = 1,
    String,
    Json,
}

/// A start, then a length with the kind in its two lowest bits. Chunks are far smaller than 2^30
/// bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Cell(u32, u32);

impl Cell {
    pub(super) const NULL: Self = Self(0, 0);

    #[inline]
    pub(super) fn new(kind: Kind, span: Range<usize>) -> Self {
        Self(span.start as u32, (span.len() as u32) << 2 | kind as u32)
    }
}

/// Something wrong with a record.
#[derive(Debug)]
pub(super) struct Flaw {
    pub(super) at: usize,
    pub(super) record: Range<usize>,
    pub(super) column: Option<String>,
    pub(super) error: Error,
    /// What follows cannot be trusted, so setting the record aside would not do.
    pub(super) is_fatal: bool,
}

#[derive(Debug)]
pub(super) struct Cells<'a> {
    text: &'a str,
    /// Values that differ from their text. Their positions follow on from the text's.
    unescaped: String,
    /// A column that ends early is NULL from there on.
    pub(super) columns: Vec<Vec<Cell>>,
    /// Where each row's record is.
    pub(super) records: Vec<Range<usize>>,
    /// The records that gave no row, in order.
    pub(super) flaws: Vec<Flaw>,
}

impl<'a> Cells<'a> {
    pub(super) fn new(text: &'a str, columns: usize, expected_rows: usize) -> Self {
        let columns = (0..columns)
            .map(|_| Vec::with_capacity(expected_rows))
            .collect();
        Self {
            text,
            unescaped: String::new(),
            columns,
            records: Vec::with_capacity(expected_rows),
            flaws: Vec::new(),
        }
    }

    /// A cell for a value that is not in the text as it stands.
    pub(super) fn keep(&mut self, kind: Kind, value: &str) -> Cell {
        self.keep_all(kind, [value])
    }

    /// The same, for a value in pieces.
    pub(super) fn keep_all<'b>(
        &mut self,
        kind: Kind,
        pieces: impl IntoIterator<Item = &'b str>,
    ) -> Cell {
        let start = self.text.len() + self.unescaped.len();
        self.unescaped.extend(pieces);
        Cell::new(kind, start..self.text.len() + self.unescaped.len())
    }

    /// Takes back the cells of the row in progress.
    pub(super) fn drop_row(&mut self) {
        self.columns
            .iter_mut()
            .for_each(|column| column.truncate(self.records.len()));
    }

    pub(super) fn flaw(&mut self, at: usize, record: Range<usize>, error: Error, is_fatal: bool) {
        self.drop_row();
        self.flaws.push(Flaw {
            at,
            record,
            column: None,
            error,
            is_fatal,
        });
    }

    #[inline(always)]
    fn read(&self, Cell(start, packed): Cell) -> Value<'_> {
        let (start, length) = (start as usize, packed as usize >> 2);
        let text = match start.checked_sub(self.text.len()) {
            Some(start) => self.unescaped.get(start..start + length),
            None => self.text.get(start..start + length),
        };
        match (packed & 3, text.unwrap_or_default()) {
            (0, _) => Value::Null,
            (1, text) => Value::Field(text),
            (2, text) => Value::String(text),
            (_, text) => Value::Json(text),
        }
    }

    #[inline]
    pub(super) fn value(&self, column: usize, row: usize) -> Value<'_> {
        self.read(self.columns[column].get(row).copied().unwrap_or(Cell::NULL))
    }

    pub(super) fn column(&self, column: usize) -> impl ExactSizeIterator<Item = Value<'_>> {
        let cells = &self.columns[column][..];
        (0..self.records.len())
            .map(move |row| self.read(cells.get(row).copied().unwrap_or(Cell::NULL)))
    }

    /// Where a value is in the text, if it is there.
    pub(super) fn offset(&self, column: usize, row: usize) -> Option<usize> {
        self.columns[column]
            .get(row)
            .map(|cell| cell.0 as usize)
            .filter(|start| self.records[row].contains(start))
    }
}
