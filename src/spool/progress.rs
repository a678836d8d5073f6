//! The checkpoints of a spool: which files it has stored.
//!
//! Stored rows stay even if their run fails, so a file is not recorded at the run's commit, but in
//! the change of the index that admits its rows.

use std::sync::Arc;

use async_trait::async_trait;

use super::folder::Durability;
use super::index::SpoolIndex;
use super::{Spool, index};
use crate::checkpoint::{Amendment, CheckpointStore, Claim, Copied, Search, Unit, Version};
use crate::{Error, Result};

/// The files that one statement has stored in a spool.
#[derive(Debug)]
pub(crate) struct SpoolProgress {
    pub(crate) spool: Arc<Spool>,
    /// Counts the run's statements that store one source in this spool, from 0. Each needs progress
    /// of its own, or the second would skip the files that the first has just recorded.
    pub(crate) turn: u32,
}

impl SpoolProgress {
    /// What to record when the rows of `unit`, which is among those of `claim`, are admitted.
    pub(crate) fn receipt(&self, claim: &Claim, unit: Unit) -> FileRecord {
        let replaced = claim
            .replaced
            .binary_search_by(|own| own.key.cmp(&unit.key));
        FileRecord {
            checkpoint: claim.name.clone(),
            replaced: replaced
                .ok()
                .map(|index| claim.replaced[index].version.clone()),
            turn: self.turn,
            unit,
        }
    }
}

#[async_trait]
impl CheckpointStore for SpoolProgress {
    fn is_transactional(&self) -> bool {
        false
    }

    async fn find(&self, name: &str, search: &Search) -> Result<Vec<Unit>> {
        let name = name.to_owned();
        let search = search.clone();
        let turn = self.turn;
        let read = move |spool: &Spool| spool.read(|own| own.units(&name, turn, &search));
        Ok(self.spool.off_thread(read).await?.unwrap_or_default())
    }

    async fn claim(&self, _: &Claim) -> Result<()> {
        Err(Error::internal(
            "a spool records a file only together with its rows",
        ))
    }

    async fn amend(&self, name: &str, amendments: Vec<Amendment>) -> Result<()> {
        let name = name.to_owned();
        let turn = self.turn;
        let amend = move |spool: &Spool| {
            spool.change(spool.durability, |own| {
                amendments
                    .iter()
                    .try_for_each(|amendment| own.amend(&name, turn, amendment))
            })
        };
        self.spool.off_thread(amend).await
    }

    async fn adopt(&self, claim: &Claim) -> Result<()> {
        let Claim { name, units, .. } = claim.clone();
        let turn = self.turn;
        let adopt = move |spool: &Spool| {
            spool.change(spool.durability, |own| {
                units
                    .iter()
                    .try_for_each(|unit| own.record(&name, turn, unit))
            })
        };
        self.spool.off_thread(adopt).await
    }

    async fn copy(&self, copied: &Copied) -> Result<()> {
        let Copied { from, to, keys } = copied.clone();
        let turn = self.turn;
        let copy = move |spool: &Spool| {
            spool.change(spool.durability, |own| {
                for (old_key, key) in &keys {
                    if let Some(unit) = own.unit(&from, turn, old_key)? {
                        let key = key.clone();
                        own.record(&to, turn, &Unit { key, ..unit })?;
                    }
                }
                Ok(())
            })
        };
        self.spool.off_thread(copy).await
    }

    async fn forget(&self, units: Option<&Claim>) -> Result<()> {
        let Some(claim) = units.cloned() else {
            return Err(Error::internal("a spool cannot be overwritten"));
        };
        let forget = move |spool: &Spool| {
            let keys: Vec<&str> = claim.units.iter().map(|unit| unit.key.as_str()).collect();
            spool.change(Durability::PowerLossSafe, |own| {
                own.forget(&claim.name, &keys)
            })
        };
        self.spool.off_thread(forget).await
    }
}

/// One file's entry in a spool's checkpoint, which is stored together with the file's rows.
#[derive(Debug, Clone)]
pub(crate) struct FileRecord {
    checkpoint: String,
    turn: u32,
    unit: Unit,
    /// The version that was recorded when the file was chosen, if any.
    replaced: Option<Version>,
}

impl FileRecord {
    /// Whether another run has stored the file since it was chosen.
    pub(super) fn is_in(&self, own: &SpoolIndex) -> index::Result<bool> {
        let stored = own.unit(&self.checkpoint, self.turn, &self.unit.key)?;
        Ok(stored.is_some_and(|stored| Some(stored.version) != self.replaced))
    }

    /// Records the file as stored.
    pub(super) fn add_to(&self, own: &SpoolIndex) -> index::Result<()> {
        own.record(&self.checkpoint, self.turn, &self.unit)
    }
}
