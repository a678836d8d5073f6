//! Checkpoints in an append-only JSONL file for each target, synced at every record.
//!
//! A run holds the file's lock from its first use of the log to its end, so racing runs take turns.
//! It writes `claimed` before it reads, and `completed` after its commit: a crash between the
//! commit and that record repeats the units.

use std::collections::{HashMap, HashSet};
use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use uuid::Uuid;

use super::record::{Change, FORMAT_VERSION, Progress, Record, apply, encode, failure, replay};
use super::{CheckpointStore, Claim, Loaded};
use crate::run::stream::off_thread;
use crate::run::{CommitError, Participant, Role, Run};
use crate::{Error, Fault, Result};

/// How long a run sleeps between two tries at a log's lock.
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(50);
/// After this many tries, a run that holds other locks gives way.
const MAX_LOCK_TRIES_WHILE_HOLDING: usize = 40;

/// A folder of logs, as one run sees it. The logs that it has opened stay locked until the run
/// ends.
#[derive(Debug)]
pub(crate) struct Logs {
    run: Arc<Run>,
    folder: PathBuf,
    /// A dry run neither makes a file nor waits for one.
    read_only: bool,
    /// The logs that the run has locked, by path.
    open: tokio::sync::Mutex<HashMap<PathBuf, Arc<OpenLog>>>,
}

impl Logs {
    /// The logs in `folder`, for `run`. Touches no file.
    pub(crate) fn new(run: Arc<Run>, folder: PathBuf, read_only: bool) -> Arc<Self> {
        Arc::new(Self {
            run,
            folder,
            read_only,
            open: tokio::sync::Mutex::default(),
        })
    }

    /// The log of `target`, which must name the same target in every run, and hold no secret.
    pub(crate) fn of(self: &Arc<Self>, target: String) -> LogStore {
        let hash = blake3::hash(target.as_bytes()).to_hex();
        LogStore {
            path: self.folder.join(format!("{}.jsonl", &hash[..32])),
            target,
            logs: Arc::clone(self),
            undone: Arc::default(),
        }
    }
}

/// The log of one target.
#[derive(Debug)]
pub(crate) struct LogStore {
    path: PathBuf,
    target: String,
    logs: Arc<Logs>,
    /// The runs whose records do not count.
    undone: Arc<HashSet<Uuid>>,
}

impl LogStore {
    /// This log without the records of the `undone` runs. The log does not know of a rollback,
    /// which is recorded in the database that it changes.
    pub(crate) fn without(self, undone: HashSet<Uuid>) -> Self {
        Self {
            undone: Arc::new(undone),
            ..self
        }
    }

    /// Locks and reads the log, unless the run has done so already.
    async fn open(&self) -> Result<Arc<OpenLog>> {
        let run = &self.logs.run;
        let mut logs = self.logs.open.lock().await;
        if let Some(log) = logs.get(&self.path) {
            return Ok(Arc::clone(log));
        }
        pramen_core::create_private_folder(folder_of(&self.path))?;
        let file = OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .open(&self.path)
            .map_err(|error| failure(&self.path, &error))?;
        self.lock(&file, !logs.is_empty()).await?;

        let path = self.path.clone();
        let target = self.target.clone();
        let undone = Arc::clone(&self.undone);
        let (file, progress) = off_thread(move || {
            let replayed = replay(BufReader::new(&file), &path, &undone)?;
            prepare_to_append(&file, &path, replayed.length, target)
                .map_err(|error| failure(&path, &error))?;
            Ok((file, replayed.progress))
        })
        .await?;
        let log = Arc::new(OpenLog {
            path: self.path.clone(),
            run_id: run.id,
            file: Arc::new(file),
            progress: Mutex::new(progress),
            changes: Mutex::default(),
        });
        run.enlist(Arc::clone(&log) as _);
        logs.insert(self.path.clone(), Arc::clone(&log));
        Ok(log)
    }

