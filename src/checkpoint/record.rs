//! The format of a checkpoint log: its records, one to a line with a checksum.

use std::collections::HashSet;
use std::io;
use std::io::BufRead;
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Amendment, Claim, Copied};
use crate::{Error, Result};

/// The format that is written. A log of a later one is refused. Format 1 has no contents and no
/// amendments, and its records stay valid.
pub(super) const FORMAT_VERSION: i64 = 2;

/// One entry of a log.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub(super) enum Record {
    /// The first line, and the line at which an older log goes on in a later format.
    Log { format: i64, target: String },
    /// A run is about to read these units. That alone changes no progress.
    Claimed { run_id: Uuid, claim: Claim },
    /// A run has committed, and its changes count.
    Completed { run_id: Uuid, changes: Vec<Change> },
}

/// What a statement did to a target's progress.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Change {
    Loaded(Claim),
    /// Records of the checkpoint `name` were corrected.
    Amended {
        name: String,
        amendments: Vec<Amendment>,
    },
    /// `None` stands for every unit of every checkpoint.
    Forgotten(Option<Claim>),
    /// These units were taken over from elsewhere, or are notes.
    Adopted(Claim),
    Copied(Copied),
}

impl Change {
    /// Whether it is no part of its run's work, and so stands even if that is rolled back.
    fn outlasts_rollback(&self) -> bool {
        matches!(self, Self::Adopted(_) | Self::Copied(_))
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

/// The line for `record`, with its line break.
pub(super) fn encode(record: &Record) -> io::Result<Vec<u8>> {
    let entry = serde_json::value::to_raw_value(record)?;
    let mut line = serde_json::to_vec(&Line {
        crc: checksum(entry.get().as_bytes()),
        entry: &entry,
    })?;
    line.push(b'\n');
    Ok(line)
}

/// The record on `line`, or `None` if it is damaged.
pub(super) fn decode(line: &[u8]) -> Option<Record> {
    let Line { crc, entry } = serde_json::from_slice(line).ok()?;
    if checksum(entry.get().as_bytes()) != crc {
        return None;
    }
    serde_json::from_str(entry.get()).ok()
}

/// What a log holds.
#[derive(Debug, PartialEq)]
pub(super) struct Replayed {
    /// The format that it ends in; 0 if it is empty.
    pub(super) format: i64,
    /// The bytes of its whole records. Anything after them is a torn write.
    pub(super) length: u64,
}

/// Reads `log`, which is the file at `path`, and calls `apply` for each change in order. It leaves
/// out those of the `undone` runs.
pub(super) fn replay(
    mut log: impl BufRead,
    path: &Path,
    undone: &HashSet<Uuid>,
    mut apply: impl FnMut(Change) -> Result<()>,
) -> Result<Replayed> {
    let mut last_format = 0;
    let mut length = 0;
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        log.read_until(b'\n', &mut line)
            .map_err(|error| failure(path, &error))?;
        // A record counts once its line break is there; anything short of that is a torn write.
        if line.last() != Some(&b'\n') {
            break;
        }
        match decode(&line) {
            Some(Record::Log { format, .. }) if format > FORMAT_VERSION => {
                return Err(pramen_core::newer_format(
                    format!("the checkpoint log {}", path.display()),
                    format,
                    FORMAT_VERSION,
                ));
            }
            Some(Record::Log { format, .. }) => last_format = format,
            Some(Record::Completed { run_id, changes }) => {
                for change in changes {
                    if !undone.contains(&run_id) || change.outlasts_rollback() {
                        apply(change)?;
                    }
                }
            }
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
    Ok(Replayed {
        format: last_format,
        length,
    })
}

/// The error for the log at `path`, which cannot be read or written.
pub(super) fn failure(path: &Path, error: &io::Error) -> Error {
    Error::io(
        format!("cannot use the checkpoint log {}", path.display()),
        error,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::{Unit, Version};

    /// The length of the whole records of `log`, and their changes.
    fn read(log: &[u8]) -> Result<(u64, Vec<Change>)> {
        let mut changes = Vec::new();
        let replayed = replay(log, Path::new("log"), &HashSet::new(), |change| {
            changes.push(change);
            Ok(())
        })?;
        Ok((replayed.length, changes))
    }

    /// A log, and the changes up to each of its whole lines with the length up to there.
    fn random_log(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<(u64, Vec<Change>)>) {
        let header = Record::Log {
            format: 1,
            target: "t".into(),
        };
        let mut log = encode(&header).unwrap();
        let mut progress = Vec::new();
        let mut states = vec![(0, Vec::new()), (log.len() as u64, Vec::new())];
        for _ in 0..6 {
            let units = (0..random.usize(..3)).map(|_| Unit {
                key: format!("é\n{}", random.u8(..5)),
                version: Version {
                    size: random.u64(..),
                    tag: "1".into(),
                },
                content: None,
            });
            let claim = Claim::new("", units.collect());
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
            progress.push(change);
            states.push((log.len() as u64, progress.clone()));
        }
        (log, states)
    }

    #[test]
    fn a_log_cut_at_any_byte_gives_its_whole_records() {
        for seed in 0..3 {
            let (log, states) = random_log(&mut fastrand::Rng::with_seed(seed));
            for cut in 0..=log.len() {
                let state = states.iter().rfind(|(length, _)| *length <= cut as u64);
                assert_eq!(
                    read(&log[..cut]).ok().as_ref(),
                    state,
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
            assert!(read(&damaged).is_err(), "byte {index}");
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        let log = encode(&Record::Log {
            format: 3,
            target: "t".into(),
        })
        .unwrap();
        assert!(read(&log).unwrap_err().message().contains("format 3"));
    }
}
