//! Which partial index an `ON CONFLICT (columns) WHERE condition` stands for.
//!
//! It is one whose own condition follows from the statement's, and only the server can tell that.

use std::sync::Arc;

use serde::Deserialize;
use tokio_postgres::types::Type;

use crate::postgres::catalog::Table;
use crate::postgres::connect::{Connection, Database};
use crate::postgres::transaction::PostgresRun;
use crate::sql::ServerExpr;
use crate::sql::quote::{Ident, list};
use crate::value::name::listed;
use crate::{Error, Result};

/// What matters here of `EXPLAIN (FORMAT JSON)`.
#[derive(Deserialize)]
struct Explained {
    #[serde(rename = "Plan")]
    plan: InsertPlan,
}

#[derive(Deserialize)]
struct InsertPlan {
    #[serde(rename = "Conflict Arbiter Indexes", default)]
    arbiters: Vec<String>,
}

/// The distinct conditions of those indexes of the table `$1` that are named in `$2`.
const CONDITIONS: &str = "SELECT DISTINCT pg_get_expr(indpred, indrelid) FROM pg_catalog.pg_index \
    JOIN pg_catalog.pg_class c ON c.oid = indexrelid \
    WHERE indrelid = $1 AND relname = ANY ($2) AND indpred IS NOT NULL";

impl Table {
    /// The condition of its partial unique index on `columns` that holds wherever `condition` does.
    pub(crate) async fn condition_of_arbiter(
        &self,
        run: &PostgresRun,
        database: &Database,
        columns: &[Ident],
        condition: &ServerExpr,
    ) -> Result<ServerExpr> {
        let explain = format!(
            "EXPLAIN (FORMAT JSON) INSERT INTO {} ({keys}) OVERRIDING SYSTEM VALUE \
             SELECT {keys} FROM {0} ON CONFLICT ({keys}) WHERE {condition} DO NOTHING",
            self.name,
            keys = list(columns)
        );
        let find = |connection: Arc<Connection>| async move {
            let text = connection.check(connection.try_long_query(&explain).await)?;
            let plans: Vec<Explained> = connection.parse_json(text)?.unwrap_or_default();
            let names: Vec<String> = plans
                .into_iter()
                .flat_map(|own| own.plan.arbiters)
                .collect();
            let parameters = [(&self.oid as _, Type::OID), (&names as _, Type::TEXT_ARRAY)];
            let conditions = connection.column::<String>(CONDITIONS, &parameters).await?;
            Ok((names, conditions))
        };
        let (names, conditions) = run.read_in_utc(database, find).await?;
        match &conditions[..] {
            [only] => ServerExpr::from_catalog(only),
            _ => Err(Error::invalid(format!(
                "this ON CONFLICT stands for several indexes: {}",
                listed(names)
            ))
            .with_help("give it the condition of one of them")),
        }
    }
}
