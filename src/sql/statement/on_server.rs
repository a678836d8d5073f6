//! Statements that an attached database runs by itself, with no rows from pramen.

use std::fmt;

use datafusion::sql::sqlparser::tokenizer::Token;

use super::clauses::{Edit, EditForm};
use crate::sql::names::TableName;
use crate::sql::quote::Ident;
use crate::sql::tokens;

/// A statement for the server alone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct OnServer {
    /// The name by which the database is attached.
    pub(crate) database: String,
    /// What is sent to the server. It is empty for [`ServerKind::Rows`].
    pub(crate) sql: ServerSql,
    pub(crate) kind: ServerKind,
}

/// What a statement for the server does, as far as pramen needs to know.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ServerKind {
    /// `CREATE SCHEMA IF NOT EXISTS`, which needs no transaction if the schema exists.
    EnsureSchema(Ident),
    /// `CREATE TABLE IF NOT EXISTS`, which needs no transaction if the table exists.
    EnsureTable(TableName),
    /// Any other `CREATE TABLE` without a query.
    CreateTable(TableName),
    /// `CREATE INDEX` on this table.
    CreateIndex(TableName),
    /// `DROP TABLE`.
    DropTables(Vec<TableName>),
    /// Any other DDL.
    Definition(DdlVerb, DdlObject),
    /// An `UPDATE` or a `DELETE` that reads no query of ours.
    Rows(TableName, Edit),
    /// `CALL postgres_execute`, whose SQL pramen does not read.
    Execute,
}

impl OnServer {
    /// The `UPDATE` or the `DELETE` that `edit` describes, on `table` of `database`.
    pub(crate) fn rows(database: String, table: TableName, edit: Edit) -> Self {
        Self {
            database,
            sql: ServerSql::default(),
            kind: ServerKind::Rows(table, edit),
        }
    }

    /// The keywords that say what it does, in upper case, such as `ALTER TABLE`.
    ///
    /// For DDL they are the verb and the kind of object, without `UNIQUE` or `UNLOGGED`. Otherwise
    /// it is `UPDATE`, `DELETE FROM`, `TRUNCATE` or `CALL`.
    pub(crate) fn action(&self) -> String {
        let action = match &self.kind {
            ServerKind::Definition(verb, object) => return format!("{verb} {object}"),
            ServerKind::EnsureSchema(_) => "CREATE SCHEMA",
            ServerKind::EnsureTable(_) | ServerKind::CreateTable(_) => "CREATE TABLE",
            ServerKind::CreateIndex(_) => "CREATE INDEX",
            ServerKind::DropTables(_) => "DROP TABLE",
            ServerKind::Rows(_, edit) if edit.assignments.is_some() => "UPDATE",
            ServerKind::Rows(_, edit) if edit.form == EditForm::Truncate => "TRUNCATE",
            ServerKind::Rows(..) => "DELETE FROM",
            ServerKind::Execute => "CALL",
        };
        action.to_owned()
    }
}

/// The SQL of a statement for the server, which its `Display` writes. The default is empty.
///
/// Its grammar is the server's, so it has no tree.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ServerSql(SqlForm);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
enum SqlForm {
    #[default]
    Empty,
    Tokens(Vec<Token>),
    Verbatim(String),
}

impl ServerSql {
    /// DDL whose names have been checked. Its strings and quoted names are quoted afresh.
    pub(in crate::sql) fn from_tokens(tokens: impl IntoIterator<Item = Token>) -> Self {
        Self(SqlForm::Tokens(tokens.into_iter().collect()))
    }

    /// The argument of `postgres_execute`, which is sent as it stands.
    pub(in crate::sql) fn verbatim(sql: String) -> Self {
        Self(SqlForm::Verbatim(sql))
    }
}

impl fmt::Display for ServerSql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            SqlForm::Empty => {}
            SqlForm::Tokens(all) => {
                for token in all {
                    f.write_str(&tokens::to_sql(token))?;
                }
            }
            SqlForm::Verbatim(sql) => f.write_str(sql)?,
        }
        Ok(())
    }
}

/// The first keyword of a statement of DDL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DdlVerb {
    Create,
    Alter,
    Drop,
}

impl fmt::Display for DdlVerb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Create => "CREATE",
            Self::Alter => "ALTER",
            Self::Drop => "DROP",
        })
    }
}

/// The kind of thing that a statement of DDL creates, alters or drops.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DdlObject {
    Table,
    Schema,
    Index,
}

impl fmt::Display for DdlObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Table => "TABLE",
            Self::Schema => "SCHEMA",
            Self::Index => "INDEX",
        })
    }
}
