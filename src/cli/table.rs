//! Rows as a table for people to read.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use super::escape::escape_controls;
use crate::Result;
use crate::run::counted;
use crate::source::printers;

/// The first rows set the columns' widths; later ones are not held in memory for that.
const MEASURED_ROWS: usize = 10_000;
/// A wider value pushes its own row out of line, and no other.
const MAX_COLUMN_WIDTH: usize = 400;

/// Draws a result of any length, a batch at a time.
pub(super) struct Table {
    is_number: Vec<bool>,
    /// The rows that are not drawn yet. Until the widths are known, the header is the first.
    pending: Vec<Vec<String>>,
    /// `None` while the first rows are being measured.
    widths: Option<Vec<usize>>,
    /// How many rows have been added.
    rows: u64,
}

/// Each row's values, as they are shown.
pub(super) fn cells(batch: &RecordBatch) -> Result<Vec<Vec<String>>> {
    let printers = printers(batch)?;
    let row = |row| {
        printers.iter().map(move |printer| {
            printer
                .text(row)
                .map_or_else(|| "NULL".to_owned(), |text| escape_controls(&text))
        })
    };
    Ok((0..batch.num_rows())
        .map(|index| row(index).collect())
        .collect())
}

/// Draws a whole table at once, with no count of rows beneath it. `rows` start with the header.
pub(super) fn draw(rows: Vec<Vec<String>>, is_number: Vec<bool>) -> String {
    Table {
        is_number,
        pending: rows,
        widths: None,
        rows: 0,
    }
    .flush()
}

impl Table {
    pub(super) fn new(schema: &Schema) -> Self {
        let header = schema
            .fields()
            .iter()
            .map(|field| escape_controls(field.name()))
            .collect();
        Self {
            is_number: schema
                .fields()
                .iter()
                .map(|field| field.data_type().is_numeric())
                .collect(),
            pending: vec![header],
            widths: None,
            rows: 0,
        }
    }

    /// Adds the rows of `batch`, and returns the text that can be printed now.
    pub(super) fn add(&mut self, batch: &RecordBatch) -> Result<String> {
        self.pending.extend(cells(batch)?);
        self.rows += batch.num_rows() as u64;
        if self.widths.is_none() && self.pending.len() <= MEASURED_ROWS {
            return Ok(String::new());
        }
        Ok(self.flush())
    }

    /// The rest of the table, and its count of rows.
    pub(super) fn finish(mut self) -> String {
        format!("{}({})\n", self.flush(), counted(self.rows, "row"))
    }

    /// Draws the pending rows. The first call fixes the widths, and draws a rule under the header.
    fn flush(&mut self) -> String {
        let rows = std::mem::take(&mut self.pending);
        let starts_with_header = self.widths.is_none();
        let widths = self.widths.get_or_insert_with(|| {
            (0..self.is_number.len())
                .map(|column| column_width(&rows, column))
                .collect()
        });
        let mut out = String::new();
        for (index, row) in rows.iter().enumerate() {
            draw_row(&mut out, row, widths, &self.is_number);
            if index == 0 && starts_with_header {
                let dashes: Vec<String> =
                    widths.iter().map(|width| "-".repeat(width + 2)).collect();
                out += &dashes.join("+");
                out.push('\n');
            }
        }
        out
    }
}

/// The width of the longest line in one column of `rows`, up to the limit.
fn column_width(rows: &[Vec<String>], column: usize) -> usize {
    let lines = rows.iter().flat_map(|row| row[column].split('\n'));
    lines
        .map(UnicodeWidthStr::width)
        .max()
        .unwrap_or(0)
        .min(MAX_COLUMN_WIDTH)
}

/// Appends `row`, on as many lines as its tallest value has. Numbers are aligned to the right.
fn draw_row(out: &mut String, row: &[String], widths: &[usize], is_number: &[bool]) {
    let mut cells: Vec<_> = row.iter().map(|cell| cell.split('\n').peekable()).collect();
    while cells.iter_mut().any(|lines| lines.peek().is_some()) {
        let mut padded = Vec::with_capacity(cells.len());
        for (lines, (width, is_number)) in cells.iter_mut().zip(widths.iter().zip(is_number)) {
            let text = lines.next().unwrap_or_default();
            let padding = " ".repeat(width.saturating_sub(text.width()));
            padded.push(if *is_number {
                format!(" {padding}{text} ")
            } else {
                format!(" {text}{padding} ")
            });
        }
        out.push_str(padded.join("|").trim_end());
        out.push('\n');
    }
}
