//! Checkpoints: which files a target has loaded, and so which ones a run still has to read.
//!
//! A file is a [`Unit`], and a statement [claims](Claim) the units that it loads. Each target keeps
//! its progress in a [`CheckpointStore`]: in its own database, in its spool, or else in a
//! [`LogStore`]. A run decides which units are due through its [`FileChoice`].

mod choice;
mod content;
mod folder;
mod index;
mod log;
mod note;
mod options;
mod order;
mod preview;
mod record;
mod state_folders;
mod unit;

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Debug;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub(crate) use self::choice::{FileChoice, Quota};
pub(crate) use self::content::{Content, Traits};
pub(crate) use self::log::{LogStore, Logs};
use self::note::NOTES;
pub(crate) use self::note::{Namesake, Namesakes, SourceNote};
pub(crate) use self::options::{Checkpoint, OnChange};
pub(crate) use self::order::{DeliveryOrder, Sequence};
pub(crate) use self::preview::Preview;
pub(crate) use self::state_folders::StatePointer;
pub(crate) use self::unit::{Amendment, Unit, Version};
use crate::Result;

/// The units that a statement loads under one checkpoint.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// The checkpoint's name; empty for `checkpoint true`.
    pub(crate) name: String,
    pub(crate) units: Vec<Unit>,
    /// The records that some of the units take the place of, as the run has found them.
    #[serde(skip)]
    pub(crate) replaced: Vec<Unit>,
}

impl Claim {
    /// The claim of `units` that have no records yet.
    pub(crate) fn new(name: &str, units: Vec<Unit>) -> Self {
        Self {
            name: name.to_owned(),
            units,
            replaced: Vec::new(),
        }
    }
}

/// Units of the checkpoint `from` that are also to count under the checkpoint `to`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Copied {
    pub(crate) from: String,
    pub(crate) to: String,
    /// The key of each unit, and that of its copy.
    pub(crate) keys: Vec<(String, String)>,
}

/// Which of a checkpoint's units to find.
#[derive(Debug, Clone)]
pub(crate) enum Search {
    All,
    /// One of them, if there are any.
    Any,
    /// Those with these keys. Its cost does not depend on how many others there are.
    Keys(Vec<String>),
    /// Those that have one of these among their [`Traits`].
    Similar(Vec<u64>),
}

impl Search {
    /// Those of `units` that it asks for.
    fn among<'a>(&self, units: impl Iterator<Item = &'a Unit>) -> Vec<Unit> {
        match self {
            Self::All => units.cloned().collect(),
            Self::Any => units.take(1).cloned().collect(),
            Self::Keys(keys) => {
                let keys: HashSet<&String> = keys.iter().collect();
                units
                    .filter(|unit| keys.contains(&unit.key))
                    .cloned()
                    .collect()
            }
            Self::Similar(hashes) => {
                let hashes: HashSet<&u64> = hashes.iter().collect();
                let is_similar = |unit: &&Unit| {
                    let mut own = unit.content.iter().flat_map(|own| own.traits.hashes());
                    own.any(|hash| hashes.contains(&hash))
                };
                units.filter(is_similar).cloned().collect()
            }
        }
    }

    /// The end of its `WHERE` on a table of units in SQLite. The parameter `?1` is
    /// [`Self::to_json`].
    pub(crate) fn sqlite_condition(&self) -> String {
        const VALUES: &str = "SELECT value FROM json_each(?1)";
        match self {
            Self::All => "?1 IS NULL".to_owned(),
            Self::Any => "?1 IS NULL LIMIT 1".to_owned(),
            Self::Keys(_) => format!("key IN ({VALUES})"),
            Self::Similar(_) => Content::sql_has_trait(VALUES),
        }
    }

    /// Its values as a store has them, if it has any.
    pub(crate) fn values(&self) -> Option<Cow<'_, [String]>> {
        match self {
            Self::All | Self::Any => None,
            Self::Keys(keys) => Some(keys.into()),
            Self::Similar(hashes) => Some(hashes.iter().copied().map(Content::hash_text).collect()),
        }
    }

    pub(crate) fn to_json(&self) -> Option<String> {
        serde_json::to_string(&self.values()?).ok()
    }
}

/// The progress of one target, as one run sees it. Changes take effect when the run commits.
#[async_trait]
pub(crate) trait CheckpointStore: Debug + Send + Sync {
    /// Whether progress commits in the same transaction as the rows.
    fn is_transactional(&self) -> bool;

    /// Those of the units loaded under the checkpoint `name` that `search` asks for.
    async fn find(&self, name: &str, search: &Search) -> Result<Vec<Unit>>;

    /// Records that this run loads the units of `claim`. Fails with
    /// [`Fault::Contention`](crate::Fault::Contention) if another run has loaded one of them, or
    /// has changed a record that it replaces.
    async fn claim(&self, claim: &Claim) -> Result<()>;

    /// Corrects records of the checkpoint `name`. No unit may move to a key that another of
    /// `amendments` leaves. They are true whatever becomes of the run, so a store may keep them
    /// even if it fails.
    async fn amend(&self, name: &str, amendments: Vec<Amendment>) -> Result<()>;

    /// Forgets some units of a checkpoint, or with `None` all the target's progress.
    async fn forget(&self, units: Option<&Claim>) -> Result<()>;

    /// Has the progress outlast a rollback of this run, which overwrites the target from itself.
    async fn keep_through_overwrite(&self) -> Result<()> {
        Ok(())
    }

    /// Records units whose rows the target has, though no run of its own has loaded them. No
    /// rollback forgets them.
    async fn adopt(&self, claim: &Claim) -> Result<()>;

    /// Copies units to another checkpoint. Rolling back the run that loaded one forgets its copy.
    async fn copy(&self, copied: &Copied) -> Result<()>;

    /// The target's notes on those of the sources `names` that have one.
    async fn notes(&self, names: Vec<String>) -> Result<Vec<SourceNote>> {
        let units = self.find(NOTES, &Search::Keys(names)).await?;
        Ok(units.into_iter().map(SourceNote::from_unit).collect())
    }

    /// Adds `notes`, in place of any earlier ones on the same sources.
    async fn add_notes(&self, notes: &[SourceNote]) -> Result<()> {
        let units = notes.iter().map(SourceNote::to_unit).collect();
        self.adopt(&Claim::new(NOTES, units)).await
    }
}
