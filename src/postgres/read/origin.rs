//! What a scan reads: a table, or a query of the user's.

use std::sync::Arc;

use crate::Result;
use crate::postgres::catalog::{Access, Column, Table};
use crate::postgres::connect::Connection;

#[derive(Debug, Clone)]
pub(super) enum Origin {
    Table(Arc<Table>),
    Query {
        /// The query as an item of a `FROM`.
        from: String,
        columns: Arc<[Column]>,
    },
}

impl Origin {
    pub(super) fn table(&self) -> Option<&Arc<Table>> {
        match self {
            Self::Table(table) => Some(table),
            Self::Query { .. } => None,
        }
    }

    pub(super) fn columns(&self) -> &[Column] {
        match self {
            Self::Table(table) => &table.columns,
            Self::Query { columns, .. } => columns,
        }
    }

    /// It as an item of a `FROM`.
    pub(super) fn sql(&self) -> String {
        match self {
            Self::Table(table) => table.name.to_string(),
            Self::Query { from, .. } => from.clone(),
        }
    }

    /// It as messages name it, in the attached `database`.
    pub(super) fn shown(&self, database: &str) -> String {
        match self {
            Self::Table(table) => table.name.plain(database),
            Self::Query { .. } => format!("a query on `{database}`"),
        }
    }

    /// Keeps a table from being altered. A query takes its own locks.
    pub(super) async fn lock(&self, connection: &Connection) -> Result<()> {
        match self {
            Self::Table(table) => table.lock(connection, Access::Read).await,
            Self::Query { .. } => Ok(()),
        }
    }
}
