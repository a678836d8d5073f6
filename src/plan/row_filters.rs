//! Remembering the filter by which rows of loaded files were left out.
//!
//! A file counts as loaded even if a filter has dropped its rows. A job with another filter would
//! skip the file, and so miss them. The target therefore notes the filters of a run that has dropped
//! rows, in a unit that is no file, and refuses others.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::checkpoint::{Amendment, CheckpointStore, Claim, Search, Unit, Version};
use crate::source::Source;
use crate::{Error, Result};

/// What a target remembers of the filters of one source, and what the run adds to that.
#[derive(Debug)]
pub(super) struct RowFilters {
    /// The key of the note.
    key: String,
    /// The hashes of the filters that were noted before the run.
    remembered: BTreeSet<String>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// The note as the store has it. Its tag is the hashes, with spaces between them.
    stored: Option<Version>,
    /// Those of the run's statements, and of earlier runs that have dropped rows.
    filters: BTreeSet<String>,
    has_dropped: bool,
}

impl RowFilters {
    /// The checkpoint that has the notes.
    pub(super) const CHECKPOINT: &str = "pramen: filters";

    /// The search for the note on `source`.
    pub(super) fn search(source: &Source) -> Search {
        Search::Keys(source.progress_name().into_iter().collect())
    }

    /// For `source`, whose note is `stored`.
    pub(super) fn new(source: &Source, stored: Option<Unit>) -> Self {
        let hashes = stored.iter().flat_map(|note| note.version.tag.split(' '));
        let remembered: BTreeSet<String> = hashes.map(str::to_owned).collect();
        Self {
            key: source.progress_name().unwrap_or_default(),
            state: Mutex::new(State {
                has_dropped: stored.is_some(),
                stored: stored.map(|note| note.version),
                filters: remembered.clone(),
            }),
            remembered,
        }
    }

    /// Whether a statement whose filter has this hash would miss no row that was dropped.
    pub(super) fn allow(&self, filter: &str) -> bool {
        self.remembered.is_empty() || self.remembered.contains(filter)
    }

    /// Takes in a statement of the run, and notes its `filter` if the run has dropped any row.
    pub(super) async fn add(
        &self,
        store: &dyn CheckpointStore,
        filter: &str,
        has_dropped: bool,
    ) -> Result<()> {
        let (note, stored) = {
            let mut state = self.state.lock();
            state.filters.insert(filter.to_owned());
            state.has_dropped |= has_dropped;
            let hashes: Vec<&str> = state.filters.iter().map(String::as_str).collect();
            let version = Version {
                size: 0,
                tag: hashes.join(" "),
            };
            if !state.has_dropped || state.stored.as_ref() == Some(&version) {
                return Ok(());
            }
            let stored = state.stored.replace(version.clone());
            (Unit::new(self.key.clone(), version), stored)
        };
        let Some(version) = stored else {
            return store.adopt(&Claim::new(Self::CHECKPOINT, vec![note])).await;
        };
        let amendment = Amendment {
            key: self.key.clone(),
            version,
            unit: note,
        };
        store.amend(Self::CHECKPOINT, vec![amendment]).await
    }
}

/// The refusal of a statement that loads `source` into `target`, which is as SQL names it.
pub(super) fn other_filter(source: &Source, target: &str) -> Error {
    let name = &source.name;
    Error::invalid(format!(
        "{target} has loaded files of `{name}` with another filter, which dropped rows that this \
         statement would then never see"
    ))
    .with_help(format!(
        "if this is a second job, give its source a checkpoint of its own: checkpoint 'a name'\n\
         if the filter is meant for new files only, run once: RESET CHECKPOINT {name} FOR {target} \
         WHERE false\n\
         if it is meant for all the files, load them anew: INSERT OVERWRITE, or RESET CHECKPOINT \
         {name} FOR {target}"
    ))
}
