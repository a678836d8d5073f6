//! What a target remembers of each source besides its files. These types are a stored format.

use async_trait::async_trait;

use super::{Unit, Version};
use crate::Result;

/// The checkpoint under which a log or a spool keeps its notes, as units.
pub(super) const NOTES: &str = "pramen: sources";

/// That a target has its own progress for a source, even if that has no file. It outlasts an
/// overwrite, a reset and a rollback.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SourceNote {
    /// The name of the source's checkpoint, or else its URL; or one of the constants below.
    pub(crate) source: String,
    /// The name that a table had then. It is empty for other targets.
    pub(crate) table: String,
    /// A hash of the statement that last loaded the source; 0 if that is not known.
    pub(crate) statement: i64,
}

impl SourceNote {
    /// In place of a source: the table owes nothing to earlier tables of its name.
    pub(crate) const AFRESH: &str = "pramen: afresh";
    /// In place of a source: the table has the rows of the last table of its name.
    pub(crate) const HEIR: &str = "pramen: heir";
    /// In place of a source: pramen has made the table, so it is no restored backup.
    pub(crate) const MADE: &str = "pramen: made";

    /// The hash of a statement's `text`, which does not depend on its spaces or its case.
    pub(crate) fn hash_of(text: &str) -> i64 {
        let bare: String = text.to_lowercase().split_whitespace().collect();
        let [a, b, c, d, e, f, ..] = *blake3::hash(bare.as_bytes()).as_bytes();
        i64::from_be_bytes([0, 1, a, b, c, d, e, f])
    }

    pub(super) fn from_unit(unit: Unit) -> Self {
        Self {
            source: unit.key,
            table: unit.version.tag,
            statement: unit.version.size as i64,
        }
    }

    pub(super) fn to_unit(&self) -> Unit {
        let version = Version {
            size: self.statement as u64,
            tag: self.table.clone(),
        };
        Unit::new(self.source.clone(), version)
    }
}

/// Another table that has had the name of a target, and has progress under it.
#[derive(Debug, Clone)]
pub(crate) struct Namesake {
    /// What the store knows it by.
    pub(crate) id: String,
    /// Its OID, if it was in the target's database.
    pub(crate) oid: Option<u32>,
    /// The `source` of each of its notes.
    pub(crate) sources: Vec<String>,
}

/// The progress of the tables that have had one table's name.
#[async_trait]
pub(crate) trait Namesakes: Send + Sync {
    /// The table's name, as its notes have it.
    async fn noted_name(&self) -> Result<String>;

    /// The other tables that have had that name, the latest first.
    async fn namesakes(&self) -> Result<Vec<Namesake>>;

    /// All the units that `namesake` has loaded under the checkpoint `name`.
    async fn units_of(&self, namesake: &Namesake, name: &str) -> Result<Vec<Unit>>;
}
