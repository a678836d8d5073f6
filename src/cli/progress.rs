//! How a run is getting on: one live line on a terminal, and a plain line now and then elsewhere.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

use crate::Activity;

const PLAIN_LINE_INTERVAL: Duration = Duration::from_secs(10);
/// The share of the work that is done is shown in this many steps.
const BAR_STEPS: u64 = 1000;

// There is one standard error, and so one of each of these.
static LIVE_LINE: Mutex<Option<ProgressBar>> = Mutex::new(None);
static LAST_PLAIN_LINE: Mutex<Option<Instant>> = Mutex::new(None);
static IS_SUSPENDED: AtomicBool = AtomicBool::new(false);

/// Shows `activity` on the live line, unless that is [suspended](suspend).
pub(super) fn draw(activity: &Activity) {
    let mut line = LIVE_LINE.lock();
    if IS_SUSPENDED.load(Ordering::Relaxed) {
        return;
    }
    let template = if activity.done.is_some() {
        "{bar:12.cyan/dim} {percent:>3}% {wide_msg}"
    } else {
        "{spinner:.cyan} {wide_msg}"
    };
    let bar = line.get_or_insert_with(|| {
        ProgressBar::with_draw_target(Some(BAR_STEPS), ProgressDrawTarget::stderr())
    });
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style);
    }
    bar.set_message(activity.to_string());
    bar.set_position((activity.done.unwrap_or_default() * BAR_STEPS as f64) as u64);
    bar.tick();
}

/// Whether it is time for another plain line. If it is, the caller must print one: the wait for the
/// next starts now.
pub(super) fn is_plain_line_due(activity: &Activity) -> bool {
    let mut last = LAST_PLAIN_LINE.lock();
    let is_due = activity.seconds >= PLAIN_LINE_INTERVAL.as_secs_f64()
        && last.is_none_or(|last| last.elapsed() >= PLAIN_LINE_INTERVAL);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

/// Takes the live line away, and keeps it away while `work` uses the terminal.
pub(super) fn suspend<T>(work: impl FnOnce() -> T) -> T {
    let mut line = LIVE_LINE.lock();
    if let Some(bar) = line.take() {
        bar.finish_and_clear();
    }
    let was_suspended = IS_SUSPENDED.swap(true, Ordering::Relaxed);
    drop(line);
    let done = work();
    if !was_suspended {
        IS_SUSPENDED.store(false, Ordering::Relaxed);
    }
    done
}

/// Takes the live line away, until it is next drawn.
pub(super) fn clear() {
    suspend(|| ());
}
