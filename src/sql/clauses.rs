//! The clauses of `INSERT`, `UPDATE` and `DELETE` that say how rows reach their table.

use serde::{Deserialize, Serialize};

use super::quote::Ident;
use crate::checkpoint::DeliveryOrder;

/// Which column of the target each column of the query goes into.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Binding {
    Positional,
    Listed(Vec<Ident>),
    /// With the columns that the names must be, if they are listed.
    ByName(Vec<Ident>),
}

/// What rows are matched on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Conflict {
    PrimaryKey,
    Columns(Vec<Ident>),
    Constraint(Ident),
}

/// What becomes of a row that is there already.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum OnConflict {
    /// It takes every value that the query supplies.
    Replace,
    Nothing,
    Update(ConflictUpdate),
}

/// `DO UPDATE`, as SQL for the server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ConflictUpdate {
    pub(crate) alias: Option<Ident>,
    pub(crate) assignments: Vec<(Ident, String)>,
    pub(crate) condition: Option<String>,
    /// One of the values is `DEFAULT`.
    pub(crate) sets_default: bool,
    /// It has a condition, or reads the row that is there.
    pub(crate) heeds_old_row: bool,
    /// The columns of `excluded` that it reads; nothing if it uses the whole row.
    pub(crate) excluded: Option<Vec<Ident>>,
    /// Applying a row twice gives another result than applying it once.
    pub(crate) counts_repeats: bool,
    pub(crate) order: DeliveryOrder,
}

/// How a statement uses its query's rows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Join {
    None,
    /// `FROM (query) alias`.
    From {
        alias: Ident,
        /// Equal keys are not all that it takes for two rows to match.
        has_other_conditions: bool,
        /// Updating a row twice gives another result than updating it once.
        counts_repeats: bool,
    },
    /// `(columns) IN (query)`.
    In(Vec<Ident>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Edit {
    pub(crate) alias: Option<Ident>,
    /// Nothing for a delete.
    pub(crate) assignments: Option<String>,
    pub(crate) condition: String,
    pub(crate) join: Join,
}

/// What the statement does with one column of the query.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ColumnUse {
    /// It is compared for equality with this column of the table.
    Key(Ident),
    /// It is the new value of this column of the table.
    Value(Ident),
    /// It is that, and is used elsewhere too, where it must not have been rounded to fit.
    SharedValue(Ident),
    Other,
}
