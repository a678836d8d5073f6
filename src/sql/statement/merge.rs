//! `MERGE`: how it matches the query's rows with the table's, and what it does to each.

use super::clauses::ColumnUse;
use crate::sql::quote::Ident;
use crate::sql::server::{Conjunction, ServerExpr};

/// The part of a `MERGE` that the server evaluates.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Merge {
    /// The table's alias, if the statement gives it one.
    pub(crate) alias: Option<Ident>,
    /// The name by which the statement's expressions refer to the staging table.
    pub(crate) source: Ident,
    pub(crate) on: Conjunction,
    /// In their order, in which the first that applies to a row is taken.
    pub(crate) clauses: Vec<When>,
    /// The names that may be columns of the query, each with a use, its use as a key first. Those
    /// that are stored as they are join them once the table's columns are known.
    pub(crate) columns: Vec<(String, ColumnUse)>,
    /// `ON` equates columns of the query with columns of the table, and tests nothing else.
    pub(crate) matches_by_keys: bool,
    /// Applying a row twice gives another result than applying it once.
    pub(crate) counts_repeats: bool,
    /// It is meant for each run's part of a total, and not for the whole.
    pub(crate) takes_parts: bool,
    /// A condition tests the query's row by itself.
    pub(crate) selects_new_rows: bool,
    /// It may keep a row of the table although the query's is later.
    pub(crate) may_skip_newer_rows: bool,
}

/// The rows that a clause is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Match {
    /// `MATCHED`: a row of the table, with one of the query.
    Both,
    /// `NOT MATCHED [BY TARGET]`: a row that only the query has.
    OnlyInQuery,
    /// `NOT MATCHED BY SOURCE`: a row that only the table has.
    OnlyInTable,
}

/// `WHEN rows [AND condition] THEN action`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct When {
    pub(crate) rows: Match,
    pub(crate) condition: Option<ServerExpr>,
    pub(crate) action: MergeAction,
    /// What an update or an insert writes.
    pub(crate) values: Vec<NewValue>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MergeAction {
    Nothing,
    Delete,
    Update,
    Insert,
}

/// The value that a clause gives one column.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct NewValue {
    /// `None` in an insert that lists no columns, until the table's are known.
    pub(crate) column: Option<Ident>,
    /// `None` for `DEFAULT`.
    pub(crate) value: Option<ServerExpr>,
    /// The query's column, if the value is just that.
    pub(crate) copied: Option<String>,
}

impl Merge {
    /// Whether one of its clauses has `action`.
    pub(crate) fn has(&self, action: MergeAction) -> bool {
        self.clauses.iter().any(|when| when.action == action)
    }

    /// Whether it changes or deletes rows that only the table has.
    pub(crate) fn acts_on_absence(&self) -> bool {
        let acts = |when: &When| when.action != MergeAction::Nothing;
        self.clauses_for(Match::OnlyInTable).any(acts)
    }

    pub(crate) fn clauses_for(&self, rows: Match) -> impl Iterator<Item = &When> {
        self.clauses.iter().filter(move |when| when.rows == rows)
    }

    /// Whether the table has a row for each of the query's afterwards.
    pub(crate) fn keeps_every_key(&self) -> bool {
        let first = self.clauses_for(Match::OnlyInQuery).next();
        let inserts_all =
            |when: &When| when.action == MergeAction::Insert && when.condition.is_none();
        first.is_some_and(inserts_all) && !self.has(MergeAction::Delete)
    }

    /// Whether every row that it inserts or updates gets the query's column `name` in `column`.
    pub(crate) fn always_copies(&self, name: &str, column: &Ident) -> bool {
        let is_copy = |own: &NewValue| {
            own.copied.as_deref() == Some(name) && own.column.as_ref() == Some(column)
        };
        self.clauses.iter().all(|when| match when.action {
            MergeAction::Nothing | MergeAction::Delete => true,
            MergeAction::Update | MergeAction::Insert => when.values.iter().any(is_copy),
        })
    }
}
