//! What a checkpoint records of one file. These types are a stored format.

use serde::{Deserialize, Serialize};

use super::Content;

/// A file as a listing shows it. If neither field differs, the file has not changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version {
    /// In bytes.
    pub(crate) size: u64,
    /// The modification time, or an object store's ETag.
    pub(crate) tag: String,
}

/// A file as a piece of work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Unit {
    /// Its URL; under a named checkpoint, its path within the source.
    pub(crate) key: String,
    #[serde(flatten)]
    pub(crate) version: Version,
    /// `None` for a file that has not been read yet, or was recorded in format 1, and for a unit
    /// that is no file. Such a unit is known by its key and its version alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) content: Option<Content>,
}

impl Unit {
    /// A unit whose content is not known.
    pub(crate) fn new(key: String, version: Version) -> Self {
        Self {
            key,
            version,
            content: None,
        }
    }

    /// Reads a row of SQLite with the columns `key`, `size` and `tag`. The column `content` may be
    /// missing, as in format 1.
    pub(crate) fn from_sqlite(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        let version = Version {
            size: row.get::<_, i64>("size")?.unsigned_abs(),
            tag: row.get("tag")?,
        };
        let content = row.get::<_, String>("content").ok();
        Ok(Self {
            key: row.get("key")?,
            version,
            content: content.and_then(|text| text.parse().ok()),
        })
    }

    /// The value of the column `content` in a store.
    pub(crate) fn content_text(&self) -> Option<String> {
        self.content.as_ref().map(Content::to_string)
    }
}

/// A correction to the record of a unit, which loads nothing: the file was touched or moved, or its
/// content has become known. The record stays that of the run which loaded the file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Amendment {
    /// The key that is recorded.
    pub(crate) key: String,
    /// The version that is recorded.
    pub(crate) version: Version,
    /// What the record is to say instead.
    pub(crate) unit: Unit,
}

impl Amendment {
    /// The correction that leaves a record its key and its version, which are those of `unit`.
    pub(crate) fn within(unit: Unit) -> Self {
        Self {
            key: unit.key.clone(),
            version: unit.version.clone(),
            unit,
        }
    }

    /// Whether the file has another path now.
    pub(crate) fn is_move(&self) -> bool {
        self.key != self.unit.key
    }

    /// What becomes of the `recorded` unit. If that is of another version, because a run has loaded
    /// the file or was rolled back meanwhile, only its key changes.
    pub(crate) fn applied_to(&self, recorded: Unit) -> Unit {
        if recorded.version == self.version {
            self.unit.clone()
        } else {
            Unit {
                key: self.unit.key.clone(),
                ..recorded
            }
        }
    }
}
