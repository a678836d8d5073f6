//! An `UPDATE` or a `DELETE` that reads a query: stage the query, and run the statement on the
//! server against the stage.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::Schema;

use super::bad_rows::{ChangeKind, RowChange, RowChanges, StagedWrite, write_stage};
use super::copy::CopyIn;
use super::edit::{ServerEdit, test_against};
use super::key_pair::KeyPair;
use super::matched::Matched;
use super::rounds::ROW;
use super::stage::{Stage, StagedType, Winner};
use super::staged_column::{StagedColumn, StagedLayout};
use super::writer::{Copied, Finalizer, Writer, finalizer};
use super::{PostgresTarget, Verb};
use crate::postgres::catalog::Table;
use crate::postgres::connect::in_utc;
use crate::sql::quote::{Ident, joined};
use crate::sql::{Edit, EditForm, Join};
use crate::{Result, TargetCounts};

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
        let (copy, stage) = Stage::open(writer, self.types.clone(), self.is_ordered).await?;
        let change = self.clone();
        let end = finalizer(async move |writer, copied| {
            write_stage(&change, &writer, stage, copied).await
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

#[async_trait]
impl StagedWrite for Change {
    fn table(&self) -> &Arc<Table> {
        &self.table
    }

    fn changes(&self, writer: &Writer, rows: &str) -> Result<RowChanges> {
        let Self { edit, keys, .. } = self;
        let target = edit.target(&self.table.name);
        let mut conditions = vec![edit.condition.to_string()];
        conditions.extend(self.guard.clone());
        conditions.extend(
            writer
                .was_changed(target.qualifier())
                .map(|own| format!("NOT {own}")),
        );
        let mut from = None;
        let mut version_key = Vec::new();
        match &edit.join {
            Join::From { alias, .. } => {
                from = Some((format!("{rows} AS {alias}"), alias.to_string()));
                version_key.extend(keys.iter().map(|key| key.staged.clone()));
            }
            Join::In { .. } => {
                conditions.extend(test_against(&format!("{rows} {ROW}"), &edit.join))
            }
            join => conditions.extend(test_against(rows, join)),
        }
        let assignments = edit.assignments.iter().flat_map(|own| own.iter());
        let change = RowChange {
            kind: match edit.assignments {
                Some(_) => ChangeKind::Update,
                None => ChangeKind::Delete,
            },
            from,
            condition: joined(conditions, " AND "),
            values: assignments
                .map(|(name, value)| (name.clone(), Some(value.to_string())))
                .collect(),
        };
        Ok(RowChanges {
            target,
            // What is done to the rows that the query lacks is no staged row's doing.
            all: if edit.join.is_negated() {
                Vec::new()
            } else {
                vec![change]
            },
            version_key,
            is_in_utc: true,
        })
    }

    async fn write(&self, writer: &Writer, stage: &Stage, copied: Copied) -> Result<TargetCounts> {
        let connection = &writer.transaction.connection;
        let rows = connection
            .with_memory(self.run(writer, stage, copied))
            .await?;
        let mut counts = self.edit.counts(rows).among(copied.sent);
        if self.edit.join.is_negated() {
            counts.unchanged = copied.sent;
        }
        if self.edit.form == EditForm::InPlace && !self.table.has_triggers {
            writer.report_left(counts.unchanged);
        }
        Ok(counts)
    }
}
