//! The SQLite index of all spools. Every query here takes the same time whatever the backlog,
//! unless it returns all of it.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::arrow::datatypes::Schema;
use pramen_core::sqlite::Format;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use uuid::Uuid;

use super::{Batch, Lane, layout, segment};
use crate::Error;
use crate::checkpoint::{Loaded, Unit, Version};

/// Both settings give the room of delivered batches back to the disk.
pub(super) const FORMAT: Format = Format {
    name: "spool index",
    version: 1,
    settings: "PRAGMA auto_vacuum = FULL; PRAGMA journal_size_limit = 65536",
    schema: SCHEMA,
};

/// The triggers keep each lane's totals, and of the layouts that no batch has, only the last.
const SCHEMA: &str = "
CREATE TABLE spools (spool INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, identity \
                      BLOB NOT NULL);
CREATE TABLE lanes (spool INTEGER, lane INTEGER, rows INTEGER DEFAULT 0, bytes INTEGER DEFAULT 0, \
                      disk INTEGER DEFAULT 0,
    parked INTEGER DEFAULT 0, shed INTEGER DEFAULT 0, expired INTEGER DEFAULT 0, PRIMARY KEY \
                      (spool, lane)) WITHOUT ROWID;
CREATE TABLE layouts (layout INTEGER PRIMARY KEY AUTOINCREMENT, spool INTEGER NOT NULL, schema \
                      BLOB NOT NULL, batches INTEGER DEFAULT 0);
CREATE TABLE batches (place INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, writer INTEGER NOT NULL, \
                      spool INTEGER NOT NULL,
    lane INTEGER NOT NULL, layout INTEGER NOT NULL, rows INTEGER NOT NULL, bytes INTEGER NOT NULL, \
                      disk INTEGER NOT NULL,
    checksum INTEGER NOT NULL, stored_at INTEGER NOT NULL, attempts INTEGER DEFAULT 0, retry_at \
                      INTEGER, is_leaving INTEGER DEFAULT 0);
CREATE INDEX queue ON batches (spool, lane);
CREATE INDEX waiting ON batches (spool, lane) WHERE retry_at IS NULL;
CREATE INDEX parked ON batches (spool, lane) WHERE retry_at IS NOT NULL;
CREATE INDEX leaving ON batches (spool) WHERE is_leaving;
CREATE TABLE units (spool INTEGER, checkpoint TEXT, turn INTEGER, key TEXT, size INTEGER NOT NULL, \
                      tag TEXT NOT NULL,
    PRIMARY KEY (spool, checkpoint, turn, key)) WITHOUT ROWID;
CREATE TRIGGER stored AFTER INSERT ON batches BEGIN
    UPDATE lanes SET rows = rows + new.rows, bytes = bytes + new.bytes, disk = disk + new.disk \
                      WHERE spool = new.spool AND lane = new.lane;
    UPDATE layouts SET batches = batches + 1 WHERE layout = new.layout;
END;
CREATE TRIGGER set_aside AFTER UPDATE OF retry_at ON batches WHEN old.retry_at IS NULL AND \
                      new.retry_at IS NOT NULL BEGIN
    UPDATE lanes SET parked = parked + new.rows WHERE spool = new.spool AND lane = new.lane;
END;
CREATE TRIGGER removed AFTER DELETE ON batches BEGIN
    UPDATE lanes SET rows = rows - old.rows, bytes = bytes - old.bytes, disk = disk - old.disk,
        parked = parked - iif(old.retry_at IS NULL, 0, old.rows) WHERE spool = old.spool AND lane \
                      = old.lane;
    UPDATE layouts SET batches = batches - 1 WHERE layout = old.layout;
    DELETE FROM layouts WHERE spool = old.spool AND batches = 0 AND layout <> old.layout;
END;";

const LAST_OVERTAKING: &str = "last overtaking";

const BATCH: &str = "SELECT id, writer, lane, layout, rows, bytes, checksum, attempts, retry_at \
                     IS NOT NULL, is_leaving, stored_at, place FROM batches";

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

