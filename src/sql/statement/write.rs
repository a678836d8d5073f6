//! Statements that send a query's rows somewhere.

use datafusion::sql::sqlparser::ast::{Query, SetExpr};

use super::clauses::{Binding, ColumnUse, Conflict, Edit, EditForm, InKey, Join, OnConflict};
use super::if_exists::IfExists;
use super::merge::{Merge, MergeAction};
use crate::checkpoint::DeliveryOrder;
use crate::sql::names::AttachedTable;
use crate::sql::quote::Ident;
use crate::sql::server::ServerExpr;

/// Where a write's rows go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Destination {
    Table(AttachedTable),
    /// The path or the address that follows `COPY ... TO`.
    Files(String),
    /// The spool of this name.
    Spool(String),
}

/// A query, and where its rows go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Write {
    /// The only part of the statement that DataFusion plans.
    pub(crate) query: Box<Query>,
    pub(crate) destination: Destination,
    pub(crate) verb: Verb,
}

/// What a write does with its rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Verb {
    /// A plain `INSERT`.
    Append(Binding),
    /// `INSERT OR REPLACE`, `INSERT OR IGNORE` or `INSERT ... ON CONFLICT`.
    Upsert(Binding, Conflict, OnConflict),
    /// `INSERT OVERWRITE`.
    Overwrite(Binding),
    /// `CREATE TABLE ... AS`.
    Create(IfExists),
    /// An `UPDATE` that reads a query.
    Update {
        edit: Edit,
        /// The names that may be columns of the query, each with a use. A name may be there several
        /// times; its uses as a key come first, then those as a value.
        columns: Vec<(String, ColumnUse)>,
        /// The orders in which a drain may deliver its batches.
        order: DeliveryOrder,
    },
    /// A `DELETE` that reads a query.
    Delete {
        edit: Edit,
        /// As for an update. Under `IN`, columns are known by their position instead.
        columns: Vec<(String, ColumnUse)>,
        /// The same delete with its query left in the condition, for the server to run alone. It is
        /// there if that query names nothing but the database's own tables.
        whole: Option<Edit>,
    },
    Merge(Box<Merge>),
    /// `COPY ... TO`.
    Copy {
        /// What follows `STORED AS`.
        format: Option<String>,
        partition_by: Vec<String>,
        options: Vec<(String, String)>,
    },
}

impl Verb {
    /// Whether it adds rows to a table, and keeps those that are there.
    pub(crate) fn inserts(&self) -> bool {
        match self {
            Self::Merge(merge) => merge.has(MergeAction::Insert),
            other => matches!(other, Self::Append(_) | Self::Upsert(..)),
        }
    }

    /// Whether it deletes some of a table's rows.
    pub(crate) fn deletes(&self) -> bool {
        match self {
            Self::Merge(merge) => merge.has(MergeAction::Delete),
            other => matches!(other, Self::Delete { .. }),
        }
    }

    /// Whether it changes or deletes rows because its query lacks them.
    pub(crate) fn acts_on_absence(&self) -> bool {
        match self {
            Self::Update { edit, .. } | Self::Delete { edit, .. } => edit.join.is_negated(),
            Self::Merge(merge) => merge.acts_on_absence(),
            _ => false,
        }
    }

    /// The name by which the server's expressions refer to the query's rows, and the columns that
    /// they may name. `None` if the columns go by their position, or into the table.
    pub(crate) fn staged_names(&self) -> Option<(&Ident, &[(String, ColumnUse)])> {
        match self {
            Self::Update { edit, columns, .. } | Self::Delete { edit, columns, .. } => {
                Some((edit.join.alias()?, columns))
            }
            Self::Merge(merge) => Some((&merge.source, &merge.columns)),
            _ => None,
        }
    }

    /// The expressions in which the server computes with the query's columns, in their own types.
    pub(crate) fn server_expressions(&self) -> Vec<&ServerExpr> {
        let mut all = Vec::new();
        match self {
            Self::Update { edit, .. } | Self::Delete { edit, .. } => {
                all.extend(&edit.condition.0);
                all.extend(
                    edit.assignments
                        .iter()
                        .flat_map(|own| &own.0)
                        .map(|(_, value)| value),
                );
                if let Join::Exists { condition, .. } = &edit.join {
                    all.extend(&condition.0);
                }
            }
            Self::Merge(merge) => {
                all.extend(&merge.on.0);
                for when in &merge.clauses {
                    all.extend(&when.condition);
                    all.extend(when.values.iter().filter_map(|own| own.value.as_ref()));
                }
            }
            _ => {}
        }
        all
    }

    /// Whether it is an `UPDATE` or a `DELETE` that calls a model on its table's own rows.
    pub(crate) fn is_in_place(&self) -> bool {
        match self {
            Self::Update { edit, .. } | Self::Delete { edit, .. } => edit.form == EditForm::InPlace,
            _ => false,
        }
    }

    /// Whether it may keep a row of the table although the query has a later one with its key.
    pub(crate) fn may_skip_newer_rows(&self) -> bool {
        match self {
            Self::Upsert(_, _, OnConflict::Update(update)) => update.may_skip_newer_rows,
            Self::Merge(merge) => merge.may_skip_newer_rows,
            _ => false,
        }
    }

    /// The values that it looks for by `IN`, if it does.
    pub(crate) fn in_keys(&self) -> Option<&[InKey]> {
        match self {
            Self::Update { edit, .. } | Self::Delete { edit, .. } => match &edit.join {
                Join::In { keys, .. } => Some(keys),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether it computes a column's new value from the old one, as a running total does.
    pub(crate) fn counts_repeats(&self) -> bool {
        match self {
            Self::Upsert(_, _, OnConflict::Update(update)) => update.counts_repeats,
            Self::Merge(merge) => merge.counts_repeats,
            Self::Update { edit, .. } => matches!(
                edit.join,
                Join::From {
                    counts_repeats: true,
                    ..
                }
            ),
            _ => false,
        }
    }
}

impl Write {
    /// Whether the query ends in `ORDER BY`, inside or outside any parentheses around it.
    pub(crate) fn is_ordered(&self) -> bool {
        let mut query = &self.query;
        while query.order_by.is_none() {
            let SetExpr::Query(inner) = &*query.body else {
                return false;
            };
            query = inner;
        }
        true
    }
}
