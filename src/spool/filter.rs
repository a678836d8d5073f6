//! Keeping a second drain from taking a spool whose rows the first has dropped.
//!
//! A drain removes every row that it reads, also those that its filter leaves out. Two jobs that
//! drain one spool with different filters would each lose the rows that the other got first. So a
//! spool remembers the drain whose filter has dropped rows, and refuses others.

use std::sync::Arc;

use super::Spool;
use crate::checkpoint::Version;
use crate::{Error, Result};

const NOTE: &str = "filter";

/// What a drain keeps of the spool's rows, and where it puts them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DrainFilter {
    /// As in `pg.events`.
    table: String,
    /// A hash of its conditions, which may hold a parameter's value. Nothing if it has none.
    conditions: Option<u64>,
}

impl DrainFilter {
    pub(crate) fn new(table: String, conditions: &[String]) -> Self {
        let hash = blake3::hash(conditions.join("\n").as_bytes());
        // The index keeps it as a positive integer.
        let hash = hash
            .as_bytes()
            .first_chunk()
            .map(|bytes| u64::from_le_bytes(*bytes) >> 1);
        Self {
            table,
            conditions: hash.filter(|_| !conditions.is_empty()),
        }
    }
}

impl Spool {
    /// Fails if a drain other than one with `filter` has dropped rows. The same drain without any
    /// filter is no other.
    pub(crate) async fn check_filter(self: &Arc<Self>, filter: &DrainFilter) -> Result<()> {
        let read = |this: &Self| match this.exists()? {
            true => this.spools.look(|index| index.of(&this.name)?.note(NOTE)),
            false => Ok(None),
        };
        let Some(Version {
            size: conditions,
            tag: table,
        }) = self.apart(read).await?.flatten()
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

    async fn set_filter(self: &Arc<Self>, note: Option<Version>) -> Result<()> {
        let set = move |this: &Self| {
            let known = this
                .spools
                .look(|index| index.of(&this.name)?.note(NOTE))?
                .flatten();
            if known == note {
                Ok(())
            } else {
                this.spools
                    .change(false, |index| index.of(&this.name)?.set_note(NOTE, note))
            }
        };
        self.apart(set).await
    }
}
