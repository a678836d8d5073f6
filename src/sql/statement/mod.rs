//! What a job's statements are, once they are parsed.
//!
//! These types are plain data. They hold what a statement's text says, with its parameters filled
//! in, and nothing that depends on a file or on a database.

mod clauses;
mod if_exists;
mod merge;
mod on_server;
mod parsed;
mod write;

use std::sync::Arc;

use datafusion::sql::parser::{CreateExternalTable, Statement as DfStatement};
use datafusion::sql::sqlparser::ast::Query;

pub(crate) use self::clauses::{
    Binding, ColumnUse, Conflict, ConflictUpdate, Edit, EditForm, InKey, Join, OnConflict,
};
pub(crate) use self::if_exists::IfExists;
pub(crate) use self::merge::{Match, Merge, MergeAction, NewValue, When};
pub(crate) use self::on_server::{DdlObject, DdlVerb, OnServer, ServerKind, ServerSql};
pub(crate) use self::parsed::{Parsed, References};
pub(crate) use self::write::{Destination, Verb, Write};
use super::macros::Macro;

/// One statement of a job. Wherever there are `options`, they are pairs of a key and a value, in
/// the order in which they were written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Statement {
    /// `ATTACH 'address' AS name`.
    Attach {
        name: String,
        address: String,
    },
    /// `CREATE MODEL name OPTIONS (...)`.
    CreateModel {
        name: String,
        options: Vec<(String, String)>,
        if_exists: IfExists,
    },
    /// `CREATE EXTERNAL TABLE name ...`.
    CreateSource {
        name: String,
        /// Its own list of options is empty: they are in `options`.
        definition: Box<CreateExternalTable>,
        options: Vec<(String, String)>,
        if_exists: IfExists,
    },
    /// `CREATE VIEW name [(columns)] AS query`.
    CreateView {
        name: String,
        query: Box<Query>,
        columns: Vec<String>,
        if_exists: IfExists,
    },
    /// `CREATE MACRO name(parameters) AS expression`.
    CreateMacro {
        name: String,
        definition: Arc<Macro>,
        if_exists: IfExists,
    },
    /// `CREATE SPOOL name [OPTIONS (...)]`.
    CreateSpool {
        name: String,
        options: Vec<(String, String)>,
    },
    /// `DROP SPOOL name [CASCADE]`.
    DropSpool {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    /// `DRAIN spool AS write`. The write goes to a table, which it neither creates nor overwrites.
    Drain {
        spool: String,
        write: Box<Write>,
    },
    /// `CREATE STANDING QUERY name OPTIONS (...) AS query`.
    CreateStanding {
        name: String,
        options: Vec<(String, String)>,
        query: Box<Query>,
        if_exists: IfExists,
    },
    /// `DROP STANDING QUERY name`.
    DropStanding {
        name: String,
        if_exists: bool,
    },
    /// `DROP TABLE` or `DROP VIEW`, of sources, views and tables in memory.
    Drop {
        names: Vec<String>,
        if_exists: bool,
    },
    /// A query whose rows go to a database, to files or to a spool.
    Write(Box<Write>),
    /// `EXPLAIN` of a write.
    Explain {
        write: Box<Write>,
        analyze: bool,
    },
    /// A statement that an attached database runs by itself.
    Server(OnServer),
    /// `ASSERT condition [AS 'message']`. The query gives the condition's value, in one row.
    Assert {
        query: Box<Query>,
        /// Empty if none was given.
        message: String,
    },
    /// `RESET CHECKPOINT source FOR target [WHERE condition]`.
    ResetCheckpoint {
        source: String,
        target: Destination,
        /// `SELECT * FROM source WHERE condition`, if there is a condition.
        chosen: Option<Box<Query>>,
    },
    /// `SHOW ...`.
    Show(Listing),
    /// `DESCRIBE table` or `SHOW COLUMNS FROM table`, as `SELECT * FROM table`.
    Describe(Box<Query>),
    Begin,
    Commit,
    Rollback,
    /// A statement that DataFusion plans: a query or its `EXPLAIN`, `SET`, `RESET`, or the `CREATE
    /// TABLE` or `INSERT` of a table in memory.
    DataFusion(DfStatement),
}

/// What `SHOW` lists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Listing {
    Tables,
    Functions,
    Models,
    /// The settings whose names start with this prefix.
    Settings(String),
}
