//! What one run knows of the progress of all its targets.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::column_types::ColumnTypes;
use super::memo::Memo;
use super::resumed::Resumed;
use super::row_filters::RowFilters;
use crate::checkpoint::FileChoice;

/// Targets are known here by any text that tells each from the run's others.
#[derive(Debug, Default)]
pub(super) struct RunProgress(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// By target, the files that the run has chosen for it.
    choices: HashMap<String, Arc<FileChoice>>,
    /// By table, its OID when the run last looked; `None` if the run was about to make it.
    oids: HashMap<String, Option<u32>>,
    /// The staging tables that had no rows when the run came to fill them.
    found_empty: HashSet<String>,
    /// What the search for each source's progress has found.
    resumed: HashMap<Route, Arc<Resumed>>,
    memos: HashMap<Route, Arc<Memos>>,
    /// The files that a checkpoint has left out.
    skipped_files: HashMap<Route, u64>,
    /// How many of the run's statements have stored a source in a spool.
    spool_turns: HashMap<Route, u32>,
}

/// What a target remembers of how it has loaded one source.
#[derive(Debug)]
pub(super) struct Memos {
    pub(super) filters: RowFilters,
    pub(super) types: ColumnTypes,
    /// The names of all the columns that its files have had, as a JSON array.
    pub(super) columns: Memo,
}

/// A source together with a target that it is loaded into.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Route {
    pub(super) source: String,
    pub(super) target: String,
}

/// Several statements of a run may store one source in one spool. A spool records a file as soon as
/// it is stored, so each of them has progress of its own, under its turn.
#[derive(Debug, Clone)]
pub(super) struct SpoolTurn {
    pub(super) number: u32,
    routes: Vec<Route>,
}

impl RunProgress {
    pub(super) fn choice(&self, target: &str) -> Arc<FileChoice> {
        let mut state = self.0.lock();
        let choice = state.choices.entry(target.to_owned());
        Arc::clone(choice.or_insert_with(|| Arc::new(FileChoice::new())))
    }

    pub(super) fn note_found_empty(&self, table: &str) {
        self.0.lock().found_empty.insert(table.to_owned());
    }

    pub(super) fn was_found_empty(&self, table: &str) -> bool {
        self.0.lock().found_empty.contains(table)
    }

    /// Notes the OID that `table` has now. What the run knew of one that it has since dropped and
    /// made again no longer holds.
    pub(super) fn note_oid(&self, table: &str, oid: Option<u32>) {
        let before = self.0.lock().oids.insert(table.to_owned(), oid).flatten();
        if before.is_some() && before != oid {
            self.choice(table).reset();
            self.forget_memos(table);
            self.0
                .lock()
                .resumed
                .retain(|route, _| route.target != table);
        }
    }

    pub(super) fn resumed(&self, route: &Route) -> Option<Arc<Resumed>> {
        self.0.lock().resumed.get(route).cloned()
    }

    pub(super) fn note_resumed(&self, route: Route, resumed: Arc<Resumed>) {
        self.0.lock().resumed.insert(route, resumed);
    }

    pub(super) fn memos(&self, route: &Route) -> Option<Arc<Memos>> {
        self.0.lock().memos.get(route).cloned()
    }

    pub(super) fn note_memos(&self, route: Route, memos: Arc<Memos>) {
        self.0.lock().memos.insert(route, memos);
    }

    /// Has the memos of `target` be read anew.
    pub(super) fn forget_memos(&self, target: &str) {
        self.0
            .lock()
            .memos
            .retain(|route, _| route.target != target);
    }

    /// Notes that `files` are left out on `route`, and returns the run's total. Each source counts
    /// once, with the target that leaves out the most.
    pub(super) fn note_skipped(&self, route: Route, files: usize) -> u64 {
        let mut state = self.0.lock();
        state.skipped_files.insert(route, files as u64);
        let mut by_source: HashMap<&str, u64> = HashMap::new();
        for (route, files) in &state.skipped_files {
            let most = by_source.entry(&route.source).or_default();
            *most = (*most).max(*files);
        }
        by_source.values().sum()
    }

    /// The turn of the next statement that stores along `routes`.
    pub(super) fn next_turn(&self, routes: Vec<Route>) -> SpoolTurn {
        let state = self.0.lock();
        let taken = routes
            .iter()
            .filter_map(|route| state.spool_turns.get(route));
        SpoolTurn {
            number: taken.copied().max().unwrap_or(0),
            routes,
        }
    }

    pub(super) fn take_turn(&self, turn: &SpoolTurn) {
        let mut state = self.0.lock();
        for route in &turn.routes {
            state.spool_turns.insert(route.clone(), turn.number + 1);
        }
    }
}
