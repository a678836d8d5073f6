//! An `UPDATE` or a `DELETE` that reads a query: stage the query, and run the statement on the
//! server against the stage.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;

use super::copy::CopyIn;
use super::edit::ServerEdit;
use super::key_pair::KeyPair;
use super::matched::Matched;
use super::stage::{Stage, StagedType, Winner};
use super::staged_column::{StagedColumn, StagedLayout};
use super::writer::{Copied, Finalizer, Writer, finalizer};
use super::{PostgresTarget, Verb};
use crate::Result;
use crate::postgres::catalog::Table;
use crate::postgres::connect::in_utc;
use crate::sql::quote::{Ident, joined};
use crate::sql::{Edit, EditForm, Join};

/// A planned update or delete that reads a query.
#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub(super) table: Arc<Table>,
    pub(super) edit: Edit,
    /// The columns that the statement equates with the table's.
    pub(super) keys: Vec<KeyPair>,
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
        let StagedLayout {
            encodings,
            types,
            keys,
        } = StagedLayout::of(&table, rows, columns)?;
        let is_joined = matches!(edit.join, Join::From { .. });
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
            if change.edit.form == EditForm::InPlace && !change.table.has_triggers {
                writer.report_left(counts.unchanged);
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
        writer.report_outdated(stage).await?;
        let target = self.edit.target(&table.name);
        let was_changed = writer.was_changed(target.qualifier());
        let is_as_read = was_changed.map(|own| format!("NOT {own}"));
        let Join::From {
            alias,
            has_other_conditions,
            counts_repeats,
            ..
        } = &self.edit.join
        else {
            connection.send(format!("ANALYZE {stage}"));
            return edit
                .execute(&stage.to_string(), is_as_read.as_deref())
                .await;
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
        let conditions: Vec<&String> = is_chosen
            .iter()
            .chain(&self.guard)
            .chain(&is_as_read)
            .collect();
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
