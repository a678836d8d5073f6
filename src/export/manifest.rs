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

/// The extension of a manifest is the version of its format. Those of other versions are left
/// alone.
const EXTENSION: &str = "v1";

/// One line of a manifest.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    /// This upload has begun. It is to be aborted, unless its file is published.
    Uploading(Upload),
    /// The commit that `witness` names is about to be made. If it is, these files are to be
    /// published.
    Committing { witness: String, files: Vec<Staged> },
}

/// A manifest that this process has open, and holds the lock on.
#[derive(Debug)]
pub(super) struct Manifest {
    path: PathBuf,
    file: File,
}

impl Manifest {
    /// Makes a new, empty manifest in `folder`. It blocks.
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
        let file = create().map_err(|error| cannot_record(&path, &error))?;
        Ok(Self { path, file })
    }

    /// Adds a line. A `Committing` one is durable before this returns, as files depend on it;
    /// losing an `Uploading` one only leaves parts in a bucket. It blocks.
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
        append().map_err(|error| cannot_record(&self.path, &error))
    }

    /// Deletes the manifest, once nothing in it remains to be done. A failure is ignored.
    pub(super) fn remove(&self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

fn cannot_record(path: &Path, error: &io::Error) -> Error {
    Error::io("cannot record the run's files", error).at(path.display())
}

/// The manifest of a run that has ended without publishing or dropping all its files.
pub(crate) struct UnfinishedManifest {
    manifest: Manifest,
    entries: Vec<Entry>,
}

impl UnfinishedManifest {
    /// The manifests in `folder` that no live run has locked, oldest first. It blocks.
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
        paths.into_iter().filter_map(Self::open).collect()
    }

    /// Locks and reads the manifest at `path`. `None` if its run is alive, or has removed it.
    fn open(path: PathBuf) -> Option<Self> {
        let file = OpenOptions::new().append(true).open(&path).ok()?;
        file.try_lock().ok()?;
        // Read by its name: its run may have removed it between the opening and the locking.
        let text = std::fs::read(&path).ok()?;
        // A crash may have torn the last line, on which nothing had come to depend yet.
        let entries = text
            .split(|byte| *byte == b'\n')
            .map_while(|line| serde_json::from_slice(line).ok())
            .collect();
        Some(Self {
            manifest: Manifest { path, file },
            entries,
        })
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
        if has_committed {
            for file in &files {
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
        let mut published = Vec::new();
        for file in files {
            let _ = std::fs::remove_file(&file.draft);
            if has_committed {
                published.push(file.url);
            }
        }
        Ok(published)
    }
}
