//! What a run counts: the rows and files of its report, and the progress of its current statement.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Instant;

use serde::{Deserialize, Serialize};

/// What a run did with rows and files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Rows inserted, updated or deleted.
    pub rows_written: u64,
    /// Those of the written rows that were deleted.
    pub rows_deleted: u64,
    /// Rows that needed no write, because the target held them already.
    pub rows_unchanged: u64,
    /// Rows set aside.
    pub rows_rejected: u64,
    /// Rows of new checkpointed files that an inner join found no match for.
    pub rows_unmatched: u64,
    /// Files that were opened for their rows.
    pub files_read: u64,
    /// Files that a checkpoint left out.
    pub files_skipped: u64,
    /// Files that could not be read, and that `on_bad_file 'skip'` left out.
    pub files_rejected: u64,
    /// Files in the folders and archives of sources that are left out, mostly for their extensions.
    pub files_ignored: u64,
    /// Those of the written rows that went to spools, where they stay even if the run fails.
    pub rows_spooled: u64,
    /// Rows that left a spool for their destination.
    pub rows_delivered: u64,
    /// Rows of a spool that were set aside, because their batch keeps failing.
    pub rows_parked: u64,
    /// Rows that a full spool gave up for more urgent ones.
    pub rows_shed: u64,
    /// Rows that outlived their spool's `ttl`.
    pub rows_expired: u64,
    /// Rows of standing queries that their outputs did not get.
    pub rows_dropped: u64,
}

impl Counts {
    /// The counts of a run that did not commit: of its writes, only those to spools remain.
    pub(crate) fn unpublished(self) -> Self {
        Self {
            rows_written: self.rows_spooled,
            rows_deleted: 0,
            rows_unchanged: 0,
            rows_rejected: 0,
            rows_unmatched: 0,
            ..self
        }
    }

    /// The rows counted since `before`, in words: `3 rows written, 1 rejected`.
    pub(crate) fn rows_since(&self, before: &Self) -> String {
        let deleted = self.rows_deleted - before.rows_deleted;
        let written = self.rows_written - before.rows_written - deleted;
        let unchanged = self.rows_unchanged - before.rows_unchanged;
        let rejected = self.rows_rejected - before.rows_rejected;
        let mut text = match (written, deleted) {
            (_, 0) => format!("{} written", counted(written, "row")),
            (0, _) => format!("{} deleted", counted(deleted, "row")),
            _ => format!("{} written, {deleted} deleted", counted(written, "row")),
        };
        if unchanged > 0 {
            text += &format!(", {unchanged} unchanged");
        }
        if rejected > 0 {
            text += &format!(", {rejected} rejected");
        }
        text
    }
}

/// What was done with the rows of one target.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TargetCounts {
    /// Rows that were added.
    pub inserted: u64,
    /// Rows that got other values.
    pub updated: u64,
    /// Rows that were deleted. Those that an overwrite replaces are not counted.
    pub deleted: u64,
    /// Rows of a query that led to no write.
    pub unchanged: u64,
    /// Rows that were set aside.
    pub rejected: u64,
}

impl TargetCounts {
    /// The counts of a write that has only added `rows`.
    pub(crate) fn inserted(rows: u64) -> Self {
        Self {
            inserted: rows,
            ..Self::default()
        }
    }

    /// The rows that were inserted, updated or deleted.
    pub(crate) fn written(&self) -> u64 {
        self.inserted + self.updated + self.deleted
    }

    /// The same counts, for a query that gave `rows`. Those that were not written are unchanged.
    pub(crate) fn among(self, rows: u64) -> Self {
        Self {
            unchanged: rows.saturating_sub(self.written()),
            ..self
        }
    }
}

impl AddAssign for TargetCounts {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.unchanged += other.unchanged;
        self.rejected += other.rejected;
    }
}

/// The counts of each target, by its name.
pub(crate) type Targets = BTreeMap<String, TargetCounts>;

/// A count with its noun: `1 row`, `2 rows`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// How far the scans of the current statement have come.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ScanProgress {
    /// When the statement began.
    #[serde(skip, default = "Instant::now")]
    pub(crate) started: Instant,
    /// The files that the scans are to read, of which `files_done` are finished.
    pub(crate) files: u64,
    pub(crate) files_done: u64,
    /// The size of those files, of which `bytes_done` have been read.
    pub(crate) bytes: u64,
    pub(crate) bytes_done: u64,
    /// The rows that the scans have handed on.
    pub(crate) rows: u64,
}

#[cfg(feature = "cluster")]
impl ScanProgress {
    /// Adds the progress that a worker reports.
    pub(crate) fn add(&mut self, other: Self) {
        self.files += other.files;
        self.files_done += other.files_done;
        self.bytes += other.bytes;
        self.bytes_done += other.bytes_done;
        self.rows += other.rows;
    }
}

impl Default for ScanProgress {
    fn default() -> Self {
        Self {
            started: Instant::now(),
            files: 0,
            files_done: 0,
            bytes: 0,
            bytes_done: 0,
            rows: 0,
        }
    }
}
