//! What a format is given to read one file: the file, the columns that the scan wants, and the
//! means to make the scan's batches and to report bad rows.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions,
};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use pramen_core::Rejects;
use pramen_core::error::shown;
use pramen_core::record::{RecordId, is_record_column};

use super::column::{Column, Origin};
use super::convert::BadCell;
use super::declaration::Declaration;
use super::file::File;
use crate::run::Run;
use crate::value::name::folded;
use crate::{Error, Result};

/// Takes a batch that has been read. It blocks while the scan's reader is behind, and fails once
/// that is gone.
pub(super) type SendBatch<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// Where a column of the scan's output comes from.
#[derive(Debug, Clone)]
pub(super) enum Output {
    /// From the files: it is the column at this index of [`ScanSpec::wanted`].
    Stored(usize),
    /// From the paths: one value for each file of the scan. In a column of records, that is the id
    /// of the file's start.
    Path(ArrayRef),
}

/// What a scan reads from each of its files, and the batches that it makes.
#[derive(Debug, Clone)]
pub(super) struct ScanSpec {
    /// All the table's columns that are stored in files, wanted or not.
    pub(super) columns: Vec<Column>,
    /// The [folded] names of the table's other columns, which come from paths.
    pub(super) path_names: HashSet<String>,
    /// The indices in `columns` to read.
    pub(super) wanted: Vec<usize>,
    /// Whether the statement asks for every column there is, as with `*`.
    pub(super) wants_all: bool,
    /// One for each field of `schema`.
    pub(super) outputs: Vec<Output>,
    pub(super) schema: SchemaRef,
    /// Tells from statistics that a part of a file has no row which the statement's filters pass.
    pub(super) pruning: Option<Arc<PruningPredicate>>,
    /// Is set when such a part is left out.
    pub(super) has_skipped_rows: Arc<AtomicBool>,
}

impl ScanSpec {
    /// The columns to read, in the order in which [`FileScanTask::batch`] takes them.
    pub(super) fn wanted_columns(&self) -> impl ExactSizeIterator<Item = &Column> {
        self.wanted.iter().map(|index| &self.columns[*index])
    }

    /// The names of all the stored columns.
    pub(super) fn column_names(&self) -> Vec<&str> {
        self.columns.iter().map(Column::name).collect()
    }

    /// The fields of all the stored columns.
    pub(super) fn fields(&self) -> impl Iterator<Item = Field> {
        self.columns
            .iter()
            .map(|column| column.field.as_ref().clone())
    }

    /// Whether the statement would lose a file's column `name`, which is not among `columns`.
    pub(super) fn would_lose(&self, name: &str) -> bool {
        self.wants_all && !self.path_names.contains(&folded(name))
    }
}

/// One file of a scan that is being executed.
#[derive(Clone)]
pub(super) struct FileScanTask {
    pub(super) file: File,
    /// The file's index in the scan, and so in the values of each [`Output::Path`].
    pub(super) index: usize,
    pub(super) spec: Arc<ScanSpec>,
    pub(super) declaration: Arc<Declaration>,
    pub(super) run: Arc<Run>,
    /// Takes each bad row, and fails once the statement allows no more.
    pub(super) rejects: Arc<Rejects>,
}

impl FileScanTask {
    /// A batch of the scan. `stored` has `rows` values for each wanted column. The rows whose
    /// indices are in `rejected` are left out, and the columns from the file's path are added.
    /// `positions` gives the line or the row of each in the file, if the scan wants those.
    pub(super) fn batch(
        &self,
        stored: Vec<ArrayRef>,
        rows: usize,
        rejected: &[usize],
        positions: impl Fn() -> Vec<usize>,
    ) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(self.spec.outputs.len());
        for (output, field) in self.spec.outputs.iter().zip(self.spec.schema.fields()) {
            columns.push(match output {
                Output::Stored(index) => Arc::clone(&stored[*index]),
                Output::Path(values) => match ScalarValue::try_from_array(values, self.index)? {
                    ScalarValue::Int64(Some(start)) if is_record_column(field.name()) => {
                        let id = |position| RecordId(start).at(position).0;
                        Arc::new(Int64Array::from_iter_values(
                            positions().into_iter().map(id),
                        ))
                    }
                    value => value.to_array_of_size(rows)?,
                },
            });
        }
        let mut kept_rows = rows;
        if !rejected.is_empty() {
            let mut keep = vec![true; rows];
            for row in rejected {
                keep[*row] = false;
            }
            let keep = BooleanArray::from(keep);
            for column in &mut columns {
                *column = filter(column, &keep)?;
            }
            kept_rows = keep.true_count();
        }
        RecordBatch::try_new_with_options(
            Arc::clone(&self.spec.schema),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(kept_rows)),
        )
        .map_err(|error| Error::from(error).at(self.file.shown()))
    }

    /// The error for a file's column `name` that inference did not see, in a statement that asks
    /// for all columns.
    pub(super) fn unsampled_column(&self, name: &str) -> Error {
        let fields = self
            .spec
            .fields()
            .chain([Field::new(name, DataType::Utf8View, true)]);
        Error::invalid(format!(
            "column {} was not in the rows that were sampled, and `*` would leave it out",
            shown(name)
        ))
        .with_help(format!(
            "declare the columns: {}",
            self.declaration.suggest(fields)
        ))
    }

    /// The error for a `cell` of a wanted column whose `text` does not fit that column's type.
    pub(super) fn misfit_error(&self, cell: &BadCell, text: Option<&str>) -> Error {
        let column = &self.spec.columns[self.spec.wanted[cell.column]];
        let mut error = cell.reason.error_in(column.name(), text.unwrap_or("NULL"));
        if column.origin == Origin::Inferred && cell.reason.help.is_none() {
            let fields = self.spec.fields().map(|field| {
                if field.name() == column.name() {
                    field.with_data_type(DataType::Utf8View)
                } else {
                    field
                }
            });
            error = error.with_help(format!(
                "its type was inferred from earlier rows; declare one that fits: {}",
                self.declaration.suggest(fields)
            ));
        }
        error
    }

    /// Adds `bytes` of the file to the run's progress.
    pub(super) fn advance(&self, bytes: u64) {
        self.run.scan_progress.lock().bytes_done += bytes;
    }
}
