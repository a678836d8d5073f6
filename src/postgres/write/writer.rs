//! What every verb works with while its write is open, and the step that it leaves for the end.

use std::sync::Arc;

use super::distinct::Distinct;
use crate::Result;
use crate::checkpoint::Sequence;
use crate::postgres::catalog::Table;
use crate::postgres::connect::Database;
use crate::postgres::transaction::{PostgresRun, Transaction};
use crate::postgres::types::Encoding;
use crate::postgres::undo::Recording;
use crate::sql::TableName;
use crate::sql::quote::Ident;

/// What a verb works with.
pub(super) struct Writer {
    pub(super) run: Arc<PostgresRun>,
    pub(super) database: Arc<Database>,
    pub(super) transaction: Arc<Transaction>,
    /// The target, for messages.
    pub(super) shown: String,
    pub(super) encodings: Arc<[Encoding]>,
    pub(super) distinct: Distinct,
    pub(super) recording: Recording,
    pub(super) sequence: Option<Sequence>,
    pub(super) is_delivery: bool,
    /// A private table that workers have filled already. No rows are then sent.
    pub(super) filled: Option<TableName>,
}

/// What a verb does once the `COPY` has ended, given the rows that were sent and the rows that the
/// server stored.
pub(super) type Ending =
    Box<dyn FnOnce(Arc<Writer>, Copied) -> futures::future::BoxFuture<'static, Result<u64>> + Send>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Copied {
    pub(super) sent: u64,
    pub(super) stored: u64,
}

pub(super) fn ending<F: Future<Output = Result<u64>> + Send + 'static>(
    end: impl FnOnce(Arc<Writer>, Copied) -> F + Send + 'static,
) -> Ending {
    Box::new(|writer, copied| Box::pin(end(writer, copied)))
}

impl Writer {
    /// Those that hold the rows' values.
    pub(super) fn columns(&self) -> impl Iterator<Item = &Ident> {
        self.encodings
            .iter()
            .map(|encoding| &encoding.name)
            .filter(|name| name.as_str() != Sequence::PLACE)
    }

    /// Whether each staged row has its position in a spool.
    pub(super) fn has_places(&self) -> bool {
        self.encodings
            .iter()
            .any(|encoding| encoding.name.as_str() == Sequence::PLACE)
    }

    /// Says so if triggers kept rows out of the table.
    pub(super) fn report_swallowed(&self, offered: u64, written: u64) {
        if written < offered {
            self.run.events.notice(format!(
                "triggers or rules on {} skipped or redirected {} of {offered} rows; they count \
                 as unchanged",
                self.shown,
                offered - written
            ));
        }
    }

    /// Says so if explicit values have overtaken a column's sequence.
    pub(super) async fn report_sequences(&self, table: &Table) -> Result<()> {
        // Without an index the largest value is slow to find, and a clash would do no harm.
        let is_keyed = |name| {
            table
                .keys
                .iter()
                .any(|key| key.columns.first() == Some(name))
        };
        for column in table.columns.iter().filter(|column| {
            is_keyed(&column.name)
                && self
                    .encodings
                    .iter()
                    .any(|encoding| encoding.name == column.name)
        }) {
            let Some(sequence) = column.sequence.as_ref().map(crate::sql::quote::literal) else {
                continue;
            };
            let query = format!(
                "SELECT max::text FROM (SELECT max({}) FROM {}) m WHERE max > \
                 coalesce(pg_sequence_last_value({sequence}), 0)",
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
