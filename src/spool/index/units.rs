//! The queries on one spool's checkpoints, and on the notes that its drains keep among them.
//!
//! A unit is stored under its checkpoint and a turn, which tells the statements of a run that store
//! one source from each other. A note is a number and a text, in the two fields of a [`Version`].

use rusqlite::{Row, params};

use super::{Result, SpoolIndex, read_count};
use crate::checkpoint::{Loaded, Version};

/// The key of the note with [`SpoolIndex::last_overtaking`].
const LAST_OVERTAKING: &str = "last overtaking";

/// Reads a row whose first columns are `size` and `tag`.
fn read_version(row: &Row) -> rusqlite::Result<Version> {
    Ok(Version {
        size: read_count(row, 0)?,
        tag: row.get(1)?,
    })
}

impl SpoolIndex<'_, '_> {
    /// The units that have been stored under `checkpoint` in this `turn`.
    pub(in crate::spool) fn loaded(&self, checkpoint: &str, turn: u32) -> Result<Loaded> {
        let query =
            "SELECT size, tag, key FROM units WHERE spool = ? AND checkpoint = ? AND turn = ?";
        let values = params![self.id, checkpoint, turn];
        self.index
            .query_all(query, values, |row| Ok((row.get(2)?, read_version(row)?)))
    }

    /// The version in which the unit with this `key` has been stored, if it has.
    pub(in crate::spool) fn version(
        &self,
        checkpoint: &str,
        turn: u32,
        key: &str,
    ) -> Result<Option<Version>> {
        let query = "SELECT size, tag FROM units WHERE spool = ? AND checkpoint = ? AND turn = ? \
                     AND key = ?";
        let values = params![self.id, checkpoint, turn, key];
        self.index.query_one(query, values, read_version)
    }

    /// Records that the unit with this `key` is stored in this `version`.
    pub(in crate::spool) fn record(
        &self,
        checkpoint: &str,
        turn: u32,
        key: &str,
        version: &Version,
    ) -> Result<()> {
        let statement = "INSERT OR REPLACE INTO units VALUES (?, ?, ?, ?, ?, ?)";
        let values = params![
            self.id,
            checkpoint,
            turn,
            key,
            version.size as i64,
            version.tag
        ];
        self.index.execute(statement, values)?;
        Ok(())
    }

    /// Forgets the units with these `keys`, in every turn.
    pub(in crate::spool) fn forget(&self, checkpoint: &str, keys: &[&str]) -> Result<()> {
        let query = "SELECT DISTINCT turn FROM units WHERE spool = ? AND checkpoint = ?";
        let turns: Vec<u32> = self
            .index
            .query_all(query, params![self.id, checkpoint], |row| row.get(0))?;
        let statement =
            "DELETE FROM units WHERE spool = ? AND checkpoint = ? AND turn = ? AND key = ?";
        for turn in turns {
            for key in keys {
                self.index
                    .execute(statement, params![self.id, checkpoint, turn, key])?;
            }
        }
        Ok(())
    }

    /// The checkpoint that the notes are under. It is random, so no source has it.
    fn notes_checkpoint(&self) -> String {
        self.identity.to_string()
    }

    /// What the spool's drains have noted under `key`.
    pub(in crate::spool) fn note(&self, key: &str) -> Result<Option<Version>> {
        self.version(&self.notes_checkpoint(), 0, key)
    }

    /// Replaces the note under `key`, or deletes it.
    pub(in crate::spool) fn set_note(&self, key: &str, note: Option<&Version>) -> Result<()> {
        match note {
            Some(note) => self.record(&self.notes_checkpoint(), 0, key, note),
            None => self.forget(&self.notes_checkpoint(), &[key]),
        }
    }

    /// An ordinal past every batch that may have been delivered before an older row, and past its
    /// siblings; or else 0. The target remembers those batches' positions, so no new batch may get
    /// an earlier ordinal.
    pub(in crate::spool) fn last_overtaking(&self) -> Result<i64> {
        let note = self.note(LAST_OVERTAKING)?;
        Ok(note.map_or(0, |note| note.size as i64))
    }

    /// Sets [`Self::last_overtaking`].
    pub(in crate::spool) fn set_last_overtaking(&self, ordinal: i64) -> Result<()> {
        let note = Version {
            size: ordinal as u64,
            tag: String::new(),
        };
        self.set_note(LAST_OVERTAKING, Some(&note))
    }
}
