//! `CREATE TABLE AS`. A large table is filled by several connections under a private name, and gets
//! its own only in the run's transaction.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use super::binding::distinct_names;
use super::copy::Copy;
use super::{Ending, PostgresTarget, Verb, Writer, ending};
use crate::Result;
use crate::postgres::catalog::TableName;
use crate::postgres::encode::Encoding;
use crate::postgres::quote::list;
use crate::postgres::transaction::{BEGIN, Transaction};
use crate::postgres::types::PgType;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Create {
    /// A table of this name is dropped first.
    replaces: bool,
    connections: usize,
}

pub(super) fn definition(name: &TableName, encodings: &[Encoding]) -> String {
    format!(
        "CREATE TABLE {name} ({})",
        list(encodings.iter().map(|encoding| format!("{} {}", encoding.name, encoding.sql_type)))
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
        let names = distinct_names(&rows.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>())?;
        let encodings = rows.fields().iter().zip(&names).map(|(field, name)| {
            let (pg_type, sql_type) = PgType::for_field(field);
            Encoding::try_new(field, name, &pg_type, &sql_type)
        });
        Ok(Self {
            database: database.to_owned(),
            name,
            encodings: encodings.collect::<Result<_>>()?,
            verb: Verb::Create(Create { replaces, connections }),
        })
    }

    /// The DDL that the write runs, if any.
    pub(crate) fn definition(&self) -> Option<String> {
        let Verb::Create(create) = &self.verb else { return None };
        Some(create.make_room(&self.name) + &definition(&self.name, &self.encodings))
    }
}

impl Create {
    fn make_room(&self, name: &TableName) -> String {
        if self.replaces { format!("DROP TABLE IF EXISTS {name}; ") } else { String::new() }
    }

    pub(super) async fn open(&self, writer: &Writer, name: &TableName) -> Result<(Copy, Ending)> {
        let publish = |private| format!("{}ALTER TABLE {private} RENAME TO {}", self.make_room(name), name.name);
        if let Some(filled) = &writer.filled {
            writer.transaction.execute(&publish(filled)).await?;
            return Ok((Copy::idle().await?, ending(async |_, copied| Ok(copied.sent))));
        }
        let private = TableName { schema: name.schema.clone(), name: Transaction::private_name(&writer.run) };
        let own = Arc::clone(&writer.transaction.connection);
        // Subscribers would stop at a table that they do not have, however briefly it has that name.
        let wanted = if writer.database.facts().await?.publishes_all { 0 } else { self.connections - 1 };
        let helpers = writer.database.extra(wanted, &format!("{BEGIN}; SET LOCAL lock_timeout = '1s'")).await;
        if let Some(first) = helpers.first() {
            writer.transaction.own(private.clone());
            // This fails if, say, the schema is the run's own and not committed yet.
            if first.run(&format!("{}; COMMIT; {BEGIN}", definition(&private, &writer.encodings))).await.is_ok() {
                let copy = Copy::start(&[&helpers[..], &[own]].concat(), &private, &writer.encodings, false).await?;
                let publish = publish(&private);
                let end = ending(async move |writer, copied| {
                    for helper in helpers {
                        // The run's own commit comes later in the log, and waits for this one too.
                        helper.run("SET LOCAL synchronous_commit = off; COMMIT").await?;
                        writer.database.release(helper);
                    }
                    writer.transaction.execute(&publish).await?;
                    Ok(copied.stored)
                });
                return Ok((copy, end));
            }
        }
        own.send(self.make_room(name) + &definition(name, &writer.encodings));
        Ok((Copy::start(&[own], name, &writer.encodings, true).await?, ending(async |_, copied| Ok(copied.stored))))
    }
}
