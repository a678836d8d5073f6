//! Under `--watch`, holding a local file back until whoever writes it has stopped.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::checkpoint::Version;

/// A local file that has not changed for this long counts as whole.
pub(crate) const SETTLING_TIME: Duration = Duration::from_secs(2);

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

    fn is_long_ago(&self, time: SystemTime) -> bool {
        self.now
            .duration_since(time)
            .is_ok_and(|age| age >= SETTLING_TIME)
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

    /// Whether the local file at `path` has stopped changing. The answer holds for the whole
    /// iteration.
    pub(super) fn has_settled(
        &self,
        path: String,
        version: &Version,
        modified: SystemTime,
    ) -> bool {
        let mut state = self.0.lock();
        if state.is_long_ago(modified) {
            return true;
        }
        let first_seen = match state.previous.get(&path) {
            Some(sighting) if sighting.version == *version => sighting.first_seen,
            _ => state.now,
        };
        state.current.insert(
            path,
            Sighting {
                version: version.clone(),
                first_seen,
            },
        );
        let has_settled = state.is_long_ago(first_seen);
        state.has_held_back |= !has_settled;
        has_settled
    }
}
