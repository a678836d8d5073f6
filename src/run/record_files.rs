//! The files that a run's [`RecordId`]s point into.

use parking_lot::Mutex;
use pramen_core::record::RecordId;

use crate::Error;

/// The files of the scans that say which record each row comes from, by their numbers.
#[derive(Debug, Default)]
pub(crate) struct RecordFiles(Mutex<Vec<RecordFile>>);

#[derive(Debug)]
struct RecordFile {
    /// Its path as the user would write it.
    shown: String,
    /// Its records are counted by their lines, and otherwise as rows.
    is_text: bool,
}

impl RecordFiles {
    /// Gives the file `shown` a number.
    pub(crate) fn add(&self, shown: String, is_text: bool) -> usize {
        let mut files = self.0.lock();
        files.push(RecordFile { shown, is_text });
        files.len() - 1
    }

    /// `error`, with the file and the line of each of its records at the start of its location.
    pub(crate) fn locate(&self, error: Error) -> Error {
        error.with_places(|record| self.place(record))
    }

    fn place(&self, record: RecordId) -> Option<String> {
        let files = self.0.lock();
        let file = files.get(record.file())?;
        let unit = if file.is_text { "line" } else { "row" };
        Some(format!("{}, {unit} {}", file.shown, record.position()))
    }
}
