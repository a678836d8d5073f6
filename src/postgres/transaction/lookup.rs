//! Looking things up in a database's catalog for a run, which must see the tables and schemas that
//! it has made and not yet committed.

use std::sync::Arc;

use tokio_postgres::types::Type;

use super::run::PostgresRun;
use crate::Result;
use crate::postgres::catalog::{Kind, Table};
use crate::postgres::connect::{Database, database_identity};
use crate::sql::TableName;
use crate::sql::quote::Ident;

impl Database {
    /// The table `name` as `run` sees it, if there is one.
    pub(crate) async fn table(
        &self,
        run: &PostgresRun,
        name: &TableName,
    ) -> Result<Option<Arc<Table>>> {
        run.with_connection(self, |connection| async move {
            Ok(Table::read(&connection, name).await?.map(Arc::new))
        })
        .await
    }

    /// The tables that the role may use, except for partitions, and the server's and pramen's own.
    pub(crate) async fn tables(&self, run: &PostgresRun) -> Result<Vec<(TableName, Kind)>> {
        const QUERY: &str =
            "SELECT json_agg(json_build_array(json_build_object('schema', nspname, \
                 'name', relname), relkind) ORDER BY nspname, relname)::text
            FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
            WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition \
                AND has_schema_privilege(n.oid, 'USAGE')
            AND nspname !~ '^(pg_|information_schema$)' AND relname !~ '^_pramen_' \
                AND (nspname <> 'pramen' OR relname = 'rejects')
            HAVING count(*) > 0";
        run.with_connection(self, |connection| async move {
            Ok(connection.json(QUERY, &[]).await?.unwrap_or_default())
        })
        .await
    }

    /// For a dry run: the table as it would be after `definitions`, which are run and rolled back
    /// at once.
    pub(crate) async fn table_after(
        &self,
        definitions: &[String],
        name: &TableName,
    ) -> Result<Option<Arc<Table>>> {
        self.with_connection(|connection| async move {
            connection
                .run(&format!(
                    "BEGIN; SET LOCAL lock_timeout = '1s'; SET LOCAL statement_timeout = '5s'; {}",
                    definitions.join(";\n")
                ))
                .await?;
            let table = Table::read(&connection, name).await?;
            connection.run("ROLLBACK").await?;
            Ok(table.map(Arc::new))
        })
        .await
    }

    /// Whether `run` sees a schema of this name.
    pub(crate) async fn has_schema(&self, run: &PostgresRun, schema: &Ident) -> Result<bool> {
        let query = "SELECT true FROM pg_catalog.pg_namespace WHERE nspname = $1";
        run.with_connection(self, |connection| async move {
            let found = connection
                .value(query, &[(&schema.as_str(), Type::TEXT)])
                .await?;
            Ok(found.unwrap_or(false))
        })
        .await
    }

    /// The schema that a new table goes in when its name has none.
    pub(crate) async fn current_schema(&self, run: &PostgresRun) -> Result<Option<Ident>> {
        run.with_connection(self, |connection| async move {
            let name: Option<String> = connection
                .value("SELECT current_schema()::text", &[])
                .await?;
            Ok(name.as_deref().map(Ident::new))
        })
        .await
    }

    /// The database's own name on its server.
    pub(crate) async fn own_name(&self, run: &PostgresRun) -> Result<String> {
        run.with_connection(self, |connection| async move {
            let name = connection.value("SELECT current_database()::text", &[]);
            Ok(name.await?.unwrap_or_default())
        })
        .await
    }

    /// A name for the database that outlives restarts and changes of address.
    pub(crate) async fn identity(&self, run: &PostgresRun) -> Result<String> {
        run.with_connection(self, |connection| async move {
            database_identity(&connection).await
        })
        .await
    }
}
