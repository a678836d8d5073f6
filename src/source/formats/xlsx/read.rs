//! From the rows of a sheet's table to its columns' types, and to batches.

use std::ops::ControlFlow;

use datafusion::arrow::array::RecordBatch;
use pramen_core::error::shown;

use super::cell::{Content, Row, cell_name};
use super::layout::SheetLayout;
use super::options::SheetOptions;
use super::table::{Table, TableRow};
use crate::run::counted;
use crate::run::scan::BATCH_BYTES;
use crate::source::convert::{BadRows, DecimalMark, TypeStats, Value, convert};
use crate::source::declaration::Declaration;
use crate::source::file::File;
use crate::source::file_format::ColumnType;
use crate::source::headings::bind_headings;
use crate::source::task::{FileScanTask, SendBatch};
use crate::{Error, Result};

const MAX_BATCH_ROWS: usize = 8192;
/// What a value takes in a batch, besides its text.
const VALUE_BYTES: usize = 16;

fn value_in(row: &Row, column: Option<u32>) -> Value<'_> {
    let content = column.and_then(|column| row.get(column));
    content.map_or(Value::Null, Content::value)
}

fn text_bytes(row: &Row) -> usize {
    row.cells
        .iter()
        .map(|cell| cell.content.text().len() + 1)
        .sum()
}

/// The columns of `file`, as far as cells with about `sample_bytes` of text show them.
pub(super) fn columns(
    options: &SheetOptions,
    file: &File,
    declaration: &Declaration,
    sample_bytes: usize,
) -> Result<Vec<(String, ColumnType)>> {
    let Some(mut table) = Table::open(file, options, declaration)? else {
        return Ok(Vec::new());
    };
    let parse_options = options.text.parse_options(DecimalMark::Unknown);
    let mut stats = vec![TypeStats::default(); table.layout.columns.len()];
    let mut bytes = 0;
    table.rows(|layout, TableRow { row, doubt, .. }| {
        for cell in row.cells.iter().filter(|_| doubt.is_none()) {
            if let Ok(index) = layout.columns.binary_search(&cell.column) {
                stats[index].observe(cell.content.value(), &parse_options);
            }
        }
        bytes += text_bytes(&row);
        Ok(match bytes < sample_bytes {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        })
    })?;
    let types = stats.into_iter().map(ColumnType::Inferred);
    Ok(table.layout.names.into_iter().zip(types).collect())
}

