//! What the library says while it works. It prints nothing itself.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

/// Something that the user may want to know about.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Event {
    /// Something unexpected that is no error.
    Notice { message: String },
    /// A step that was taken, or that a dry run would take.
    Progress { message: String },
    /// An endpoint kept timing out, and its calls now get less time.
    TimeoutTightened { endpoint: String, seconds: f64 },
    /// A tightened endpoint answered, and its calls get the full time again.
    TimeoutRelaxed { endpoint: String, seconds: f64 },
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Notice { message } => write!(f, "notice: {message}"),
            Self::Progress { message } => f.write_str(message),
            Self::TimeoutTightened { endpoint, seconds } => {
                write!(f, "notice: {endpoint} keeps timing out; its timeout is tightened to {seconds:.1}s")
            }
            Self::TimeoutRelaxed { endpoint, seconds } => {
                write!(f, "notice: {endpoint} answers again; its timeout is relaxed to {seconds:.1}s")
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
        self.emit(Event::Notice { message: message.to_string() });
    }

    /// Raises an [`Event::Progress`].
    pub fn progress(&self, message: impl fmt::Display) {
        self.emit(Event::Progress { message: message.to_string() });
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
