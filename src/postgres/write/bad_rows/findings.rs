//! The bad rows that have been found in a stage, on their way from there to the rejects.

use std::sync::Arc;

use pramen_core::Rejects;
use pramen_core::record::RecordId;

use crate::postgres::catalog::STAMP;
use crate::postgres::transaction::ScratchTable;
use crate::postgres::write::stage::Stage;
use crate::postgres::write::writer::Writer;
use crate::sql::quote::list;
use crate::{Error, Result};

/// So many bad rows are fetched at a time.
const ROWS_PER_FETCH: usize = 1000;

/// A scratch table with the columns `place`, which is a row's `ctid` in the stage, and `reason`.
pub(super) struct Findings<'a> {
    writer: &'a Writer,
    name: String,
    /// Where its rows go.
    rejects: Arc<Rejects>,
}

impl<'a> Findings<'a> {
    pub(super) async fn open(writer: &'a Writer) -> Result<Self> {
        let ScratchTable { name, create } = writer.run.scratch_table(&writer.transaction).await?;
        let definition = format!("{create} (place tid, reason text)");
        writer.transaction.execute(&definition).await?;
        Ok(Self {
            writer,
            name,
            rejects: Arc::clone(&writer.rejects),
        })
    }

    /// The same table, whose rows become the statement's rejects only by [`Self::confirm`].
    pub(super) fn keeping_apart(&self) -> Self {
        Self {
            writer: self.writer,
            name: self.name.clone(),
            rejects: Arc::new(Rejects::with_allowance(self.rejects.room())),
        }
    }

    /// Adds the rows that were [kept apart](Self::keeping_apart) to the statement's rejects.
    pub(super) fn confirm(self) -> Result<()> {
        let Self { rejects, .. } = self;
        (self.writer.rejects).absorb(rejects.take()?, rejects.bad_rows())
    }

    /// The statement that adds the rows of `query`.
    pub(super) fn insertion(&self, query: &str) -> String {
        format!("INSERT INTO {} {query}", self.name)
    }

    /// Moves the rows that were found from `stage` to the rejects, and returns their count. It
    /// fails with the first that the statement has no room for.
    pub(super) async fn set_aside(&self, stage: &Stage) -> Result<u64> {
        let Self { writer, name, .. } = self;
        let connection = &writer.transaction.connection;
        let values = writer.columns().filter(|own| own.as_str() != STAMP);
        let declare = format!(
            "ANALYZE {name}; DECLARE _pramen_bad_rows CURSOR FOR SELECT _pramen_found.reason, \
                 array_remove(ARRAY[{}]::int8[], NULL), \
                 (SELECT row_to_json(_pramen_row.*)::text FROM (SELECT {}) _pramen_row) \
             FROM (SELECT place, min(reason) AS reason FROM {name} GROUP BY place) _pramen_found \
             JOIN {stage} s ON s.ctid = _pramen_found.place ORDER BY {}",
            list(writer.record_columns()),
            list(values.map(|own| format!("s.{own}"))),
            stage.order(writer, "s.ctid")
        );
        connection.run(&declare).await?;
        let fetch = format!("FETCH {ROWS_PER_FETCH} FROM _pramen_bad_rows");
        loop {
            let rows = connection.rows(&fetch, &[]).await?;
            for row in &rows {
                let reason: &str = connection.check(row.try_get(0))?;
                let records: Vec<i64> = connection.check(row.try_get(1))?;
                let values: String = connection.check(row.try_get(2))?;
                let reason = Error::invalid(reason).of_row(records.into_iter().map(RecordId));
                self.rejects.bad_row(reason.without_restart(), || values)?;
            }
            if rows.len() < ROWS_PER_FETCH {
                break;
            }
        }
        let delete = format!(
            "CLOSE _pramen_bad_rows; WITH _pramen_found AS (DELETE FROM {name} RETURNING place) \
             DELETE FROM {stage} WHERE ctid = ANY (ARRAY(TABLE _pramen_found))"
        );
        writer.transaction.execute(&delete).await
    }

    /// Drops the table, without waiting for the answer.
    pub(super) fn remove(&self) {
        let connection = &self.writer.transaction.connection;
        connection.send(format!("DROP TABLE {}", self.name));
    }
}
