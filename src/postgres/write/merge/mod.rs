//! `MERGE`: stage the rows, find those that a clause is due for, and write them in one statement.
//!
//! The server's own `MERGE` is not used. Before version 17 it lacks `NOT MATCHED BY SOURCE` and
//! `RETURNING`, and it rewrites the rows that do not change.
//!
//! No row is locked while the due ones are found. If another writer gets to one of them first, the
//! attempt is undone and made again. The last attempt locks other writers out.

mod statements;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::Schema;
use tokio_postgres::error::SqlState;

use self::statements::{DueRows, Statements};
use super::bad_rows::{RowChanges, StagedWrite, write_stage};
use super::copy::CopyIn;
use super::distinct::DistinctKeys;
use super::key_pair::KeyPair;
use super::matched::Matched;
use super::rounds::SMALL_ROUND_ROWS;
use super::stage::{Stage, StagedType};
use super::staged_column::{StagedColumn, StagedLayout};
use super::upsert::Forbidden;
use super::writer::{Copied, Finalizer, Writer, finalizer};
use super::{PostgresTarget, Verb};
use crate::postgres::catalog::{Access, Kind, Table, TargetName};
use crate::postgres::connect::{has_code, in_utc};
use crate::postgres::store::Act;
use crate::postgres::types::Encoding;
use crate::sql::quote::Ident;
use crate::sql::{Match, Merge, MergeAction};
use crate::{Error, Result, TargetCounts};

/// How often a small merge is tried before it locks other writers out.
const MAX_OPEN_ATTEMPTS: usize = 4;

/// A planned `MERGE`.
#[derive(Debug, Clone)]
pub(super) struct MergePlan {
    pub(super) table: Arc<Table>,
    pub(super) target: TargetName,
    pub(super) merge: Merge,
    /// The columns that `ON` equates.
    pub(super) keys: Vec<KeyPair>,
    /// The type of each column of the stage.
    pub(super) types: Vec<StagedType>,
    /// The query has an order, in which its rows are inserted.
    is_ordered: bool,
    /// SQL that is true of a matched row that must stay as it is.
    pub(super) stays: Option<String>,
    pub(super) forbidden: Option<Forbidden>,
}

/// How an attempt went.
enum Attempt {
    Done {
        counts: TargetCounts,
        /// How many of the written rows had no row of the query.
        absent: u64,
    },
    /// Another writer has changed a row that it was to write.
    Overtaken,
    /// It broke a unique key, perhaps because another writer has just added that key.
    Clashed(Error),
}

impl PostgresTarget {
    /// Plans `merge` into `table`. `columns` has an entry for each column of `rows`.
    pub(crate) fn merge(
        database: &str,
        table: Arc<Table>,
        rows: &Schema,
        columns: &[StagedColumn],
        merge: Merge,
        is_ordered: bool,
    ) -> Result<Self> {
        if !matches!(table.kind, Kind::Table | Kind::Partitioned) || table.has_rules {
            return Err(Error::invalid(format!(
                "MERGE needs a table without rules, which {} is not",
                table.name.plain(database)
            ))
            .with_help("use UPDATE ... FROM, DELETE ... USING and INSERT"));
        }
        let StagedLayout {
            encodings,
            types,
            keys,
        } = StagedLayout::of(&table, rows, columns)?;
        let name = table.name.clone();
        let plan = MergePlan {
            target: TargetName {
                table: name.clone(),
                alias: merge.alias.clone(),
            },
            table,
            merge,
            keys,
            types,
            is_ordered,
            stays: None,
            forbidden: None,
        };
        Ok(Self::new(
            database,
            name,
            encodings,
            Verb::Merge(Box::new(plan)),
        ))
    }
}

impl MergePlan {
    /// What it does, in the terms of the undo records.
    pub(super) fn act(&self) -> Act {
        let has = |action| self.merge.has(action);
        match (
            has(MergeAction::Insert),
            has(MergeAction::Update),
            has(MergeAction::Delete),
        ) {
            (true, _, false) => Act::Upsert,
            (false, _, false) => Act::Update,
            (false, false, true) => Act::Delete,
            _ => Act::Merge,
        }
    }

    /// Starts the proof that no key repeats among the rows that are sent.
    pub(super) fn distinct(&self, encodings: &[Encoding]) -> DistinctKeys {
        DistinctKeys::new(&self.table, &self.keys, encodings)
    }

    /// Starts the `COPY` into a stage.
    pub(super) async fn open(&self, writer: &Writer) -> Result<(CopyIn, Finalizer)> {
        let (copy, stage) = Stage::open(writer, self.types.clone(), self.is_ordered).await?;
        let plan = self.clone();
        let end = finalizer(async move |writer, copied| {
            let counts = write_stage(&plan, &writer, stage, copied).await?;
            if counts.inserted > 0 {
                writer
                    .report_sequences(&plan.table, plan.inserted_columns())
                    .await?;
            }
            Ok(counts)
        });
        Ok((copy, end))
    }

    /// The columns that some insert gives a value.
    fn inserted_columns(&self) -> Vec<&Ident> {
        let values = self
            .merge
            .clauses_for(Match::OnlyInQuery)
            .flat_map(|when| &when.values);
        let given = values.filter(|own| own.value.is_some());
        given.filter_map(|own| own.column.as_ref()).collect()
    }

