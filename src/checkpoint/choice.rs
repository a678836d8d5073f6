//! A run chooses a target's units once, so that all its statements see the same ones.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::options::Checkpoint;
use super::{Amendment, CheckpointStore, Claim, Search, Unit};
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
    /// The run has deleted the rows of files that have changed or gone.
    has_removed_rows: bool,
    /// For each checkpoint, the keys whose records the run has changed, each with the record that its
    /// statements are to see. Its own claims do not count as loaded.
    known: HashMap<String, HashMap<String, Option<Unit>>>,
    /// For each checkpoint, the keys that the run has claimed, with the location of their source.
    claimed: HashMap<String, HashMap<String, Arc<str>>>,
    /// The quota of each source that has `max_files`.
    quotas: HashMap<String, Arc<Quota>>,
}

impl State {
    fn known(&mut self, name: &str) -> &mut HashMap<String, Option<Unit>> {
        self.known.entry(name.to_owned()).or_default()
    }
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

    /// Makes the units of `forgotten` due again.
    pub(crate) fn forget(&self, forgotten: &Claim) {
        let mut state = self.state.lock();
        for unit in &forgotten.units {
            state.known(&forgotten.name).insert(unit.key.clone(), None);
            if let Some(claimed) = state.claimed.get_mut(&forgotten.name) {
                claimed.remove(&unit.key);
            }
        }
    }

    /// Has the rest of the run see the records of the checkpoint `name` as they are amended.
    pub(crate) fn amend(&self, name: &str, amendments: &[Amendment]) {
        let mut state = self.state.lock();
        let known = state.known(name);
        for Amendment { key, unit, .. } in amendments {
            known.insert(key.clone(), None);
            known.insert(unit.key.clone(), Some(unit.clone()));
        }
    }

    /// Makes every unit due for the rest of the run, which replaces the target's rows.
    pub(crate) fn start_over(&self) {
        *self.state.lock() = State {
            replaces_target: true,
            ..State::default()
        };
    }

    pub(crate) fn note_removed_rows(&self) {
        self.state.lock().has_removed_rows = true;
    }

    /// Whether the run has deleted the rows of files that have changed or gone.
    pub(crate) fn has_removed_rows(&self) -> bool {
        self.state.lock().has_removed_rows
    }

    /// Those of the units loaded under the checkpoint `name` before this run that `search` asks
    /// for.
    pub(crate) async fn find(
        &self,
        store: &dyn CheckpointStore,
        name: &str,
        search: &Search,
    ) -> Result<Vec<Unit>> {
        if self.state.lock().replaces_target {
            return Ok(Vec::new());
        }
        let mut found = store.find(name, search).await?;
        let mut state = self.state.lock();
        let known = state.known(name);
        if !known.is_empty() {
            found.retain(|unit| !known.contains_key(&unit.key));
            found.extend(search.among(known.values().flatten()));
        }
        Ok(found)
    }

    /// Has the rest of the run see the units of `claim` as they were before it.
    pub(crate) fn hide(&self, claim: &Claim) {
        let mut state = self.state.lock();
        let known = state.known(&claim.name);
        known.extend(claim.units.iter().map(|unit| (unit.key.clone(), None)));
        let replaced = claim.replaced.iter();
        known.extend(replaced.map(|unit| (unit.key.clone(), Some(unit.clone()))));
    }

    /// Whether a file that was last modified at `modified` must wait, by `min_age`.
    pub(crate) fn is_too_young(&self, checkpoint: &Checkpoint, modified: SystemTime) -> bool {
        let age = self.now.duration_since(modified).unwrap_or_default();
        checkpoint.min_age.is_some_and(|least| age < least)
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
        Ok(Claim::new(name, units))
    }

    /// Whether a statement of the run has claimed the unit at `key` of the checkpoint `name`.
    pub(crate) fn has_claimed(&self, name: &str, key: &str) -> bool {
        let state = self.state.lock();
        state
            .claimed
            .get(name)
            .is_some_and(|keys| keys.contains_key(key))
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
    /// Frees the place of the file at `path`, which is not read after all. The files that were
    /// refused are asked for again.
    pub(crate) fn give_back(&self, path: &str) {
        if self.admitted.lock().remove(path) {
            self.has_refused.store(false, Ordering::Relaxed);
        }
    }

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
