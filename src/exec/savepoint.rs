//! Undoing what a run did to the tables in memory, when it fails or is rolled back.

use std::collections::BTreeMap;

use crate::catalog::{Change, Definitions, Relation};

#[derive(Default)]
pub(super) struct Savepoint {
    /// By a table's name, what that name stood for before the table's first change, if anything.
    tables: BTreeMap<String, Option<Relation>>,
    has_begun: bool,
}

impl Savepoint {
    /// At `BEGIN`: what came before it stays.
    pub(super) fn begin(&mut self) {
        if !self.has_begun {
            self.tables.clear();
            self.has_begun = true;
        }
    }

    /// Keeps the tables in memory that `change` is about to write or drop.
    pub(super) fn before(&mut self, change: &Change, definitions: &Definitions) {
        let names = match change {
            Change::CreateRelation {
                name,
                relation: Relation::Memory(_),
                ..
            } => std::slice::from_ref(name),
            Change::DropRelations { names, .. } => names,
            _ => return,
        };
        let is_create = matches!(change, Change::CreateRelation { .. });
        for name in names {
            let before = definitions.relations.get(name);
            // Without `BEGIN`, a new table stays as it was made, as a job's other definitions do.
            let is_undone =
                matches!(before, Some(Relation::Memory(_))) || (is_create && self.has_begun);
            if is_undone {
                self.tables
                    .entry(name.clone())
                    .or_insert_with(|| before.cloned());
            }
        }
    }

    pub(super) fn restore(self, definitions: &mut Definitions) {
        let relations = &mut definitions.relations;
        for (name, before) in self.tables {
            if let Some(table) = before {
                relations.insert(name, table);
            } else if let Some(Relation::Memory(_)) = relations.get(&name) {
                // Otherwise the name has passed to a source or a view, which stays.
                relations.remove(&name);
            }
        }
    }
}
