//! Checkpoints: which files a target has loaded, and so which ones a run still has to read.
//!
//! A file is a [`Unit`], and a statement [claims](Claim) the units that it loads. Each target keeps
//! its progress in a [`CheckpointStore`]: in its own database, in its spool, or else in a
//! [`LogStore`]. A run decides which units are due through its [`FileChoice`].

mod choice;
mod index;
mod log;
mod options;
mod order;
mod record;
mod unit;

use std::collections::HashMap;
use std::fmt::Debug;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub(crate) use self::choice::{FileChoice, Quota};
pub(crate) use self::log::{LogStore, Logs};
pub(crate) use self::options::Checkpoint;
pub(crate) use self::order::{DeliveryOrder, Sequence};
pub(crate) use self::unit::{Amendment, Content, Unit, Version};
use crate::Result;

/// The units that a statement loads under one checkpoint.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// The checkpoint's name; empty for `checkpoint true`.
    pub(crate) name: String,
    pub(crate) units: Vec<Unit>,
}

/// The version of each loaded unit, by its key.
pub(crate) type Loaded = HashMap<String, Version>;

/// Which of a checkpoint's units to find.
#[derive(Debug, Clone)]
pub(crate) enum Search {
    All,
    /// Those with these keys. Its cost does not depend on how many others there are.
    Keys(Vec<String>),
    /// Those whose [`Content`] has one of these as its `name_hash` or its `time_hash`.
    Similar(Vec<i64>),
}

impl Search {
    /// Its condition on a table of units in SQLite. The parameter `?1` is [`Self::to_json`].
    pub(crate) fn sqlite_condition(&self) -> &'static str {
        match self {
            Self::All => "?1 IS NULL",
            Self::Keys(_) => "key IN (SELECT value FROM json_each(?1))",
            Self::Similar(_) => {
                "(name_hash IN (SELECT value FROM json_each(?1)) \
                 OR time_hash IN (SELECT value FROM json_each(?1)))"
            }
        }
    }

    /// Its values as an array, if it has any.
    pub(crate) fn to_json(&self) -> Option<String> {
        match self {
            Self::All => None,
            Self::Keys(keys) => serde_json::to_string(keys).ok(),
            Self::Similar(hashes) => serde_json::to_string(hashes).ok(),
        }
    }
}

/// The progress of one target, as one run sees it. Changes take effect when the run commits.
#[async_trait]
pub(crate) trait CheckpointStore: Debug + Send + Sync {
    /// Whether progress commits in the same transaction as the rows.
    fn is_transactional(&self) -> bool;

    /// Those of the units loaded under the checkpoint `name` that `search` asks for.
    async fn find(&self, name: &str, search: Search) -> Result<Vec<Unit>>;

    /// All the units that have been loaded under the checkpoint `name`.
    async fn loaded(&self, name: &str) -> Result<Loaded> {
        let units = self.find(name, Search::All).await?.into_iter();
        Ok(units.map(|unit| (unit.key, unit.version)).collect())
    }

    /// Records that this run loads the units of `claim`. Fails with
    /// [`Fault::Contention`](crate::Fault::Contention) if another run has loaded one of them.
    async fn claim(&self, claim: &Claim) -> Result<()>;

    /// Corrects records of the checkpoint `name`. No unit may move to a key that another of
    /// `amendments` leaves. They are true whatever becomes of the run, so a store may keep them
    /// even if it fails.
    async fn amend(&self, name: &str, amendments: Vec<Amendment>) -> Result<()>;

    /// Forgets some units of a checkpoint, or with `None` all the target's progress.
    async fn forget(&self, units: Option<&Claim>) -> Result<()>;
}
