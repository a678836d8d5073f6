//! How a run is getting on: one live line on a terminal, and a plain line now and then elsewhere.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

use crate::Activity;

const BETWEEN_PLAIN_LINES: Duration = Duration::from_secs(10);

/// There is one standard error, and so one of each of these.
static LINE: Mutex<Option<ProgressBar>> = Mutex::new(None);
static LAST_PLAIN_LINE: Mutex<Option<Instant>> = Mutex::new(None);
static IS_HELD: AtomicBool = AtomicBool::new(false);

pub(super) fn draw(activity: &Activity) {
    let mut line = LINE.lock();
    if IS_HELD.load(Ordering::Relaxed) {
        return;
    }
    let template = if activity.done.is_some() {
        "{bar:12.cyan/dim} {percent:>3}% {wide_msg}"
    } else {
        "{spinner:.cyan} {wide_msg}"
    };
    let bar = line.get_or_insert_with(|| {
        ProgressBar::with_draw_target(Some(1000), ProgressDrawTarget::stderr())
    });
    ProgressStyle::with_template(template)
        .into_iter()
        .for_each(|style| bar.set_style(style));
    bar.set_message(activity.to_string());
    bar.set_position((activity.done.unwrap_or_default() * 1000.0) as u64);
    bar.tick();
}

pub(super) fn is_plain_line_due(activity: &Activity) -> bool {
    let mut last = LAST_PLAIN_LINE.lock();
    let is_due = activity.seconds >= BETWEEN_PLAIN_LINES.as_secs_f64()
        && last.is_none_or(|last| last.elapsed() >= BETWEEN_PLAIN_LINES);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

/// Takes the live line away, and keeps it away while `work` uses the terminal.
pub(super) fn aside<T>(work: impl FnOnce() -> T) -> T {
    let mut line = LINE.lock();
    line.take().inspect(|bar| bar.finish_and_clear());
    let was_held = IS_HELD.swap(true, Ordering::Relaxed);
    drop(line);
    let done = work();
    if !was_held {
        IS_HELD.store(false, Ordering::Relaxed);
    }
    done
}
