//! Checkpoints in an append-only JSONL file for each target, synced at every record.
//!
//! A run holds the file's lock from its first use of the log to its end, so racing runs take turns.
//! It writes `claimed` before it reads, and `completed` after its commit: a crash between the
//! commit and that record repeats the units.

use std::collections::{HashMap, HashSet};
use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use uuid::Uuid;

use super::index::LogIndex;
use super::record::{Change, FORMAT_VERSION, Record, Replayed, encode, failure};
use super::{Amendment, CheckpointStore, Claim, Copied, Namesake, Search, Unit, folder};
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
    /// The logs that the run has opened, by path.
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

    /// The targets whose logs have a note for the name `table`, the last written first.
    pub(crate) async fn namesakes(&self, table: String) -> Result<Vec<Namesake>> {
        let path = self.folder.clone();
        off_thread(move || folder::namesakes(&path, &table)).await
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

    /// Locks the log and opens its index, unless the run has done so already. A dry run only reads
    /// the log, which must then exist.
    async fn open(&self) -> Result<Arc<OpenLog>> {
        let run = &self.logs.run;
        let mut logs = self.logs.open.lock().await;
        if let Some(log) = logs.get(&self.path) {
            return Ok(Arc::clone(log));
        }
        let may_write = !self.logs.read_only;
        if may_write {
            pramen_core::create_private_folder(folder_of(&self.path))?;
        }
        let file = OpenOptions::new()
            .read(true)
            .append(may_write)
            .create(may_write)
            .open(&self.path)
            .map_err(|error| failure(&self.path, &error))?;
        if may_write {
            self.lock(&file, !logs.is_empty()).await?;
        }

        let path = self.path.clone();
        let target = self.target.clone();
        let undone = Arc::clone(&self.undone);
        let (file, index) = off_thread(move || {
            let (index, replayed) = LogIndex::open(&file, &path, &undone, may_write)?;
            if let Some(replayed) = replayed.filter(|_| may_write) {
                prepare_to_append(&file, &path, &replayed, target)
                    .map_err(|error| failure(&path, &error))?;
            }
            Ok((file, index))
        })
        .await?;
        let log = Arc::new(OpenLog {
            path: self.path.clone(),
            run_id: run.id,
            file: Arc::new(file),
            index: Arc::new(Mutex::new(index)),
            changes: Mutex::default(),
            may_be_torn: AtomicBool::new(false),
        });
        if may_write {
            run.enlist(Arc::clone(&log) as _);
        }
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

/// Cuts the log in `file` back to its whole records. One that is empty, or of an earlier format,
/// gets a line that names the present format.
fn prepare_to_append(
    file: &File,
    path: &Path,
    replayed: &Replayed,
    target: String,
) -> io::Result<()> {
    file.set_len(replayed.length)?;
    if replayed.format < FORMAT_VERSION {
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

    async fn find(&self, name: &str, search: &Search) -> Result<Vec<Unit>> {
        if self.logs.read_only && !self.path.exists() {
            return Ok(Vec::new());
        }
        let name = name.to_owned();
        let search = search.clone();
        let log = self.open().await?;
        log.with_index(move |index| index.find(&name, &search))
            .await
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

    async fn amend(&self, name: &str, mut amendments: Vec<Amendment>) -> Result<()> {
        let log = self.open().await?;
        log.amend_own_claims(name, &mut amendments);
        if amendments.is_empty() {
            return Ok(());
        }
        let name = name.to_owned();
        log.change(Change::Amended { name, amendments }).await
    }

    async fn adopt(&self, claim: &Claim) -> Result<()> {
        let log = self.open().await?;
        log.change(Change::Adopted(claim.clone())).await
    }

    async fn copy(&self, copied: &Copied) -> Result<()> {
        let log = self.open().await?;
        log.change(Change::Copied(copied.clone())).await
    }

    async fn forget(&self, units: Option<&Claim>) -> Result<()> {
        if self.path.exists() {
            let log = self.open().await?;
            log.change(Change::Forgotten(units.cloned())).await?;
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
    /// What earlier runs have loaded, with what this one has forgotten or amended.
    index: Arc<Mutex<LogIndex>>,
    /// What the run's `completed` record will say.
    changes: Mutex<Vec<Change>>,
    /// A record has failed or was cancelled, so the next run must read the log to learn its end.
    may_be_torn: AtomicBool,
}

impl OpenLog {
    async fn append(&self, record: Record) -> Result<()> {
        let file = Arc::clone(&self.file);
        let path = self.path.clone();
        self.may_be_torn.store(true, Ordering::Relaxed);
        off_thread(move || append(&file, &record).map_err(|error| failure(&path, &error))).await?;
        self.may_be_torn.store(false, Ordering::Relaxed);
        Ok(())
    }

    async fn with_index<T: Send + 'static>(
        &self,
        work: impl FnOnce(&LogIndex) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let index = Arc::clone(&self.index);
        off_thread(move || work(&index.lock())).await
    }

    /// Makes a change that the rest of the run sees.
    async fn change(&self, change: Change) -> Result<()> {
        self.changes.lock().push(change.clone());
        self.with_index(move |index| index.apply(&change)).await
    }

    /// Applies those of `amendments` that complete a unit of the run's own claims, and takes them
    /// out. Such a unit is then written once, with its content.
    fn amend_own_claims(&self, name: &str, amendments: &mut Vec<Amendment>) {
        let mut changes = self.changes.lock();
        let mut claimed: HashMap<String, &mut Unit> = HashMap::new();
        for change in changes.iter_mut() {
            if let Change::Loaded(claim) = change
                && claim.name == name
            {
                claimed.extend(claim.units.iter_mut().map(|unit| (unit.key.clone(), unit)));
            }
        }
        amendments.retain(|amendment| match claimed.get_mut(&amendment.key) {
            Some(unit) if !amendment.is_move() && unit.version == amendment.version => {
                **unit = amendment.unit.clone();
                false
            }
            _ => true,
        });
    }

    /// Adds the `committed` changes to the index, and lets go of the log.
    async fn release(&self, committed: Vec<Change>) {
        let file = Arc::clone(&self.file);
        let may_be_torn = self.may_be_torn.load(Ordering::Relaxed);
        let close = move |index: &LogIndex| {
            // An index that is left behind its log is made anew by the next run.
            if may_be_torn || index.close(&file, &committed).is_err() {
                index.abandon();
            }
            Ok(())
        };
        let _ = self.with_index(close).await;
        // Closing the file lets go of the lock too, only later.
        let _ = self.file.unlock();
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
                changes: changes.clone(),
            })
            .await?;
        }
        self.release(changes).await;
        Ok(())
    }

    async fn abort(&self) {
        self.release(Vec::new()).await;
    }
}
