//! Undoing what a run did to the tables in memory, when it fails or is rolled back.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::definitions::{Definitions, Relation};
use crate::job::run_state::RunState;

/// Among a run's state.
#[derive(Default)]
pub(super) struct Savepoint(Mutex<Saved>);

#[derive(Default)]
struct Saved {
    /// By name, the table as it was before its first change; nothing if there was none.
    tables: BTreeMap<String, Option<Relation>>,
    has_begun: bool,
}

impl Savepoint {
    /// At `BEGIN`: what came before it stays.
    pub(super) fn begin(run: &RunState) {
        let this = &run.savepoint;
        let mut saved = this.0.lock();
        if !saved.has_begun {
            *saved = Saved {
                has_begun: true,
                ..Saved::default()
            };
        }
    }

    /// Must come before each change to the table `name`. Without `BEGIN`, a new table stays as it
    /// was made, as a job's other definitions do.
    pub(super) fn keep(run: &RunState, definitions: &Definitions, name: &str) {
        let this = &run.savepoint;
        let mut saved = this.0.lock();
        let before = definitions.relations.get(name);
        if before.map_or(saved.has_begun, |before| {
            matches!(before, Relation::Memory(..))
        }) {
            saved
                .tables
                .entry(name.to_owned())
                .or_insert_with(|| before.cloned());
        }
    }

    pub(super) fn restore(run: &RunState, definitions: &mut Definitions) {
        let saved = std::mem::take(&mut *run.savepoint.0.lock());
        for (name, before) in saved.tables {
            match before {
                Some(table) => drop(definitions.relations.insert(name, table)),
                // The name may have passed to a source or a view.
                None => definitions
                    .relations
                    .retain(|own, now| *own != name || !matches!(now, Relation::Memory(..))),
            }
        }
    }
}