pub(super) fn missing(name: &str) -> Error {
    Error::invalid(format!("there is no spool `{name}`"))
}

fn count(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get::<_, i64>(column).map(i64::unsigned_abs)
}

fn lane(row: &Row, column: usize) -> rusqlite::Result<Lane> {
    Ok(Lane::ALL[usize::from(row.get::<_, u8>(column)?).min(2)])
}

fn batch(row: &Row) -> rusqlite::Result<Batch> {
    Ok(Batch {
        id: Uuid::from_bytes(row.get(0)?),
        place: row.get(11)?,
        writer: row.get(1)?,
        lane: lane(row, 2)?,
        layout: row.get(3)?,
        rows: count(row, 4)?,
        bytes: count(row, 5)?,
        checksum: row.get(6)?,
        attempts: row.get(7)?,
        is_parked: row.get(8)?,
        is_leaving: row.get(9)?,
    })
}

/// A lane's totals, or a spool's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Totals {
    /// Parked ones included.
    pub(super) rows: u64,
    pub(super) bytes: u64,
    pub(super) parked: u64,
    pub(super) shed: u64,
    pub(super) expired: u64,
}

fn totals(row: &Row) -> rusqlite::Result<Totals> {
    let [rows, bytes, parked, shed, expired] = [0, 1, 2, 3, 4].map(|column| count(row, column));
    Ok(Totals {
        rows: rows?,
        bytes: bytes?,
        parked: parked?,
        shed: shed?,
        expired: expired?,
    })
}

/// The index within one transaction.
pub(super) struct Index<'a> {
    connection: &'a Connection,
    /// The batches that it has removed.
    pub(super) gone: Vec<Batch>,
}

impl<'a> Index<'a> {
    pub(super) fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            gone: Vec::new(),
        }
    }

    fn run(&self, statement: &str, values: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(statement)?.execute(values)?)
    }

    fn all<T, C: FromIterator<T>>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<C> {
        Ok(self
            .connection
            .prepare_cached(query)?
            .query_map(values, read)?
            .collect::<rusqlite::Result<C>>()?)
    }

    fn one<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self
            .connection
            .prepare_cached(query)?
            .query_row(values, read)
            .optional()?)
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<(i64, Uuid)>> {
        let read = |row: &Row| Ok((row.get(0)?, Uuid::from_bytes(row.get(1)?)));
        self.one(
            "SELECT spool, identity FROM spools WHERE name = ?",
            [name],
            read,
        )
    }

    pub(super) fn create(&self, name: &str) -> Result<()> {
        let identity = Uuid::new_v4().into_bytes();
        if self.run(
            "INSERT OR IGNORE INTO spools (name, identity) VALUES (?, ?)",
            params![name, identity],
        )? > 0
        {
            let spool = self.connection.last_insert_rowid();
            self.run(
                "INSERT INTO lanes (spool, lane) VALUES (?1, 0), (?1, 1), (?1, 2)",
                [spool],
            )?;
        }
        Ok(())
    }

    pub(super) fn of<'b>(&'b mut self, name: &str) -> Result<Own<'a, 'b>> {
        let (spool, identity) = self.find(name)?.ok_or_else(|| missing(name))?;
        Ok(Own {
            index: self,
            spool,
            identity,
        })
    }

    /// What all the spools' segments take.
    pub(super) fn disk(&self) -> Result<u64> {
        Ok(self
            .one("SELECT coalesce(sum(disk), 0) FROM lanes", [], |row| {
                count(row, 0)
            })?
            .unwrap_or(0))
    }

    /// The spools that hold rows which a drain would take.
    pub(super) fn drainable(&self) -> Result<Vec<Uuid>> {
        let query =
            "SELECT DISTINCT identity FROM spools JOIN lanes USING (spool) WHERE rows > parked";
        self.all(query, [], |row| row.get(0).map(Uuid::from_bytes))
    }

    pub(super) fn lanes(&self) -> Result<Vec<(String, Lane, Totals)>> {
        let query = "SELECT rows, bytes, parked, shed, expired, name, lane FROM spools JOIN lanes \
                     USING (spool) ORDER BY name, lane";
        self.all(query, [], |row| {
            Ok((row.get(5)?, lane(row, 6)?, totals(row)?))
        })
    }

    pub(super) fn segment_names(&self) -> Result<HashSet<String>> {
        self.all(BATCH, [], |row| {
            batch(row).map(|batch| segment::name(batch.id, batch.writer))
        })
    }

    pub(super) fn holds(&self, batch: &Batch) -> Result<bool> {
        Ok(self
            .one(
                "SELECT 1 FROM batches WHERE id = ?",
                [batch.id.as_bytes()],
                |_| Ok(()),
            )?
            .is_some())
    }

    pub(super) fn set_leaving(&self, batch: &Batch, is_leaving: bool) -> Result<()> {
        self.run(
            "UPDATE batches SET is_leaving = ? WHERE id = ?",
            params![is_leaving, batch.id.as_bytes()],
        )
        .map(drop)
    }

    /// Counts a failure against `batch`. With a time to try it again, it is parked.
    pub(super) fn blame(&self, batch: &Batch, retry_at: Option<i64>) -> Result<()> {
        let statement = "UPDATE batches SET attempts = attempts + 1, retry_at = ? WHERE id = ?";
        self.run(statement, params![retry_at, batch.id.as_bytes()])
            .map(drop)
    }

    pub(super) fn remove(&mut self, batch: &Batch) -> Result<()> {
        self.gone.push(batch.clone());
        self.run("DELETE FROM batches WHERE id = ?", [batch.id.as_bytes()])
            .map(drop)
    }
}

