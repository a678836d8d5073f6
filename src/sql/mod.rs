//! SQL's syntax: from a job's text to its [`Statement`]s.
//!
//! Nothing here talks to a database or knows its catalog. What types, casts, operators and
//! functions mean belongs to the `dialect` module.
//!
//! | Module | Owns |
//! |---|---|
//! | [`statement`] | the types that the rest of pramen works with |
//! | [`parse`] | reading statements, and refusing the clauses that pramen does not support |
//! | [`rewrite`] | changes to a query's tree before DataFusion plans it |
//! | [`server`] | checking the expressions that PostgreSQL evaluates |
//! | [`limits`] | how large a statement may be |
//!
//! A new statement needs a variant of [`Statement`], its forms in [`STATEMENTS`], and a function
//! that builds it. That function is called from `parse/extension.rs` if the grammar is pramen's
//! own, or from `parse/standard.rs` if DataFusion's parser already reads it.

mod expr;
mod file_call;
pub(crate) mod grammar;
pub(crate) mod limits;
mod locate;
mod macros;
mod names;
mod parse;
pub(crate) mod quote;
mod rewrite;
pub(crate) mod secrets;
mod server;
mod server_query;
mod statement;
mod stored_text;
mod summary;
mod tokens;

pub(crate) use self::file_call::FileCall;
pub(crate) use self::locate::in_statement;
#[cfg(feature = "cli")]
pub(crate) use self::locate::stage_of;
pub(crate) use self::macros::{Macro, Macros};
pub(crate) use self::names::{AttachedTable, TableName, attached, normalize, parts};
pub(crate) use self::parse::{
    Names, add_key, parse_job, select_meeting, select_one, whole_row_of_source,
};
pub(crate) use self::server::ServerExpr;
pub(crate) use self::server_query::ServerQuery;
pub(crate) use self::statement::{
    Binding, ColumnUse, Conflict, ConflictUpdate, Destination, Edit, EditForm, IfExists, InKey,
    Join, Listing, Match, Merge, MergeAction, OnConflict, OnServer, Parsed, References, ServerKind,
    Statement, Verb, When, Write,
};
pub(crate) use self::stored_text::stored_text;
#[cfg(feature = "cli")]
pub(crate) use self::summary::{STATEMENTS, statement_forms};