/// Sends all the rows of the task's file.
pub(super) fn read(options: &SheetOptions, task: &FileScanTask, send: SendBatch) -> Result<()> {
    let Some(mut table) = Table::open(&task.file, options, &task.declaration)? else {
        return Ok(());
    };
    let place = table.sheet.shown.clone();
    if let Some(remark) = &table.layout.remark {
        task.run.events.notice(format!("{place}: {remark}"));
    }
    let slots = bind_headings(task, &table.layout.names, "`header`, `skip` and `range`");
    let mut columns = vec![None; task.spec.wanted.len()];
    for (slot, column) in slots
        .map_err(|error| error.at(&place))?
        .iter()
        .zip(&table.layout.columns)
    {
        if let Some(slot) = slot {
            columns[*slot] = Some(*column);
        }
    }
    let reader = Reader {
        options,
        task,
        place,
        columns,
    };
    let mut rows = Vec::new();
    let mut bytes = 0;
    let mut empty_rows = 0;
    table.rows(|layout, row| {
        empty_rows += u64::from(row.empty_rows);
        bytes += text_bytes(&row.row) + (row.row.cells.len() + reader.columns.len()) * VALUE_BYTES;
        rows.push(row);
        if bytes >= BATCH_BYTES || rows.len() == MAX_BATCH_ROWS {
            send(reader.batch(layout, &std::mem::take(&mut rows))?)?;
            bytes = 0;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    // In a wider table, an empty row is surely there for the eye.
    if empty_rows > 0 && table.layout.columns.len() == 1 {
        let skipped = counted(empty_rows, "empty row");
        (task.run.events).notice(format!(
            "{}: skipped {skipped} between others",
            reader.place
        ));
    }
    send(reader.batch(&table.layout, &rows)?)
}

/// Converts the rows of one sheet.
struct Reader<'a> {
    options: &'a SheetOptions,
    task: &'a FileScanTask,
    /// The file and the sheet, for messages.
    place: String,
    /// For each wanted column, which of the sheet's it is.
    columns: Vec<Option<u32>>,
}

impl Reader<'_> {
    /// The scan's batch for `rows`, without those that were rejected.
    fn batch(&self, layout: &SheetLayout, rows: &[TableRow]) -> Result<RecordBatch> {
        let task = self.task;
        let options = self.options.text.parse_options(DecimalMark::Unknown);
        let mut arrays = Vec::with_capacity(self.columns.len());
        let mut bad_rows = BadRows::default();
        for (slot, wanted) in task.spec.wanted_columns().enumerate() {
            let values = rows
                .iter()
                .map(|own| value_in(&own.row, self.columns[slot]));
            let mut bad_values = Vec::new();
            arrays.push(convert(wanted, &options, values, &mut bad_values)?);
            bad_rows.add(slot, bad_values);
        }
        let mut bad_cells = bad_rows.first_of_each_row().into_iter().peekable();
        let mut rejected = Vec::new();
        for (index, own) in rows.iter().enumerate() {
            self.check_merged_cells(own)?;
            let misfit = bad_cells.next_if(|cell| cell.row == index).map(|cell| {
                let column = self.columns[cell.column];
                let error = task.misfit_error(&cell, value_in(&own.row, column).text());
                self.at_cell(error, &own.row, cell.column)
            });
            if let Some(reason) = self.fault_in(layout, own).or(misfit) {
                task.rejects.bad_row(reason, || as_json(layout, &own.row))?;
                rejected.push(index);
            }
        }
        let numbers = || rows.iter().map(|own| own.row.index as usize + 1).collect();
        task.batch(arrays, rows.len(), &rejected, numbers)
    }

    /// `error`, at the cell that `row` has for the wanted column at `slot`.
    fn at_cell(&self, error: Error, row: &Row, slot: usize) -> Error {
        let name = self.task.spec.columns[self.task.spec.wanted[slot]].name();
        let cell =
            self.columns[slot].map(|column| format!(", cell {}", cell_name(row.index, column)));
        let number = u64::from(row.index) + 1;
        let cell = cell.unwrap_or_default();
        error.at(format!(
            "{}, row {number}{cell}, column `{name}`",
            self.place
        ))
    }

    /// What keeps a row out, whatever the types of the columns.
    fn fault_in(&self, layout: &SheetLayout, own: &TableRow) -> Option<Error> {
        let row = &own.row;
        let at_row =
            |error: Error| error.at(format!("{}, row {}", self.place, u64::from(row.index) + 1));
        if let Some(doubt) = &own.doubt {
            return Some(at_row(doubt.clone()));
        }
        for cell in &row.cells {
            let error = match &cell.content {
                content if layout.columns.binary_search(&cell.column).is_err() => {
                    // Beneath a header, a query that names its columns loses nothing.
                    let is_lost = self.task.spec.wants_all || layout.header.is_none();
                    if content.is_blank() || !is_lost {
                        continue;
                    }
                    let name = cell_name(cell.row, cell.column);
                    let error = Error::invalid(format!("cell {name} is in no column of the table"));
                    return Some(at_row(
                        error.with_help("leave it out with the option range"),
                    ));
                }
                Content::Error(text) => {
                    Error::invalid(format!("the cell holds the error {}", shown(text))).with_help(
                        format!("if it stands for a missing value, add the option null '{text}'"),
                    )
                }
                Content::NotComputed => {
                    Error::invalid("the cell's formula has never been computed").with_help(
                        "open the workbook in Excel or LibreOffice, recalculate it, and save it",
                    )
                }
                _ => continue,
            };
            if let Some(slot) = self
                .columns
                .iter()
                .position(|own| *own == Some(cell.column))
            {
                return Some(self.at_cell(error, row, slot));
            }
        }
        None
    }

    /// Fails if a wanted cell of the row is merged with one above. Such a value may be a label for
    /// each of the rows, or an amount for all of them together.
    fn check_merged_cells(&self, own: &TableRow) -> Result<()> {
        let mut areas = own.covered_by.iter();
        let Some(area) = areas.find(|area| self.columns.contains(&Some(area.left()))) else {
            return Ok(());
        };
        let cell = cell_name(area.top(), area.left());
        Err(Error::invalid(format!("cell {cell} is merged over several rows"))
            .at(&self.place)
            .with_help(
                "add the option merged_cells 'fill' to give each row its value, or merged_cells \
                 'first' to give it only to the first",
            ))
    }
}

/// `row` as an object of its cells' texts, for the table of rejects.
fn as_json(layout: &SheetLayout, row: &Row) -> String {
    let members = row.cells.iter().map(|cell| {
        let name = match layout.columns.binary_search(&cell.column) {
            Ok(index) => layout.names[index].clone(),
            Err(_) => cell_name(cell.row, cell.column),
        };
        (name, cell.content.text())
    });
    members.collect::<serde_json::Value>().to_string()
}
