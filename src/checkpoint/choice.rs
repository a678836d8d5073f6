//! A run chooses a target's units once, so that all its statements see the same ones.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::{Checkpoint, CheckpointStore, Claim, Loaded, OnChange, Unit};
use crate::{Error, Result};

/// What one run knows of one target's progress.
#[derive(Debug)]
pub(crate) struct Choice {
    now: SystemTime,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The run has replaced the target's rows: nothing counts as loaded.
    is_afresh: bool,
    /// By checkpoint, as they stood before the run.
    loaded: HashMap<String, Arc<Loaded>>,
    /// By checkpoint, the location that each unit was claimed from.
    claimed: HashMap<String, HashMap<String, Arc<str>>>,
    /// By source.
    quotas: HashMap<String, Arc<Quota>>,
}

impl Choice {
    pub(crate) fn new() -> Self {
        Self {
            now: SystemTime::now(),
            state: Mutex::default(),
        }
    }

    /// Forgets what was known: the target was dropped.
    pub(crate) fn reset(&self) {
        *self.state.lock() = State::default();
    }

    /// `units` of the checkpoint `name` are due again, and `rest` are still loaded.
    pub(crate) fn forget(&self, name: &str, units: &[Unit], rest: Loaded) {
        let mut state = self.state.lock();
        let claimed = state.claimed.entry(name.to_owned()).or_default();
        units
            .iter()
            .for_each(|unit| drop(claimed.remove(&unit.key)));
        let rest = rest
            .into_iter()
            .filter(|(key, _)| !claimed.contains_key(key))
            .collect();
        state.loaded.insert(name.to_owned(), Arc::new(rest));
    }

    pub(crate) fn start_afresh(&self) {
        *self.state.lock() = State {
            is_afresh: true,
            ..State::default()
        };
    }

    pub(crate) async fn loaded(
        &self,
        store: &dyn CheckpointStore,
        name: &str,
    ) -> Result<Arc<Loaded>> {
        let known = {
            let state = self.state.lock();
            state
                .loaded
                .get(name)
                .cloned()
                .or_else(|| state.is_afresh.then(Arc::default))
        };
        if let Some(known) = known {
            return Ok(known);
        }
        let loaded = Arc::new(store.loaded(name).await?);
        self.state
            .lock()
            .loaded
            .insert(name.to_owned(), Arc::clone(&loaded));
        Ok(loaded)
    }

    /// Whether a write should see `unit`, last modified at `modified`.
    pub(crate) fn is_due(
        &self,
        checkpoint: &Checkpoint,
        loaded: &Loaded,
        unit: &Unit,
        modified: SystemTime,
    ) -> Result<bool> {
        let is_young = checkpoint
            .min_age
            .is_some_and(|age| self.now.duration_since(modified).unwrap_or_default() < age);
        match (loaded.get(&unit.key), checkpoint.on_change) {
            (Some(version), _) if *version == unit.version => Ok(false),
            (None, _) | (Some(_), OnChange::Reload) => Ok(!is_young),
            (Some(_), OnChange::Skip) => Ok(false),
            (Some(_), OnChange::Error) => Err(Error::invalid(
                "this file has changed since it was loaded",
            )
            .with_help(
                "add the option on_change 'reload' to load all of it again (an upsert then \
                 changes only what differs), or on_change 'skip'",
            )),
        }
    }

    pub(crate) fn quota(&self, source: &str, checkpoint: &Checkpoint) -> Option<Arc<Quota>> {
        let most = checkpoint.max_files?;
        Some(Arc::clone(
            self.state
                .lock()
                .quotas
                .entry(source.to_owned())
                .or_insert_with(|| {
                    Arc::new(Quota {
                        most,
                        admitted: Mutex::default(),
                        is_short: false.into(),
                    })
                }),
        ))
    }

    /// Whether `max_files` has left files for a later run.
    pub(crate) fn has_backlog(&self) -> bool {
        self.state
            .lock()
            .quotas
            .values()
            .any(|quota| quota.is_short.load(Ordering::Relaxed))
    }

    /// Those of `units` that no earlier statement of the run has claimed, in key order: two runs
    /// that claim in one order cannot deadlock.
    pub(crate) fn claim(&self, name: &str, location: &str, mut units: Vec<Unit>) -> Result<Claim> {
        let mut state = self.state.lock();
        let claimed = state.claimed.entry(name.to_owned()).or_default();
        // A named checkpoint knows a file by its relative path alone.
        if !name.is_empty()
            && claimed
                .values()
                .next()
                .is_some_and(|other| **other != *location)
        {
            return Err(Error::invalid(format!(
                "two sources at different locations share the checkpoint '{name}'"
            ))
            .with_help("give each its own name"));
        }
        let location: Arc<str> = location.into();
        units.retain(|unit| {
            claimed
                .insert(unit.key.clone(), Arc::clone(&location))
                .is_none()
        });
        units.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(Claim {
            name: name.to_owned(),
            units,
        })
    }
}

/// `max_files`: the first files that the run's statements ask for, and the same ones afterwards.
#[derive(Debug)]
pub(crate) struct Quota {
    most: usize,
    admitted: Mutex<HashSet<String>>,
    is_short: AtomicBool,
}

impl Quota {
    pub(crate) fn admits(&self, path: &str) -> bool {
        let mut admitted = self.admitted.lock();
        let is_in = admitted.contains(path)
            || (admitted.len() < self.most && admitted.insert(path.to_owned()));
        self.is_short.fetch_or(!is_in, Ordering::Relaxed);
        is_in
    }
}
