//! `CREATE TABLE AS`. A large table is filled by several connections under a private name, and gets
//! its own only in the run's transaction.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;

use super::binding::{distinct_names, field_names};
use super::copy::CopyIn;
use super::writer::{Finalizer, Writer, finalizer};
use super::{PostgresTarget, Verb};
use crate::postgres::connect::{Connection, READ_COMMITTED};
use crate::postgres::types::{Encoding, PgType};
use crate::sql::TableName;
use crate::sql::quote::list;
use crate::{Result, TargetCounts};

/// A planned `CREATE TABLE AS`.
#[derive(Debug)]
pub(super) struct Create {
    /// A table of this name is dropped first.
    replaces: bool,
    /// How many connections it is to use.
    connections: usize,
}

/// The statement that creates the table `name`, with a column for each of `encodings`.
pub(super) fn definition(name: &TableName, encodings: &[Encoding]) -> String {
    format!(
        "CREATE TABLE {name} ({})",
        list(
            encodings
                .iter()
                .map(|encoding| format!("{} {}", encoding.name, encoding.sql_type))
        )
    )
}

/// The statement that gives the table `private` its `name`, in the same schema.
fn rename(private: &TableName, name: &TableName) -> String {
    format!("ALTER TABLE {private} RENAME TO {}", name.name)
}

impl PostgresTarget {
    /// Plans a new table `name` that has the columns of `rows`. `exact` says which of them keep a
    /// type that a file's column would not.
    pub(crate) fn create(
        database: &str,
        name: TableName,
        rows: &Schema,
        exact: &[bool],
        replaces: bool,
        connections: usize,
    ) -> Result<Self> {
        let names = distinct_names(&field_names(rows))?;
        let columns = rows.fields().iter().zip(&names).zip(exact);
        let encodings = columns.map(|((field, name), is_exact)| {
            let (pg_type, sql_type) = match is_exact {
                true => PgType::for_exact_field(field),
                false => PgType::for_field(field),
            };
            Encoding::try_new(field, name, &pg_type, &sql_type)
        });
        Ok(Self::new(
            database,
            name,
            encodings.collect::<Result<_>>()?,
            Verb::Create(Create {
                replaces,
                connections,
            }),
        ))
    }

    /// The DDL that the write runs, if any.
    pub(crate) fn definition(&self) -> Option<String> {
        let Verb::Create(create) = &self.verb else {
            return None;
        };
        let drop_old = if create.replaces {
            format!("DROP TABLE IF EXISTS {}; ", self.name)
        } else {
            String::new()
        };
        Some(drop_old + &definition(&self.name, &self.encodings))
    }
}

impl Create {
    /// Drops the table `name`, if the write `replaces` it.
    async fn drop_old(replaces: bool, writer: &Writer, name: &TableName) -> Result<()> {
        if !replaces {
            return Ok(());
        }
        let lock = format!("a lock on {}", writer.shown);
        writer
            .transaction
            .connection
            .run_in_short_tries(&format!("DROP TABLE IF EXISTS {name}"), &lock)
            .await
    }

    /// Makes the table `name` and starts the `COPY`; or only renames the table that workers filled.
    pub(super) async fn open(
        &self,
        writer: &Writer,
        name: &TableName,
    ) -> Result<(CopyIn, Finalizer)> {
        if let Some(filled) = &writer.filled {
            Self::drop_old(self.replaces, writer, name).await?;
            writer.transaction.execute(&rename(filled, name)).await?;
            return Ok((
                CopyIn::idle().await?,
                finalizer(async |_, copied| Ok(TargetCounts::inserted(copied.sent))),
            ));
        }
        let private = TableName {
            schema: name.schema.clone(),
            name: writer.run.private_name(),
        };
        // Subscribers would stop at a table that they do not have, however briefly it has that
        // name.
        let wanted = if writer.database.facts().await?.publishes_all {
            0
        } else {
            self.connections - 1
        };
        let extras = writer
            .database
            .extra_connections(wanted, |extra| {
                extra.begin(READ_COMMITTED, "SET LOCAL lock_timeout = '1s'")
            })
            .await;
        if let Some(first) = extras.first() {
            writer.transaction.adopt_table(private.clone());
            // This fails if, say, the schema is the run's own and not committed yet.
            let create = format!("{}; COMMIT", definition(&private, &writer.encodings));
            if first.run(&create).await.is_ok() {
                first.begin(READ_COMMITTED, "");
                return self.open_in_parallel(writer, extras, &private, name).await;
            }
        }
        Self::drop_old(self.replaces, writer, name).await?;
        let own = Arc::clone(&writer.transaction.connection);
        own.send(definition(name, &writer.encodings));
        let copy = CopyIn::start(&[own], name, &writer.encodings, true).await?;
        Ok((
            copy,
            finalizer(async |_, copied| Ok(TargetCounts::inserted(copied.stored))),
        ))
    }

    /// Starts the `COPY` into the committed table `private`, on `extras` and the run's own
    /// connection. At the end the extras commit, and the run gives the table its `name`.
    async fn open_in_parallel(
        &self,
        writer: &Writer,
        extras: Vec<Arc<Connection>>,
        private: &TableName,
        name: &TableName,
    ) -> Result<(CopyIn, Finalizer)> {
        let mut connections = extras.clone();
        connections.push(Arc::clone(&writer.transaction.connection));
        let copy = CopyIn::start(&connections, private, &writer.encodings, false).await?;
        let replaces = self.replaces;
        let rename = rename(private, name);
        let name = name.clone();
        let end = finalizer(async move |writer, copied| {
            for extra in extras {
                // The run's own commit comes later in the log, and waits for this one too.
                extra
                    .run("SET LOCAL synchronous_commit = off; COMMIT")
                    .await?;
                writer.database.release(extra);
            }
            Self::drop_old(replaces, &writer, &name).await?;
            writer.transaction.execute(&rename).await?;
            Ok(TargetCounts::inserted(copied.stored))
        });
        Ok((copy, end))
    }
}
