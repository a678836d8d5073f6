//! The queries on one spool's batches and their layouts.

use std::ops::ControlFlow;

use datafusion::arrow::datatypes::Schema;
use rusqlite::params;

use super::{Result, SELECT_BATCHES, SpoolIndex, Totals, read_batch, read_totals};
use crate::spool::batch::{Batch, Lane};
use crate::spool::{layout, segment};

/// Which batches of a spool to walk through, and in which order.
#[derive(Debug, Clone, Copy)]
pub(in crate::spool) enum Selection {
    /// In the order of delivery: by lane, and in each the oldest first. Parked ones are included.
    All,
    /// Those that are not parked, in the order of delivery.
    Waiting,
    /// Those that are parked and due to be tried at this time, in the order of delivery.
    Due(i64),
    /// Those that may have arrived, the oldest first.
    Leaving,
    /// Those of one lane, the oldest first.
    Lane(Lane),
    /// Those of all lanes from this ordinal on, in the order of storing.
    From(i64),
}

impl Selection {
    /// The query for these batches, and the value of its `?2`. Its `?1` is the spool.
    fn query(self) -> (String, i64) {
        // `?2 = 0` is always true: it gives every query the same parameters.
        let (index, condition, value) = match self {
            Self::All => ("queue", "?2 = 0 ORDER BY lane, place", 0),
            Self::Waiting => (
                "waiting",
                "?2 = 0 AND retry_at IS NULL ORDER BY lane, place",
                0,
            ),
            Self::Due(now) => (
                "parked",
                "retry_at IS NOT NULL AND retry_at <= ?2 ORDER BY lane, place",
                now,
            ),
            Self::Leaving => ("leaving", "?2 = 0 AND is_leaving ORDER BY place", 0),
            Self::Lane(lane) => ("queue", "lane = ?2 ORDER BY place", lane as i64),
            Self::From(ordinal) => ("queue", "place >= ?2", ordinal),
        };
        let query = format!("{SELECT_BATCHES} INDEXED BY {index} WHERE spool = ?1 AND {condition}");
        if let Self::From(_) = self {
            // SQLite merges the lanes as they are read, without sorting them.
            let lanes = Lane::ALL.map(|lane| format!("{query} AND lane = {}", lane as i64));
            return (lanes.join(" UNION ALL ") + " ORDER BY place", value);
        }
        (query, value)
    }
}

/// The columns and types that some of a spool's batches have.
#[derive(Debug)]
pub(in crate::spool) struct Layout {
    /// What those batches have as [`Batch::layout`].
    pub(in crate::spool) id: i64,
    pub(in crate::spool) schema: Schema,
}

impl SpoolIndex<'_, '_> {
    /// The sum of its lanes' totals.
    pub(in crate::spool) fn totals(&self) -> Result<Totals> {
        let query = "SELECT sum(rows), sum(bytes), sum(parked), sum(shed), sum(expired) FROM \
                     lanes WHERE spool = ?";
        let totals = self.index.query_one(query, [self.id], read_totals)?;
        Ok(totals.unwrap_or_default())
    }

