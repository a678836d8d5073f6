//! How a table in memory was filled from checkpointed sources.

use std::sync::{Arc, OnceLock};

use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast;

use crate::Error;
use crate::source::FileTable;
use crate::sql::AttachedTable;

/// The query that gives the rows of a table in memory. A write that reads the table runs it anew,
/// over the files that the write's own target needs.
#[derive(Debug)]
pub(crate) struct Derivation {
    pub(crate) plan: LogicalPlan,
    /// Its checkpointed sources, under names that no other query has.
    pub(crate) sources: Vec<(TableReference, Arc<FileTable>)>,
    /// The statements and the views that it is made from.
    pub(crate) statements: Vec<ast::Statement>,
    /// The tables of databases that it reads.
    pub(crate) attached: Vec<AttachedTable>,
    pub(crate) has_union: bool,
    pub(crate) reads_only_checkpoints: bool,
    /// Why running it anew would give other rows than the table has.
    pub(crate) obstacle: OnceLock<Error>,
}
