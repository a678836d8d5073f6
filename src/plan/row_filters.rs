//! Remembering the filter by which rows of loaded files were left out.
//!
//! A file counts as loaded even if a filter has dropped its rows. A job with another filter would
//! skip the file, and so miss them. The target therefore notes the filters of a run that has dropped
//! rows, in a [`Memo`], and refuses others.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::memo::Memo;
use crate::checkpoint::CheckpointStore;
use crate::source::Source;
use crate::{Error, Result};

/// What a target remembers of the filters of one source, and what the run adds to that.
#[derive(Debug)]
pub(super) struct RowFilters {
    /// Its text is the filters' hashes, with spaces between them.
    memo: Memo,
    /// The hashes of the filters that were noted before the run.
    remembered: BTreeSet<String>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// Those of the run's statements, and of earlier runs that have dropped rows.
    filters: BTreeSet<String>,
    has_dropped: bool,
}

impl RowFilters {
    pub(super) fn new(memo: Memo) -> Self {
        let stored = memo.text();
        let hashes = stored.iter().flat_map(|text| text.split(' '));
        let remembered: BTreeSet<String> = hashes.map(str::to_owned).collect();
        Self {
            memo,
            state: Mutex::new(State {
                has_dropped: stored.is_some(),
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
        let text = {
            let mut state = self.state.lock();
            state.filters.insert(filter.to_owned());
            state.has_dropped |= has_dropped;
            if !state.has_dropped {
                return Ok(());
            }
            let hashes: Vec<&str> = state.filters.iter().map(String::as_str).collect();
            hashes.join(" ")
        };
        self.memo.write(store, text).await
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
