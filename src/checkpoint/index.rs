//! The index of a checkpoint log: what its records add up to, in SQLite, so that a run can look up
//! a few units without reading the log.
//!
//! The log alone is the record. The index has a stamp of the log that it was made from, and is made
//! anew if that does not fit, so it may be deleted at any time. That of a short log is in memory.

use std::collections::HashSet;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, params};
use uuid::Uuid;

use super::note::NOTES;
use super::record::{Change, FORMAT_VERSION, Replayed, failure, replay};
use super::{Amendment, Copied, Search, Unit};
use crate::{Error, Fault, Result};

/// Reading a log up to this size takes less time than keeping a file for its index.
const MAX_UNINDEXED_BYTES: u64 = 64 << 10;

const SCHEMA: &str = "
DROP TABLE IF EXISTS stamp;
DROP TABLE IF EXISTS units;
CREATE TABLE stamp (stamp TEXT NOT NULL);
INSERT INTO stamp VALUES ('');
CREATE TABLE units (
    checkpoint TEXT, key TEXT, size INTEGER NOT NULL, tag TEXT NOT NULL, content TEXT,
    PRIMARY KEY (checkpoint, key)
) WITHOUT ROWID";

/// The index of one log, as one run sees it. It is in a transaction that holds the run's changes.
#[derive(Debug)]
pub(super) struct LogIndex {
    connection: Connection,
    /// Where its file is, if it has one.
    path: PathBuf,
    /// A hash of the runs whose records do not count.
    undone: blake3::Hash,
}

impl LogIndex {
    /// The index of `log`, which is the file at `path`, without the changes of the `undone` runs.
    /// It is kept in a file only if the caller `holds_lock`. Also returns what was found in the
    /// log, if that had to be read. It blocks.
    pub(super) fn open(
        log: &File,
        path: &Path,
        undone: &HashSet<Uuid>,
        holds_lock: bool,
    ) -> Result<(Self, Option<Replayed>)> {
        let metadata = log.metadata().map_err(|error| failure(path, &error))?;
        let index_path = path.with_extension("index");
        let connection = if holds_lock && metadata.len() > MAX_UNINDEXED_BYTES {
            pramen_core::sqlite::connect(&index_path)
        } else {
            Connection::open_in_memory()
        };
        let mut undone_ids: Vec<[u8; 16]> = undone.iter().map(|id| id.into_bytes()).collect();
        undone_ids.sort_unstable();
        let index = Self {
            connection: connection.map_err(|error| index_failure(&index_path, &error))?,
            path: index_path,
            undone: blake3::hash(undone_ids.as_flattened()),
        };

        let mut replayed = None;
        if !index.is_of(log) {
            index.execute(&format!("BEGIN; {SCHEMA}"))?;
            let apply = |change| index.apply(&change);
            replayed = Some(replay(BufReader::new(log), path, undone, apply)?);
            index.execute("COMMIT")?;
        }
        index.execute("BEGIN")?;
        Ok((index, replayed))
    }

    /// A text that changes whenever what `log` adds up to may have.
    fn stamp(&self, log: &File) -> Option<String> {
        let metadata = log.metadata().ok()?;
        let modified = metadata.modified().ok()?;
        let nanoseconds = modified.duration_since(std::time::UNIX_EPOCH).ok()?;
        Some(format!(
            "{FORMAT_VERSION} {} {} {}",
            metadata.len(),
            nanoseconds.as_nanos(),
            self.undone
        ))
    }

    /// Whether it was made from `log` as that is now.
    fn is_of(&self, log: &File) -> bool {
        let query = "SELECT stamp FROM stamp";
        let stored = self.connection.query_one(query, [], |row| row.get(0));
        stored.is_ok_and(|stored: String| Some(stored) == self.stamp(log))
    }

