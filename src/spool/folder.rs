//! The folder that holds all spools: its index, its locks, and the sweeping of what crashes leave.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use uuid::Uuid;

use super::index::{Index, IndexError};
use super::{Batch, index, segment};
use crate::{Error, Result};

const INDEX: &str = "index.sqlite";
const SEGMENTS: &str = "segments";
/// A locked file for each process that may have segments which the index does not list.
const WRITERS: &str = "writers";
/// Room that is given up on a full disk, so that a drain can still update the index and free more.
const RESERVE: &str = "reserve";
const RESERVE_BYTES: usize = 256 << 10;

/// A session's handle on the folder. Nothing is made until something is changed.
#[derive(Debug)]
pub(crate) struct Spools {
    folder: PathBuf,
    /// `runtime.spool.maxDiskUsage`.
    pub(super) ceiling: Option<u64>,
    pub(super) writer: i64,
    open: Mutex<Option<Open>>,
    #[cfg(test)]
    pub(super) clock: Arc<std::sync::atomic::AtomicI64>,
}

#[derive(Debug)]
struct Open {
    connection: Connection,
    /// Its file among the writers, from its first change on.
    sign: Option<Lock>,
}

/// A file that is locked until this is dropped, or its process dies.
#[derive(Debug)]
pub(super) struct Lock {
    _file: File,
    path: PathBuf,
}

impl Lock {
    fn open(path: &Path) -> io::Result<File> {
        File::options().create(true).append(true).open(path)
    }

    /// Nothing if someone else holds it.
    fn try_new(path: PathBuf) -> io::Result<Option<Self>> {
        let file = Self::open(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { _file: file, path })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub(super) fn remove(self) {
        // An empty file that stays does no harm.
        let _ = std::fs::remove_file(&self.path);
    }
}

/// While one is held, a writer that finds the spool full knows that a drain will come.
#[derive(Debug)]
pub(crate) struct Attendance {
    _file: File,
}

impl Spools {
    pub(crate) fn new(folder: PathBuf, ceiling: Option<u64>) -> Arc<Self> {
        Arc::new(Self {
            folder,
            ceiling,
            writer: Uuid::new_v4().as_u64_pair().1 as i64,
            open: Mutex::default(),
            #[cfg(test)]
            clock: Arc::default(),
        })
    }

    /// In milliseconds.
    pub(super) fn now(&self) -> i64 {
        #[cfg(test)]
        return self.clock.load(std::sync::atomic::Ordering::Relaxed);
        #[cfg(not(test))]
        chrono::Utc::now().timestamp_millis()
    }

    pub(super) fn segments(&self) -> PathBuf {
        self.folder.join(SEGMENTS)
    }

    pub(super) fn segment(&self, batch: &Batch) -> PathBuf {
        self.segments().join(segment::name(batch.id, batch.writer))
    }

    pub(super) fn failure(&self, error: &io::Error) -> Error {
        Error::io(
            format!("cannot use the spools in {}", self.folder.display()),
            error,
        )
    }

    /// Reads the index; nothing if there is none.
    pub(super) fn look<T>(
        &self,
        read: impl FnOnce(&mut Index) -> index::Result<T>,
    ) -> Result<Option<T>> {
        let mut open = self.open.lock();
        if open.is_none() && !self.folder.join(INDEX).exists() {
            return Ok(None);
        }
        let look = || {
            let snapshot = self.opened(&mut open)?.connection.transaction()?;
            read(&mut Index::new(&snapshot))
        };
        look().map(Some).map_err(|error| self.explain(error))
    }

    /// Changes the index in one transaction, and then deletes the segments of the batches that left
    /// it. With `sync`, the change survives a power cut.
    pub(super) fn change<T>(
        &self,
        sync: bool,
        change: impl FnOnce(&mut Index) -> index::Result<T>,
    ) -> Result<T> {
        let mut open = self.open.lock();
        let transact = || {
            let Open { connection, sign } = self.opened(&mut open)?;
            connection.pragma_update(None, "synchronous", if sync { "FULL" } else { "NORMAL" })?;
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let mut index = Index::new(&transaction);
            if sign.is_none() {
                self.sweep(&index)?;
                *sign = Lock::try_new(
                    self.folder
                        .join(WRITERS)
                        .join(segment::writer_name(self.writer)),
                )?;
            }
            let (result, gone) = (change(&mut index)?, index.gone);
            transaction.commit()?;
            Ok((result, gone))
        };
        let (result, gone) = transact().map_err(|error| self.explain(error))?;
        drop(open);
        // One that cannot be deleted is only wasted room.
        gone.iter()
            .for_each(|batch| drop(std::fs::remove_file(self.segment(batch))));
        Ok(result)
    }

