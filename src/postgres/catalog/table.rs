//! What the server knows about a table, in one round trip.

use std::fmt;

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use crate::postgres::types::PgType;
use crate::sql::TableName;
use crate::sql::quote::Ident;
use crate::{Error, Result};

/// The column that says which run wrote a row.
pub(crate) const STAMP: &str = "_pramen_run_id";

/// The table that a statement writes. It has an alias only if the user gave one: an alias hides the
/// table's own name, so that `schema.table.column` would no longer mean it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TargetName {
    pub(crate) table: TableName,
    pub(crate) alias: Option<Ident>,
}

impl TargetName {
    /// What stands before the names of its columns.
    pub(crate) fn qualifier(&self) -> &Ident {
        self.alias.as_ref().unwrap_or(&self.table.name)
    }
}

impl fmt::Display for TargetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table.fmt(f)?;
        self.alias
            .iter()
            .try_for_each(|alias| write!(f, " AS {alias}"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    #[serde(rename = "r")]
    Table,
    #[serde(rename = "p")]
    Partitioned,
    #[serde(rename = "v")]
    View,
    #[serde(rename = "m")]
    MaterializedView,
    #[serde(rename = "f")]
    Foreign,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) name: Ident,
    #[serde(default = "unresolved")]
    pub(crate) pg_type: PgType,
    pub(crate) oid: u32,
    pub(crate) modifier: i32,
    /// Of an array, as it was declared.
    dimensions: i32,
    /// Its type in SQL, such as `character varying(8)`.
    pub(crate) sql_type: String,
    /// The same without a modifier, to which a cast never cuts a value short.
    pub(crate) unbounded_sql_type: String,
    /// A `COLLATE` clause, or nothing.
    pub(crate) collation: String,
    pub(crate) not_null: bool,
    pub(crate) is_generated: bool,
    /// `GENERATED ALWAYS AS IDENTITY`, which no update may set.
    pub(crate) is_always_identity: bool,
    /// The SQL for its value in a row that is given none.
    pub(crate) default: Option<String>,
    /// The sequence behind its default, if we may read both.
    pub(crate) sequence: Option<String>,
}

impl Column {
    /// Whether its type is one of these built-in ones. A domain over one of them does not count.
    pub(crate) fn has_type(&self, types: &[Type]) -> bool {
        types.iter().any(|built_in| built_in.oid() == self.oid)
    }

    /// Whether it has the database's collation or none, under which only equal bytes are equal.
    pub(crate) fn has_default_collation(&self) -> bool {
        self.collation.is_empty()
    }
    /// The type that it is read as. An array that is no list comes as its text.
    pub(crate) fn read_type(&self) -> PgType {
        match &self.pg_type {
            PgType::Array(_, element)
                if self.dimensions > 1 || matches!(**element, PgType::Array(..)) =>
            {
                PgType::Other
            }
            other => other.clone(),
        }
    }
}

fn unresolved() -> PgType {
    PgType::Other
}

/// A unique index over plain columns and all rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) name: Ident,
    pub(crate) columns: Vec<Ident>,
    pub(crate) is_primary: bool,
    /// It is not deferrable.
    pub(crate) is_immediate: bool,
}

impl Key {
    /// Whether it has just these columns, in any order.
    pub(crate) fn is_on(&self, columns: &[Ident]) -> bool {
        self.columns.iter().all(|column| columns.contains(column))
            && columns.iter().all(|column| self.columns.contains(column))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table {
    pub(crate) oid: u32,
    /// The topmost table of which it is a partition, or else itself.
    pub(crate) root: u32,
    /// With its schema.
    pub(crate) name: TableName,
    pub(crate) kind: Kind,
    pub(crate) columns: Vec<Column>,
    pub(crate) keys: Vec<Key>,
    /// Pages, with those of its partitions.
    pub(crate) pages: u64,
    pub(crate) has_children: bool,
    pub(crate) has_row_security: bool,
    pub(crate) has_rules: bool,
    /// Its own or its partitions', other than those behind constraints.
    pub(crate) has_triggers: bool,
    /// Some of those run before each row is inserted, and so may change it or send it elsewhere.
    pub(crate) has_insert_triggers: bool,
    /// The role may read the whole table, and not only some of its columns.
    pub(crate) is_readable: bool,
    /// The tables whose foreign keys point at it.
    pub(crate) referenced_by: Vec<String>,
    pub(crate) references_itself: bool,
    /// It has the column for runs' ids, which is not among `columns`.
    #[serde(default)]
    pub(crate) is_stamped: bool,
}

impl Table {
    /// Every column's name and type, with the one for runs' ids.
    pub(crate) fn stored_columns(&self) -> Vec<(Ident, String)> {
        let own = self
            .columns
            .iter()
            .map(|column| (column.name.clone(), column.sql_type.clone()));
        own.chain(
            self.is_stamped
                .then(|| (Ident::new(STAMP), "uuid".to_owned())),
        )
        .collect()
    }

    pub(crate) fn column(&self, name: &Ident) -> Result<&Column> {
        self.columns
            .iter()
            .find(|column| column.name == *name)
            .ok_or_else(|| self.no_column(name.as_str()))
    }

    pub(crate) fn no_column(&self, name: &str) -> Error {
        let names =
            crate::value::name::listed(self.columns.iter().map(|column| column.name.as_str()));
        Error::invalid(format!(
            "table `{}` has no column {}",
            self.name.name.as_str(),
            pramen_core::error::shown(name)
        ))
        .with_help(format!("its columns are {names}"))
        .about(name, self.columns.iter().map(|column| column.name.as_str()))
    }

    pub(crate) fn is_in_primary_key(&self, column: &Column) -> bool {
        self.keys
            .iter()
            .any(|key| key.is_primary && key.columns.contains(&column.name))
    }

    /// Its size on disk, if the server has the usual size of page.
    pub(crate) fn bytes(&self) -> u64 {
        const PAGE_BYTES: u64 = 8192;
        self.pages * PAGE_BYTES
    }

    /// Whether `COPY` into it does what `INSERT` would.
    pub(crate) fn takes_copy(&self) -> bool {
        self.kind != Kind::View && !self.has_row_security && !self.has_rules
    }
}