/// One spool's part of the index.
pub(super) struct Own<'a, 'b> {
    pub(super) index: &'b mut Index<'a>,
    spool: i64,
    pub(super) identity: Uuid,
}

/// Which batches of a spool to walk through.
#[derive(Debug, Clone, Copy)]
pub(super) enum Among {
    /// In the order of delivery, parked ones in their places.
    All,
    Waiting,
    /// Parked, and due to be tried at this time.
    Due(i64),
    Leaving,
    Lane(Lane),
    /// In the order of storing, from this place on.
    From(i64),
}

impl Own<'_, '_> {
    pub(super) fn held(&self) -> Result<Totals> {
        let query = "SELECT sum(rows), sum(bytes), sum(parked), sum(shed), sum(expired) FROM \
                     lanes WHERE spool = ?";
        Ok(self
            .index
            .one(query, [self.spool], totals)?
            .unwrap_or_default())
    }

    /// Shows `visit` each batch, and when it was stored, until it has seen enough.
    pub(super) fn walk(
        &self,
        among: Among,
        mut visit: impl FnMut(Batch, i64) -> ControlFlow<()>,
    ) -> Result<()> {
        let (index, condition, value) = match among {
            Among::All => ("queue", "?2 = 0 ORDER BY lane, place", 0),
            Among::Waiting => (
                "waiting",
                "?2 = 0 AND retry_at IS NULL ORDER BY lane, place",
                0,
            ),
            Among::Due(now) => (
                "parked",
                "retry_at IS NOT NULL AND retry_at <= ?2 ORDER BY lane, place",
                now,
            ),
            Among::Leaving => ("leaving", "?2 = 0 AND is_leaving ORDER BY place", 0),
            Among::Lane(lane) => ("queue", "lane = ?2 ORDER BY place", lane as i64),
            Among::From(place) => ("queue", "place >= ?2", place),
        };
        let mut query = format!("{BATCH} INDEXED BY {index} WHERE spool = ?1 AND {condition}");
        if let Among::From(_) = among {
            // SQLite merges the lanes as they are read, without sorting them.
            query = Lane::ALL
                .map(|lane| format!("{query} AND lane = {}", lane as i64))
                .join(" UNION ALL ")
                + " ORDER BY place";
        }
        let mut statement = self.index.connection.prepare_cached(&query)?;
        let mut rows = statement.query([self.spool, value])?;
        while let Some(row) = rows.next()?
            && visit(batch(row)?, row.get(10)?).is_continue()
        {}
        Ok(())
    }

