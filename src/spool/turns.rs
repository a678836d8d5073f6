//! A drain's decisions: which batches go next, and which one is to blame for a failure.
//!
//! A failure counts against a batch only when another batch's success shows that the destination
//! works, so an outage blames none.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::time::Duration;

use uuid::Uuid;

use super::Batch;

/// A delivery that is quicker than this may take more batches next time. It bounds how long a high
/// row waits behind low ones, however slow the link is.
const BRISK: Duration = Duration::from_millis(800);
const MOST_BATCHES: usize = 4096;
const MOST_BYTES: u64 = 256 << 20;
/// After this many batches in a row are refused, the fault is surely not theirs.
const MOST_REFUSED: usize = 1000;

/// Why a delivery failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// Its rows were refused, and will be again.
    Refused,
    /// It was interrupted on its way.
    Interrupted,
}

/// What follows a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    GoOn,
    /// It counts against the one batch.
    Blame,
    Stop,
}

#[derive(Debug, Default)]
struct Failures {
    /// The drain's successes before it first failed, alone or not.
    first: u64,
    /// And before it last failed alone.
    alone: Option<u64>,
    was_interrupted: bool,
}

#[derive(Debug)]
pub(super) struct Turns {
    /// Parking is off: nothing overtakes a failing batch.
    is_strict: bool,
    width: usize,
    successes: u64,
    failures: HashMap<Uuid, Failures>,
    /// They wait until another batch has succeeded.
    passed_over: HashMap<Uuid, Cause>,
    retried: HashSet<Uuid>,
}

impl Turns {
    pub(super) fn new(is_strict: bool) -> Self {
        Self {
            is_strict,
            width: 1,
            successes: 0,
            failures: HashMap::new(),
            passed_over: HashMap::new(),
            retried: HashSet::new(),
        }
    }

    /// Adds the next waiting `batch` to `group`, if it belongs there.
    pub(super) fn offer(
        &self,
        group: &mut Vec<Batch>,
        bytes: &mut u64,
        batch: Batch,
    ) -> ControlFlow<()> {
        if self.passed_over.contains_key(&batch.id) {
            return ControlFlow::Continue(());
        }
        let is_suspect = self
            .failures
            .get(&batch.id)
            .is_some_and(|failures| failures.alone.is_some());
        if group.first().is_some_and(|first| {
            is_suspect || (first.lane, first.layout) != (batch.lane, batch.layout)
        }) {
            return ControlFlow::Break(());
        }
        *bytes += batch.bytes;
        group.push(batch);
        let is_whole = is_suspect || group.len() >= self.width || *bytes >= MOST_BYTES;
        if is_whole {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    /// When no batch is left to try, and a single one was refused after others had gone through, it
    /// is the odd one out. Says whether that gives it another turn.
    pub(super) fn single_out(&mut self) -> bool {
        let [(&id, Cause::Refused)] = self.passed_over.iter().take(2).collect::<Vec<_>>()[..]
        else {
            return false;
        };
        if self.successes > 0 {
            self.failures.entry(id).or_default().first = 0;
            self.passed_over.clear();
        }
        self.successes > 0
    }

    /// A parked batch gets one try in each drain.
    pub(super) fn may_retry(&mut self, batch: &Batch) -> bool {
        self.retried.insert(batch.id)
    }

    /// Whether some batch has failed, and is neither delivered nor parked.
    pub(super) fn is_stuck(&self) -> bool {
        !self.passed_over.is_empty()
    }

    /// Whether the drain could end here and forget nothing.
    pub(super) fn is_settled(&self) -> bool {
        self.failures.is_empty()
    }

    pub(super) fn succeeded(&mut self, group: &[Batch], took: Duration) {
        self.successes += 1;
        self.passed_over.clear();
        for batch in group {
            self.failures.remove(&batch.id);
        }
        let fitting = group.len() as f64 * BRISK.as_secs_f64() / took.as_secs_f64().max(1e-3);
        // A short group says little about a longer one.
        self.width = (fitting as usize)
            .min(8 * group.len().max(self.width / 8))
            .clamp(1, MOST_BATCHES);
    }

    pub(super) fn parked(&mut self, batch: &Batch) {
        self.failures.remove(&batch.id);
        self.retried.insert(batch.id);
    }

    pub(super) fn failed(&mut self, group: &[Batch], cause: Cause) -> Verdict {
        let successes = self.successes;
        for batch in group {
            self.failures.entry(batch.id).or_insert_with(|| Failures {
                first: successes,
                ..Failures::default()
            });
        }
        self.width = (group.len() / 2).max(1);
        let [batch] = group else { return Verdict::GoOn };
        let failures = self.failures.entry(batch.id).or_default();
        let before = failures.alone.replace(successes);
        let is_to_blame = match cause {
            Cause::Refused => failures.first < successes,
            Cause::Interrupted => before.is_some_and(|before| before < successes),
        };
        // One lost connection is no reason to let a later batch overtake.
        let gets_second_try =
            cause == Cause::Interrupted && !std::mem::take(&mut failures.was_interrupted);
        failures.was_interrupted = gets_second_try;
        if self.is_strict {
            return if gets_second_try {
                Verdict::GoOn
            } else {
                Verdict::Stop
            };
        } else if is_to_blame {
            return Verdict::Blame;
        } else if !gets_second_try {
            self.passed_over.insert(batch.id, cause);
        }
        let interrupted = self
            .passed_over
            .values()
            .filter(|cause| **cause == Cause::Interrupted)
            .count();
        if interrupted > 2 || self.passed_over.len() >= MOST_REFUSED {
            Verdict::Stop
        } else {
            Verdict::GoOn
        }
    }
}