    /// Gives `visit` each batch of `selection` and the time of its storing, until it breaks off.
    pub(in crate::spool) fn walk(
        &self,
        selection: Selection,
        mut visit: impl FnMut(Batch, i64) -> ControlFlow<()>,
    ) -> Result<()> {
        let (query, value) = selection.query();
        let mut statement = self.index.connection.prepare_cached(&query)?;
        let mut rows = statement.query([self.id, value])?;
        while let Some(row) = rows.next()? {
            let stored_at = row.get(10)?;
            if visit(read_batch(row)?, stored_at).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// The first batch of `selection` that `is_wanted`. No later one is read.
    pub(in crate::spool) fn find_batch(
        &self,
        selection: Selection,
        mut is_wanted: impl FnMut(&Batch) -> bool,
    ) -> Result<Option<Batch>> {
        let mut found = None;
        self.walk(selection, |batch, _| {
            if !is_wanted(&batch) {
                return ControlFlow::Continue(());
            }
            found = Some(batch);
            ControlFlow::Break(())
        })?;
        Ok(found)
    }

    /// All the batches of `selection`.
    pub(in crate::spool) fn batches(&self, selection: Selection) -> Result<Vec<Batch>> {
        let mut all = Vec::new();
        self.walk(selection, |batch, _| {
            all.push(batch);
            ControlFlow::Continue(())
        })?;
        Ok(all)
    }

    /// The layouts of the batches that it holds, oldest first. An empty spool has none; or, with
    /// `even_if_empty`, that of its last batch.
    pub(in crate::spool) fn layouts(&self, even_if_empty: bool) -> Result<Vec<Layout>> {
        let query = "SELECT layout, schema FROM layouts WHERE spool = ? AND (batches > 0 OR ?) \
                     ORDER BY layout";
        let values = params![self.id, even_if_empty && self.totals()?.rows == 0];
        let stored: Vec<(i64, Vec<u8>)> = self
            .index
            .query_all(query, values, |row| Ok((row.get(0)?, row.get(1)?)))?;
        let mut layouts = Vec::new();
        for (id, encoded) in stored {
            let schema = layout::decode(&encoded)?;
            layouts.push(Layout { id, schema });
        }
        Ok(layouts)
    }

    /// Whether some batch that it holds has this encoded `schema`.
    pub(in crate::spool) fn has_batches_of(&self, schema: &[u8]) -> Result<bool> {
        let query = "SELECT batches > 0 FROM layouts WHERE spool = ? AND schema = ?";
        let found = self
            .index
            .query_one(query, params![self.id, schema], |row| row.get(0))?;
        Ok(found.unwrap_or(false))
    }

    /// The id of the layout with this encoded `schema`, which is added if it is new.
    fn layout_id(&self, schema: &[u8]) -> Result<i64> {
        let values = params![self.id, schema];
        let query = "SELECT layout FROM layouts WHERE spool = ? AND schema = ?";
        if let Some(id) = self.index.query_one(query, values, |row| row.get(0))? {
            return Ok(id);
        }
        let statement = "INSERT INTO layouts (spool, schema) VALUES (?, ?)";
        self.index.execute(statement, values)?;
        Ok(self.index.connection.last_insert_rowid())
    }

    /// Adds `batch`, which has this encoded `schema`, at the end of its lane.
    pub(in crate::spool) fn add(&self, batch: &Batch, schema: &[u8], now: i64) -> Result<()> {
        let layout = self.layout_id(schema)?;
        let statement = "
            INSERT INTO batches
                (place, id, writer, spool, lane, layout, rows, bytes, disk, checksum, stored_at)
            VALUES (
                max(?, coalesce((SELECT max(place) FROM batches), 0)) + 1,
                ?, ?, ?, ?, ?, ?, ?, ?, ?, ?
            )";
        let values = params![
            self.last_overtaking()?,
            batch.id.as_bytes(),
            batch.writer,
            self.id,
            batch.lane as i64,
            layout,
            batch.rows as i64,
            batch.bytes as i64,
            segment::on_disk(batch.bytes) as i64,
            batch.checksum,
            now
        ];
        self.index.execute(statement, values)?;
        Ok(())
    }

    /// Removes `batches` undelivered, adds them to the lanes' `counter`, and returns their rows.
    fn discard(&mut self, batches: &[Batch], counter: &str) -> Result<u64> {
        for batch in batches {
            self.index.remove(batch)?;
            let statement =
                format!("UPDATE lanes SET {counter} = {counter} + ? WHERE spool = ? AND lane = ?");
            let values = [batch.rows as i64, self.id, batch.lane as i64];
            self.index.execute(&statement, values)?;
        }
        Ok(batches.iter().map(|batch| batch.rows).sum())
    }

    /// Removes `batches` to make room, and returns how many rows they had.
    pub(in crate::spool) fn shed(&mut self, batches: &[Batch]) -> Result<u64> {
        self.discard(batches, "shed")
    }

    /// Removes the batches that were stored `before`, except those in delivery, and returns how
    /// many rows they had.
    pub(in crate::spool) fn expire(&mut self, before: i64) -> Result<u64> {
        let mut old = Vec::new();
        for lane in Lane::ALL {
            self.walk(Selection::Lane(lane), |batch, stored_at| {
                if stored_at >= before {
                    return ControlFlow::Break(());
                }
                if !batch.is_leaving {
                    old.push(batch);
                }
                ControlFlow::Continue(())
            })?;
        }
        self.discard(&old, "expired")
    }

    /// Removes the spool itself, with its batches and its checkpoints.
    pub(in crate::spool) fn remove_all(&mut self) -> Result<()> {
        let all = self.batches(Selection::All)?;
        self.index.removed.extend(all);
        for table in ["batches", "layouts", "units", "lanes", "spools"] {
            let statement = format!("DELETE FROM {table} WHERE spool = ?");
            self.index.execute(&statement, [self.id])?;
        }
        Ok(())
    }
}
