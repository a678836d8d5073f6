//! `OR REPLACE` and `IF NOT EXISTS`.

/// What to do if the thing to be created is there already.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfExists {
    Fail,
    Replace,
    Skip,
}

impl IfExists {
    /// The choice that a `CREATE` makes by these two clauses. If it has both, `OR REPLACE` wins.
    pub(crate) fn new(or_replace: bool, if_not_exists: bool) -> Self {
        match (or_replace, if_not_exists) {
            (true, _) => Self::Replace,
            (_, true) => Self::Skip,
            _ => Self::Fail,
        }
    }
}
