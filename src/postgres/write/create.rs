//! `CREATE TABLE AS`. A large table is filled by several connections under a private name, and gets
//! its own only in the run's transaction.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use super::binding::distinct_names;
use super::copy::Copy;
use super::writer::{Ending, Writer, ending};
use super::{PostgresTarget, Verb};
use crate::Result;
use crate::postgres::connect::READ_COMMITTED;
use crate::postgres::types::{Encoding, PgType};
use crate::sql::TableName;
use crate::sql::quote::list;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Create {
    /// A table of this name is dropped first.
    replaces: bool,
    connections: usize,
}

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

impl PostgresTarget {
    pub(crate) fn create(
        database: &str,
        name: TableName,
        rows: &Schema,
        replaces: bool,
        connections: usize,
    ) -> Result<Self> {
        let names = distinct_names(
            &rows
                .fields()
                .iter()
                .map(|field| field.name().as_str())
                .collect::<Vec<_>>(),
        )?;
        let encodings = rows.fields().iter().zip(&names).map(|(field, name)| {
            let (pg_type, sql_type) = PgType::for_field(field);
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
    /// Drops the table that this one replaces.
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

    pub(super) async fn open(&self, writer: &Writer, name: &TableName) -> Result<(Copy, Ending)> {
        let replaces = self.replaces;
        let rename = |private| format!("ALTER TABLE {private} RENAME TO {}", name.name);
        if let Some(filled) = &writer.filled {
            Self::drop_old(replaces, writer, name).await?;
            writer.transaction.execute(&rename(filled)).await?;
            return Ok((
                Copy::idle().await?,
                ending(async |_, copied| Ok(copied.sent)),
            ));
        }
        let private = TableName {
            schema: name.schema.clone(),
            name: writer.run.private_name(),
        };
        let own = Arc::clone(&writer.transaction.connection);
        // Subscribers would stop at a table that they do not have, however briefly it has that
        // name.
        let wanted = if writer.database.facts().await?.publishes_all {
            0
        } else {
            self.connections - 1
        };
        let helpers = writer
            .database
            .extra_connections(wanted, |extra| {
                extra.begin(READ_COMMITTED, "SET LOCAL lock_timeout = '1s'")
            })
            .await;
        if let Some(first) = helpers.first() {
            writer.transaction.adopt_table(private.clone());
            // This fails if, say, the schema is the run's own and not committed yet.
            if first
                .run(&format!(
                    "{}; COMMIT",
                    definition(&private, &writer.encodings)
                ))
                .await
                .is_ok()
            {
                first.begin(READ_COMMITTED, "");
                let copy = Copy::start(
                    &[&helpers[..], &[own]].concat(),
                    &private,
                    &writer.encodings,
                    false,
                )
                .await?;
                let rename = rename(&private);
                let name = name.clone();
                let end = ending(async move |writer, copied| {
                    for helper in helpers {
                        // The run's own commit comes later in the log, and waits for this one too.
                        helper
                            .run("SET LOCAL synchronous_commit = off; COMMIT")
                            .await?;
                        writer.database.release(helper);
                    }
                    Self::drop_old(replaces, &writer, &name).await?;
                    writer.transaction.execute(&rename).await?;
                    Ok(copied.stored)
                });
                return Ok((copy, end));
            }
        }
        Self::drop_old(replaces, writer, name).await?;
        own.send(definition(name, &writer.encodings));
        Ok((
            Copy::start(&[own], name, &writer.encodings, true).await?,
            ending(async |_, copied| Ok(copied.stored)),
        ))
    }
}
