//! A file that is written, and not yet in its place.

use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::upload::Upload;
use crate::run::stream::off_thread;
use crate::source::{Location, Place};
use crate::{Error, Result};

/// A temporary file that is being written. Dropping it deletes it.
#[derive(Debug)]
pub(super) struct Draft {
    file: NamedTempFile,
    pub(super) destination: Destination,
    pub(super) url: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Destination {
    Local(PathBuf),
    Bucket { bucket: String, key: String },
}

fn cannot_write(url: &str, error: &io::Error) -> Error {
    Error::io("cannot write the file", error).at(url)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

impl Draft {
    /// For the file `name` under `location`, or else for `location` itself.
    pub(super) fn try_new(location: &Location, place: &Place, name: Option<&str>) -> Result<Self> {
        let url = name.map_or_else(
            || location.url(),
            |name| format!("{}/{name}", location.url()),
        );
        let create = || match place {
            Place::Remote(_, path) => {
                let key = name.map_or_else(
                    || path.clone(),
                    |name| format!("{}/{name}", path.trim_end_matches('/')),
                );
                let bucket = location.bucket().unwrap_or_default().to_owned();
                Ok((NamedTempFile::new()?, Destination::Bucket { bucket, key }))
            }
            // Beside its destination, so that a rename can publish it.
            Place::Local(path) => {
                let path =
                    std::path::absolute(name.map_or_else(|| path.clone(), |name| path.join(name)))?;
                std::fs::create_dir_all(folder_of(&path))?;
                let mut builder = tempfile::Builder::new();
                let file = builder
                    .prefix(".pramen-")
                    .permissions(PermissionsExt::from_mode(0o666))
                    .tempfile_in(folder_of(&path))?;
                Ok((file, Destination::Local(path)))
            }
        };
        let (file, destination) = create().map_err(|error| cannot_write(&url, &error))?;
        Ok(Self {
            file,
            destination,
            url,
        })
    }

    pub(super) fn handle(&self) -> Result<std::fs::File> {
        self.file
            .reopen()
            .map_err(|error| self.failure(error.into()))
    }

    pub(super) fn failure(&self, error: Box<dyn std::error::Error + Send + Sync>) -> Error {
        let io = std::iter::successors(
            Some(&*error as &(dyn std::error::Error + 'static)),
            |error| error.source(),
        )
        .find_map(|error| error.downcast_ref::<io::Error>());
        Error::find(&*error)
            .or_else(|| io.map(|io| cannot_write(&self.url, io)))
            .unwrap_or_else(|| Error::invalid(&error))
            .at(&self.url)
    }

    /// Makes a local file durable. It blocks.
    pub(super) fn sync(&self) -> Result<()> {
        let Destination::Local(path) = &self.destination else {
            return Ok(());
        };
        let sync = || {
            self.file
                .as_file()
                .sync_all()
                .and_then(|()| std::fs::File::open(folder_of(path))?.sync_all())
        };
        sync().map_err(|error| cannot_write(&self.url, &error))
    }

    /// What it takes to publish it, once it is whole. `upload` is that of a file for a bucket.
    pub(super) fn staged(&self, upload: Option<Upload>) -> Staged {
        Staged {
            url: self.url.clone(),
            draft: self.file.path().to_owned(),
            destination: self.destination.clone(),
            upload,
        }
    }

    /// Leaves the file on the disk.
    pub(super) fn keep(mut self) {
        self.file.disable_cleanup(true);
    }
}

/// A whole file that one short step makes visible. It is a part of a stored
/// [manifest](super::manifest).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Staged {
    pub(super) url: String,
    pub(super) draft: PathBuf,
    destination: Destination,
    upload: Option<Upload>,
}

impl Staged {
    pub(super) fn is_sent_by(&self, upload: &Upload) -> bool {
        self.upload.as_ref().is_some_and(|own| own.is(upload))
    }

    /// Fails for the reasons for which renaming a local file would. It blocks.
    pub(super) fn check(&self) -> Result<()> {
        const STICKY: u32 = 0o1000;
        let Destination::Local(path) = &self.destination else {
            return Ok(());
        };
        let check = || {
            self.draft.metadata()?;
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
        };
        check().map_err(|error| cannot_write(&self.url, &error))
    }

    /// It is safe to repeat.
    pub(super) async fn publish(&self) -> Result<()> {
        let path = match (&self.destination, &self.upload) {
            (_, Some(upload)) => return upload.complete(&self.draft).await,
            (Destination::Local(path), None) => path.clone(),
            (Destination::Bucket { .. }, None) => {
                return Err(Error::invalid("the file was not uploaded").at(&self.url));
            }
        };
        let draft = self.draft.clone();
        let url = self.url.clone();
        let rename = move || {
            match std::fs::rename(draft, &path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && path.is_file() => {}
                renamed => renamed?,
            }
            std::fs::File::open(folder_of(&path))?.sync_all()
        };
        off_thread(move || rename().map_err(|error| cannot_write(&url, &error))).await
    }
}

/// As a container's single file may be. Where the system has no list of mounts, it is taken for
/// none.
fn is_mount_point(path: &Path) -> bool {
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let real = path.canonicalize().unwrap_or_default();
    mounts
        .lines()
        .filter_map(|line| line.split(' ').nth(1))
        .any(|point| Path::new(&point.replace("\\040", " ")) == real)
}
