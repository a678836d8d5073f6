//! An `UPDATE` or a `DELETE` that reads a query: stage the query, and run the statement on the
//! server against the stage.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use pramen_core::text::{ExtensionType, ServerType};

use super::binding::distinct_names;
use super::copy::CopyIn;
use super::edit::ServerEdit;
use super::matched::{KeyPair, Matched};
use super::stage::{Stage, StagedType, Winner};
use super::writer::{Copied, Finalizer, Writer, finalizer};
use super::{PostgresTarget, Verb};
use crate::Result;
use crate::postgres::catalog::Table;
use crate::postgres::connect::in_utc;
use crate::postgres::types::{Encoding, PgType, TEXT_OID};
use crate::sql::quote::{Ident, joined};
use crate::sql::{ColumnUse, Edit, Join};

impl ColumnUse {
    /// The type that such a column is staged in, unless it keeps its own. A key is never rounded or
    /// cut to fit, for it could then match a row that it does not name.
    pub(crate) fn pg_type(&self, table: &Table) -> Result<Option<PgType>> {
        Ok(match self {
            Self::Key(name) => Some(match &table.column(name)?.pg_type {
                PgType::Int2 | PgType::Int4 => PgType::Int8,
                other => other.unbounded(),
            }),
            Self::Value(name) => Some(table.column(name)?.pg_type.clone()),
            Self::SharedValue(name) => Some(table.column(name)?.pg_type.unbounded()),
            Self::Other => None,
        })
    }
}

/// A column of the query that an update or a delete stages.
#[derive(Debug, Clone)]
pub(crate) struct StagedColumn {
    pub(crate) name: String,
    pub(crate) usage: ColumnUse,
    /// Its type is one that the target has, and that no file has left open.
    pub(crate) is_exact: bool,
}

impl StagedColumn {
    /// The form in which `field` is sent, and the type of its column in the stage.
    fn types(&self, table: &Table, field: &FieldRef) -> Result<(PgType, StagedType)> {
        Ok(match (&self.usage, self.usage.pg_type(table)?) {
            (ColumnUse::Value(column), Some(pg_type)) => {
                (pg_type, StagedType::of(table.column(column)?))
            }
            // A number that the column could not hold matches no row, and is no error.
            (ColumnUse::Key(_), Some(PgType::Int8)) => {
                let (pg_type, name) = if field.data_type().is_signed_integer() {
                    (PgType::Int8, "bigint")
                } else {
                    (PgType::Numeric(None), "numeric")
                };
                (pg_type, StagedType::named(name.to_owned()))
            }
            // The statement may compute with it too, and the server compares the two types exactly.
            (ColumnUse::Key(_), Some(pg_type)) if is_compared_as_it_is(field, &pg_type) => {
                self.own_types(field)
            }
            // The server converts it for the column, and computes with it as it is.
            (ColumnUse::SharedValue(column), Some(_))
                if self.keeps_own_type(field, &table.column(column)?.pg_type) =>
            {
                self.own_types(field)
            }
            (ColumnUse::Key(column) | ColumnUse::SharedValue(column), Some(pg_type)) => {
                let column = table.column(column)?;
                let staged = StagedType {
                    declared: format!("{}{}", column.unbounded_sql_type, column.collation),
                    ..StagedType::of(column)
                };
                (pg_type, staged)
            }
            _ => self.own_types(field),
        })
    }

    /// [`Self::types`] for a column that keeps the type which it has in the query.
    fn own_types(&self, field: &FieldRef) -> (PgType, StagedType) {
        let (pg_type, name) = match (self.is_exact, ServerType::within(field)) {
            (false, _) => PgType::for_field(field),
            (true, None) => PgType::for_exact_field(field),
            (true, Some(own)) => match field.data_type().is_nested() {
                true => {
                    let texts = PgType::Array(TEXT_OID, Box::new(PgType::Other));
                    (texts, format!("{}[]", own.name))
                }
                false => (PgType::Other, own.name),
            },
        };
        (pg_type, StagedType::named(name))
    }

    /// Whether the server can assign the values of `field` to a column of `target`, as they are.
    fn keeps_own_type(&self, field: &FieldRef, target: &PgType) -> bool {
        let own = field.data_type();
        let is_json = self.is_exact && ExtensionType::of(field) == Some(ExtensionType::Json);
        let is_of_server = self.is_exact && ServerType::within(field).is_some();
        match target {
            PgType::Json { .. } => is_json,
            PgType::Bool | PgType::Other => false,
            PgType::Text(_) if is_json || is_of_server => true,
            _ => own.is_numeric() || own.is_temporal(),
        }
    }
}

/// Whether the server converts a key of `field` by itself, to compare it with a column of `target`.
fn is_compared_as_it_is(field: &FieldRef, target: &PgType) -> bool {
    let own = field.data_type();
    match target {
        PgType::Numeric(_) => own.is_signed_integer(),
        PgType::Float4 | PgType::Float8 => own.is_signed_integer() || own.is_decimal(),
        PgType::Timestamp { .. } => *own == DataType::Date32,
        _ => false,
    }
}

