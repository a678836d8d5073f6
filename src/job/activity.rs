//! Telling how a run is getting on.

use std::time::Duration;

use pramen_core::Activity;

use crate::Event;
use crate::run::Run;

/// A statement that takes less than this is not worth telling of.
const FIRST: Duration = Duration::from_millis(500);
const LATER: Duration = Duration::from_millis(200);

/// Does `work`, and meanwhile raises an [`Event::Activity`] a few times a second.
pub(super) async fn told<T>(run: &Run, work: impl Future<Output = T>) -> T {
    let (mut work, mut pause) = (std::pin::pin!(work), FIRST);
    loop {
        match tokio::time::timeout(std::mem::replace(&mut pause, LATER), &mut work).await {
            Ok(done) => return done,
            Err(_) => run.events.emit(Event::Activity(activity(run))),
        }
    }
}

fn activity(run: &Run) -> Activity {
    let (gauge, calls) = (*run.gauge.lock(), run.ai.rows());
    let seconds = gauge.started.elapsed().as_secs_f64();
    let share = |done: u64, all: u64| (all > 0).then(|| (done as f64 / all as f64).min(1.0));
    // Scans run ahead of models.
    let shares = [
        share(gauge.bytes_done, gauge.bytes),
        share(calls.answered, calls.asked),
    ];
    let done = shares
        .into_iter()
        .flatten()
        .reduce(|read, answered| read * answered);
    let rows = if calls.asked > 0 {
        calls.answered
    } else {
        gauge.rows
    };
    Activity {
        seconds: run.started.elapsed().as_secs_f64(),
        files_read: gauge.files_done,
        files: gauge.files,
        rows,
        rows_per_second: rows as f64 / seconds.max(1e-3),
        ai: run.ai.usage(),
        done,
        seconds_left: done
            .filter(|done| *done > 0.0 && *done < 1.0)
            .map(|done| seconds * (1.0 - done) / done),
    }
}
