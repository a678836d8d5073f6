//! What formats share whose files state their own types, and are read as Arrow arrays.
//!
//! The files of a source may differ in their columns and types. [`stated_columns`] describes one
//! file for inference, and a [`BatchAdapter`] makes its batches fit the table.

mod conform;
mod write;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::datatypes::Schema;
use pramen_core::json::row_to_json;
use pramen_core::text::Printer;

use self::conform::{conform, plain_field};
pub(super) use self::write::{cast_batch, without_views};
use super::convert::{BadCell, BadRows};
use super::file_format::ColumnType;
use super::task::FileScanTask;
use crate::Result;
use crate::value::name::bind;

/// The columns of a file of `schema`, in the types that we read them as.
pub(super) fn stated_columns(schema: &Schema) -> Vec<(String, ColumnType)> {
    schema
        .fields()
        .iter()
        .map(|field| (field.name().clone(), ColumnType::Stated(plain_field(field))))
        .collect()
}

/// Makes the scan's batches from those of one file. It matches columns by name, converts them to
/// the table's types, fills missing ones with NULL, and rejects the rows that do not fit.
pub(super) struct BatchAdapter<'a> {
    task: &'a FileScanTask,
    /// For each wanted column, its index in the file's batches.
    indices: Vec<Option<usize>>,
    /// How many of the file's rows come before the next batch. Errors number rows by it.
    rows_before: usize,
}

impl<'a> BatchAdapter<'a> {
    /// For batches of `schema`, from the start of the file.
    pub(super) fn try_new(task: &'a FileScanTask, schema: &Schema) -> Result<Self> {
        let in_file: Vec<&String> = schema.fields().iter().map(|field| field.name()).collect();
        let indices = bind(&task.spec.column_names(), &in_file)
            .map_err(|error| error.at(task.file.shown()))?;
        Ok(Self {
            task,
            indices: task
                .spec
                .wanted
                .iter()
                .map(|index| indices[*index])
                .collect(),
            rows_before: 0,
        })
    }

    /// For batches that start after `rows_before` rows of the file.
    pub(super) fn starting_at(self, rows_before: usize) -> Self {
        Self {
            rows_before,
            ..self
        }
    }

    /// Returns the indices of the file's columns that are needed, in ascending order. From then on,
    /// batches must have only those columns.
    pub(super) fn project(&mut self) -> Vec<usize> {
        let mut needed: Vec<usize> = self.indices.iter().flatten().copied().collect();
        needed.sort_unstable();
        // Two of the table's columns may match one of the file's, which is read only once.
        needed.dedup();
        for index in &mut self.indices {
            *index = index.and_then(|index| needed.binary_search(&index).ok());
        }
        needed
    }

    /// The scan's batch for the file's next one.
    pub(super) fn adapt(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let task = self.task;
        let mut columns = Vec::with_capacity(self.indices.len());
        let mut bad_rows = BadRows::default();
        for (column, index) in task.spec.wanted_columns().zip(&self.indices) {
            let Some(index) = *index else {
                columns.push(new_null_array(column.field.data_type(), batch.num_rows()));
                continue;
            };
            let field = &batch.schema_ref().fields()[index];
            let mut bad_values = Vec::new();
            let values =
                conform(field, batch.column(index), column, &mut bad_values).map_err(|error| {
                    error.at(format!("{}, column `{}`", task.file.shown(), column.name()))
                })?;
            columns.push(values);
            bad_rows.add(index, bad_values);
        }
        let mut rejected = Vec::new();
        for cell in bad_rows.first_of_each_row() {
            self.reject(batch, &cell)?;
            rejected.push(cell.row);
        }
        let numbers = self.rows_before + 1..=self.rows_before + batch.num_rows();
        self.rows_before += batch.num_rows();
        task.batch(columns, batch.num_rows(), &rejected, || {
            numbers.clone().collect()
        })
    }

    /// Sets aside the row of `batch` that has `cell`, or fails if no more rejects are allowed.
    fn reject(&self, batch: &RecordBatch, cell: &BadCell) -> Result<()> {
        let field = &batch.schema_ref().fields()[cell.column];
        let value = Printer::try_new(field, &batch.column(cell.column).slice(cell.row, 1))?.text(0);
        let reason = cell
            .reason
            .error_in(field.name(), value.as_deref().unwrap_or("NULL"))
            .at(format!(
                "{}, row {}, column `{}`",
                self.task.file.shown(),
                self.rows_before + cell.row + 1,
                field.name()
            ));
        self.task
            .rejects
            .bad_row(reason, || row_to_json(batch, cell.row))
    }
}
