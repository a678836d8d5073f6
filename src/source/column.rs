//! A column of a source: its field, and where its type comes from.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use serde::{Deserialize, Serialize};

/// Where a column's type comes from, which decides how strictly values are converted to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Origin {
    /// From the files. A value that would have to change to fit it is an error.
    Inferred,
    /// From the declaration or the target. Decimals are rounded to it.
    Given,
}

/// A column of a table over files.
#[derive(Debug, Clone)]
pub(super) struct Column {
    pub(super) field: FieldRef,
    pub(super) origin: Origin,
}

impl Column {
    pub(super) fn name(&self) -> &str {
        self.field.name()
    }

    /// The column for `field`, which is the element or a member of this one's type.
    pub(super) fn child(&self, field: &FieldRef) -> Self {
        Self {
            field: Arc::clone(field),
            origin: self.origin,
        }
    }
}
