//! What a run's report says of each file.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Error;

/// A report names no more of the files that were read. It names all that were set aside.
const MAX_READ_FILES: usize = 1000;

/// A file that a run has read, or has set aside.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FileReport {
    /// As the job would write it.
    pub path: String,
    /// Why it cannot be read, if it was set aside under `on_bad_file 'skip'`.
    pub error: Option<String>,
}

impl FileReport {
    pub(crate) fn bad(path: String, reason: &Error) -> Self {
        let place = reason.location().filter(|own| *own != path);
        let place = place.map(|own| format!(" ({own})")).unwrap_or_default();
        Self {
            error: Some(format!("{}{place}", reason.message())),
            path,
        }
    }
}

/// The files of one run, by their paths.
#[derive(Debug, Default)]
pub(crate) struct FileList(BTreeMap<String, Option<String>>);

impl FileList {
    pub(crate) fn add_read(&mut self, paths: impl Iterator<Item = String>) {
        for path in paths.take(MAX_READ_FILES.saturating_sub(self.0.len())) {
            self.0.entry(path).or_default();
        }
    }

    /// Adds a file that was set aside, and returns whether that is news.
    pub(super) fn add_bad(&mut self, file: FileReport) -> bool {
        self.0.insert(file.path, file.error).flatten().is_none()
    }

    pub(crate) fn reports(&self) -> Vec<FileReport> {
        let report = |(path, error): (&String, &Option<String>)| FileReport {
            path: path.clone(),
            error: error.clone(),
        };
        self.0.iter().map(report).collect()
    }
}
