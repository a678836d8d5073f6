//! Repeating a job: when the next iteration starts, and which failures end the watch.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::iteration::{Iteration, Watch};
use super::job::Job;
use super::outlet::Outlets;
use super::output::Output;
use super::report::Report;
use super::script::run_iteration;
use crate::catalog::Catalog;
use crate::plan::{Commits, SETTLING_TIME, SettlingFiles};
use crate::{Cause, Class, Error, Events, Result};

const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// Runs `job` again and again, each time from the definitions that the watch began with. Returns
/// the error that ended it.
pub(crate) async fn watch(
    catalog: &mut Catalog,
    outlets: &Outlets,
    job: &Job,
    interval: Duration,
    output: &mut dyn Output,
) -> Error {
    let statements = match job.parse(catalog, Commits::Explicitly).await {
        Ok(statements) => statements,
        Err(error) => {
            output.report(&Report::not_started(error.clone()));
            return error;
        }
    };
    let watch = Watch {
        interval,
        settling: Arc::new(SettlingFiles::new()),
        presences: Mutex::default(),
    };
    let start = catalog.snapshot();
    let mut schedule = Schedule {
        watch: &watch,
        failures: 0,
    };
    let error = loop {
        catalog.restore(&start);
        watch.settling.begin_iteration();
        let iteration = Iteration::new(job, &statements, outlets, Some(&watch));
        let reports = run_iteration(catalog, &iteration, output).await;
        let pause = match schedule.pause_after(&iteration, reports, &catalog.resources.events) {
            Ok(pause) => pause,
            Err(error) => break error,
        };
        let rest = futures::future::join(tokio::time::sleep(pause), outlets.wait_for_room());
        if job.cancel.run_until_cancelled(rest).await.is_none() {
            break Error::cancelled();
        }
    };
    outlets.flush(&job.cancel).await;
    outlets.report_dropped();
    error
}

/// Decides how long a watch waits between two iterations.
struct Schedule<'a> {
    watch: &'a Watch,
    /// How many iterations in a row have failed.
    failures: u32,
}

impl Schedule<'_> {
    /// The pause after an iteration that ended with `reports`, or the error that ends the watch.
    fn pause_after(
        &mut self,
        iteration: &Iteration<'_>,
        reports: Vec<Report>,
        events: &Events,
    ) -> Result<Duration> {
        let interval = self.watch.interval;
        let has_moved = reports.iter().any(has_moved_data);
        let is_catching_up = has_moved && iteration.has_backlog();
        let Some(error) = reports
            .into_iter()
            .filter_map(|report| report.error)
            .next_back()
        else {
            self.failures = 0;
            return Ok(if is_catching_up {
                Duration::ZERO
            } else if self.watch.settling.has_held_back() {
                interval.min(SETTLING_TIME)
            } else {
                interval
            });
        };
        if error.is_caused_by(Cause::NoFilesYet) {
            return Ok(interval.max(MIN_BACKOFF));
        }
        if error.class() != Class::ExternalSystem && !iteration.is_failure_contained() {
            return Err(error);
        }
        // A job that still takes data in keeps its pace.
        self.failures = if has_moved { 1 } else { self.failures + 1 };
        let pause = if is_catching_up {
            MIN_BACKOFF
        } else {
            self.backoff()
        };
        events.notice(format!(
            "trying again in {}",
            humantime::format_duration(pause)
        ));
        Ok(pause)
    }

    /// The interval, doubled for each failure after the first.
    fn backoff(&self) -> Duration {
        let interval = self.watch.interval;
        let doublings = self.failures.saturating_sub(1).min(16);
        let doubled = interval.max(MIN_BACKOFF).saturating_mul(1 << doublings);
        doubled.min(MAX_BACKOFF.max(interval))
    }
}

/// Of a failed run, only the rows in spools stand.
fn has_moved_data(report: &Report) -> bool {
    let counts = &report.counts;
    match report.error {
        None => counts.files_read + counts.rows_written + counts.rows_unchanged > 0,
        Some(_) => counts.rows_spooled > 0,
    }
}
