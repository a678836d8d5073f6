//! A statement together with what its tokens tell.

use std::collections::HashSet;

use super::Statement;

/// A statement, with what is known of it from its text alone.
#[derive(Debug, Clone)]
pub(crate) struct Parsed {
    pub(crate) statement: Statement,
    pub(crate) references: References,
    /// Its text, for people to read: without comments, and with each parameter as `$name`.
    pub(crate) written: String,
}

impl Parsed {
    /// Whether the two have the same tree, with their parameters filled in.
    ///
    /// Positions, comments and the case of keywords do not count; nor does spacing, except in SQL
    /// that goes to the server as written. The spelling of a name within a query does count.
    pub(crate) fn is_same_statement(&self, other: &Self) -> bool {
        self.statement == other.statement
    }
}

/// The columns that a statement may refer to. It errs on the side of too many.
#[derive(Debug, Clone, Default)]
pub(crate) struct References {
    /// Every word and quoted name, as SQL reads it.
    pub(crate) words: HashSet<String>,
    /// It may read columns that it does not name, as `SELECT *` and `FROM t` do.
    pub(crate) has_wildcard: bool,
}
