//! What the library says while it works. It prints nothing itself.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::usage::Usage;

/// Something that the user may want to know about.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Event {
    /// Something unexpected that is no error.
    Notice { message: String },
    /// A step that was taken, or that a dry run would take.
    Progress { message: String },
    /// How a run is getting on: five times a second, once it has lasted half a second.
    Activity(Activity),
    /// An endpoint kept timing out, and its calls now get less time.
    TimeoutTightened { endpoint: String, seconds: f64 },
    /// A tightened endpoint answered, and its calls get the full time again.
    TimeoutRelaxed { endpoint: String, seconds: f64 },
}

/// A run at one moment. Files, rows and time left are those of its current statement.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// The time since the run started.
    pub seconds: f64,
    /// Files that have been opened.
    pub files_read: u64,
    /// Files to read in all.
    pub files: u64,
    /// Rows read; where models are called, rows answered.
    pub rows: u64,
    /// The mean rate of `rows`.
    pub rows_per_second: f64,
    /// What the run has bought and reused.
    pub ai: Usage,
    /// The share of the work that is done, from 0 to 1, where that can be told.
    pub done: Option<f64>,
    /// An estimate of the time that the rest will take.
    pub seconds_left: Option<f64>,
}

/// A count in a few characters: `950`, `9.5k`, `95k`, `9.5M`.
fn rounded(number: f64) -> String {
    let (number, unit) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(scale, _)| number >= *scale)
        .map_or((number, ""), |(scale, unit)| (number / scale, unit));
    format!(
        "{number:.*}{unit}",
        usize::from(number < 10.0 && number.fract() != 0.0)
    )
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            files_read,
            files,
            ai,
            ..
        } = *self;
        let time = |seconds: f64| match seconds.ceil() as u64 {
            seconds @ ..120 => format!("{seconds}s"),
            seconds @ ..7200 => format!("{}m", seconds / 60),
            seconds => format!("{}h", seconds / 3600),
        };
        if files > 0 {
            write!(f, "{files_read}/{files} files, ")?;
        }
        if self.rows > 0 {
            write!(f, "{} rows/s, ", rounded(self.rows_per_second))?;
        }
        if ai.calls > 0 {
            write!(f, "{} calls, ", rounded(ai.calls as f64))?;
        }
        if ai.reused > 0 {
            write!(f, "{} reused, ", rounded(ai.reused as f64))?;
        }
        if ai.cost_usd > 0.0 {
            write!(f, "${:.2}, ", ai.cost_usd)?;
        }
        match self.seconds_left {
            Some(left) => write!(f, "{} left", time(left)),
            None => write!(f, "{} so far", time(self.seconds)),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Notice { message } => write!(f, "notice: {message}"),
            Self::Progress { message } => f.write_str(message),
            Self::Activity(activity) => activity.fmt(f),
            Self::TimeoutTightened { endpoint, seconds } => {
                write!(
                    f,
                    "notice: {endpoint} keeps timing out; its timeout is tightened to \
                     {seconds:.1}s"
                )
            }
            Self::TimeoutRelaxed { endpoint, seconds } => {
                write!(
                    f,
                    "notice: {endpoint} answers again; its timeout is relaxed to {seconds:.1}s"
                )
            }
        }
    }
}

/// Where events go. The default drops them.
#[derive(Clone)]
pub struct Events(Arc<dyn Fn(Event) + Send + Sync>);

impl Events {
    /// Sends each event to `listener`, on whichever thread raised it.
    pub fn new(listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Arc::new(listener))
    }

    /// Raises an event.
    pub fn emit(&self, event: Event) {
        (self.0)(event);
    }

    /// Raises an [`Event::Notice`].
    pub fn notice(&self, message: impl fmt::Display) {
        self.emit(Event::Notice {
            message: message.to_string(),
        });
    }

    /// Raises an [`Event::Progress`].
    pub fn progress(&self, message: impl fmt::Display) {
        self.emit(Event::Progress {
            message: message.to_string(),
        });
    }
}

impl Default for Events {
    fn default() -> Self {
        Self::new(|_| {})
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Events")
    }
}
