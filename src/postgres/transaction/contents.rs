//! Questions about the rows of users' tables, as a run sees them.

use std::collections::HashSet;

use serde_json::Value;

use super::run::PostgresRun;
use crate::Result;
use crate::postgres::catalog::{Kind, Table};
use crate::postgres::connect::{Connection, Database};
use crate::sql::quote::list;

/// Whether a query of `table` gives all its rows.
fn shows_all_rows(table: &Table) -> bool {
    table.is_readable && !table.has_row_security
}

impl Database {
    /// Whether `table` is known to have no rows.
    pub(crate) async fn is_empty(&self, run: &PostgresRun, table: &Table) -> Result<bool> {
        let query = match table.kind {
            _ if shows_all_rows(table) => format!("SELECT NOT EXISTS (SELECT FROM {})", table.name),
            Kind::Table if !table.has_children => {
                format!("SELECT pg_relation_size({}::oid) = 0", table.oid)
            }
            _ => return Ok(false),
        };
        run.with_connection(self, |connection| async move {
            Ok(connection.value(&query, &[]).await?.unwrap_or(false))
        })
        .await
    }

    /// Whether the table with the OID `old` is still there and has rows, and `table` has each of
    /// them at least as often.
    pub(crate) async fn has_rows_of(
        &self,
        run: &PostgresRun,
        table: &Table,
        old: u32,
    ) -> Result<bool> {
        run.with_connection(self, |connection| async move {
            let Some(old) = Table::with_oid(&connection, old).await? else {
                return Ok(false);
            };
            let names = || old.columns.iter().map(|column| &column.name);
            let has_columns = names().all(|name| table.column(name).is_ok());
            if !has_columns || !shows_all_rows(&old) || !shows_all_rows(table) {
                return Ok(false);
            }
            // Not every type has an equality, and a column's type may have been widened.
            let row = format!("ROW({})::text", list(names()));
            let query = format!(
                "SELECT EXISTS (SELECT FROM {0}) AND NOT EXISTS \
                 (SELECT {row} FROM {0} EXCEPT ALL SELECT {row} FROM {1})",
                old.name, table.name
            );
            let answer = connection.check(connection.try_long_query(&query).await)?;
            Ok(answer.as_deref() == Some("t"))
        })
        .await
    }

    /// Whether `from`, which is an item of a `FROM`, takes rows from where `table` keeps its own.
    /// Either may be a view, or have partitions.
    pub(in crate::postgres) async fn shares_rows(
        &self,
        run: &PostgresRun,
        from: &str,
        table: &Table,
    ) -> Result<bool> {
        run.with_connection(self, |connection| async move {
            let mut own = HashSet::new();
            if table.is_readable {
                own = scanned_tables(&connection, &table.name.to_string()).await?;
            }
            if let Some(schema) = &table.name.schema {
                own.insert([schema, &table.name.name].map(|name| name.as_str().to_owned()));
            }
            Ok(!scanned_tables(&connection, from).await?.is_disjoint(&own))
        })
        .await
    }
}

/// The schema and the name of each table that the server would scan for the rows of `from`.
async fn scanned_tables(connection: &Connection, from: &str) -> Result<HashSet<[String; 2]>> {
    let explain = format!("EXPLAIN (VERBOSE, FORMAT JSON) SELECT * FROM {from}");
    let text = connection.check(connection.try_long_query(&explain).await)?;
    let plan: Value = connection.parse_json(text)?.unwrap_or_default();
    let mut tables = HashSet::new();
    let mut nodes = vec![&plan[0]["Plan"]];
    while let Some(node) = nodes.pop() {
        if let (Some(schema), Some(name)) =
            (node["Schema"].as_str(), node["Relation Name"].as_str())
        {
            tables.insert([schema, name].map(str::to_owned));
        }
        nodes.extend(node["Plans"].as_array().into_iter().flatten());
    }
    Ok(tables)
}