    /// Ends the run's use of it. `changes` are all that the run has added to `log`, which must end
    /// in a whole record.
    pub(super) fn close(&self, log: &File, changes: &[Change]) -> Result<()> {
        self.execute("ROLLBACK; BEGIN")?;
        for change in changes {
            self.apply(change)?;
        }
        let statement = "UPDATE stamp SET stamp = ?1 WHERE stamp <> ?1";
        let stamp = self.stamp(log).unwrap_or_default();
        self.check(self.connection.execute(statement, [stamp]))?;
        self.execute("COMMIT")
    }

    /// Ends the run's use of it, and leaves it as it was.
    pub(super) fn abandon(&self) {
        // This fails only if the transaction has ended already.
        let _ = self.execute("ROLLBACK");
    }

    /// The units of the checkpoint `name` that `search` asks for.
    pub(super) fn find(&self, name: &str, search: &Search) -> Result<Vec<Unit>> {
        let find = || {
            let condition = search.sqlite_condition();
            let query = format!("SELECT * FROM units WHERE checkpoint = ?2 AND {condition}");
            let mut statement = self.connection.prepare_cached(&query)?;
            let units = statement.query_map(params![search.to_json(), name], Unit::from_sqlite)?;
            units.collect()
        };
        self.check(find())
    }

    /// Adds `change` to the progress.
    pub(super) fn apply(&self, change: &Change) -> Result<()> {
        self.check(match change {
            Change::Loaded(claim) | Change::Adopted(claim) => claim
                .units
                .iter()
                .try_for_each(|unit| self.record(&claim.name, unit)),
            Change::Amended { name, amendments } => amendments
                .iter()
                .try_for_each(|amendment| self.amend(name, amendment)),
            Change::Forgotten(Some(claim)) => claim
                .units
                .iter()
                .try_for_each(|unit| self.take(&claim.name, &unit.key).map(drop)),
            Change::Forgotten(None) => {
                let statement = "DELETE FROM units WHERE checkpoint <> ?";
                self.connection.execute(statement, [NOTES]).map(drop)
            }
            Change::Copied(copied) => self.copy(copied),
        })
    }

    fn record(&self, name: &str, unit: &Unit) -> rusqlite::Result<()> {
        let statement = "INSERT OR REPLACE INTO units VALUES (?, ?, ?, ?, ?)";
        let values = params![
            name,
            unit.key,
            unit.version.size as i64,
            unit.version.tag,
            unit.content_text()
        ];
        self.connection.prepare_cached(statement)?.execute(values)?;
        Ok(())
    }

    fn amend(&self, name: &str, amendment: &Amendment) -> rusqlite::Result<()> {
        match self.take(name, &amendment.key)? {
            Some(recorded) => self.record(name, &amendment.applied_to(recorded)),
            None => Ok(()),
        }
    }

    fn copy(&self, copied: &Copied) -> rusqlite::Result<()> {
        let query = "SELECT * FROM units WHERE checkpoint = ? AND key = ?";
        let mut original = self.connection.prepare_cached(query)?;
        for (old_key, key) in &copied.keys {
            let found = original.query_one([&copied.from, old_key], Unit::from_sqlite);
            if let Some(unit) = found.optional()? {
                let key = key.clone();
                self.record(&copied.to, &Unit { key, ..unit })?;
            }
        }
        Ok(())
    }

    /// Deletes the unit with this `key`, and returns it.
    fn take(&self, name: &str, key: &str) -> rusqlite::Result<Option<Unit>> {
        let statement = "DELETE FROM units WHERE checkpoint = ? AND key = ? RETURNING *";
        self.connection
            .prepare_cached(statement)?
            .query_one([name, key], Unit::from_sqlite)
            .optional()
    }

    fn execute(&self, statements: &str) -> Result<()> {
        self.check(self.connection.execute_batch(statements))
    }

    fn check<T>(&self, result: rusqlite::Result<T>) -> Result<T> {
        result.map_err(|error| index_failure(&self.path, &error))
    }
}

fn index_failure(path: &Path, error: &rusqlite::Error) -> Error {
    let message = format!("cannot use the index {}: {error}", path.display());
    Error::external(Fault::Server, message)
        .with_help("if it is damaged, delete it: it is made again from its checkpoint log")
}