    /// Merges the rows of the filled `stage` into the table.
    async fn run(&self, writer: &Writer, stage: &Stage, copied: Copied) -> Result<TargetCounts> {
        let connection = &writer.transaction.connection;
        let statements = Statements {
            plan: self,
            writer,
            stage: stage.to_string(),
            arrival: stage.arrival(),
            may_match_twice: self.may_match_twice(writer, stage).await?,
        };
        if let Some(forbidden) = &self.forbidden {
            forbidden
                .check(writer, &statements.first_key_where(&forbidden.condition))
                .await?;
        }
        writer.report_outdated(stage).await?;
        let mut is_alone = false;
        let mut attempts = 0;
        // The error of the last attempt if it broke a unique key, and how many rows it took for
        // new.
        let mut clash: Option<(Error, u64)> = None;
        loop {
            connection.send("SAVEPOINT merge");
            let due = statements.find().await?;
            if let Some((error, _)) = clash.take().filter(|(_, new)| *new == due.new) {
                return Err(error);
            }
            statements.refuse_double_matches(&due).await?;
            match self.write(&statements, &due).await? {
                Attempt::Done { mut counts, absent } => {
                    connection.send(format!("{}; RELEASE merge", due.removal()));
                    counts.unchanged = copied.sent.saturating_sub(counts.written() - absent);
                    if !self.keys.is_empty() {
                        let matched = Matched {
                            writer,
                            table: &self.table,
                            stage,
                            keys: &self.keys,
                        };
                        matched.record(counts.unchanged).await?;
                    }
                    return Ok(counts);
                }
                Attempt::Clashed(error) if is_alone => return Err(error),
                Attempt::Overtaken if is_alone => return Err(hidden_rows(writer)),
                Attempt::Clashed(error) => clash = Some((error, due.new)),
                Attempt::Overtaken => {}
            }
            connection.send("ROLLBACK TO merge; RELEASE merge");
            writer.recording.start_over().await?;
            attempts += 1;
            is_alone = attempts >= MAX_OPEN_ATTEMPTS || due.all() > SMALL_ROUND_ROWS;
            if is_alone {
                self.table.lock(connection, Access::ExcludeWriters).await?;
            }
        }
    }

    /// Whether two rows of `stage` may match one row of the table.
    async fn may_match_twice(&self, writer: &Writer, stage: &Stage) -> Result<bool> {
        let keys: Vec<Ident> = self.keys.iter().map(|key| key.staged.clone()).collect();
        if keys.is_empty() {
            writer
                .transaction
                .connection
                .send(format!("ANALYZE {stage}"));
            return Ok(true);
        }
        // Batches that were joined to save time must act as they would one after another.
        if writer.is_delivery {
            stage.refuse_repeats(writer, &keys).await?;
            return Ok(false);
        }
        stage.repeats(writer, &keys).await
    }

    /// Writes the `due` rows.
    async fn write(&self, statements: &Statements<'_>, due: &DueRows) -> Result<Attempt> {
        let writer = statements.writer;
        let connection = &writer.transaction.connection;
        if due.all() == 0 {
            return Ok(Attempt::Done {
                counts: TargetCounts::default(),
                absent: 0,
            });
        }
        // A trigger may skip a row, so the count of written rows would not show a lost race.
        let locks_first = self.table.has_triggers || writer.recording.journal().is_some();
        if locks_first && statements.lock(due).await? < due.changed {
            return Ok(Attempt::Overtaken);
        }
        let statement = statements.apply(due)?;
        let row = match connection
            .request(connection.client.query_typed_one(&statement, &[]))
            .await
        {
            Err(error) if has_code(&error, &SqlState::UNIQUE_VIOLATION) => {
                return Ok(Attempt::Clashed(connection.failure(&error)));
            }
            outcome => connection.check(outcome)?,
        };
        let mut counts = TargetCounts::default();
        let mut absent = 0;
        for (index, (_, when)) in statements.acting_clauses().into_iter().enumerate() {
            let rows = connection.check(row.try_get::<_, i64>(index))? as u64;
            match when.action {
                MergeAction::Insert => counts.inserted += rows,
                MergeAction::Update => counts.updated += rows,
                MergeAction::Delete => counts.deleted += rows,
                MergeAction::Nothing => {}
            }
            if when.rows == Match::OnlyInTable {
                absent += rows;
            }
        }
        let changed = counts.updated + counts.deleted;
        if self.table.has_triggers {
            writer.report_skipped(due.changed, changed);
        } else if changed < due.changed {
            return Ok(Attempt::Overtaken);
        }
        Ok(Attempt::Done { counts, absent })
    }
}

#[async_trait]
impl StagedWrite for MergePlan {
    fn table(&self) -> &Arc<Table> {
        &self.table
    }

    fn changes(&self, writer: &Writer, rows: &str) -> Result<RowChanges> {
        let statements = Statements {
            plan: self,
            writer,
            stage: rows.to_owned(),
            arrival: None,
            may_match_twice: false,
        };
        Ok(RowChanges {
            target: self.target.clone(),
            all: statements.row_changes()?,
            version_key: Vec::new(),
            is_in_utc: true,
        })
    }

    async fn write(&self, writer: &Writer, stage: &Stage, copied: Copied) -> Result<TargetCounts> {
        let connection = &writer.transaction.connection;
        let run = in_utc(connection, self.run(writer, stage, copied));
        connection.with_memory(run).await
    }
}

/// The error for rows that could not be written, though nobody else could write either.
fn hidden_rows(writer: &Writer) -> Error {
    Error::invalid(format!(
        "row security lets this role read rows of {} that it may not update or delete",
        writer.shown
    ))
    .with_help("leave those rows out, by a condition of the WHEN")
}
