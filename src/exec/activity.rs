//! Telling how a run is getting on, for a progress bar.

use std::time::Duration;

use crate::run::Run;
use crate::{Activity, Event};

/// A run that takes less than this is not worth telling of.
const FIRST_DELAY: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(200);

/// Does `work`, and meanwhile raises an [`Event::Activity`] a few times a second.
pub(super) async fn reporting<T>(run: &Run, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    let mut delay = FIRST_DELAY;
    loop {
        match tokio::time::timeout(delay, &mut work).await {
            Ok(done) => return done,
            Err(_) => run.events.emit(Event::Activity(activity(run))),
        }
        delay = INTERVAL;
    }
}

fn activity(run: &Run) -> Activity {
    let scans = *run.scan_progress.lock();
    let calls = run.ai.rows();
    let seconds = scans.started.elapsed().as_secs_f64();
    // Scans run ahead of models, so the answered share is a share of what has been read.
    let done = match (
        share(scans.bytes_done, scans.bytes),
        share(calls.answered, calls.asked),
    ) {
        (Some(read), Some(answered)) => Some(read * answered),
        (read, answered) => read.or(answered),
    };
    let rows = if calls.asked > 0 {
        calls.answered
    } else {
        scans.rows
    };
    let under_way = done.filter(|done| *done > 0.0 && *done < 1.0);
    Activity {
        seconds: run.started.elapsed().as_secs_f64(),
        files_read: scans.files_done,
        files: scans.files,
        rows,
        rows_per_second: rows as f64 / seconds.max(1e-3),
        ai: run.ai.usage(),
        done,
        seconds_left: under_way.map(|done| seconds * (1.0 - done) / done),
    }
}

/// From 0 to 1; `None` if there is nothing to do.
fn share(done: u64, all: u64) -> Option<f64> {
    (all > 0).then(|| (done as f64 / all as f64).min(1.0))
}
