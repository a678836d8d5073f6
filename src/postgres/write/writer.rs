//! What every verb works with while its write is open, and the step that it leaves for the end.

use std::fmt::Display;
use std::sync::Arc;

use futures::future::BoxFuture;
use pramen_core::Rejects;
use pramen_core::record::is_record_column;

use super::distinct::DistinctKeys;
use super::seen::SeenTable;
use crate::checkpoint::Sequence;
use crate::postgres::catalog::Table;
use crate::postgres::connect::Database;
use crate::postgres::transaction::{PostgresRun, Transaction};
use crate::postgres::types::Encoding;
use crate::postgres::undo::Recording;
use crate::run::counted;
use crate::sql::TableName;
use crate::sql::quote::{Ident, literal};
use crate::{Result, TargetCounts};

/// The state of an open write, which its verb works with.
pub(super) struct Writer {
    pub(super) run: Arc<PostgresRun>,
    pub(super) database: Arc<Database>,
    pub(super) transaction: Arc<Transaction>,
    /// The target, for messages.
    pub(super) shown: String,
    /// One for each column that is copied.
    pub(super) encodings: Arc<[Encoding]>,
    /// Sees every batch, so that an upsert may skip its search for repeated keys.
    pub(super) distinct: DistinctKeys,
    pub(super) recording: Recording,
    /// The rows' position among a spool's batches, if the order of delivery matters.
    pub(super) sequence: Option<Sequence>,
    /// The rows may be several batches of a spool, joined only to save time.
    pub(super) is_delivery: bool,
    /// A private table that workers have filled already. No rows are then sent.
    pub(super) filled: Option<TableName>,
    /// The rows that the query read from the table before it waited for a model.
    pub(super) seen: Option<SeenTable>,
    /// Set if it looks for the rows that the server refuses. All rows then go through a stage.
    pub(super) search: Option<Search>,
    pub(super) rejects: Arc<Rejects>,
}

/// What a verb does once the `COPY` has ended. It returns what became of the rows.
pub(super) type Finalizer =
    Box<dyn FnOnce(Arc<Writer>, Copied) -> BoxFuture<'static, Result<TargetCounts>> + Send>;

/// The counts of a `COPY` that has ended.
#[derive(Debug, Clone, Copy)]
pub(super) struct Copied {
    pub(super) sent: u64,
    /// The server's own count, which is lower if triggers have skipped rows.
    pub(super) stored: u64,
}

/// Boxes `end` as a [`Finalizer`].
pub(super) fn finalizer<F: Future<Output = Result<TargetCounts>> + Send + 'static>(
    end: impl FnOnce(Arc<Writer>, Copied) -> F + Send + 'static,
) -> Finalizer {
    Box::new(|writer, copied| Box::pin(end(writer, copied)))
}

/// Whether the copied column `name` holds a row's record, or its position in a spool.
pub(super) fn tells_origin(name: &Ident) -> bool {
    name.as_str() == Sequence::POSITION_COLUMN || is_record_column(name.as_str())
}

/// How a write looks for the rows that the server refuses.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Search {
    /// No later statement could mend a deferred constraint, so those are checked at once.
    pub(crate) checks_deferred: bool,
}

impl Writer {
    /// The copied columns that hold the rows' values, and do not say where a row comes from.
    pub(super) fn columns(&self) -> impl Iterator<Item = &Ident> {
        let names = self.encodings.iter().map(|encoding| &encoding.name);
        names.filter(|name| !tells_origin(name))
    }

    /// The copied columns that hold the records which a row comes from.
    pub(super) fn record_columns(&self) -> impl Iterator<Item = &Ident> {
        let names = self.encodings.iter().map(|encoding| &encoding.name);
        names.filter(|name| is_record_column(name.as_str()))
    }

    /// Whether each staged row has its position in a spool.
    pub(super) fn has_positions(&self) -> bool {
        self.encodings
            .iter()
            .any(|encoding| encoding.name.as_str() == Sequence::POSITION_COLUMN)
    }

    /// Gives a notice if triggers or rules have kept some of the `offered` rows out of the table.
    pub(super) fn report_skipped(&self, offered: u64, written: u64) {
        if written < offered {
            self.run.events.notice(format!(
                "triggers or rules on {} skipped or redirected {} of {offered} rows; they count \
                 as unchanged",
                self.shown,
                offered - written
            ));
        }
    }

    /// SQL that is true of the table's row `row` if someone has changed it since the query read it.
    /// `None` if there can be no such row.
    pub(super) fn was_changed(&self, row: &Ident) -> Option<String> {
        Some(self.seen.as_ref()?.was_changed(&row.to_string()))
    }

    /// SQL that is true of the stage's row `staged` if someone has deleted or changed a row with
    /// its key since the query read that. `None` if there can be no such row.
    pub(super) fn was_taken(&self, staged: impl Display) -> Option<String> {
        self.seen.as_ref()?.was_taken(&staged.to_string())
    }

    /// Gives a notice if rows with a key in `stage` are left alone, because someone has changed or
    /// deleted them since the query read them.
    pub(super) async fn report_outdated(&self, stage: impl Display) -> Result<()> {
        let Some(seen) = &self.seen else {
            return Ok(());
        };
        let query = seen.count_outdated(&stage.to_string());
        let rows: Option<i64> = self.transaction.connection.value(&query, &[]).await?;
        self.report_left(rows.unwrap_or(0) as u64);
        Ok(())
    }

    /// Gives a notice that so many `rows` are left as someone else has left them.
    pub(super) fn report_left(&self, rows: u64) {
        if rows > 0 {
            self.run.events.notice(format!(
                "someone changed or deleted {} of {} while the models answered; that stays, and \
                 counts as unchanged",
                counted(rows, "row"),
                self.shown
            ));
        }
    }

    /// Gives a notice for each sequence that the values of the `written` columns have overtaken.
    pub(super) async fn report_sequences(&self, table: &Table, written: Vec<&Ident>) -> Result<()> {
        // Without an index the largest value is slow to find, and a clash would do no harm.
        let is_keyed = |name| {
            table
                .keys
                .iter()
                .any(|key| key.columns.first() == Some(name))
        };
        for column in &table.columns {
            if !is_keyed(&column.name) || !written.contains(&&column.name) {
                continue;
            }
            let Some(sequence) = column.sequence.as_ref().map(literal) else {
                continue;
            };
            let query = format!(
                "SELECT max::text FROM (SELECT max({}) FROM {}) m \
                 WHERE max > coalesce(pg_sequence_last_value({sequence}), 0)",
                column.name, table.name
            );
            if let Some(largest) = self
                .transaction
                .connection
                .value::<String>(&query, &[])
                .await?
            {
                self.run.events.notice(format!(
                    "the sequence of {}.{} is behind its values, so its next default may clash; \
                     to move it: SELECT setval({sequence}, {largest})",
                    self.shown,
                    column.name.as_str()
                ));
            }
        }
        Ok(())
    }
}