    /// Waits for the lock on `file`.
    ///
    /// A run that holds other logs or a transaction waits only briefly, and then fails with
    /// [`Fault::Contention`]. Letting go of those keeps two runs from waiting for each other.
    async fn lock(&self, file: &File, holds_other_logs: bool) -> Result<()> {
        let run = &self.logs.run;
        let target = &self.target;
        let mut tries = 0;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::Error(error)) => return Err(failure(&self.path, &error)),
                Err(TryLockError::WouldBlock) => {}
            }
            if tries > MAX_LOCK_TRIES_WHILE_HOLDING && (holds_other_logs || run.has_transaction()) {
                let message = format!("another run is loading {target}");
                return Err(Error::external(Fault::Contention, message));
            }
            if tries == 0 {
                run.events
                    .notice(format!("waiting for another run that is loading {target}"));
            } else {
                tokio::time::sleep(LOCK_RETRY_DELAY).await;
            }
            tries += 1;
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

/// Cuts the log in `file` back to the `length` of its whole records, and gives an empty one its
/// first line.
fn prepare_to_append(file: &File, path: &Path, length: u64, target: String) -> io::Result<()> {
    file.set_len(length)?;
    if length == 0 {
        let header = Record::Log {
            format: FORMAT_VERSION,
            target,
        };
        append(file, &header)?;
        // A new file survives a power cut only if its folder's entry does.
        File::open(folder_of(path))?.sync_all()?;
    }
    Ok(())
}

/// Adds `record` to the log in `file`, and syncs it.
fn append(mut file: &File, record: &Record) -> io::Result<()> {
    file.write_all(&encode(record)?)?;
    file.sync_data()
}

#[async_trait]
impl CheckpointStore for LogStore {
    fn is_transactional(&self) -> bool {
        false
    }

    async fn loaded(&self, name: &str) -> Result<Loaded> {
        if !self.logs.read_only {
            let log = self.open().await?;
            let progress = log.progress.lock();
            return Ok(progress.get(name).cloned().unwrap_or_default());
        }
        match File::open(&self.path) {
            Ok(file) => {
                let mut replayed = replay(BufReader::new(file), &self.path, &self.undone)?;
                Ok(replayed.progress.remove(name).unwrap_or_default())
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Loaded::new()),
            Err(error) => Err(failure(&self.path, &error)),
        }
    }

    async fn claim(&self, claim: &Claim) -> Result<()> {
        let log = self.open().await?;
        log.append(Record::Claimed {
            run_id: self.logs.run.id,
            claim: claim.clone(),
        })
        .await?;
        log.changes.lock().push(Change::Loaded(claim.clone()));
        Ok(())
    }

    async fn forget(&self, units: Option<&Claim>) -> Result<()> {
        if self.path.exists() {
            let log = self.open().await?;
            apply(&mut log.progress.lock(), Change::Forgotten(units.cloned()));
            log.changes.lock().push(Change::Forgotten(units.cloned()));
        }
        Ok(())
    }
}

/// A log that a run has locked. It takes part in the commit, to record what the run has loaded.
#[derive(Debug)]
struct OpenLog {
    path: PathBuf,
    run_id: Uuid,
    file: Arc<File>,
    /// What earlier runs have loaded, less what this one has forgotten.
    progress: Mutex<Progress>,
    /// What the run's `completed` record will say.
    changes: Mutex<Vec<Change>>,
}

impl OpenLog {
    async fn append(&self, record: Record) -> Result<()> {
        let file = Arc::clone(&self.file);
        let path = self.path.clone();
        off_thread(move || append(&file, &record).map_err(|error| failure(&path, &error))).await
    }
}

#[async_trait]
impl Participant for OpenLog {
    fn role(&self) -> Role {
        Role::Record
    }

    async fn commit(&self) -> Result<(), CommitError> {
        let changes = std::mem::take(&mut *self.changes.lock());
        if !changes.is_empty() {
            self.append(Record::Completed {
                run_id: self.run_id,
                changes,
            })
            .await?;
        }
        self.abort().await;
        Ok(())
    }

    async fn abort(&self) {
        // Closing the file lets go of the lock too, only later.
        let _ = self.file.unlock();
    }
}
