//! The folder that holds all spools: its index, its locks, and the sweeping of what crashes leave.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use uuid::Uuid;

use super::batch::Batch;
use super::index::{Index, IndexError};
use super::lock::{DrainerPresence, Lock};
use super::{index, segment};
use crate::{Error, Result};

const INDEX: &str = "index.sqlite";
const SEGMENTS: &str = "segments";
/// A locked file for each process that may have segments which the index does not list.
const WRITERS: &str = "writers";
/// Room that is given up on a full disk, so that a drain can still update the index and free more.
const RESERVE: &str = "reserve";
const RESERVE_BYTES: usize = 256 << 10;

/// What a change survives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Durability {
    /// A crash of the process.
    CrashSafe,
    /// A power cut too, at the cost of a sync.
    PowerLossSafe,
}

/// A session's handle on the folder. Nothing is made until something is changed.
#[derive(Debug)]
pub(crate) struct Spools {
    folder: PathBuf,
    /// The bound on the disk usage of all spools together: `runtime.spool.maxDiskUsage`.
    pub(super) ceiling: Option<u64>,
    /// A random id, which is in the name of each segment that is written through this handle.
    pub(super) writer: i64,
    /// `None` until the index is first used.
    open: Mutex<Option<OpenIndex>>,
    /// Stands in for the time of day.
    #[cfg(test)]
    pub(super) clock: Arc<std::sync::atomic::AtomicI64>,
}

#[derive(Debug)]
struct OpenIndex {
    connection: Connection,
    /// This handle's file in [`WRITERS`], from its first change on.
    writer_lock: Option<Lock>,
}

impl Spools {
    /// A handle on `folder`, whose spools may take `ceiling` bytes of the disk.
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

    /// The time, in milliseconds since the Unix epoch.
    pub(super) fn now(&self) -> i64 {
        #[cfg(test)]
        return self.clock.load(std::sync::atomic::Ordering::Relaxed);
        #[cfg(not(test))]
        chrono::Utc::now().timestamp_millis()
    }

    /// The folder of the segments.
    pub(super) fn segments(&self) -> PathBuf {
        self.folder.join(SEGMENTS)
    }

    /// The path of the segment of `batch`.
    pub(super) fn segment(&self, batch: &Batch) -> PathBuf {
        self.segments().join(segment::name(batch))
    }

    /// Deletes the segments of `batches`, which the index does not list.
    pub(super) fn delete_segments(&self, batches: &[Batch]) {
        for batch in batches {
            // One that cannot be deleted is only wasted room.
            let _ = std::fs::remove_file(self.segment(batch));
        }
    }

    /// The error for a file in the folder that cannot be used.
    pub(super) fn failure(&self, error: &io::Error) -> Error {
        Error::io(
            format!("cannot use the spools in {}", self.folder.display()),
            error,
        )
    }

    /// Reads one snapshot of the index. Returns `None` if there is no index yet.
    pub(super) fn read_index<T>(
        &self,
        read: impl FnOnce(&mut Index) -> index::Result<T>,
    ) -> Result<Option<T>> {
        let mut open = self.open.lock();
        if open.is_none() && !self.folder.join(INDEX).exists() {
            return Ok(None);
        }
        let transact = || {
            let snapshot = self.opened(&mut open)?.connection.transaction()?;
            read(&mut Index::new(&snapshot))
        };
        transact().map(Some).map_err(|error| self.explain(error))
    }

    /// Changes the index in one transaction, and then deletes the segments of the batches that left
    /// it.
    pub(super) fn change_index<T>(
        &self,
        durability: Durability,
        change: impl FnOnce(&mut Index) -> index::Result<T>,
    ) -> Result<T> {
        let synchronous = match durability {
            Durability::CrashSafe => "NORMAL",
            Durability::PowerLossSafe => "FULL",
        };
        let mut open = self.open.lock();
        let transact = || {
            let OpenIndex {
                connection,
                writer_lock,
            } = self.opened(&mut open)?;
            connection.pragma_update(None, "synchronous", synchronous)?;
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            index::FORMAT.migrate(&transaction)?;
            let mut index = Index::new(&transaction);
            if writer_lock.is_none() {
                self.sweep(&index)?;
                let name = segment::writer_name(self.writer);
                *writer_lock = Lock::try_new(self.folder.join(WRITERS).join(name))?;
            }
            let result = change(&mut index)?;
            let removed = index.removed;
            transaction.commit()?;
            Ok((result, removed))
        };
        let (result, removed) = transact().map_err(|error| self.explain(error))?;
        drop(open);
        self.delete_segments(&removed);
        Ok(result)
    }

    /// The index in `open`. The first call opens it, and makes the folder if need be.
    fn opened<'a>(&self, open: &'a mut Option<OpenIndex>) -> index::Result<&'a mut OpenIndex> {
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
        Ok(open.insert(OpenIndex {
            connection,
            writer_lock: None,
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
            .is_ok_and(|metadata| metadata.len() == RESERVE_BYTES as u64)
        {
            return Ok(());
        }
        // Random, so that no file system can compress it.
        let filling: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
            .take(RESERVE_BYTES)
            .collect();
        std::fs::write(path, filling).map_err(|error| self.failure(&error))
    }

    /// Gives the reserve up if the disk is full, so that the index can still be changed.
    pub(super) fn use_reserve(&self) {
        let free = nix::sys::statvfs::statvfs(&self.folder)
            .map(|disk| (disk.blocks_available() as u128) * (disk.fragment_size() as u128));
        if free.is_ok_and(|free| free < RESERVE_BYTES as u128) {
            let _ = std::fs::remove_file(self.folder.join(RESERVE));
        }
    }

    /// Deletes the segments that dead processes wrote and never listed, or unlisted and never
    /// deleted. The caller must hold the index's write lock, under which a writer also takes its
    /// own.
    pub(super) fn sweep(&self, index: &Index) -> index::Result<()> {
        let mut dead = Vec::new();
        let mut alive = HashSet::new();
        for entry in self.folder.join(WRITERS).read_dir()? {
            let entry = entry?;
            match Lock::try_new(entry.path())? {
                Some(lock) => dead.push(lock),
                None => {
                    alive.insert(entry.file_name());
                }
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
        for lock in dead {
            lock.remove();
        }
        Ok(())
    }

    /// The right to drain the spool of this identity; `None` if another has it.
    pub(super) fn try_lock_for_drain(&self, spool: Uuid) -> Result<Option<Lock>> {
        Lock::try_new(self.folder.join(format!("{spool}.drain")))
            .map_err(|error| self.failure(&error))
    }

    fn attendance_path(&self, spool: Uuid) -> PathBuf {
        self.folder.join(format!("{spool}.attend"))
    }

    /// Announces a drainer of the spool of this identity.
    pub(super) fn announce_drainer(&self, spool: Uuid) -> Result<DrainerPresence> {
        DrainerPresence::try_new(&self.attendance_path(spool)).map_err(|error| self.failure(&error))
    }

    /// Whether any process holds a [`DrainerPresence`] for the spool of this identity.
    pub(super) fn is_attended(&self, spool: Uuid) -> Result<bool> {
        let lock = Lock::try_new(self.attendance_path(spool));
        Ok(lock.map_err(|error| self.failure(&error))?.is_none())
    }
}

impl Drop for Spools {
    fn drop(&mut self) {
        if let Some(lock) = self.open.get_mut().take().and_then(|open| open.writer_lock) {
            lock.remove();
        }
    }
}
