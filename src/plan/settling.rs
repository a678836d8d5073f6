//! Under `--watch`, holding a local file back until whoever writes it has stopped.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::checkpoint::Version;
use crate::source::{File, Source};

/// A local file that has not changed for this long counts as whole.
pub(crate) const SETTLING_TIME: Duration = Duration::from_secs(2);

/// How long a text file whose last line has no end waits for it.
const LINE_END_TIMEOUT: Duration = Duration::from_secs(60);

/// The files that changed a moment ago. They are timed from when each was first seen as it is,
/// because a file's own time may come from a clock that is ahead.
#[derive(Debug)]
pub(crate) struct SettlingFiles(Mutex<State>);

#[derive(Debug)]
struct State {
    /// The start of the watch's current iteration.
    now: SystemTime,
    /// By path, the young files of the previous iteration, and of this one.
    previous: HashMap<String, Sighting>,
    current: HashMap<String, Sighting>,
    has_held_back: bool,
}

#[derive(Debug)]
struct Sighting {
    version: Version,
    first_seen: SystemTime,
}

impl State {
    fn after(previous: HashMap<String, Sighting>) -> Self {
        Self {
            now: SystemTime::now(),
            previous,
            current: HashMap::new(),
            has_held_back: false,
        }
    }

    fn age_of(&self, time: SystemTime) -> Duration {
        self.now.duration_since(time).unwrap_or_default()
    }
}

impl SettlingFiles {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(State::after(HashMap::new())))
    }

    pub(crate) fn begin_iteration(&self) {
        let mut state = self.0.lock();
        *state = State::after(std::mem::take(&mut state.current));
    }

    /// Whether this iteration has left a file for a later one.
    pub(crate) fn has_held_back(&self) -> bool {
        self.0.lock().has_held_back
    }

    /// Whether the local `file` of `source` has stopped changing. The answer holds for the whole
    /// iteration.
    pub(super) fn has_settled(&self, source: &Source, file: &File) -> bool {
        let is_enough = |age: Duration| {
            age >= LINE_END_TIMEOUT || (age >= SETTLING_TIME && !source.may_be_cut_short(file))
        };
        let mut state = self.0.lock();
        if is_enough(state.age_of(file.modified)) {
            return true;
        }
        let path = file.shown();
        let version = file.version();
        let first_seen = match state.previous.get(&path) {
            Some(sighting) if sighting.version == version => sighting.first_seen,
            _ => state.now,
        };
        state.current.insert(
            path,
            Sighting {
                version,
                first_seen,
            },
        );
        let has_settled = is_enough(state.age_of(first_seen));
        state.has_held_back |= !has_settled;
        has_settled
    }
}
