//! The queries on one spool's checkpoints, and on the notes that its drains keep among them.
//!
//! A unit is stored under its checkpoint and a turn, which tells the statements of a run that store
//! one source from each other. A note is a number and a text, in the two fields of a [`Version`].

use pramen_core::sqlite::stored_version;
use rusqlite::params;

use super::{Result, SpoolIndex};
use crate::checkpoint::{Amendment, Search, Unit, Version};

/// The key of the note with [`SpoolIndex::last_overtaking`].
const LAST_OVERTAKING: &str = "last overtaking";

impl SpoolIndex<'_, '_> {
    /// Those of the units stored under `checkpoint` in this `turn` that `search` asks for.
    pub(in crate::spool) fn units(
        &self,
        checkpoint: &str,
        turn: u32,
        search: &Search,
    ) -> Result<Vec<Unit>> {
        // Only a change migrates the index, and version 1 has no contents.
        if matches!(search, Search::Similar(_)) && stored_version(self.index.connection)? == 1 {
            return Ok(Vec::new());
        }
        let query = format!(
            "SELECT * FROM units WHERE spool = ?2 AND checkpoint = ?3 AND turn = ?4 AND {}",
            search.sqlite_condition()
        );
        let values = params![search.to_json(), self.id, checkpoint, turn];
        self.index.query_all(&query, values, Unit::from_sqlite)
    }

    /// The unit with this `key`, if it has been stored.
    pub(in crate::spool) fn unit(
        &self,
        checkpoint: &str,
        turn: u32,
        key: &str,
    ) -> Result<Option<Unit>> {
        let query =
            "SELECT * FROM units WHERE spool = ? AND checkpoint = ? AND turn = ? AND key = ?";
        let values = params![self.id, checkpoint, turn, key];
        self.index.query_one(query, values, Unit::from_sqlite)
    }

    /// Records that `unit` is stored.
    pub(in crate::spool) fn record(&self, checkpoint: &str, turn: u32, unit: &Unit) -> Result<()> {
        let statement = "INSERT OR REPLACE INTO units VALUES (?, ?, ?, ?, ?, ?, ?)";
        let values = params![
            self.id,
            checkpoint,
            turn,
            unit.key,
            unit.version.size as i64,
            unit.version.tag,
            unit.content_text()
        ];
        self.index.execute(statement, values)?;
        Ok(())
    }

    /// Corrects the record of a unit, if there is one.
    pub(in crate::spool) fn amend(
        &self,
        checkpoint: &str,
        turn: u32,
        amendment: &Amendment,
    ) -> Result<()> {
        let Some(recorded) = self.unit(checkpoint, turn, &amendment.key)? else {
            return Ok(());
        };
        self.delete_unit(checkpoint, turn, &amendment.key)?;
        self.record(checkpoint, turn, &amendment.applied_to(recorded))
    }

    fn delete_unit(&self, checkpoint: &str, turn: u32, key: &str) -> Result<()> {
        let statement =
            "DELETE FROM units WHERE spool = ? AND checkpoint = ? AND turn = ? AND key = ?";
        self.index
            .execute(statement, params![self.id, checkpoint, turn, key])?;
        Ok(())
    }

    /// Forgets the units with these `keys`, in every turn.
    pub(in crate::spool) fn forget(&self, checkpoint: &str, keys: &[&str]) -> Result<()> {
        let query = "SELECT DISTINCT turn FROM units WHERE spool = ? AND checkpoint = ?";
        let turns: Vec<u32> = self
            .index
            .query_all(query, params![self.id, checkpoint], |row| row.get(0))?;
        for turn in turns {
            for key in keys {
                self.delete_unit(checkpoint, turn, key)?;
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
        let unit = self.unit(&self.notes_checkpoint(), 0, key)?;
        Ok(unit.map(|unit| unit.version))
    }

    /// Replaces the note under `key`, or deletes it.
    pub(in crate::spool) fn set_note(&self, key: &str, note: Option<&Version>) -> Result<()> {
        match note {
            Some(note) => {
                let unit = Unit::new(key.to_owned(), note.clone());
                self.record(&self.notes_checkpoint(), 0, &unit)
            }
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
