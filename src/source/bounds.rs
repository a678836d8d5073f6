//! What a file's statistics say of the values in one of its columns.

use datafusion::common::ScalarValue;

/// Limits on the values of a column, in a file or in a part of one.
#[derive(Debug, Clone)]
pub(super) struct Bounds {
    /// No value is less than the first or greater than the second. `None` if all are NULL.
    pub(super) range: Option<(ScalarValue, ScalarValue)>,
    pub(super) may_have_nulls: bool,
}

impl Bounds {
    /// Whether a value, or NULL, may be within both.
    pub(super) fn may_overlap(&self, other: &Self) -> bool {
        let are_apart = match (&self.range, &other.range) {
            (Some(one), Some(other)) => one.1 < other.0 || other.1 < one.0,
            _ => true,
        };
        !are_apart || (self.may_have_nulls && other.may_have_nulls)
    }

    /// The narrowest bounds that hold both.
    pub(super) fn union(self, other: Self) -> Self {
        let range = match (self.range, other.range) {
            (Some(one), Some(other)) => Some((
                if other.0 < one.0 { other.0 } else { one.0 },
                if other.1 > one.1 { other.1 } else { one.1 },
            )),
            (one, other) => one.or(other),
        };
        Self {
            range,
            may_have_nulls: self.may_have_nulls || other.may_have_nulls,
        }
    }
}
