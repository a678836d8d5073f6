//! `TRUNCATE`, which the rest of pramen takes for a `DELETE` of every row.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{CascadeOption, TruncateIdentityOption};

use super::known_names::Names;
use crate::sql::statement::{Edit, OnServer, Statement};
use crate::{Error, Result};

pub(super) fn build(truncate: &ast::Truncate, names: &Names) -> Result<Statement> {
    let is_plain = truncate.partitions.is_none()
        && truncate.on_cluster.is_none()
        && !truncate.if_exists
        && truncate.identity != Some(TruncateIdentityOption::Restart)
        && truncate.cascade != Some(CascadeOption::Cascade);
    match &truncate.table_names[..] {
        [only] if is_plain && !only.only => {
            let table = names.table(&only.name)?;
            let statement = OnServer::rows(table.database, table.name, Edit::truncate());
            Ok(Statement::Server(statement))
        }
        _ => Err(Error::invalid(
            "TRUNCATE takes one table, and no CASCADE, ONLY or RESTART IDENTITY",
        )
        .with_help(
            "run other forms with CALL postgres_execute('pg', $$...$$), which cannot be \
                     rolled back",
        )),
    }
}
