//! The SQLite index of all spools. Every query here takes the same time whatever the backlog,
//! unless it returns all of it.
//!
//! An [`Index`] is one transaction. [`Index::spool`] narrows it to a [`SpoolIndex`], whose queries
//! are in [`batches`] and [`units`].

mod batches;
mod schema;
mod units;

use std::collections::HashSet;

use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use uuid::Uuid;

pub(super) use self::batches::{Layout, Selection};
pub(super) use self::schema::FORMAT;
use super::batch::{Batch, Lane};
use super::segment;
use crate::Error;

/// The start of every query whose rows [`read_batch`] takes.
const SELECT_BATCHES: &str = "SELECT id, writer, lane, layout, rows, bytes, checksum, attempts, \
                              retry_at IS NOT NULL, is_leaving, stored_at, place FROM batches";

/// A failure within a transaction. The folder, which knows the paths, makes an [`Error`] of it.
#[derive(Debug)]
pub(super) enum IndexError {
    Sqlite(rusqlite::Error),
    Io(std::io::Error),
    Ours(Error),
}

pub(super) type Result<T> = std::result::Result<T, IndexError>;

impl From<rusqlite::Error> for IndexError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<std::io::Error> for IndexError {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Error> for IndexError {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

/// The error for a spool that the index does not have.
pub(super) fn no_such_spool(name: &str) -> Error {
    Error::invalid(format!("there is no spool `{name}`"))
}

/// A lane's totals, or a spool's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Totals {
    /// The rows that it holds, parked ones included.
    pub(super) rows: u64,
    /// The size of their segments.
    pub(super) bytes: u64,
    /// The rows that are parked.
    pub(super) parked: u64,
    /// The rows that it has ever shed.
    pub(super) shed: u64,
    /// The rows that have ever expired in it.
    pub(super) expired: u64,
}

/// One row of `pramen.spools`.
#[derive(Debug)]
pub(super) struct LaneTotals {
    pub(super) spool: String,
    pub(super) lane: Lane,
    pub(super) totals: Totals,
}

/// The index within one transaction.
pub(super) struct Index<'a> {
    connection: &'a Connection,
    /// The batches that it has removed, whose segments are to be deleted once it commits.
    pub(super) removed: Vec<Batch>,
}

/// One spool's part of the index.
pub(super) struct SpoolIndex<'a, 'b> {
    pub(super) index: &'b mut Index<'a>,
    /// The spool's number in the other tables.
    id: i64,
    /// Random: it tells this spool from any other of its name.
    pub(super) identity: Uuid,
}

