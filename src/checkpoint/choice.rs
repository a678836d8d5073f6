//! A run chooses a target's units once, so that all its statements see the same ones.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::options::{Checkpoint, OnChange};
use super::{CheckpointStore, Claim, Loaded, Unit};
use crate::{Error, Result};

/// What one run knows of one target's progress.
#[derive(Debug)]
pub(crate) struct FileChoice {
    /// What `min_age` is measured from. It is fixed, so that no file comes of age within the run.
    now: SystemTime,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The run has replaced the target's rows: nothing counts as loaded.
    replaces_target: bool,
    /// The loaded units of each checkpoint, as they stood before the run.
    loaded: HashMap<String, Arc<Loaded>>,
    /// For each checkpoint, the keys that the run has claimed, with the location of their source.
    claimed: HashMap<String, HashMap<String, Arc<str>>>,
    /// The quota of each source that has `max_files`.
    quotas: HashMap<String, Arc<Quota>>,
}

impl FileChoice {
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

    /// Makes `units` of the checkpoint `name` due again. `rest` are those that stay loaded.
    pub(crate) fn forget(&self, name: &str, units: &[Unit], rest: Loaded) {
        let mut state = self.state.lock();
        let claimed = state.claimed.entry(name.to_owned()).or_default();
        for unit in units {
            claimed.remove(&unit.key);
        }
        let rest = rest
            .into_iter()
            .filter(|(key, _)| !claimed.contains_key(key))
            .collect();
        state.loaded.insert(name.to_owned(), Arc::new(rest));
    }

    /// Makes every unit due for the rest of the run, which replaces the target's rows.
    pub(crate) fn start_over(&self) {
        *self.state.lock() = State {
            replaces_target: true,
            ..State::default()
        };
    }

    /// The units that were loaded under the checkpoint `name` before this run. Only the first call
    /// asks `store`.
    pub(crate) async fn loaded(
        &self,
        store: &dyn CheckpointStore,
        name: &str,
    ) -> Result<Arc<Loaded>> {
        {
            let state = self.state.lock();
            if let Some(known) = state.loaded.get(name) {
                return Ok(Arc::clone(known));
            }
            if state.replaces_target {
                return Ok(Arc::default());
            }
        }
        let loaded = Arc::new(store.loaded(name).await?);
        self.state
            .lock()
            .loaded
            .insert(name.to_owned(), Arc::clone(&loaded));
        Ok(loaded)
    }

    /// Whether a write should see `unit`, last modified at `modified`. Fails for a loaded file that
    /// has changed, unless `on_change` says what to do.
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

    /// The quota that all the run's statements share for `source`, if it has `max_files`.
    pub(crate) fn quota(&self, source: &str, checkpoint: &Checkpoint) -> Option<Arc<Quota>> {
        let max_files = checkpoint.max_files?;
        let mut state = self.state.lock();
        let quota = state.quotas.entry(source.to_owned()).or_insert_with(|| {
            Arc::new(Quota {
                max_files,
                admitted: Mutex::default(),
                has_refused: AtomicBool::new(false),
            })
        });
        Some(Arc::clone(quota))
    }

    /// Whether `max_files` has left files for a later run.
    pub(crate) fn has_backlog(&self) -> bool {
        self.state
            .lock()
            .quotas
            .values()
            .any(|quota| quota.has_refused.load(Ordering::Relaxed))
    }

    /// Claims those of `units` that no earlier statement of the run has. They come in key order:
    /// two runs that claim in one order cannot deadlock.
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

/// Enforces a source's `max_files` for one run. It admits the first files that the run's statements
/// ask for, and the same ones afterwards.
#[derive(Debug)]
pub(crate) struct Quota {
    max_files: usize,
    admitted: Mutex<HashSet<String>>,
    /// Some file has been left for a later run.
    has_refused: AtomicBool,
}

impl Quota {
    /// Whether the run may read the file at `path`. Asking uses up the quota, once for each file.
    pub(crate) fn admits(&self, path: &str) -> bool {
        let mut admitted = self.admitted.lock();
        if admitted.contains(path) {
            return true;
        }
        if admitted.len() >= self.max_files {
            self.has_refused.store(true, Ordering::Relaxed);
            return false;
        }
        admitted.insert(path.to_owned());
        true
    }
}
