//! What a run's report says of each file.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Error;

/// A report names no more of the files that were read, or that were ignored. It names all that were
/// set aside.
const MAX_READ_FILES: usize = 1000;

/// A file that a run has read, set aside or ignored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FileReport {
    /// As the job would write it.
    pub path: String,
    /// Why it was set aside under `on_bad_file 'skip'`, or ignored.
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
pub(crate) struct FileList {
    /// Those that were read or set aside.
    opened: BTreeMap<String, Option<String>>,
    /// The others, each with its reason.
    ignored: BTreeMap<String, String>,
}

impl FileList {
    pub(crate) fn add_read(&mut self, paths: impl Iterator<Item = String>) {
        for path in paths.take(MAX_READ_FILES.saturating_sub(self.opened.len())) {
            self.opened.entry(path).or_default();
        }
    }

    /// Adds a file that was set aside, and returns whether that is news.
    pub(super) fn add_bad(&mut self, file: FileReport) -> bool {
        self.opened
            .insert(file.path, file.error)
            .flatten()
            .is_none()
    }

    /// Adds a file that a source has left out, and returns whether that is news.
    pub(super) fn add_ignored(&mut self, path: String, reason: String) -> bool {
        self.ignored.insert(path, reason).is_none()
    }

    pub(crate) fn reports(&self) -> Vec<FileReport> {
        let opened = self.opened.iter().map(|(path, error)| FileReport {
            path: path.clone(),
            error: error.clone(),
        });
        // Another source may have read what one has left out.
        let ignored = (self.ignored.iter()).filter(|(path, _)| !self.opened.contains_key(*path));
        let ignored = ignored
            .take(MAX_READ_FILES)
            .map(|(path, reason)| FileReport {
                path: path.clone(),
                error: Some(format!("not read: {reason}")),
            });
        opened.chain(ignored).collect()
    }
}