    fn opened<'a>(&self, open: &'a mut Option<Open>) -> index::Result<&'a mut Open> {
        if let Some(open) = open {
            return Ok(open);
        }
        let is_new = !self.folder.join(INDEX).exists();
        for name in [SEGMENTS, WRITERS] {
            pramen_core::create_private_folder(&self.folder.join(name))?;
        }
        self.use_reserve();
        let connection = index::FORMAT.open(&self.folder.join(INDEX))?.0;
        if is_new {
            // A file survives a power cut only if the way to it does.
            for folder in std::path::absolute(&self.folder)?.ancestors().take(3) {
                File::open(folder).and_then(|folder| folder.sync_all()).ok();
            }
        }
        Ok(open.insert(Open {
            connection,
            sign: None,
        }))
    }

    fn explain(&self, error: IndexError) -> Error {
        match error {
            IndexError::Ours(error) => error,
            IndexError::Io(error) => self.failure(&error),
            IndexError::Sqlite(error) => index::FORMAT.failure(&self.folder.join(INDEX), &error),
        }
    }

    /// Sets room aside before a write. A disk that has not even that takes no more batches.
    pub(super) fn keep_reserve(&self) -> Result<()> {
        let path = self.folder.join(RESERVE);
        if path
            .metadata()
            .is_ok_and(|facts| facts.len() == RESERVE_BYTES as u64)
        {
            return Ok(());
        }
        // Random, so that no file system can compress it.
        let filling: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
            .take(RESERVE_BYTES)
            .collect();
        std::fs::write(path, filling).map_err(|error| self.failure(&error))
    }

    /// Gives the reserve up if the disk is full.
    pub(super) fn use_reserve(&self) {
        let free = nix::sys::statvfs::statvfs(&self.folder)
            .map(|disk| (disk.blocks_available() as u128) * (disk.fragment_size() as u128));
        if free.is_ok_and(|free| free < RESERVE_BYTES as u128) {
            let _ = std::fs::remove_file(self.folder.join(RESERVE));
        }
    }

    /// Deletes the segments that dead processes wrote and never listed, or unlisted and never
    /// deleted. Like the signing in of a writer, it happens under the index's write lock.
    pub(super) fn sweep(&self, index: &Index) -> index::Result<()> {
        let (mut dead, mut alive) = (Vec::new(), HashSet::new());
        for entry in self.folder.join(WRITERS).read_dir()? {
            let entry = entry?;
            match Lock::try_new(entry.path())? {
                Some(lock) => dead.push(lock),
                None => drop(alive.insert(entry.file_name())),
            }
        }
        if dead.is_empty() {
            return Ok(());
        }
        let listed = index.segment_names()?;
        for entry in self.segments().read_dir()? {
            let path = entry?.path();
            let name = path
                .file_name()
                .and_then(|name| name.to_str())
                .unwrap_or_default();
            if !listed.contains(name)
                && segment::writer_of(name).is_some_and(|writer| !alive.contains(writer))
            {
                std::fs::remove_file(&path).ok();
            }
        }
        dead.into_iter().for_each(Lock::remove);
        Ok(())
    }

    /// The right to drain a spool; nothing if another has it.
    pub(super) fn try_drain(&self, spool: Uuid) -> Result<Option<Lock>> {
        Lock::try_new(self.folder.join(format!("{spool}.drain")))
            .map_err(|error| self.failure(&error))
    }

    fn attendance_path(&self, spool: Uuid) -> PathBuf {
        self.folder.join(format!("{spool}.attend"))
    }

    pub(super) fn attend(&self, spool: Uuid) -> Result<Attendance> {
        let file = Lock::open(&self.attendance_path(spool))
            .and_then(|file| file.lock_shared().map(|()| file));
        Ok(Attendance {
            _file: file.map_err(|error| self.failure(&error))?,
        })
    }

    pub(super) fn is_attended(&self, spool: Uuid) -> Result<bool> {
        Ok(Lock::try_new(self.attendance_path(spool))
            .map_err(|error| self.failure(&error))?
            .is_none())
    }
}

impl Drop for Spools {
    fn drop(&mut self) {
        self.open
            .get_mut()
            .take()
            .and_then(|open| open.sign)
            .into_iter()
            .for_each(Lock::remove);
    }
}
