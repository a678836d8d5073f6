//! Repeating a job: when the next pass starts, which failures end it, and which files are still
//! growing.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::pass::Pass;
use super::{Job, Output, Report, Session};
use crate::checkpoint::{Unit, Version};
use crate::spool::Attendance;
use crate::{Cause, Class, Error};

/// A local file that has not changed for this long counts as whole.
const SETTLING: Duration = Duration::from_secs(2);
const SHORTEST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// What a watch keeps from pass to pass.
#[derive(Debug)]
pub(super) struct Watch {
    pub(super) interval: Duration,
    young: Mutex<Young>,
    /// By spool: it tells writers in other processes that this one drains.
    pub(super) attendances: Mutex<HashMap<String, Attendance>>,
}

/// The files that changed a moment ago, with when each was first seen as it is: a file's own time
/// may come from a clock that is ahead.
#[derive(Debug)]
struct Young {
    pass_started: SystemTime,
    last_pass: HashMap<String, (Version, SystemTime)>,
    this_pass: HashMap<String, (Version, SystemTime)>,
    is_awaited: bool,
}

impl Watch {
    fn new(interval: Duration) -> Self {
        let (last_pass, this_pass) = Default::default();
        let young = Young {
            pass_started: SystemTime::now(),
            last_pass,
            this_pass,
            is_awaited: false,
        };
        Self {
            interval,
            young: young.into(),
            attendances: Mutex::default(),
        }
    }

    fn begin_pass(&self) {
        let mut young = self.young.lock();
        let last_pass = std::mem::take(&mut young.this_pass);
        *young = Young {
            pass_started: SystemTime::now(),
            last_pass,
            this_pass: HashMap::new(),
            is_awaited: false,
        };
    }

    /// Whether the local file at `path` has stopped changing. The answer holds for the whole pass.
    pub(super) fn has_settled(&self, path: String, unit: &Unit, modified: SystemTime) -> bool {
        let mut young = self.young.lock();
        let now = young.pass_started;
        let is_old = |since: SystemTime| now.duration_since(since).is_ok_and(|age| age >= SETTLING);
        if is_old(modified) {
            return true;
        }
        let known = young
            .last_pass
            .get(&path)
            .filter(|(version, _)| *version == unit.version);
        let seen = known.map_or(now, |(_, seen)| *seen);
        young.this_pass.insert(path, (unit.version.clone(), seen));
        young.is_awaited |= !is_old(seen);
        is_old(seen)
    }
}

/// How long to wait after `failures` failed passes in a row.
fn backoff(interval: Duration, failures: u32) -> Duration {
    let doubled = interval
        .max(SHORTEST_BACKOFF)
        .saturating_mul(1 << failures.saturating_sub(1).min(16));
    doubled.min(LONGEST_BACKOFF.max(interval))
}

impl Session {
    /// Runs `job` again and again, with `interval` between passes that leave no backlog. It rides
    /// out the failures of other systems, and returns the error that ended it: that of its
    /// cancellation, if all goes well.
    pub async fn watch(&mut self, job: &Job, interval: Duration, output: &mut dyn Output) -> Error {
        let statements = match self.parse(job, false).await {
            Ok(statements) => statements,
            Err(error) => {
                output.report(&Report::not_started(error.clone()));
                return error;
            }
        };
        let (watch, start, mut failures) = (Arc::new(Watch::new(interval)), self.snapshot(), 0);
        let error = loop {
            self.restore(&start);
            watch.begin_pass();
            let pass = Pass::new(job, &statements, Some(Arc::clone(&watch)));
            let reports = self.pass(&pass, output).await;
            let has_moved = reports.iter().any(|report| match report.error {
                None => {
                    report.counts.files_read
                        + report.counts.rows_written
                        + report.counts.rows_unchanged
                        > 0
                }
                Some(_) => report.counts.rows_spooled > 0,
            });
            let pause = match reports
                .into_iter()
                .filter_map(|report| report.error)
                .next_back()
            {
                Some(error) if error.is_caused_by(Cause::NoFilesYet) => {
                    interval.max(SHORTEST_BACKOFF)
                }
                Some(error)
                    if error.class() != Class::ExternalSystem
                        && !pass.is_failure_contained.into_inner() =>
                {
                    break error;
                }
                Some(_) => {
                    // A job that still takes data in keeps its pace.
                    failures = if has_moved { 1 } else { failures + 1 };
                    let is_behind = has_moved && pass.has_backlog.load(Ordering::Relaxed);
                    let pause = if is_behind {
                        SHORTEST_BACKOFF
                    } else {
                        backoff(interval, failures)
                    };
                    self.events.notice(format!(
                        "trying again in {}",
                        humantime::format_duration(pause)
                    ));
                    pause
                }
                None => {
                    failures = 0;
                    match (
                        has_moved && pass.has_backlog.into_inner(),
                        watch.young.lock().is_awaited,
                    ) {
                        (true, _) => Duration::ZERO,
                        (_, true) => interval.min(SETTLING),
                        _ => interval,
                    }
                }
            };
            let rest =
                futures::future::join(tokio::time::sleep(pause), self.outlets.wait_for_room());
            if job.cancel.run_until_cancelled(rest).await.is_none() {
                break Error::cancelled();
            }
        };
        self.outlets.flush(&job.cancel).await;
        self.outlets.report_dropped();
        error
    }
}
