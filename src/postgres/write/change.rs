//! `UPDATE ... FROM (query)` and `DELETE ... IN (query)`: stage the query, and run the statement on
//! the server against the stage.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema};
use serde::{Deserialize, Serialize};

use super::binding::distinct_names;
use super::copy::Copy;
use super::stage::{Stage, StagedType};
use super::{Edit, Ending, PostgresTarget, Verb, Writer, ending};
use crate::Result;
use crate::postgres::catalog::Table;
use crate::postgres::encode::Encoding;
use crate::postgres::quote::Ident;
use crate::postgres::types::PgType;

/// What the statement does with one column of the query.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Usage {
    /// It is compared for equality with this column of the table.
    Key(Ident),
    /// It is the new value of this column of the table.
    Value(Ident),
    Other,
}

impl Usage {
    /// The type that such a column is staged in, unless it keeps its own. A key is never rounded or
    /// cut to fit, for it could then match a row that it does not name.
    pub(crate) fn pg_type(&self, table: &Table) -> Result<Option<PgType>> {
        Ok(match self {
            Self::Key(name) => Some(match &table.column(name)?.pg_type {
                PgType::Int2 | PgType::Int4 => PgType::Int8,
                other => other.unbounded(),
            }),
            Self::Value(name) => Some(table.column(name)?.pg_type.clone()),
            Self::Other => None,
        })
    }

    fn staged(&self, table: &Table, field: &FieldRef, name: &Ident) -> Result<(Encoding, StagedType)> {
        let (pg_type, staged) = match (self, self.pg_type(table)?) {
            (Self::Value(column), Some(pg_type)) => (pg_type, StagedType::of(table.column(column)?)),
            // A number that the column could not hold matches no row, and is no error.
            (Self::Key(_), Some(PgType::Int8)) => {
                let (pg_type, name) = if field.data_type().is_signed_integer() {
                    (PgType::Int8, "bigint")
                } else {
                    (PgType::Numeric(None), "numeric")
                };
                (pg_type, StagedType::named(name.to_owned()))
            }
            (Self::Key(column), Some(pg_type)) => {
                let column = table.column(column)?;
                (
                    pg_type,
                    StagedType {
                        declared: format!("{}{}", column.unbounded_sql_type, column.collation),
                        ..StagedType::of(column)
                    },
                )
            }
            _ => {
                let (pg_type, declared) = PgType::for_field(field);
                (pg_type, StagedType::named(declared))
            }
        };
        Ok((Encoding::try_new(field, name, &pg_type, &staged.declared)?, staged))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(super) table: Arc<Table>,
    pub(super) edit: Edit,
    /// The query's columns that name a row to update; none for a delete, which may name one twice.
    keys: Vec<Ident>,
    pub(super) types: Vec<StagedType>,
    is_ordered: bool,
}

impl PostgresTarget {
    /// `columns` has the name and use of each column of `rows`.
    pub(crate) fn change(
        database: &str,
        table: Arc<Table>,
        rows: &Schema,
        columns: &[(String, Usage)],
        edit: Edit,
        is_ordered: bool,
    ) -> Result<Self> {
        let names = distinct_names(&columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>())?;
        let staged = columns
            .iter()
            .zip(rows.fields())
            .zip(&names)
            .map(|(((_, usage), field), name)| usage.staged(&table, field, name));
        let (encodings, types) = staged.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let is_update = edit.assignments.is_some();
        let keys = names
            .into_iter()
            .zip(columns)
            .filter(|(_, (_, usage))| is_update && matches!(usage, Usage::Key(_)))
            .map(|(name, _)| name)
            .collect();
        Ok(Self {
            database: database.to_owned(),
            name: table.name.clone(),
            encodings,
            verb: Verb::Change(Change { table, edit, keys, types, is_ordered: is_ordered && is_update }),
        })
    }
}

impl Change {
    pub(super) async fn open(&self, writer: &Writer) -> Result<(Copy, Ending)> {
        let (copy, mut stage) = Stage::open(writer, self.types.clone(), self.is_ordered).await?;
        let Self { table, edit, keys, .. } = self.clone();
        let end = ending(async move |writer, _| {
            stage.parse(&writer).await?;
            let rows = writer.transaction.connection.with_memory(async {
                if keys.is_empty() {
                    writer.transaction.connection.send(format!("ANALYZE {stage}"));
                } else {
                    // The server would pick any one of several rows for a key.
                    stage.collapse(&writer, &keys).await?;
                }
                edit.run((&writer.run, &writer.transaction), &table, &stage.to_string(), &writer.recording).await
            });
            let rows = rows.await?;
            stage.remove(&writer);
            Ok(rows)
        });
        Ok((copy, end))
    }
}
