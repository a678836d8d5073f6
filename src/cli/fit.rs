//! Rows at the prompt: the first few, cut to the terminal's width, and a count of what is left out.

use console::{measure_text_width, truncate_str};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;

use super::escape::escape_controls;
use super::table::{cells, draw};
use crate::Result;
use crate::run::counted;

/// No column is cut narrower than this. If they still do not fit, the last ones are left out.
const MIN_COLUMN_WIDTH: usize = 10;
/// The spaces and the rule around a value.
const PADDING: usize = 3;

/// How results are shown at the prompt.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fit {
    /// Further rows are only counted.
    pub(super) max_rows: usize,
    /// Each value is shown whole, on a line of its own.
    pub(super) is_expanded: bool,
}

/// Collects the first rows of a result, and counts them all.
pub(super) struct FittedTable {
    fit: Fit,
    header: Vec<String>,
    is_number: Vec<bool>,
    /// The rows to show: at most `fit.max_rows`.
    rows: Vec<Vec<String>>,
    /// All the rows, shown or not.
    count: u64,
}

/// The widths of the first columns that fit into `room`. Narrow ones stay whole, and the others
/// share the rest.
fn column_widths(wanted: &[usize], is_number: &[bool], room: usize) -> Vec<usize> {
    // A number that is cut would read as another.
    let capped = |cap: usize| {
        wanted
            .iter()
            .zip(is_number)
            .map(move |(width, is_number)| if *is_number { *width } else { cap.min(*width) })
    };
    let taken = |cap: usize, columns: usize| {
        capped(cap)
            .take(columns)
            .map(|width| width + PADDING)
            .sum::<usize>()
    };
    let columns = (1..=wanted.len())
        .take_while(|columns| taken(MIN_COLUMN_WIDTH, *columns) <= room)
        .last()
        .unwrap_or(1);
    let cap = (MIN_COLUMN_WIDTH..=room)
        .take_while(|cap| taken(*cap, columns) <= room)
        .last()
        .unwrap_or(MIN_COLUMN_WIDTH);
    capped(cap).take(columns).collect()
}

impl FittedTable {
    pub(super) fn new(schema: &Schema, fit: Fit) -> Self {
        let (header, is_number) = schema
            .fields()
            .iter()
            .map(|field| {
                (
                    escape_controls(field.name()),
                    field.data_type().is_numeric(),
                )
            })
            .unzip();
        Self {
            fit,
            header,
            is_number,
            rows: Vec::new(),
            count: 0,
        }
    }

    /// Counts the rows of `batch`, and keeps those that there is still room for.
    pub(super) fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.count += batch.num_rows() as u64;
        let wanted = batch.num_rows().min(self.fit.max_rows - self.rows.len());
        if wanted > 0 {
            self.rows.extend(cells(&batch.slice(0, wanted))?);
        }
        Ok(())
    }

    /// The table, for a terminal that is `width` wide, and a last line on what is left out.
    pub(super) fn finish(self, width: usize) -> String {
        let mut notes = vec![counted(self.count, "row")];
        if self.count > self.rows.len() as u64 {
            notes[0] += &format!(", {} shown: see \\rows", self.rows.len());
        }
        let body = if self.fit.is_expanded {
            self.records(width)
        } else {
            self.grid(width, &mut notes)
        };
        format!("{body}({})\n", notes.join("; "))
    }

    /// The expanded form: a block for each row, with a line for each value.
    fn records(&self, width: usize) -> String {
        let names = self
            .header
            .iter()
            .map(|name| measure_text_width(name))
            .max()
            .unwrap_or(0);
        let mut out = String::new();
        for (row, number) in self.rows.iter().zip(1..) {
            out += &format!(
                "{:-<1$}\n",
                format!("-[ row {number} ]"),
                width.min(names + 24)
            );
            for (name, value) in self.header.iter().zip(row) {
                let padding = " ".repeat(names - measure_text_width(name));
                out += &format!(
                    "{name}{padding} | {}\n",
                    value.replace('\n', &format!("\n{:names$} | ", ""))
                );
            }
        }
        out
    }

    /// The usual form: a line for each row. If columns are left out, a note is added to `notes`.
    fn grid(self, width: usize, notes: &mut Vec<String>) -> String {
        let one_line =
            |row: Vec<String>| row.iter().map(|cell| cell.replace('\n', "\\n")).collect();
        let rows: Vec<Vec<String>> = [self.header]
            .into_iter()
            .chain(self.rows)
            .map(one_line)
            .collect();
        let widest = |column: usize| {
            rows.iter()
                .map(|row| measure_text_width(&row[column]))
                .max()
                .unwrap_or(0)
        };
        let wanted: Vec<usize> = (0..self.is_number.len()).map(widest).collect();
        let widths = column_widths(&wanted, &self.is_number, width);
        if widths.len() < wanted.len() {
            notes.push(format!(
                "{} of {} columns shown: see \\x",
                widths.len(),
                wanted.len()
            ));
        }
        let cut = |(cell, width): (&String, &usize)| {
            if measure_text_width(cell) > *width {
                truncate_str(cell, *width, "…").into_owned()
            } else {
                cell.clone()
            }
        };
        draw(
            rows.iter()
                .map(|row| row.iter().zip(&widths).map(cut).collect())
                .collect(),
            self.is_number[..widths.len()].to_vec(),
        )
    }
}
