//! Checkpoints in an append-only JSONL file for each target, synced at every record.
//!
//! A run holds the file's lock from its first look to its end, so racing runs take turns. It writes
//! `claimed` before it reads, and `completed` after its commit: a crash between the commit and that
//! record repeats the units.

use std::collections::{HashMap, HashSet};
use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{CheckpointStore, Claim, Loaded};
use crate::run::stream::off_thread;
use crate::run::{CommitError, Participant, Role, Run};
use crate::{Error, Result};

const FORMAT_VERSION: i64 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
enum Record {
    /// The first line.
    Log {
        format: i64,
        target: String,
    },
    Claimed {
        run_id: Uuid,
        claim: Claim,
    },
    Completed {
        run_id: Uuid,
        changes: Vec<Change>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    Loaded(Claim),
    Forgotten(Option<Claim>),
}

type Progress = HashMap<String, Loaded>;

fn apply(progress: &mut Progress, change: Change) {
    match change {
        Change::Loaded(claim) => progress
            .entry(claim.name)
            .or_default()
            .extend(claim.units.into_iter().map(|unit| (unit.key, unit.version))),
        Change::Forgotten(Some(claim)) => {
            let loaded = progress.entry(claim.name).or_default();
            claim
                .units
                .iter()
                .for_each(|unit| drop(loaded.remove(&unit.key)));
        }
        Change::Forgotten(None) => progress.clear(),
    }
}

fn checksum(text: &[u8]) -> u32 {
    let mut sum = flate2::Crc::new();
    sum.update(text);
    sum.sum()
}

/// Each line is `{"crc":N,"entry":RECORD}`: damage that still parses must not pass for a record.
#[derive(Serialize, Deserialize)]
struct Line<'a> {
    crc: u32,
    #[serde(borrow)]
    entry: &'a serde_json::value::RawValue,
}

fn encode(record: &Record) -> io::Result<Vec<u8>> {
    let entry = serde_json::value::to_raw_value(record)?;
    let mut line = serde_json::to_vec(&Line {
        crc: checksum(entry.get().as_bytes()),
        entry: &entry,
    })?;
    line.push(b'\n');
    Ok(line)
}

/// The progress in a log, less that of the `undone` runs, and the length of its whole records.
fn replay(mut log: impl BufRead, path: &Path, undone: &HashSet<Uuid>) -> Result<(Progress, u64)> {
    let (mut progress, mut length, mut line) = (Progress::new(), 0, Vec::new());
    for number in 1.. {
        line.clear();
        log.read_until(b'\n', &mut line)
            .map_err(|error| failure(path, &error))?;
        // A record counts once its line break is there; anything short of that is a torn write.
        if line.last() != Some(&b'\n') {
            break;
        }
        let whole = serde_json::from_slice::<Line>(&line)
            .ok()
            .filter(|line| checksum(line.entry.get().as_bytes()) == line.crc);
        match whole.and_then(|line| serde_json::from_str(line.entry.get()).ok()) {
            Some(Record::Log { format, .. }) if format > FORMAT_VERSION => {
                return Err(pramen_core::newer_format(
                    format!("the checkpoint log {}", path.display()),
                    format,
                    FORMAT_VERSION,
                ));
            }
            Some(Record::Completed { run_id, changes }) if !undone.contains(&run_id) => changes
                .into_iter()
                .for_each(|change| apply(&mut progress, change)),
            Some(_) => {}
            None => {
                let error = Error::invalid("the checkpoint log is damaged")
                    .at(format!("{}, line {number}", path.display()));
                return Err(error.with_help(
                    "restore it, or delete that line: the files that it names will load again",
                ));
            }
        }
        length += line.len() as u64;
    }
    Ok((progress, length))
}

fn failure(path: &Path, error: &io::Error) -> Error {
    Error::io(
        format!("cannot use the checkpoint log {}", path.display()),
        error,
    )
}

/// A folder of logs, as one run sees it. The logs that it has opened stay locked until it is
/// dropped.
#[derive(Debug)]
pub(crate) struct Logs {
    run: Arc<Run>,
    folder: PathBuf,
    /// A dry run neither makes a file nor waits for one.
    read_only: bool,
    open: tokio::sync::Mutex<HashMap<PathBuf, Arc<OpenLog>>>,
}

impl Logs {
    pub(crate) fn new(run: Arc<Run>, folder: PathBuf, read_only: bool) -> Arc<Self> {
        Arc::new(Self {
            run,
            folder,
            read_only,
            open: tokio::sync::Mutex::default(),
        })
    }

