//! The steps of a run: what each of its writes did, and how that can be undone. A transaction
//! collects them, and `pramen.history` keeps them as JSON, so these types are a stored format.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::sql::quote::Ident;

/// What a write did to its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Act {
    Append,
    Upsert,
    Update,
    Delete,
    /// It may have deleted some rows, and written others.
    Merge,
    Overwrite,
    Create,
    /// It added columns, or widened some.
    Alter,
    /// Something else that the run did, which cannot be undone.
    Other,
}

/// The name and SQL type of each column that a table had. The pairs are stored as JSON arrays.
pub(crate) type Columns = Vec<(Ident, String)>;

/// Some rows as their run left them, for telling later whether they have changed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) columns: Columns,
    /// A digest of the rows' values in `columns`.
    pub(crate) fingerprint: String,
}

/// A column that was given a wider type. Both types are SQL.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Widened {
    pub(crate) name: Ident,
    pub(crate) from: String,
    pub(crate) to: String,
}

/// How a write can be undone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Record {
    /// Its rows carry the run's id.
    Stamped,
    /// `pramen.run_journal` has, for each value of `key` that it wrote, the row from before and a
    /// hash of the row after.
    Journaled { columns: Columns, key: Vec<Ident> },
    /// It replaced all the rows, and the old ones are in the [`saved_table`].
    Saved { state: State },
    /// It made the table, which undoing it drops.
    Created { state: State },
    /// It changed the table's columns, which undoing it changes back.
    Altered {
        added: Columns,
        widened: Vec<Widened>,
    },
    /// An earlier step of the run saved or created the table, and undoing that undoes this.
    Covered,
    /// It cannot be undone, and so neither can its run.
    Irreversible { why: String },
}

/// One write of a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Step {
    /// The table's OID. It is stored separately, as a `regclass`, which follows the table through a
    /// dump and restore.
    #[serde(skip)]
    pub(crate) oid: u32,
    /// The OID of the root of the table's partition tree. Only the run itself needs it.
    #[serde(skip)]
    pub(crate) root: u32,
    /// The table as the run named it, for messages. It is empty if the step has no table.
    pub(crate) table: String,
    pub(crate) act: Act,
    /// How many rows it inserted, updated or deleted.
    pub(crate) rows: u64,
    pub(crate) record: Record,
    /// The rows of a [stamped](Record::Stamped) append, as it left them. Earlier releases did not
    /// record this, and a role that may not read the table cannot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) appended: Option<State>,
    /// Set only for a write from a checkpointed source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) claims: Option<Claims>,
}

/// Where a write's files are recorded as loaded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Checkpoints {
    /// In `pramen.checkpoints`.
    Table,
    /// In a checkpoint log outside the database.
    Log,
}

/// What a write counts on besides the rows that it wrote. If it is journaled, so are the keys that
/// it left alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claims {
    pub(crate) checkpoints: Checkpoints,
    /// It is a delete or an update, and some of its keys may have matched no row.
    pub(crate) has_unmatched_keys: bool,
    /// Its query may have left rows out for being in the table, and there is no record of those.
    pub(crate) reads_target: bool,
}

impl Step {
    /// A step that has written no rows.
    pub(crate) fn new(oid: u32, table: String, act: Act, record: Record) -> Self {
        Self {
            oid,
            root: 0,
            table,
            act,
            rows: 0,
            record,
            appended: None,
            claims: None,
        }
    }

    /// Whether the whole content of the table is the step's work.
    pub(crate) fn replaces(&self) -> bool {
        matches!(self.record, Record::Saved { .. } | Record::Created { .. })
    }

    /// Why it cannot be undone, if it cannot.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let Record::Irreversible { why } = &self.record else {
            return None;
        };
        Some(if self.table.is_empty() {
            why.clone()
        } else {
            format!("{}: {why}", self.table)
        })
    }
}

/// The table that keeps the old rows of an overwrite, which is the run's step number `step`.
pub(crate) fn saved_table(run_id: Uuid, step: usize) -> String {
    format!("pramen.undo_{}_{step}", run_id.simple())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' databases hold this.
    #[test]
    fn the_stored_form_is_pinned() {
        let columns = vec![(Ident::new("id"), "integer".to_owned())];
        let record = Record::Journaled {
            columns,
            key: vec![Ident::new("id")],
        };
        let steps = [Step {
            rows: 5,
            ..Step::new(0, "t0".to_owned(), Act::Upsert, record)
        }];
        let stored = concat!(
            r#"[{"table":"t0","act":"upsert","rows":5,"#,
            r#""record":{"kind":"journaled","columns":[["id","integer"]],"key":["id"]}}]"#,
        );
        assert_eq!(serde_json::from_str::<Vec<Step>>(stored).unwrap(), steps);
    }
}
