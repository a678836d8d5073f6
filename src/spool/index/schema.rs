//! The tables of the index.
//!
//! | Table | A row for each |
//! |---|---|
//! | `spools` | spool, with its random identity |
//! | `lanes` | lane of a spool, with its totals |
//! | `layouts` | Arrow schema that a spool's batches have |
//! | `batches` | stored batch; it is parked if it has a `retry_at` |
//! | `units` | file that a spool has stored under a checkpoint, or note of its drains |

use pramen_core::sqlite::Format;

/// The index as a file. Both settings give the room of delivered batches back to the disk.
pub(in crate::spool) const FORMAT: Format = Format {
    name: "spool index",
    settings: "PRAGMA auto_vacuum = FULL; PRAGMA journal_size_limit = 65536",
    known_table: "spools",
    schema: SCHEMA,
    migrations: &[ADD_CONTENTS],
};

/// Version 2 knows a file by its content too.
const ADD_CONTENTS: &str = "ALTER TABLE units ADD COLUMN content TEXT";

/// The triggers keep each lane's totals. They also delete the layouts that no batch has, except
/// that of the batch which left last, so that an empty spool still has columns.
const SCHEMA: &str = "
CREATE TABLE spools (
    spool INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, identity BLOB NOT NULL
);
CREATE TABLE lanes (
    spool INTEGER, lane INTEGER,
    rows INTEGER DEFAULT 0, bytes INTEGER DEFAULT 0, disk INTEGER DEFAULT 0,
    parked INTEGER DEFAULT 0, shed INTEGER DEFAULT 0, expired INTEGER DEFAULT 0,
    PRIMARY KEY (spool, lane)
) WITHOUT ROWID;
CREATE TABLE layouts (
    layout INTEGER PRIMARY KEY AUTOINCREMENT, spool INTEGER NOT NULL,
    schema BLOB NOT NULL, batches INTEGER DEFAULT 0
);
CREATE TABLE batches (
    place INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, writer INTEGER NOT NULL,
    spool INTEGER NOT NULL, lane INTEGER NOT NULL, layout INTEGER NOT NULL,
    rows INTEGER NOT NULL, bytes INTEGER NOT NULL, disk INTEGER NOT NULL,
    checksum INTEGER NOT NULL, stored_at INTEGER NOT NULL,
    attempts INTEGER DEFAULT 0, retry_at INTEGER, is_leaving INTEGER DEFAULT 0
);
CREATE INDEX queue ON batches (spool, lane);
CREATE INDEX waiting ON batches (spool, lane) WHERE retry_at IS NULL;
CREATE INDEX parked ON batches (spool, lane) WHERE retry_at IS NOT NULL;
CREATE INDEX leaving ON batches (spool) WHERE is_leaving;
CREATE TABLE units (
    spool INTEGER, checkpoint TEXT, turn INTEGER, key TEXT,
    size INTEGER NOT NULL, tag TEXT NOT NULL,
    PRIMARY KEY (spool, checkpoint, turn, key)
) WITHOUT ROWID;
CREATE TRIGGER stored AFTER INSERT ON batches BEGIN
    UPDATE lanes SET rows = rows + new.rows, bytes = bytes + new.bytes, disk = disk + new.disk
        WHERE spool = new.spool AND lane = new.lane;
    UPDATE layouts SET batches = batches + 1 WHERE layout = new.layout;
END;
CREATE TRIGGER set_aside AFTER UPDATE OF retry_at ON batches
WHEN old.retry_at IS NULL AND new.retry_at IS NOT NULL BEGIN
    UPDATE lanes SET parked = parked + new.rows WHERE spool = new.spool AND lane = new.lane;
END;
CREATE TRIGGER removed AFTER DELETE ON batches BEGIN
    UPDATE lanes SET rows = rows - old.rows, bytes = bytes - old.bytes, disk = disk - old.disk,
        parked = parked - iif(old.retry_at IS NULL, 0, old.rows)
        WHERE spool = old.spool AND lane = old.lane;
    UPDATE layouts SET batches = batches - 1 WHERE layout = old.layout;
    DELETE FROM layouts WHERE spool = old.spool AND batches = 0 AND layout <> old.layout;
END;";
