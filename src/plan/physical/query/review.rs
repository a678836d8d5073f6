//! What the dialect needs to know of a statement's tables, to follow the arguments of its ids back.

use std::collections::{HashMap, HashSet};

use pramen_core::text::ExtensionType;

use super::QueryPlanner;
use crate::catalog::Relation;
use crate::dialect::Review;
use crate::plan::Outlook;
use crate::plan::query::Input;

/// Whether a later statement may make ids or call a model. One that is a job by itself is at the
/// prompt, where anything may follow.
fn may_store(outlook: Outlook) -> bool {
    let is_call = |word: &str| word == "id_from" || word == "ai" || word.starts_with("ai_");
    outlook.job.len() < 2 || outlook.mentions(is_call)
}

pub(super) fn review_of(planner: &QueryPlanner<'_>) -> Review {
    let query = planner.query;
    let catalog = planner.planner.catalog;
    let mut histories = HashMap::new();
    for name in query.inputs.keys().filter(|name| name.schema().is_none()) {
        if let Some(Relation::Memory(table)) = catalog.definitions.relations.get(name.table()) {
            histories.insert(name.clone(), table.history.clone());
        }
    }
    let mut spool_histories = HashMap::new();
    for (name, input) in &query.inputs {
        if let Input::Spool(spool) = input {
            spool_histories.insert(name.clone(), spool.history.lock().clone());
        }
    }
    let mut declared_numerics = HashSet::new();
    for (name, source) in query.sources() {
        for column in source.declared_columns() {
            if ExtensionType::of(column) == Some(ExtensionType::Numeric) {
                declared_numerics.insert((name.clone(), column.name().clone()));
            }
        }
    }
    Review {
        events: planner.planner.context.run.events.clone(),
        histories,
        spool_histories,
        declared_numerics,
        filled: planner.is_kept_for_later().then(|| planner.filled.clone()),
        // Workers cannot report what they see.
        compares_rows: !catalog.settings().has_workers() && may_store(planner.planner.outlook),
    }
}