    /// `target` must name the same target in every run, and hold no secret.
    pub(crate) fn of(self: &Arc<Self>, target: String) -> LogStore {
        LogStore {
            path: self.folder.join(format!(
                "{}.jsonl",
                &blake3::hash(target.as_bytes()).to_hex()[..32]
            )),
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
    undone: Arc<HashSet<Uuid>>,
}

impl LogStore {
    /// As if these runs had never been. Their rollback is recorded in the database, along with its
    /// rows.
    pub(crate) fn without(self, undone: HashSet<Uuid>) -> Self {
        Self {
            undone: Arc::new(undone),
            ..self
        }
    }

    async fn open(&self) -> Result<Arc<OpenLog>> {
        let run = &self.logs.run;
        let mut logs = self.logs.open.lock().await;
        if let Some(log) = logs.get(&self.path) {
            return Ok(Arc::clone(log));
        }
        let failed = |error: io::Error| failure(&self.path, &error);
        let folder = self.path.parent().unwrap_or(Path::new("."));
        pramen_core::create_private_folder(folder)?;
        let file = OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .open(&self.path)
            .map_err(failed)?;
        for attempt in 0.. {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
                // Letting go of other logs is what keeps two runs from waiting for each other.
                Err(TryLockError::WouldBlock)
                    if attempt > 40 && (!logs.is_empty() || run.has_transaction()) =>
                {
                    return Err(Error::external(
                        crate::Fault::Contention,
                        format!("another run is loading {}", self.target),
                    ));
                }
                Err(TryLockError::WouldBlock) if attempt == 0 => run.events.notice(format!(
                    "waiting for another run that is loading {}",
                    self.target
                )),
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
            }
        }
        let (path, folder, header) = (
            self.path.clone(),
            folder.to_owned(),
            Record::Log {
                format: FORMAT_VERSION,
                target: self.target.clone(),
            },
        );
        let undone = Arc::clone(&self.undone);
        let (file, progress) = off_thread(move || {
            let (progress, length) = replay(BufReader::new(&file), &path, &undone)?;
            let mend = || {
                file.set_len(length)?;
                if length == 0 {
                    append(&file, &header)?;
                    File::open(folder)?.sync_all()?;
                }
                Ok(())
            };
            mend().map_err(|error| failure(&path, &error))?;
            Ok((file, progress))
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
}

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
            return Ok(self
                .open()
                .await?
                .progress
                .lock()
                .get(name)
                .cloned()
                .unwrap_or_default());
        }
        match File::open(&self.path) {
            Ok(file) => Ok(replay(BufReader::new(file), &self.path, &self.undone)?
                .0
                .remove(name)
                .unwrap_or_default()),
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

#[derive(Debug)]
struct OpenLog {
    path: PathBuf,
    run_id: Uuid,
    file: Arc<File>,
    progress: Mutex<Progress>,
    changes: Mutex<Vec<Change>>,
}

impl OpenLog {
    async fn append(&self, record: Record) -> Result<()> {
        let (file, path) = (Arc::clone(&self.file), self.path.clone());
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::{Unit, Version};

    /// A log, and the progress after each of its whole lines with the length up to there.
    fn random_log(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<(u64, Progress)>) {
        let (mut log, mut progress) = (
            encode(&Record::Log {
                format: 1,
                target: "t".into(),
            })
            .unwrap(),
            Progress::new(),
        );
        let mut states = vec![(0, Progress::new()), (log.len() as u64, Progress::new())];
        for _ in 0..6 {
            let units = (0..random.usize(..3)).map(|_| Unit {
                key: format!("é\n{}", random.u8(..5)),
                version: Version {
                    size: random.u64(..),
                    tag: "1".into(),
                },
            });
            let claim = Claim {
                name: String::new(),
                units: units.collect(),
            };
            let change = [
                Change::Loaded(claim.clone()),
                Change::Loaded(claim.clone()),
                Change::Forgotten(Some(claim.clone())),
                Change::Forgotten(None),
            ][random.usize(..4)]
            .clone();
            log.extend(
                encode(&Record::Claimed {
                    run_id: Uuid::nil(),
                    claim,
                })
                .unwrap(),
            );
            states.push((log.len() as u64, progress.clone()));
            log.extend(
                encode(&Record::Completed {
                    run_id: Uuid::nil(),
                    changes: vec![change.clone()],
                })
                .unwrap(),
            );
            apply(&mut progress, change);
            states.push((log.len() as u64, progress.clone()));
        }
        (log, states)
    }

    #[test]
    fn a_log_cut_at_any_byte_gives_its_whole_records() {
        for seed in 0..3 {
            let (log, states) = random_log(&mut fastrand::Rng::with_seed(seed));
            for cut in 0..=log.len() {
                let (length, progress) = states
                    .iter()
                    .rfind(|(length, _)| *length <= cut as u64)
                    .unwrap();
                assert_eq!(
                    replay(&log[..cut], Path::new("log"), &HashSet::new()).unwrap(),
                    (progress.clone(), *length),
                    "seed {seed}, cut {cut}"
                );
            }
        }
    }

    #[test]
    fn damage_at_any_byte_is_loud() {
        let (log, _) = random_log(&mut fastrand::Rng::with_seed(0));
        for index in 0..log.len() - 1 {
            let mut damaged = log.clone();
            damaged[index] ^= 1;
            assert!(
                replay(&damaged[..], Path::new("log"), &HashSet::new()).is_err(),
                "byte {index}"
            );
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        let log = encode(&Record::Log {
            format: 2,
            target: "t".into(),
        })
        .unwrap();
        assert!(
            replay(&log[..], Path::new("log"), &HashSet::new())
                .unwrap_err()
                .message()
                .contains("format 2")
        );
    }
}
