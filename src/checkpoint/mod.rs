//! Checkpoints: which files a target has loaded, and so which ones a run still has to read.
//!
//! A file is a [`Unit`], and a statement [claims](Claim) the units that it loads. Each target keeps
//! its progress in a [`CheckpointStore`]: in its own database, in its spool, or else in a
//! [`LogStore`]. A run decides which units are due through its [`FileChoice`].

mod choice;
mod log;
mod options;
mod order;
mod record;

use std::collections::HashMap;
use std::fmt::Debug;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub(crate) use self::choice::{FileChoice, Quota};
pub(crate) use self::log::{LogStore, Logs};
pub(crate) use self::options::Checkpoint;
pub(crate) use self::order::{DeliveryOrder, Sequence};
use crate::Result;

/// A version of a file. The file counts as changed if either field differs.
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
}

/// The units that a statement loads under one checkpoint.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// The checkpoint's name; empty for `checkpoint true`.
    pub(crate) name: String,
    pub(crate) units: Vec<Unit>,
}

/// The version of each loaded unit, by its key.
pub(crate) type Loaded = HashMap<String, Version>;

/// The progress of one target, as one run sees it. Changes take effect when the run commits.
#[async_trait]
pub(crate) trait CheckpointStore: Debug + Send + Sync {
    /// Whether progress commits in the same transaction as the rows.
    fn is_transactional(&self) -> bool;

    /// The units that have been loaded under the checkpoint `name`.
    async fn loaded(&self, name: &str) -> Result<Loaded>;

    /// Records that this run loads the units of `claim`. Fails with
    /// [`Fault::Contention`](crate::Fault::Contention) if another run has loaded one of them.
    async fn claim(&self, claim: &Claim) -> Result<()>;

    /// Forgets some units of a checkpoint, or with `None` all the target's progress.
    async fn forget(&self, units: Option<&Claim>) -> Result<()>;
}
