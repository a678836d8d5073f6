//! Checkpoints: which files a target has loaded, and so which ones a run still has to read.

mod choice;
mod log;
mod order;

use std::collections::HashMap;
use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub(crate) use self::choice::{Choice, Quota};
pub(crate) use self::log::{LogStore, Logs};
pub(crate) use self::order::{DeliveryOrder, Sequence};
use crate::{Options, Result};

/// What tells two contents of one file apart.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version {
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

    async fn loaded(&self, name: &str) -> Result<Loaded>;

    /// Fails with [`Fault::Contention`](crate::Fault::Contention) if another run has loaded one of
    /// the units.
    async fn claim(&self, claim: &Claim) -> Result<()>;

    /// Forgets some units of a checkpoint, or else all the target's progress.
    async fn forget(&self, units: Option<&Claim>) -> Result<()>;
}

/// What to do with a loaded file that has changed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum OnChange {
    #[default]
    Error,
    Reload,
    Skip,
}

/// A source's checkpoint options.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    /// Empty for `checkpoint true`.
    pub(crate) name: String,
    pub(crate) on_change: OnChange,
    pub(crate) max_files: Option<usize>,
    pub(crate) min_age: Option<Duration>,
}

impl Checkpoint {
    pub(crate) fn read(options: &mut Options) -> Result<Option<Self>> {
        let name = options
            .text("checkpoint")
            .filter(|name| !name.eq_ignore_ascii_case("false"));
        let on_change = options.choice(
            "on_change",
            &[
                ("error", OnChange::Error),
                ("reload", OnChange::Reload),
                ("skip", OnChange::Skip),
            ],
        )?;
        let (max_files, min_age) = (
            options.number("max_files", 1)?,
            options.duration("min_age")?,
        );
        if name.is_none() && (on_change.is_some() || max_files.is_some() || min_age.is_some()) {
            return Err(crate::Error::invalid(
                "`on_change`, `max_files` and `min_age` need the option `checkpoint`",
            ));
        }
        let name = name.map(|name| {
            if name.eq_ignore_ascii_case("true") {
                String::new()
            } else {
                name
            }
        });
        Ok(name.map(|name| Self {
            name,
            on_change: on_change.unwrap_or_default(),
            max_files,
            min_age,
        }))
    }
}
