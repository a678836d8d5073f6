//! File locks, by which the processes that share a spool folder know of each other. The system
//! releases them when their process dies.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// An exclusive lock on a file, which is held until this is dropped.
#[derive(Debug)]
pub(super) struct Lock {
    _file: File,
    path: PathBuf,
}

impl Lock {
    /// Locks the file at `path`, which is made if need be. Returns `None` if someone else holds it.
    pub(super) fn try_new(path: PathBuf) -> io::Result<Option<Self>> {
        let file = open(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { _file: file, path })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Deletes the file, and then releases the lock.
    pub(super) fn remove(self) {
        // An empty file that stays does no harm.
        let _ = std::fs::remove_file(&self.path);
    }
}

/// A shared lock that a job holds while it drains a spool, or means to do so again. A writer that
/// finds the spool full can tell from it that a drain will come.
#[derive(Debug)]
pub(crate) struct DrainerPresence {
    _file: File,
}

impl DrainerPresence {
    /// Takes a shared lock on the file at `path`. It blocks while a writer is testing that lock.
    pub(super) fn try_new(path: &Path) -> io::Result<Self> {
        let file = open(path)?;
        file.lock_shared()?;
        Ok(Self { _file: file })
    }
}
