//! A run's record, in the state folder, of the files that it has yet to publish.
//!
//! A process can die between a database's commit and the step that makes a file visible, and the
//! file may hold the only copy of rows that the commit deleted. The next run that writes files then
//! finds the manifest, asks the database what became of the commit, and publishes the files or
//! drops them.
//!
//! It is JSON lines, and is locked for as long as its run lives.

use std::fs::{File, OpenOptions};
use std::io;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::draft::Staged;
use super::upload::Upload;
use crate::{Error, Events, Result};

/// It has the format's version. A release leaves other versions alone.
const EXTENSION: &str = "v1";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    /// It is to be aborted, unless its file is published.
    Uploading(Upload),
    /// The commit that `witness` names is about to be made. If it is, these files are to be
    /// published.
    Committing { witness: String, files: Vec<Staged> },
}

#[derive(Debug)]
pub(crate) struct Manifest {
    path: PathBuf,
    file: File,
}

impl Manifest {
    /// It blocks.
    pub(super) fn create(folder: &Path) -> Result<Self> {
        pramen_core::create_private_folder(folder)?;
        let path = folder.join(format!("{}.{EXTENSION}", uuid::Uuid::now_v7()));
        let create = || {
            // Nobody must find it before it is locked.
            let file = tempfile::Builder::new().append(true).tempfile_in(folder)?;
            file.as_file().lock()?;
            let file = file.persist(&path)?;
            File::open(folder)?.sync_all().map(|()| file)
        };
        let file = create().map_err(|error| failure(&path, &error))?;
        Ok(Self { path, file })
    }

    /// It blocks.
    pub(super) fn append(&self, entry: &Entry) -> Result<()> {
        let append = || {
            let mut line = serde_json::to_vec(entry)?;
            line.push(b'\n');
            (&self.file).write_all(&line)?;
            if let Entry::Committing { .. } = entry {
                self.file.sync_data()
            } else {
                Ok(())
            }
        };
        append().map_err(|error| failure(&self.path, &error))
    }

    pub(super) fn remove(&self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

fn failure(path: &Path, error: &io::Error) -> Error {
    Error::io("cannot record the run's files", error).at(path.display())
}

/// The manifest of a run that has ended without seeing its files through.
pub(crate) struct Unfinished {
    manifest: Manifest,
    entries: Vec<Entry>,
}

impl Unfinished {
    /// Those in `folder`, oldest first. It blocks.
    pub(crate) fn all(folder: &Path) -> Vec<Self> {
        let mut paths: Vec<PathBuf> = folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        paths.retain(|path| {
            path.extension()
                .is_some_and(|extension| extension == EXTENSION)
        });
        paths.sort();
        let open = |path: PathBuf| {
            let file = OpenOptions::new().append(true).open(&path).ok()?;
            file.try_lock().ok()?;
            // Read by its name: its run may have removed it between the opening and the locking.
            let text = std::fs::read(&path).ok()?;
            // A torn last line was never relied on.
            let entries = text
                .split(|byte| *byte == b'\n')
                .map_while(|line| serde_json::from_slice(line).ok())
                .collect();
            Some(Self {
                manifest: Manifest { path, file },
                entries,
            })
        };
        paths.into_iter().filter_map(open).collect()
    }

    /// The commit that its files depend on, if the run came that far.
    pub(crate) fn witness(&self) -> Option<&str> {
        self.entries.iter().find_map(|entry| match entry {
            Entry::Committing { witness, .. } => Some(witness.as_str()),
            Entry::Uploading(_) => None,
        })
    }

    /// Publishes the files if the run `has_committed`, and drops whatever else it left. Returns the
    /// URLs of the published ones.
    pub(crate) async fn finish(self, has_committed: bool, events: &Events) -> Result<Vec<String>> {
        let mut uploads = Vec::new();
        let mut files = Vec::new();
        for entry in self.entries {
            match entry {
                Entry::Uploading(upload) => uploads.push(upload),
                Entry::Committing { files: staged, .. } => files = staged,
            }
        }
        for file in &files {
            if has_committed {
                let help = format!(
                    "an earlier run committed without publishing it. If it is not needed, or you \
                     have put its draft {} there yourself, delete {}",
                    file.draft.display(),
                    self.manifest.path.display()
                );
                file.publish()
                    .await
                    .map_err(|error| error.with_help(help))?;
                events.notice(format!(
                    "published {}, which an earlier run had left unfinished",
                    file.url
                ));
                uploads.retain(|upload| !file.is_sent_by(upload));
            }
        }
        for upload in uploads {
            if let Err(error) = upload.abort().await {
                events.notice(format!(
                    "cannot abort an earlier run's upload of {}: {}",
                    upload.url(),
                    error.message()
                ));
            }
        }
        self.manifest.remove();
        files
            .iter()
            .for_each(|file| drop(std::fs::remove_file(&file.draft)));
        Ok(files
            .into_iter()
            .filter(|_| has_committed)
            .map(|file| file.url)
            .collect())
    }
}
