//! A run: the unit of atomicity. It holds what its statements share, and publishes their work in
//! one step. Operators find it in their [`StatementContext`].
//!
//! This folder also has what our operators are built from: the [`scan`] operator, bounded
//! [`stream`]s between tasks, and their [`memory`] and [`metrics`].

mod commit;
mod context;
mod counts;
mod digest;
mod files;
pub(crate) mod memory;
pub(crate) mod metrics;
mod operator;
mod record_files;
mod reject_exec;
pub(crate) mod scan;
pub(crate) mod stream;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pramen_core::Rejects;
use pramen_udfs::{AiRun, Rows};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub(crate) use self::commit::{CommitError, Participant, Role};
pub(crate) use self::context::{ModelAccess, StatementContext, with_config};
pub use self::counts::{Counts, TargetCounts};
pub(crate) use self::counts::{ScanProgress, Targets, counted};
pub(crate) use self::digest::Digest;
use self::files::FileList;
pub use self::files::FileReport;
use self::memory::BufferedBytes;
pub(crate) use self::operator::over_one_input;
use self::record_files::RecordFiles;
pub(crate) use self::reject_exec::RejectExec;
use crate::{Events, Result};

/// How long a run that has failed waits for answers that are on their way, so as not to buy them
/// again.
pub(crate) const CALL_SETTLE_TIMEOUT: Duration = Duration::from_secs(10);

/// One attempt at a run. Its work stays invisible in its [`Participant`]s until [`Run::commit`].
#[derive(Debug)]
pub(crate) struct Run {
    /// Each attempt has its own.
    pub(crate) id: Uuid,
    /// When the first attempt began, by the calendar.
    pub(crate) started_at: chrono::DateTime<chrono::Utc>,
    /// When the first attempt began, for measuring durations.
    pub(crate) started: Instant,
    pub(crate) events: Events,
    pub(crate) cancel: CancellationToken,
    pub(crate) counts: Mutex<Counts>,
    /// What it has written to tables and files, which nobody sees unless it commits.
    targets: Mutex<Targets>,
    /// What it has stored in spools, which keep their rows in any case.
    spools: Mutex<Targets>,
    /// The progress of the current statement.
    pub(crate) scan_progress: Mutex<ScanProgress>,
    /// A hash of each file that has been counted as read.
    pub(crate) files: Mutex<HashSet<u64>>,
    /// The files that its report names.
    pub(crate) file_list: Mutex<FileList>,
    /// The digests of the checkpointed files that it has read, by a hash of each file.
    pub(crate) digests: Mutex<HashMap<u64, Digest>>,
    /// The files that its errors and rejects may point into.
    pub(crate) record_files: RecordFiles,
    /// What the run has spent on models, over all its attempts.
    pub(crate) ai: Arc<AiRun>,
    /// What its scans and writes have reserved from the memory pool.
    pub(crate) buffered: BufferedBytes,
    /// In the order in which they were enlisted.
    participants: Mutex<Vec<Arc<dyn Participant>>>,
}

impl Run {
    /// Starts a run that reports to `events`, and stops when `cancel` is cancelled.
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
            targets: Mutex::default(),
            spools: Mutex::default(),
            scan_progress: Mutex::default(),
            files: Mutex::default(),
            file_list: Mutex::default(),
            digests: Mutex::default(),
            record_files: RecordFiles::default(),
            ai: Arc::default(),
            buffered: BufferedBytes::default(),
            participants: Mutex::default(),
        }
    }

    /// A new attempt at this run. What has been bought and stored still counts.
    pub(crate) fn next_attempt(&self) -> Arc<Self> {
        self.ai.forget_rows_since(&Default::default());
        let counts = Counts {
            files_read: 0,
            files_skipped: 0,
            files_rejected: 0,
            files_ignored: 0,
            ..self.counts.lock().unpublished()
        };
        Arc::new(Self {
            started_at: self.started_at,
            started: self.started,
            counts: Mutex::new(counts),
            spools: Mutex::new(self.spools.lock().clone()),
            ai: Arc::clone(&self.ai),
            ..Self::start(self.events.clone(), self.cancel.clone())
        })
    }

    /// Counts what a write has done to the table or the files called `target`.
    pub(crate) fn count_write(&self, target: String, write: TargetCounts) {
        *self.targets.lock().entry(target).or_default() += write;
        let mut counts = self.counts.lock();
        counts.rows_written += write.written();
        counts.rows_deleted += write.deleted;
        counts.rows_unchanged += write.unchanged;
        counts.rows_rejected += write.rejected;
    }

    /// Counts `rows` that were stored in `spool`.
    pub(crate) fn count_stored(&self, spool: String, rows: u64) {
        *self.spools.lock().entry(spool).or_default() += TargetCounts::inserted(rows);
        let mut counts = self.counts.lock();
        counts.rows_written += rows;
        counts.rows_spooled += rows;
    }

    /// The counts of each target. Unless the run `has_committed`, only spools have any.
    pub(crate) fn targets(&self, has_committed: bool) -> Targets {
        let mut targets = self.spools.lock().clone();
        if has_committed {
            targets.extend(self.targets.lock().clone());
        }
        targets
    }

    /// Counts a file once, however often it is scanned.
    pub(crate) fn count_file(&self, hash: u64) {
        if self.files.lock().insert(hash) {
            self.counts.lock().files_read += 1;
        }
    }

    /// Counts and reports a file that cannot be read, once however many statements leave it out.
    pub(crate) fn set_file_aside(&self, file: FileReport) {
        let reason = file.error.as_deref().unwrap_or_default();
        let notice = format!("{} is set aside: {reason}", file.path);
        if self.file_list.lock().add_bad(file) {
            self.counts.lock().files_rejected += 1;
            self.events.notice(notice);
        }
    }

    /// Counts and reports a file that a source finds and leaves out, for this `reason`. Returns
    /// whether that is news.
    pub(crate) fn ignore_file(&self, path: String, reason: String) -> bool {
        let is_news = self.file_list.lock().add_ignored(path, reason);
        self.counts.lock().files_ignored += u64::from(is_news);
        is_news
    }

    /// Sets the progress back to zero, for a statement that starts or starts over.
    pub(crate) fn begin_statement(&self) {
        *self.scan_progress.lock() = ScanProgress::default();
        self.ai.set_rows(Rows::default());
    }

    /// Includes `participant` in the commit. The first transaction to join is the lead.
    pub(crate) fn enlist(&self, participant: Arc<dyn Participant>) {
        self.participants.lock().push(participant);
    }

    /// Tells the user of `rejects`, for a statement that has no table to keep them in.
    pub(crate) fn report_dropped(&self, rejects: &Rejects) -> Result<()> {
        if let Some(first) = rejects.take()?.next() {
            self.events.notice(format!(
                "{} rows were rejected and left out; the first: {}",
                rejects.rows(),
                first?.reason.message()
            ));
        }
        Ok(())
    }

    /// [Reports](Self::report_dropped) `rejects`, and counts them as rejected.
    pub(crate) fn drop_rejects(&self, rejects: &Rejects) -> Result<()> {
        self.counts.lock().rows_rejected += rejects.rows();
        self.report_dropped(rejects)
    }

    /// Whether a database transaction has joined the run, which may then hold locks there.
    pub(crate) fn has_transaction(&self) -> bool {
        self.participants
            .lock()
            .iter()
            .any(|participant| participant.role() == Role::Transaction)
    }
}
