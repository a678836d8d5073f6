//! Names as SQL reads them, and the names of tables in attached databases.

use std::fmt;

use datafusion::sql::sqlparser::ast;
use serde::{Deserialize, Serialize};

use super::quote::Ident;

/// A table's name within its database.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct TableName {
    /// `None` leaves the schema to the server's search path.
    pub(crate) schema: Option<Ident>,
    pub(crate) name: Ident,
}

impl TableName {
    /// The name without quotes, as in `pg.sales.orders`. It is for people to read, never for SQL.
    pub(crate) fn plain(&self, database: &str) -> String {
        let name = self.name.as_str();
        match &self.schema {
            Some(schema) => format!("{database}.{}.{name}", schema.as_str()),
            None => format!("{database}.{name}"),
        }
    }
}

/// Writes the name quoted, as SQL for the server.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{schema}.")?;
        }
        self.name.fmt(f)
    }
}

/// A table in an attached database.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct AttachedTable {
    /// The name that `ATTACH` or the configuration gave the database.
    pub(crate) database: String,
    pub(crate) name: TableName,
}

/// A name as SQL reads it: in lower case, unless it is quoted.
pub(crate) fn normalize(ident: &ast::Ident) -> String {
    if ident.quote_style.is_some() {
        ident.value.clone()
    } else {
        ident.value.to_ascii_lowercase()
    }
}

/// A name that the user wrote, as the server would store it.
pub(super) fn server_ident(ident: &ast::Ident) -> Ident {
    Ident::new(&normalize(ident))
}

/// The parts of a dotted name, each as SQL reads it.
pub(crate) fn parts(name: &ast::ObjectName) -> Vec<String> {
    name.0
        .iter()
        .filter_map(ast::ObjectNamePart::as_ident)
        .map(normalize)
        .collect()
}

/// The table that `parts` name, if they are `database.table` or `database.schema.table` and
/// `is_database` accepts the first.
pub(crate) fn attached(
    parts: &[String],
    is_database: impl Fn(&str) -> bool,
) -> Option<AttachedTable> {
    let (database, schema, name) = match parts {
        [database, name] => (database, None, name),
        [database, schema, name] => (database, Some(Ident::new(schema)), name),
        _ => return None,
    };
    is_database(database).then(|| AttachedTable {
        database: database.clone(),
        name: TableName {
            schema,
            name: Ident::new(name),
        },
    })
}
