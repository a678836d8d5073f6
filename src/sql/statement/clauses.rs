//! The clauses of `INSERT`, `UPDATE` and `DELETE` that say how rows reach their table.

use crate::checkpoint::DeliveryOrder;
use crate::sql::quote::Ident;
use crate::sql::server::{Conjunction, ServerExpr, SetList};

/// Which column of the target each column of the query goes into.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Binding {
    /// In the order of the table's columns.
    Positional,
    /// In the order of the list in `INSERT INTO t (a, b)`.
    Listed(Vec<Ident>),
    /// `BY NAME`. If columns are listed too, the query's names must be those.
    ByName(Vec<Ident>),
}

/// The key on which an upsert matches rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Conflict {
    /// No key is named.
    PrimaryKey,
    /// `ON CONFLICT (columns)`.
    Columns(Vec<Ident>),
    /// `ON CONFLICT (columns) WHERE condition`. Once the table is known, the condition is that of
    /// the partial index which this stands for.
    Partial {
        columns: Vec<Ident>,
        condition: ServerExpr,
    },
    /// `ON CONFLICT ON CONSTRAINT name`.
    Constraint(Ident),
}

/// What becomes of a row that is there already.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum OnConflict {
    /// It takes every value that the query supplies.
    Replace,
    /// It stays as it is.
    Nothing,
    /// It is updated as `DO UPDATE` says.
    Update(ConflictUpdate),
}

/// `ON CONFLICT ... DO UPDATE SET assignments [WHERE condition]`, which the server evaluates.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ConflictUpdate {
    /// The table's alias, from `INSERT INTO table AS alias`.
    pub(crate) alias: Option<Ident>,
    /// Each column that is set, with its value.
    pub(crate) assignments: Vec<(Ident, ServerExpr)>,
    pub(crate) condition: Option<ServerExpr>,
    /// One of the values is `DEFAULT`.
    pub(crate) sets_default: bool,
    /// The columns of `excluded` that it reads, or `None` if it uses the whole row.
    pub(crate) excluded: Option<Vec<Ident>>,
    /// Applying a row twice gives another result than applying it once.
    pub(crate) counts_repeats: bool,
    /// It is meant for each run's part of a total, and not for the whole.
    pub(crate) takes_parts: bool,
    /// Its condition tests the new row by itself.
    pub(crate) selects_new_rows: bool,
    /// Its condition may keep the old row although the new one is later.
    pub(crate) may_skip_newer_rows: bool,
    /// The columns that take the value that was to be inserted, as it is.
    pub(crate) copied: Vec<Ident>,
    /// The orders in which a drain may deliver its batches.
    pub(crate) order: DeliveryOrder,
}

impl ConflictUpdate {
    /// The update that gives each of `columns` the value that was to be inserted.
    pub(crate) fn replacing(columns: Vec<Ident>) -> Self {
        let assignment = |column: &Ident| (column.clone(), ServerExpr::excluded(column));
        Self {
            // Without an alias, a table that is named `excluded` would clash with that row.
            alias: Some(Ident::new("target")),
            assignments: columns.iter().map(assignment).collect(),
            condition: None,
            sets_default: false,
            excluded: Some(columns.clone()),
            counts_repeats: false,
            takes_parts: false,
            selects_new_rows: false,
            may_skip_newer_rows: false,
            copied: columns,
            order: DeliveryOrder::LatestWins,
        }
    }
}

/// How an `UPDATE` or a `DELETE` uses its query's rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Join {
    /// It has no query.
    None,
    /// `FROM (query) alias`.
    From {
        /// The name by which the statement's expressions refer to the staging table.
        alias: Ident,
        /// Two rows must meet other conditions to match, besides having equal keys.
        has_other_conditions: bool,
        /// Updating a row twice gives another result than updating it once.
        counts_repeats: bool,
        /// It is meant for each run's part of a total, and not for the whole.
        takes_parts: bool,
        /// A condition tests the query's row by itself.
        selects_new_rows: bool,
    },
    /// `(keys) [NOT] IN (query)`.
    In { keys: Vec<InKey>, is_negated: bool },
    /// `[NOT] EXISTS (SELECT FROM (query) alias WHERE condition)`.
    Exists {
        alias: Ident,
        condition: Conjunction,
        is_negated: bool,
    },
}

impl Join {
    /// The name by which the statement's expressions refer to the query's rows, if they do.
    pub(crate) fn alias(&self) -> Option<&Ident> {
        match self {
            Self::From { alias, .. } | Self::Exists { alias, .. } => Some(alias),
            Self::None | Self::In { .. } => None,
        }
    }

    /// Whether it picks the table's rows that the query lacks.
    pub(crate) fn is_negated(&self) -> bool {
        match self {
            Self::In { is_negated, .. } | Self::Exists { is_negated, .. } => *is_negated,
            Self::None | Self::From { .. } => false,
        }
    }
}

/// One of the values that `IN` looks for among a query's rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct InKey {
    pub(crate) value: ServerExpr,
    /// The table's column, if the value is just that.
    pub(crate) column: Option<Ident>,
}

impl InKey {
    /// The name of the staged column that the key at `index` is compared with.
    pub(crate) fn staged_name(index: usize) -> Ident {
        Ident::new(&format!("key {}", index + 1))
    }
}

/// The part of an `UPDATE` or a `DELETE` that the server evaluates.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Edit {
    /// The table's alias, if the statement gives it one.
    pub(crate) alias: Option<Ident>,
    /// What follows `SET`, or `None` for a delete.
    pub(crate) assignments: Option<SetList>,
    /// What follows `WHERE`, less the test of a [`Join::In`] or a [`Join::Exists`].
    pub(crate) condition: Conjunction,
    pub(crate) join: Join,
    pub(crate) form: EditForm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum EditForm {
    Plain,
    /// It deletes every row, by `TRUNCATE`.
    Truncate,
    /// Its query reads the table's own rows, and calls a model. They are found again by their key
    /// and their version, and it has no join until that key is known.
    InPlace,
}

impl Edit {
    /// `TRUNCATE`.
    pub(crate) fn truncate() -> Self {
        Self {
            alias: None,
            assignments: None,
            condition: Conjunction::default(),
            join: Join::None,
            form: EditForm::Truncate,
        }
    }

    /// Deletes the rows whose path in `column` is one of `values`, or with `has_archives` lies
    /// within one.
    pub(crate) fn delete_among(column: &Ident, values: &[String], has_archives: bool) -> Self {
        Self {
            alias: None,
            assignments: None,
            condition: Conjunction::is_among_paths(
                column,
                values.iter().map(String::as_str),
                has_archives,
            ),
            join: Join::None,
            form: EditForm::Plain,
        }
    }

    /// Where the text in `column` is the first of one of `pairs`, sets it to the second.
    pub(crate) fn translate(
        column: &Ident,
        pairs: &[(String, String)],
        has_archives: bool,
    ) -> Self {
        let old_paths = pairs.iter().map(|(old, _)| old.as_str());
        Self {
            alias: None,
            assignments: Some(SetList::translating(column, pairs, has_archives)),
            condition: Conjunction::is_among_paths(column, old_paths, has_archives),
            join: Join::None,
            form: EditForm::Plain,
        }
    }
}

/// What the statement does with one column of the query.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ColumnUse {
    /// It is compared for equality with this column of the table.
    Key(Ident),
    /// It is the new value of this column of the table.
    Value(Ident),
    /// It is the new value of this column, and is used elsewhere too, where it must not have been
    /// rounded to fit.
    SharedValue(Ident),
    /// It is used in some other expression.
    Other,
}