impl<'a> Index<'a> {
    /// `connection` must be in a transaction.
    pub(super) fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            removed: Vec::new(),
        }
    }

    /// The part of the spool `name`, if there is one.
    pub(super) fn find<'b>(&'b mut self, name: &str) -> Result<Option<SpoolIndex<'a, 'b>>> {
        let query = "SELECT spool, identity FROM spools WHERE name = ?";
        let found = self.query_one(query, [name], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(found.map(|(id, identity)| SpoolIndex {
            index: self,
            id,
            identity: Uuid::from_bytes(identity),
        }))
    }

    /// The part of the spool `name`, which must exist.
    pub(super) fn spool<'b>(&'b mut self, name: &str) -> Result<SpoolIndex<'a, 'b>> {
        self.find(name)?.ok_or_else(|| no_such_spool(name).into())
    }

    /// Adds an empty spool, unless one has this `name`.
    pub(super) fn create(&self, name: &str) -> Result<()> {
        let identity = Uuid::new_v4().into_bytes();
        let add_spool = "INSERT OR IGNORE INTO spools (name, identity) VALUES (?, ?)";
        if self.execute(add_spool, params![name, identity])? > 0 {
            let add_lanes = "INSERT INTO lanes (spool, lane) VALUES (?1, 0), (?1, 1), (?1, 2)";
            self.execute(add_lanes, [self.connection.last_insert_rowid()])?;
        }
        Ok(())
    }

    /// The bytes that the segments of all spools take on the disk.
    pub(super) fn disk_usage(&self) -> Result<u64> {
        let query = "SELECT coalesce(sum(disk), 0) FROM lanes";
        let bytes = self.query_one(query, [], |row| read_count(row, 0))?;
        Ok(bytes.unwrap_or(0))
    }

    /// The identities of the spools that hold rows which are not parked.
    pub(super) fn drainable(&self) -> Result<Vec<Uuid>> {
        let query =
            "SELECT DISTINCT identity FROM spools JOIN lanes USING (spool) WHERE rows > parked";
        self.query_all(query, [], |row| row.get(0).map(Uuid::from_bytes))
    }

    /// The totals of every lane, by the name of its spool and then in the order of delivery.
    pub(super) fn lanes(&self) -> Result<Vec<LaneTotals>> {
        let query = "SELECT rows, bytes, parked, shed, expired, name, lane FROM spools JOIN lanes \
                     USING (spool) ORDER BY name, lane";
        self.query_all(query, [], |row| {
            Ok(LaneTotals {
                spool: row.get(5)?,
                lane: read_lane(row, 6)?,
                totals: read_totals(row)?,
            })
        })
    }

    /// The file name of every stored batch's segment.
    pub(super) fn segment_names(&self) -> Result<HashSet<String>> {
        self.query_all(SELECT_BATCHES, [], |row| {
            Ok(segment::name(&read_batch(row)?))
        })
    }

    /// Whether `batch` is still stored.
    pub(super) fn holds(&self, batch: &Batch) -> Result<bool> {
        let query = "SELECT 1 FROM batches WHERE id = ?";
        let found = self.query_one(query, [batch.id.as_bytes()], |_| Ok(()))?;
        Ok(found.is_some())
    }

    /// Sets [`Batch::is_leaving`].
    pub(super) fn set_leaving(&self, batch: &Batch, is_leaving: bool) -> Result<()> {
        let statement = "UPDATE batches SET is_leaving = ? WHERE id = ?";
        self.execute(statement, params![is_leaving, batch.id.as_bytes()])?;
        Ok(())
    }

    /// Counts a failure against `batch`. With a time to try it again, it is parked.
    pub(super) fn blame(&self, batch: &Batch, retry_at: Option<i64>) -> Result<()> {
        let statement = "UPDATE batches SET attempts = attempts + 1, retry_at = ? WHERE id = ?";
        self.execute(statement, params![retry_at, batch.id.as_bytes()])?;
        Ok(())
    }

    /// Removes `batch`. Its segment is deleted after the transaction.
    pub(super) fn remove(&mut self, batch: &Batch) -> Result<()> {
        self.removed.push(batch.clone());
        self.execute("DELETE FROM batches WHERE id = ?", [batch.id.as_bytes()])?;
        Ok(())
    }

    /// Returns the number of rows that `statement` changed.
    fn execute(&self, statement: &str, values: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(statement)?.execute(values)?)
    }

    fn query_all<T, C: FromIterator<T>>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<C> {
        let mut statement = self.connection.prepare_cached(query)?;
        let rows = statement.query_map(values, read)?;
        Ok(rows.collect::<rusqlite::Result<C>>()?)
    }

    fn query_one<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        let mut statement = self.connection.prepare_cached(query)?;
        Ok(statement.query_row(values, read).optional()?)
    }
}

fn read_count(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get::<_, i64>(column).map(i64::unsigned_abs)
}

fn read_lane(row: &Row, column: usize) -> rusqlite::Result<Lane> {
    Ok(Lane::ALL[usize::from(row.get::<_, u8>(column)?).min(2)])
}

/// Reads a row of [`SELECT_BATCHES`].
fn read_batch(row: &Row) -> rusqlite::Result<Batch> {
    Ok(Batch {
        id: Uuid::from_bytes(row.get(0)?),
        writer: row.get(1)?,
        lane: read_lane(row, 2)?,
        layout: row.get(3)?,
        rows: read_count(row, 4)?,
        bytes: read_count(row, 5)?,
        checksum: row.get(6)?,
        attempts: row.get(7)?,
        is_parked: row.get(8)?,
        is_leaving: row.get(9)?,
        ordinal: row.get(11)?,
    })
}

/// Reads a row whose first columns are the fields of [`Totals`], in their order.
fn read_totals(row: &Row) -> rusqlite::Result<Totals> {
    Ok(Totals {
        rows: read_count(row, 0)?,
        bytes: read_count(row, 1)?,
        parked: read_count(row, 2)?,
        shed: read_count(row, 3)?,
        expired: read_count(row, 4)?,
    })
}
