//! Keeping a second drain from taking a spool whose rows the first has dropped.
//!
//! A drain removes every row that it reads, also those that its filter leaves out. Two jobs that
//! drain one spool with different filters would each lose the rows that the other got first. So a
//! spool remembers the drain whose filter has dropped rows, and refuses others.

use std::sync::Arc;

use super::Spool;
use super::folder::Durability;
use crate::checkpoint::Version;
use crate::{Error, Result};

/// The key of the index's note on the drain that has dropped rows. The note's `tag` is that drain's
/// table, and its `size` the hash of its conditions.
const NOTE: &str = "filter";

/// What a drain keeps of the spool's rows, and where it puts them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DrainFilter {
    /// The destination, as in `pg.events`.
    table: String,
    /// A hash of its conditions, which may hold a parameter's value. `None` if it has none.
    conditions: Option<u64>,
}

impl DrainFilter {
    /// For a drain into `table` that keeps the rows which meet `conditions`.
    pub(crate) fn new(table: String, conditions: &[String]) -> Self {
        let conditions = if conditions.is_empty() {
            None
        } else {
            let hash = blake3::hash(conditions.join("\n").as_bytes());
            // The index keeps it as a positive integer.
            let first_bytes = hash.as_bytes().first_chunk();
            first_bytes.map(|bytes| u64::from_le_bytes(*bytes) >> 1)
        };
        Self { table, conditions }
    }
}

impl Spool {
    /// Fails if another drain has dropped rows that one with `filter` would miss. A drain into the
    /// same table may follow if it has the same conditions, or none.
    pub(crate) async fn check_filter(self: &Arc<Self>, filter: &DrainFilter) -> Result<()> {
        let Some(Version {
            size: conditions,
            tag: table,
        }) = self.off_thread(Self::filter_note).await?
        else {
            return Ok(());
        };
        if table == filter.table && filter.conditions.is_none_or(|own| own == conditions) {
            return Ok(());
        }
        let message = format!(
            "{self} is drained into {table} by a statement that drops the rows which it does not \
             want, so this one would miss them"
        );
        Err(Error::invalid(message).with_help(format!(
            "give each drain a spool of its own; or, if this one replaces that, run RESET \
             CHECKPOINT {} FOR its table",
            self.name
        )))
    }

    /// Notes that a drain with `filter` has delivered, and whether it `has_dropped` rows.
    pub(crate) async fn note_filter(
        self: &Arc<Self>,
        filter: DrainFilter,
        has_dropped: bool,
    ) -> Result<()> {
        let note = filter.conditions.map(|conditions| Version {
            size: conditions,
            tag: filter.table,
        });
        if note.is_some() && !has_dropped {
            return Ok(());
        }
        self.set_filter(note).await
    }

    /// Lets any drain follow.
    pub(crate) async fn forget_filter(self: &Arc<Self>) -> Result<()> {
        self.set_filter(None).await
    }

    fn filter_note(&self) -> Result<Option<Version>> {
        Ok(self.read(|own| own.note(NOTE))?.flatten())
    }

    async fn set_filter(self: &Arc<Self>, note: Option<Version>) -> Result<()> {
        self.off_thread(move |this| {
            // This runs after every delivery, and seldom has anything to write.
            if this.filter_note()? == note {
                return Ok(());
            }
            this.change(Durability::CrashSafe, |own| {
                own.set_note(NOTE, note.as_ref())
            })
        })
        .await
    }
}
