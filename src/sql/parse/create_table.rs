//! `CREATE TABLE pg.t AS query`. A plain `CREATE TABLE pg.t (...)` is DDL, and never gets here.

use datafusion::sql::sqlparser::ast;

use super::known_names::Names;
use super::{unsupported, write};
use crate::sql::statement::{Destination, IfExists, Statement, Verb};
use crate::{Error, Result};

/// The write that loads a new table.
pub(super) fn build(create: ast::CreateTable, names: &Names) -> Result<Statement> {
    let table = names.table(&create.name)?;
    if create.temporary {
        return Err(unsupported("TEMPORARY"));
    }
    let Some(query) = create.query else {
        return Err(Error::invalid("CREATE OR REPLACE TABLE needs a query")
            .with_help("use DROP TABLE IF EXISTS, then CREATE TABLE"));
    };
    if !create.columns.is_empty() || !create.constraints.is_empty() || create.partition_by.is_some()
    {
        return Err(
            Error::invalid("CREATE TABLE takes either columns or a query")
                .with_help("create the table, then INSERT into it"),
        );
    }
    let if_exists = IfExists::new(create.or_replace, create.if_not_exists);
    write(query, Destination::Table(table), Verb::Create(if_exists))
}
