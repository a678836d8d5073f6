//! Which record of which file a row comes from.
//!
//! A query that must be able to name its bad rows carries a [`RecordId`] beside each row, in a
//! column of its own. A row that joins several files has one such column for each.

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};

const COLUMN_PREFIX: &str = "_pramen record ";

/// From the lowest bit up, an id has: whether the file is reread, the position, and the file.
const POSITION_SHIFT: u32 = 1;
const FILE_SHIFT: u32 = 40;
const MAX_FILES: usize = 1 << (i64::BITS - 1 - FILE_SHIFT);

/// The name of a query's column of [`RecordId`]s with this `number`.
pub fn record_column(number: usize) -> String {
    format!("{COLUMN_PREFIX}{number}")
}

/// Whether `name` is one that [`record_column`] gives.
pub fn is_record_column(name: &str) -> bool {
    name.starts_with(COLUMN_PREFIX)
}

/// A file's number within a run, and a line or a row of that file. Ids sort as their records do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordId(pub i64);

impl RecordId {
    /// The id before the first record of a `file`; `None` if there are too many files to number.
    /// With `is_reread`, an earlier run or another scan has dealt with the file's bad rows.
    pub fn start_of(file: usize, is_reread: bool) -> Option<Self> {
        (file < MAX_FILES).then(|| Self((file as i64) << FILE_SHIFT | i64::from(is_reread)))
    }

    /// The id at `position` of the file that this is the [start](Self::start_of) of.
    pub fn at(self, position: usize) -> Self {
        Self(self.0 | (position as i64) << POSITION_SHIFT)
    }

    /// The number of its file.
    pub fn file(self) -> usize {
        (self.0 >> FILE_SHIFT) as usize
    }

    /// Its line or its row, counting from 1.
    pub fn position(self) -> u64 {
        (self.0 as u64 % (1 << FILE_SHIFT)) >> POSITION_SHIFT
    }

    /// Whether its file is only read again.
    pub fn is_reread(self) -> bool {
        self.0 & 1 == 1
    }

    /// The records that one `row` of `batch` comes from, as far as the batch says.
    pub fn of_row(batch: &RecordBatch, row: usize) -> Vec<Self> {
        let mut records = Vec::new();
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if is_record_column(field.name())
                && let Some(ids) = column.as_primitive_opt::<Int64Type>()
                && ids.is_valid(row)
            {
                records.push(Self(ids.value(row)));
            }
        }
        records
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_gives_back_what_it_was_made_of() {
        let last_file = MAX_FILES - 1;
        let id = RecordId::start_of(last_file, true)
            .unwrap()
            .at(5_000_000_000);

        assert_eq!(id.file(), last_file);
        assert_eq!(id.position(), 5_000_000_000);
        assert!(id.is_reread());
        assert_eq!(RecordId::start_of(MAX_FILES, false), None);
    }
}
