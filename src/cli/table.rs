//! Rows as a table for people to read.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use super::console::harmless;
use crate::Result;
use crate::export::text::printers;
use crate::run::counted;

/// The first rows set the columns' widths; later ones are not held in memory for that.
const MEASURED_ROWS: usize = 10_000;
/// A wider value pushes its own row out of line, and no other.
const WIDEST_COLUMN: usize = 400;

pub(super) struct Table {
    is_number: Vec<bool>,
    /// The header, then the rows, until the widths are known.
    waiting: Vec<Vec<String>>,
    widths: Option<Vec<usize>>,
    rows: u64,
}

/// Each row's values, as they are shown.
pub(super) fn cells(batch: &RecordBatch) -> Result<Vec<Vec<String>>> {
    let printers = printers(batch)?;
    let row = |row| {
        printers.iter().map(move |printer| {
            printer
                .text(row)
                .map_or_else(|| "NULL".to_owned(), |text| harmless(&text))
        })
    };
    Ok((0..batch.num_rows())
        .map(|index| row(index).collect())
        .collect())
}

/// `rows` start with the header.
pub(super) fn drawn(rows: Vec<Vec<String>>, is_number: Vec<bool>) -> String {
    Table {
        is_number,
        waiting: rows,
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
            .map(|field| harmless(field.name()))
            .collect();
        Self {
            is_number: schema
                .fields()
                .iter()
                .map(|field| field.data_type().is_numeric())
                .collect(),
            waiting: vec![header],
            widths: None,
            rows: 0,
        }
    }

    /// The text that can be printed now.
    pub(super) fn add(&mut self, batch: &RecordBatch) -> Result<String> {
        self.waiting.extend(cells(batch)?);
        self.rows += batch.num_rows() as u64;
        Ok(
            if self.widths.is_some() || self.waiting.len() > MEASURED_ROWS {
                self.flush()
            } else {
                String::new()
            },
        )
    }

    pub(super) fn finish(mut self) -> String {
        format!("{}({})\n", self.flush(), counted(self.rows, "row"))
    }

    fn flush(&mut self) -> String {
        let (rows, mut needs_rule) = (std::mem::take(&mut self.waiting), self.widths.is_none());
        let width = |column: usize| {
            rows.iter()
                .flat_map(|row| row[column].split('\n'))
                .map(UnicodeWidthStr::width)
                .max()
                .unwrap_or(0)
                .min(WIDEST_COLUMN)
        };
        let widths = self
            .widths
            .get_or_insert_with(|| (0..self.is_number.len()).map(width).collect());
        let mut out = String::new();
        for row in &rows {
            let mut cells: Vec<_> = row.iter().map(|cell| cell.split('\n').peekable()).collect();
            while cells.iter_mut().any(|lines| lines.peek().is_some()) {
                let padded = cells
                    .iter_mut()
                    .zip(widths.iter().zip(&self.is_number))
                    .map(|(lines, (width, is_number))| {
                        let text = lines.next().unwrap_or_default();
                        let padding = " ".repeat(width.saturating_sub(text.width()));
                        if *is_number {
                            format!(" {padding}{text} ")
                        } else {
                            format!(" {text}{padding} ")
                        }
                    });
                out += padded.collect::<Vec<_>>().join("|").trim_end();
                out.push('\n');
            }
            if std::mem::take(&mut needs_rule) {
                out += &(widths
                    .iter()
                    .map(|width| "-".repeat(width + 2))
                    .collect::<Vec<_>>()
                    .join("+")
                    + "\n");
            }
        }
        out
    }
}
