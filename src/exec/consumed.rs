//! The files that a run's writes have read, over which standing queries are evaluated.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use crate::run::scan::scans_of;
use crate::source::{File, FileScan, Source};

#[derive(Default)]
pub(super) struct ConsumedFiles {
    /// The scans of writes that stand only if the run commits.
    written: Mutex<Vec<Arc<FileScan>>>,
    /// The scans whose rows are in a spool, and so stand whatever becomes of the run.
    stored: Mutex<Vec<Arc<FileScan>>>,
}

impl ConsumedFiles {
    pub(super) fn add_written(&self, query: &Arc<dyn ExecutionPlan>) {
        self.written.lock().extend(scans_of::<FileScan>(query));
    }

    pub(super) fn add_stored(&self, query: &Arc<dyn ExecutionPlan>) {
        self.stored.lock().extend(scans_of::<FileScan>(query));
    }

    /// For a run that has not committed.
    pub(super) fn forget_written(&self) {
        self.written.lock().clear();
    }

    /// The consumed files of `source`, each once, in the order of their paths; `None` if there are
    /// none.
    pub(super) fn of(&self, source: &Source) -> Option<Arc<[File]>> {
        let location = source.location.to_string();
        let written = self.written.lock();
        let stored = self.stored.lock();
        let mut files = BTreeMap::<&str, &File>::new();
        for scan in written.iter().chain(stored.iter()) {
            if scan.source.name == source.name && scan.source.location.to_string() == location {
                files.extend(scan.new_files().map(|file| (file.relative.as_str(), file)));
            }
        }
        (!files.is_empty()).then(|| files.into_values().cloned().collect())
    }
}
