//! The files that cannot be read, of sources that have `on_bad_file 'skip'`.
//!
//! None of such a file's rows may be loaded, and a checkpoint must not record it. So the files are
//! read once for nothing while their statement is planned, and it is planned again without them.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pramen_core::Rejects;

use super::Source;
use super::file::File;
use super::scan::FileScan;
use super::task::FileScanTask;
use crate::run::scan::Scan;
use crate::run::stream::{cores, off_thread};
use crate::run::{Run, StatementContext};
use crate::{Cause, Class, Error, Result};

/// A file that one statement leaves out.
#[derive(Debug, Clone)]
pub(crate) struct BadFile {
    /// The name of its source.
    pub(crate) source: String,
    pub(crate) file: File,
    /// Why it cannot be read. `None` if an earlier run has found that out, and has said so.
    pub(crate) reason: Option<Error>,
}

/// The bad files that the planning of one statement has found so far.
#[derive(Debug, Default)]
pub(crate) struct BadFiles {
    found: Mutex<Vec<BadFile>>,
    /// Each file that has been read, after the columns that it was read for.
    tested: Mutex<HashSet<String>>,
}

impl BadFiles {
    pub(crate) fn all(&self) -> Vec<BadFile> {
        self.found.lock().clone()
    }

    pub(crate) fn count(&self) -> usize {
        self.found.lock().len()
    }

    /// Adds `file`, or the whole archive that it is in.
    pub(crate) fn add(&self, source: &Source, file: &File, reason: Option<Error>) {
        let file = file.listed();
        let mut found = self.found.lock();
        let is_it = |own: &BadFile| own.source == source.name && own.file.relative == file.relative;
        if !found.iter().any(is_it) {
            found.push(BadFile {
                source: source.name.clone(),
                file: file.clone(),
                reason,
            });
        }
    }

    /// Those of `files`, which are of `source`, that are not bad.
    pub(crate) fn others(&self, source: &Source, files: &[File]) -> Vec<File> {
        let found = self.found.lock();
        let own = found.iter().filter(|own| own.source == source.name);
        let paths: HashSet<&str> = own.map(|own| &*own.file.relative).collect();
        let others = files
            .iter()
            .filter(|file| !paths.contains(&*file.listed().relative));
        others.cloned().collect()
    }

    /// Reads the new files of `scan` that have not been read so, and adds those that fail. Each may
    /// have up to `max_bad_rows`.
    pub(crate) async fn test(&self, scan: &FileScan, max_bad_rows: u64) -> Result<()> {
        if !scan.source.skips_bad_files {
            return Ok(());
        }
        let statement = StatementContext::new(Run::detached(), None);
        let columns = Arc::as_ptr(&scan.source.declaration).addr();
        let columns = blake3::hash(format!("{columns} {:?}", scan.schema()).as_bytes());
        let mut tasks = Vec::new();
        for (index, file) in scan.files.iter().enumerate() {
            let key = format!("{columns} {}", file.relative);
            if !file.is_reread && self.tested.lock().insert(key) {
                let mut task = scan.task(index, &statement);
                task.file.wants_digest = false;
                tasks.push(task);
            }
        }
        let read = |mut task: FileScanTask| {
            let reader = Arc::clone(&scan.source.reader);
            task.rejects = Arc::new(Rejects::with_allowance(max_bad_rows));
            off_thread(move || Ok((reader.read(&task, &mut |_| Ok(())).err(), task.file)))
        };
        let width = (scan.source).width_for_planning(&scan.files, scan.width(cores()));
        let mut outcomes = futures::stream::iter(tasks).map(read).buffered(width);
        while let Some((failure, file)) = outcomes.try_next().await? {
            match failure {
                Some(error) if scan.source.skips_file_for(&error) => {
                    self.add(&scan.source, &file, Some(error));
                }
                Some(error) => return Err(error),
                None => {}
            }
        }
        Ok(())
    }
}

impl Source {
    /// Whether a file whose reading ends in `error` is set aside. The fault must be in its content.
    pub(crate) fn skips_file_for(&self, error: &Error) -> bool {
        self.skips_bad_files
            && error.class() == Class::InvalidData
            && !error.is_caused_by(Cause::FileSystem)
    }
}
