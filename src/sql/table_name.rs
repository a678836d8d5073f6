//! The name of a table in a database.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::quote::Ident;

/// A table's name within its database; without a schema, the search path decides.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct TableName {
    pub(crate) schema: Option<Ident>,
    pub(crate) name: Ident,
}

impl TableName {
    /// For messages.
    pub(crate) fn plain(&self, database: &str) -> String {
        let parts = [
            Some(database),
            self.schema.as_ref().map(Ident::as_str),
            Some(self.name.as_str()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(".")
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema
            .iter()
            .try_for_each(|schema| write!(f, "{schema}."))?;
        self.name.fmt(f)
    }
}
