//! A run: the unit of atomicity. It holds what its statements share, and publishes their work in
//! one step. Operators find it in their [`StatementContext`].

mod commit;
mod context;
mod operator;
pub(crate) mod scan;
pub(crate) mod stream;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pramen_udfs::{AiRun, Rows};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub(crate) use self::commit::{CommitError, Participant, Role};
pub(crate) use self::context::{ModelAccess, StatementContext, with_config};
pub(crate) use self::operator::over_one_input;
use crate::Events;

/// How long a run that has failed waits for answers that are on their way, so as not to buy them
/// again.
pub(crate) const CALL_SETTLE_TIMEOUT: Duration = Duration::from_secs(10);

/// What a run did with rows and files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Rows inserted, updated or deleted.
    pub rows_written: u64,
    /// Rows that needed no write, because the target held them already.
    pub rows_unchanged: u64,
    /// Rows set aside.
    pub rows_rejected: u64,
    /// Files that were opened for their rows.
    pub files_read: u64,
    /// Files that a checkpoint left out.
    pub files_skipped: u64,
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
    /// What stands of these when their run is not published.
    pub(crate) fn unpublished(self) -> Self {
        Self {
            rows_written: self.rows_spooled,
            rows_unchanged: 0,
            rows_rejected: 0,
            ..self
        }
    }

    /// The rows counted since `before`, in words.
    pub(crate) fn rows_since(&self, before: &Self) -> String {
        let written = self.rows_written - before.rows_written;
        let others = [
            (self.rows_unchanged - before.rows_unchanged, "unchanged"),
            (self.rows_rejected - before.rows_rejected, "rejected"),
        ];
        let others = others
            .into_iter()
            .filter(|(rows, _)| *rows > 0)
            .map(|(rows, what)| format!(", {rows} {what}"));
        format!(
            "{} written{}",
            counted(written, "row"),
            others.collect::<String>()
        )
    }
}

/// `1 row`, `2 rows`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// How far the scans of the current statement have come.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ScanProgress {
    #[serde(skip, default = "Instant::now")]
    pub(crate) started: Instant,
    pub(crate) files: u64,
    pub(crate) files_done: u64,
    pub(crate) bytes: u64,
    pub(crate) bytes_done: u64,
    pub(crate) rows: u64,
}

#[cfg(feature = "cluster")]
impl ScanProgress {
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

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) id: Uuid,
    pub(crate) started_at: chrono::DateTime<chrono::Utc>,
    pub(crate) started: Instant,
    pub(crate) events: Events,
    pub(crate) cancel: CancellationToken,
    pub(crate) counts: Mutex<Counts>,
    pub(crate) gauge: Mutex<ScanProgress>,
    /// A hash of each file that has been counted as read.
    pub(crate) files: Mutex<HashSet<u64>>,
    pub(crate) ai: Arc<AiRun>,
    participants: Mutex<Vec<Arc<dyn Participant>>>,
}

impl Run {
    pub(crate) fn new(events: Events, cancel: CancellationToken) -> Arc<Self> {
        Arc::new(Self::start(events, cancel))
    }

    /// A run that belongs to no job: nobody hears its events or cancels it.
    pub(crate) fn detached() -> Arc<Self> {
        Self::new(Events::default(), CancellationToken::new())
    }

    fn start(events: Events, cancel: CancellationToken) -> Self {
        Self {
            id: Uuid::now_v7(),
            started_at: chrono::Utc::now(),
            started: Instant::now(),
            events,
            cancel,
            counts: Mutex::default(),
            gauge: Mutex::default(),
            files: Mutex::default(),
            ai: Arc::default(),
            participants: Mutex::default(),
        }
    }

    /// A new attempt at this run. What has been bought and stored still counts.
    pub(crate) fn next_attempt(&self) -> Arc<Self> {
        let counts = Counts {
            files_read: 0,
            files_skipped: 0,
            ..self.counts.lock().unpublished()
        };
        Arc::new(Self {
            started_at: self.started_at,
            started: self.started,
            counts: Mutex::new(counts),
            ai: Arc::clone(&self.ai),
            ..Self::start(self.events.clone(), self.cancel.clone())
        })
    }

    /// Counts a file once, however often it is scanned.
    pub(crate) fn count_file(&self, hash: u64) {
        if self.files.lock().insert(hash) {
            self.counts.lock().files_read += 1;
        }
    }

    pub(crate) fn begin_statement(&self) {
        *self.gauge.lock() = ScanProgress::default();
        self.ai.set_rows(Rows::default());
    }

    /// Includes `participant` in the commit. The first transaction to join is the lead.
    pub(crate) fn enlist(&self, participant: Arc<dyn Participant>) {
        self.participants.lock().push(participant);
    }

    /// For a statement that has no table to keep its rejects in.
    pub(crate) fn report_dropped(&self, rejects: &[pramen_core::Reject]) {
        if let Some(first) = rejects.first() {
            self.events.notice(format!(
                "{} rows were rejected and left out; the first: {}",
                rejects.len(),
                first.reason.message()
            ));
        }
    }

    /// The same, and counts them.
    pub(crate) fn drop_rejects(&self, rejects: &pramen_core::Rejects) {
        let dropped = rejects.take();
        self.report_dropped(&dropped);
        self.counts.lock().rows_rejected += dropped.len() as u64;
    }

    pub(crate) fn has_transaction(&self) -> bool {
        self.participants
            .lock()
            .iter()
            .any(|participant| participant.role() == Role::Transaction)
    }
}