/// A planned update or delete that reads a query.
#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub(super) table: Arc<Table>,
    pub(super) edit: Edit,
    /// The columns that name a row to update; none for `IN` or `EXISTS`, which may name one twice.
    keys: Vec<KeyPair>,
    /// The type of each column of the stage.
    pub(super) types: Vec<StagedType>,
    /// The query has an order, so of several rows with one key the last wins.
    is_ordered: bool,
    /// SQL that a pair of rows must meet, besides the statement's own condition.
    pub(super) guard: Option<String>,
}

impl PostgresTarget {
    /// Plans `edit` on `table`. `columns` has an entry for each column of `rows`.
    pub(crate) fn change(
        database: &str,
        table: Arc<Table>,
        rows: &Schema,
        columns: &[StagedColumn],
        edit: Edit,
        is_ordered: bool,
    ) -> Result<Self> {
        let names: Vec<&str> = columns.iter().map(|own| own.name.as_str()).collect();
        let names = distinct_names(&names)?;
        let mut encodings = Vec::new();
        let mut types = Vec::new();
        for ((column, field), name) in columns.iter().zip(rows.fields()).zip(&names) {
            let (pg_type, staged) = column.types(&table, field)?;
            encodings.push(Encoding::try_new(field, name, &pg_type, &staged.declared)?);
            types.push(staged);
        }
        let is_joined = matches!(edit.join, Join::From { .. });
        let key = |(staged, column): (Ident, &StagedColumn)| match &column.usage {
            ColumnUse::Key(own) if is_joined => Some(KeyPair {
                own: own.clone(),
                staged,
            }),
            _ => None,
        };
        let keys = names.into_iter().zip(columns).filter_map(key).collect();
        let name = table.name.clone();
        let change = Change {
            table,
            edit,
            keys,
            types,
            is_ordered: is_ordered && is_joined,
            guard: None,
        };
        Ok(Self::new(database, name, encodings, Verb::Change(change)))
    }
}

impl Change {
    /// Starts the `COPY` into a stage.
    pub(super) async fn open(&self, writer: &Writer) -> Result<(CopyIn, Finalizer)> {
        let (copy, mut stage) = Stage::open(writer, self.types.clone(), self.is_ordered).await?;
        let change = self.clone();
        let end = finalizer(async move |writer, copied| {
            stage.parse(&writer).await?;
            let rows = writer
                .transaction
                .connection
                .with_memory(change.run(&writer, &stage, copied))
                .await?;
            stage.remove(&writer);
            let mut counts = change.edit.counts(rows).among(copied.sent);
            if change.edit.join.is_negated() {
                counts.unchanged = copied.sent;
            }
            Ok(counts)
        });
        Ok((copy, end))
    }

    /// Runs the statement against the filled `stage`, and returns the count of its rows.
    async fn run(&self, writer: &Writer, stage: &Stage, copied: Copied) -> Result<u64> {
        let Self { table, keys, .. } = self;
        let connection = &writer.transaction.connection;
        let edit = ServerEdit {
            edit: &self.edit,
            run: &writer.run,
            transaction: &writer.transaction,
            table,
            recording: &writer.recording,
        };
        let Join::From {
            alias,
            has_other_conditions,
            counts_repeats,
            ..
        } = &self.edit.join
        else {
            connection.send(format!("ANALYZE {stage}"));
            return edit.execute(&stage.to_string(), None).await;
        };
        // Of several staged rows that match one of the table's, the server would pick any. So we
        // choose.
        let staged_keys: Vec<Ident> = keys.iter().map(|key| key.staged.clone()).collect();
        // On the server one row of a key counts, but batches that were joined must each count.
        if *counts_repeats && writer.is_delivery {
            stage.refuse_repeats(writer, &staged_keys).await?;
        }
        let mut is_chosen = None;
        if !has_other_conditions {
            stage.collapse(writer, &staged_keys, Winner::Last).await?;
        } else if stage.repeats(writer, &staged_keys).await? {
            let target = self.edit.target(&table.name);
            let choice = stage.choose_among_matches(
                writer,
                &staged_keys,
                &target,
                alias,
                &self.edit.condition,
            );
            is_chosen = Some(in_utc(connection, choice).await?);
        }
        let matched = Matched {
            writer,
            table,
            stage,
            keys,
        };
        matched.drop_superseded().await?;
        let conditions: Vec<&String> = is_chosen.iter().chain(&self.guard).collect();
        let condition = (!conditions.is_empty()).then(|| joined(conditions, " AND "));
        let rows = edit
            .execute(&stage.to_string(), condition.as_deref())
            .await?;
        // One row of the stage may update several, so the counts do not show that none was left
        // alone.
        matched
            .record(if *has_other_conditions || self.guard.is_some() {
                copied.sent
            } else {
                0
            })
            .await?;
        Ok(rows)
    }
}