    pub(super) fn batches(&self, among: Among) -> Result<Vec<Batch>> {
        let mut all = Vec::new();
        self.walk(among, |batch, _| {
            all.push(batch);
            ControlFlow::Continue(())
        })?;
        Ok(all)
    }

    /// The layouts of the batches that it holds, oldest first; or, `even_if_empty`, that of its
    /// last batch.
    pub(super) fn layouts(&self, even_if_empty: bool) -> Result<Vec<(i64, Schema)>> {
        let query = "SELECT layout, schema FROM layouts WHERE spool = ? AND (batches > 0 OR ?) \
                     ORDER BY layout";
        let values = params![self.spool, even_if_empty && self.held()?.rows == 0];
        let stored: Vec<(i64, Vec<u8>)> = self
            .index
            .all(query, values, |row| Ok((row.get(0)?, row.get(1)?)))?;
        stored
            .into_iter()
            .map(|(number, schema)| Ok((number, layout::decode(&schema)?)))
            .collect()
    }

    /// With whether any batch has it.
    pub(super) fn find_layout(&self, schema: &[u8]) -> Result<Option<(i64, bool)>> {
        let query = "SELECT layout, batches > 0 FROM layouts WHERE spool = ? AND schema = ?";
        self.index.one(query, params![self.spool, schema], |row| {
            Ok((row.get(0)?, row.get(1)?))
        })
    }

    /// Adds `batch` at the end of its lane.
    pub(super) fn add(&self, batch: &Batch, schema: &[u8], now: i64) -> Result<()> {
        let layout = match self.find_layout(schema)? {
            Some((layout, _)) => layout,
            None => {
                self.index.run(
                    "INSERT INTO layouts (spool, schema) VALUES (?, ?)",
                    params![self.spool, schema],
                )?;
                self.index.connection.last_insert_rowid()
            }
        };
        let Batch {
            id,
            writer,
            lane,
            rows,
            bytes,
            checksum,
            ..
        } = *batch;
        let [rows, disk, bytes] =
            [rows, segment::on_disk(bytes), bytes].map(|number| number as i64);
        self.index
            .run(
                "INSERT INTO batches (place, id, writer, spool, lane, layout, rows, bytes, disk, \
                 checksum, stored_at)
                 VALUES (max(?, coalesce((SELECT max(place) FROM batches), 0)) + 1, ?, ?, ?, ?, ?, \
                 ?, ?, ?, ?, ?)",
                params![
                    self.last_overtaking()?,
                    id.as_bytes(),
                    writer,
                    self.spool,
                    lane as i64,
                    layout,
                    rows,
                    bytes,
                    disk,
                    checksum,
                    now
                ],
            )
            .map(drop)
    }

    /// Removes `batches` undelivered, adds them to the lanes' `counter`, and returns their rows.
    fn lose(&mut self, batches: &[Batch], counter: &str) -> Result<u64> {
        for batch in batches {
            self.index.remove(batch)?;
            let statement =
                format!("UPDATE lanes SET {counter} = {counter} + ? WHERE spool = ? AND lane = ?");
            self.index.run(
                &statement,
                [batch.rows as i64, self.spool, batch.lane as i64],
            )?;
        }
        Ok(batches.iter().map(|batch| batch.rows).sum())
    }

    pub(super) fn shed(&mut self, batches: &[Batch]) -> Result<u64> {
        self.lose(batches, "shed")
    }

    /// Removes the batches that were stored `before`, apart from those in delivery.
    pub(super) fn expire(&mut self, before: i64) -> Result<u64> {
        let mut old = Vec::new();
        for lane in Lane::ALL {
            self.walk(Among::Lane(lane), |batch, stored_at| {
                if stored_at >= before {
                    return ControlFlow::Break(());
                }
                old.extend((!batch.is_leaving).then_some(batch));
                ControlFlow::Continue(())
            })?;
        }
        self.lose(&old, "expired")
    }

