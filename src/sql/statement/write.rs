//! Statements that send a query's rows somewhere.

use datafusion::sql::sqlparser::ast::{Query, SetExpr};

use super::clauses::{Binding, ColumnUse, Conflict, Edit, Join, OnConflict};
use super::if_exists::IfExists;
use crate::checkpoint::DeliveryOrder;
use crate::sql::names::AttachedTable;
use crate::sql::quote::Ident;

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
    /// `UPDATE ... FROM (query)`.
    Update {
        edit: Edit,
        /// The names that may be columns of the query, each with a use. A name may be there several
        /// times; its uses as a key come first, then those as a value.
        columns: Vec<(String, ColumnUse)>,
        /// The orders in which a drain may deliver its batches.
        order: DeliveryOrder,
    },
    /// `DELETE ... WHERE keys IN (query)`.
    Delete {
        edit: Edit,
        /// The columns of the table that the query's columns are compared with, in order.
        keys: Vec<Ident>,
        /// The same delete with its query left in the condition, for the server to run alone. It is
        /// there if that query names nothing but the database's own tables.
        whole: Option<Edit>,
    },
    /// `COPY ... TO`.
    Copy {
        /// What follows `STORED AS`.
        format: Option<String>,
        partition_by: Vec<String>,
        options: Vec<(String, String)>,
    },
}

impl Verb {
    /// Whether it computes a column's new value from the old one, as a running total does.
    pub(crate) fn counts_repeats(&self) -> bool {
        match self {
            Self::Upsert(_, _, OnConflict::Update(update)) => update.counts_repeats,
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
