//! A file on its way to its destination. It is a [`Draft`] while it is written under a temporary
//! name, and [`Staged`] once it is whole and only has to be made visible.

use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::upload::Upload;
use crate::run::stream::off_thread;
use crate::source::{EncodeError, Location, StorePath};
use crate::{Error, Result};

/// A temporary file that is being written. Dropping it deletes it.
#[derive(Debug)]
pub(super) struct Draft {
    file: NamedTempFile,
    pub(super) destination: Destination,
    /// The URL of its destination, by which errors name it.
    pub(super) url: String,
}

/// Where a file is to appear. It is a part of a stored [manifest](super::manifest).
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Destination {
    /// An absolute path.
    Local(PathBuf),
    /// The object `key` in the bucket whose URL is `bucket`.
    Bucket { bucket: String, key: String },
}

fn cannot_write(url: &str, error: &io::Error) -> Error {
    Error::io("cannot write the file", error).at(url)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Makes the entry for `path` in its folder durable.
fn sync_folder_of(path: &Path) -> io::Result<()> {
    std::fs::File::open(folder_of(path))?.sync_all()
}

impl Destination {
    /// The file `name` under `location`, or else `location` itself, which resolves to `path`.
    fn try_new(location: &Location, path: &StorePath, name: Option<&str>) -> io::Result<Self> {
        Ok(match (path, name) {
            (StorePath::Local(path), None) => Self::Local(std::path::absolute(path)?),
            (StorePath::Local(path), Some(name)) => {
                Self::Local(std::path::absolute(path.join(name))?)
            }
            (StorePath::Remote { key, .. }, name) => Self::Bucket {
                bucket: location.bucket().unwrap_or_default().to_owned(),
                key: match name {
                    Some(name) => format!("{}/{name}", key.trim_end_matches('/')),
                    None => key.clone(),
                },
            },
        })
    }

    /// Creates the temporary file. A local one is beside its destination, so that a rename can
    /// publish it, and has a hidden name, so that no listing finds it.
    fn create_temporary(&self) -> io::Result<NamedTempFile> {
        let Self::Local(path) = self else {
            return NamedTempFile::new();
        };
        std::fs::create_dir_all(folder_of(path))?;
        tempfile::Builder::new()
            .prefix(".pramen-")
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(folder_of(path))
    }
}

impl Draft {
    /// An empty draft of the file `name` under `location`, or else of `location` itself. `path` is
    /// what `location` resolves to. It blocks.
    pub(super) fn try_new(
        location: &Location,
        path: &StorePath,
        name: Option<&str>,
    ) -> Result<Self> {
        let url = match name {
            Some(name) => format!("{}/{name}", location.url()),
            None => location.url(),
        };
        let failed = |error| cannot_write(&url, &error);
        let destination = Destination::try_new(location, path, name).map_err(failed)?;
        let file = destination.create_temporary().map_err(failed)?;
        Ok(Self {
            file,
            destination,
            url,
        })
    }

    /// A new handle on the temporary file, at its start.
    pub(super) fn handle(&self) -> Result<std::fs::File> {
        self.file
            .reopen()
            .map_err(|error| self.write_error(error.into()))
    }

    /// Our error for an encoder's. Unless it is ours already or the disk's, the rows are to blame,
    /// as when the format has no type for one of their columns.
    pub(super) fn write_error(&self, error: EncodeError) -> Error {
        let error: &(dyn std::error::Error + 'static) = &*error;
        let io = std::iter::successors(Some(error), |error| error.source())
            .find_map(|error| error.downcast_ref::<io::Error>());
        Error::find(error)
            .or_else(|| io.map(|io| cannot_write(&self.url, io)))
            .unwrap_or_else(|| Error::invalid(error))
            .at(&self.url)
    }

    /// Makes a local file durable. It blocks.
    pub(super) fn sync(&self) -> Result<()> {
        let Destination::Local(path) = &self.destination else {
            return Ok(());
        };
        self.file
            .as_file()
            .sync_all()
            .and_then(|()| sync_folder_of(path))
            .map_err(|error| cannot_write(&self.url, &error))
    }

    /// The record by which the draft is published, once it is whole. A file for a bucket needs the
    /// `upload` that has sent it.
    pub(super) fn staged(&self, upload: Option<Upload>) -> Staged {
        Staged {
            url: self.url.clone(),
            draft: self.file.path().to_owned(),
            destination: self.destination.clone(),
            upload,
        }
    }

    /// Gives up the draft without deleting its file, for a later run to publish.
    pub(super) fn keep(mut self) {
        self.file.disable_cleanup(true);
    }
}

/// A whole file that one short step makes visible. It is a part of a stored
/// [manifest](super::manifest).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Staged {
    /// The URL of its destination.
    pub(super) url: String,
    /// The temporary file that has its bytes.
    pub(super) draft: PathBuf,
    destination: Destination,
    /// For a bucket, the upload that has sent all its bytes, and is yet to be completed.
    upload: Option<Upload>,
}

impl Staged {
    /// Whether `upload` is this file's.
    pub(super) fn is_sent_by(&self, upload: &Upload) -> bool {
        self.upload.as_ref().is_some_and(|own| own.is_same(upload))
    }

    /// Fails if publishing a local file would, so that this is known before anything commits. It
    /// blocks.
    pub(super) fn check(&self) -> Result<()> {
        let Destination::Local(path) = &self.destination else {
            return Ok(());
        };
        check_rename(&self.draft, path).map_err(|error| cannot_write(&self.url, &error))
    }

    /// Makes the file visible at its destination. It is safe to repeat.
    pub(super) async fn publish(&self) -> Result<()> {
        let path = match (&self.destination, &self.upload) {
            (_, Some(upload)) => return upload.complete(&self.draft).await,
            (Destination::Local(path), None) => path.clone(),
            (Destination::Bucket { .. }, None) => {
                return Err(Error::internal("the file was not uploaded").at(&self.url));
            }
        };
        let draft = self.draft.clone();
        let url = self.url.clone();
        let rename = move || {
            match std::fs::rename(draft, &path) {
                // An earlier attempt has renamed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound && path.is_file() => {}
                renamed => renamed?,
            }
            sync_folder_of(&path)
        };
        off_thread(move || rename().map_err(|error| cannot_write(&url, &error))).await
    }
}

/// Fails for the foreseeable reasons for which renaming `draft` to `path` would.
fn check_rename(draft: &Path, path: &Path) -> io::Result<()> {
    /// In a folder with this bit, only root and the owner of a file or of the folder may replace
    /// it.
    const STICKY: u32 = 0o1000;
    draft.metadata()?;
    let old = match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        old => old?,
    };
    let folder = folder_of(path).metadata()?;
    let user = nix::unistd::geteuid().as_raw();
    if old.is_dir() {
        Err(io::ErrorKind::IsADirectory.into())
    } else if folder.mode() & STICKY != 0 && ![0, old.uid(), folder.uid()].contains(&user) {
        Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "it is another user's, in a shared folder",
        ))
    } else if old.is_file() && is_mount_point(path) {
        Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "it is mounted there, so it cannot be replaced",
        ))
    } else {
        Ok(())
    }
}

/// Whether something is mounted at `path`, as a single file may be in a container. On a system that
/// does not list its mounts, nothing is.
fn is_mount_point(path: &Path) -> bool {
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let real = path.canonicalize().unwrap_or_default();
    mounts
        .lines()
        .filter_map(|line| line.split(' ').nth(1))
        .any(|point| Path::new(&point.replace("\\040", " ")) == real)
}