    pub(super) fn remove_all(&mut self) -> Result<()> {
        let all = self.batches(Among::All)?;
        self.index.gone.extend(all);
        for table in ["batches", "layouts", "units", "lanes", "spools"] {
            self.index.run(
                &format!("DELETE FROM {table} WHERE spool = ?"),
                [self.spool],
            )?;
        }
        Ok(())
    }

    /// What the spool's drains have noted under `key`. It is kept among the units, under a
    /// checkpoint that no source can have.
    pub(super) fn note(&self, key: &str) -> Result<Option<Version>> {
        self.version(&self.identity.to_string(), 0, key)
    }

    pub(super) fn set_note(&self, key: &str, note: Option<Version>) -> Result<()> {
        let checkpoint = self.identity.to_string();
        let unit = |version| Unit {
            key: key.to_owned(),
            version,
        };
        match note {
            Some(version) => self.record(&checkpoint, 0, &unit(version)),
            None => self.forget(
                &checkpoint,
                &[unit(Version {
                    size: 0,
                    tag: String::new(),
                })],
            ),
        }
    }

    /// A place past every batch that may have been delivered before an older row, and past its
    /// siblings; or else 0. The target remembers those batches' positions, so no new batch may get
    /// an earlier place.
    pub(super) fn last_overtaking(&self) -> Result<i64> {
        Ok(self
            .note(LAST_OVERTAKING)?
            .map_or(0, |note| note.size as i64))
    }

    pub(super) fn set_last_overtaking(&self, place: i64) -> Result<()> {
        self.set_note(
            LAST_OVERTAKING,
            Some(Version {
                size: place as u64,
                tag: String::new(),
            }),
        )
    }

    pub(super) fn loaded(&self, checkpoint: &str, turn: u32) -> Result<Loaded> {
        let query =
            "SELECT key, size, tag FROM units WHERE spool = ? AND checkpoint = ? AND turn = ?";
        let read = |row: &Row| {
            Ok((
                row.get(0)?,
                Version {
                    size: count(row, 1)?,
                    tag: row.get(2)?,
                },
            ))
        };
        self.index
            .all(query, params![self.spool, checkpoint, turn], read)
    }

    pub(super) fn version(
        &self,
        checkpoint: &str,
        turn: u32,
        key: &str,
    ) -> Result<Option<Version>> {
        let query = "SELECT size, tag FROM units WHERE spool = ? AND checkpoint = ? AND turn = ? \
                     AND key = ?";
        let read = |row: &Row| {
            Ok(Version {
                size: count(row, 0)?,
                tag: row.get(1)?,
            })
        };
        self.index
            .one(query, params![self.spool, checkpoint, turn, key], read)
    }

    pub(super) fn record(&self, checkpoint: &str, turn: u32, unit: &Unit) -> Result<()> {
        let values = params![
            self.spool,
            checkpoint,
            turn,
            unit.key,
            unit.version.size as i64,
            unit.version.tag
        ];
        self.index
            .run(
                "INSERT OR REPLACE INTO units VALUES (?, ?, ?, ?, ?, ?)",
                values,
            )
            .map(drop)
    }

    /// For every turn.
    pub(super) fn forget(&self, checkpoint: &str, units: &[Unit]) -> Result<()> {
        let query = "SELECT DISTINCT turn FROM units WHERE spool = ? AND checkpoint = ?";
        let turns: Vec<u32> = self
            .index
            .all(query, params![self.spool, checkpoint], |row| row.get(0))?;
        for (turn, unit) in turns
            .iter()
            .flat_map(|turn| units.iter().map(move |unit| (turn, unit)))
        {
            let statement =
                "DELETE FROM units WHERE spool = ? AND checkpoint = ? AND turn = ? AND key = ?";
            self.index
                .run(statement, params![self.spool, checkpoint, turn, unit.key])?;
        }
        Ok(())
    }
}
