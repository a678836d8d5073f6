//! A drain's decisions: which batches go next, and which one is to blame for a failure.
//!
//! A group that fails is halved until one batch fails alone. That one is then passed over, so that
//! the next gets a try. A failure counts against a batch only when another batch's success shows
//! that the destination works, so an outage blames none.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::time::Duration;

use uuid::Uuid;

use super::batch::Batch;
use crate::{Class, Error, Fault};

/// Groups are sized to be delivered in about this time. It bounds how long a high row waits behind
/// low ones, however slow the link is.
const TARGET_DELIVERY_TIME: Duration = Duration::from_millis(800);
const MAX_GROUP_BATCHES: usize = 4096;
/// A group takes no more batches once it has this many bytes.
const MAX_GROUP_BYTES: u64 = 256 << 20;
/// When this many batches have been passed over with no success, the fault is surely not theirs.
const MAX_PASSED_OVER: usize = 1000;
/// When more than this many of them were interrupted, the destination is taken to be down.
const MAX_INTERRUPTED: usize = 2;

/// How a delivery failed, where its batches may be the reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// Its rows were refused, and will be again.
    Refused,
    /// It was interrupted on its way.
    Interrupted,
}

impl FailureKind {
    /// `None` for an error that no batch can be blamed for, and that no other would get past: a
    /// spending cap, a signal, credentials or credit. A bug of ours is never the data's fault
    /// either, even if only some rows bring it out.
    pub(super) fn of(error: &Error) -> Option<Self> {
        match (error.class(), error.fault()) {
            (Class::InvalidData, _) => Some(Self::Refused),
            (Class::Budget | Class::Cancelled | Class::Internal, _) => None,
            (Class::ExternalSystem, Some(Fault::Auth | Fault::Quota)) => None,
            (Class::ExternalSystem, _) => Some(Self::Interrupted),
        }
    }
}

/// What follows a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Nothing is certain yet, and the drain goes on.
    Continue,
    /// It counts against the delivery's one batch, and the drain goes on.
    Blame,
    /// The drain fails.
    Stop,
}

/// The batches that are being gathered for one delivery. They have one lane and one layout.
#[derive(Debug, Default)]
pub(super) struct Group {
    pub(super) batches: Vec<Batch>,
    bytes: u64,
}

/// The failures of one batch in this drain. Time is told by the drain's count of successes.
#[derive(Debug, Default)]
struct FailureHistory {
    /// The successes before it first failed, alone or in a group.
    first_failed_at: u64,
    /// The successes before it last failed alone, if it has.
    failed_alone_at: Option<u64>,
    /// It was interrupted, and its next try is the second that this earns it.
    is_on_second_try: bool,
}

/// What one drain has learnt from its deliveries. It does no I/O.
#[derive(Debug)]
pub(super) struct Scheduler {
    /// Parking is off: nothing overtakes a failing batch.
    is_strict: bool,
    /// How many batches the next group may have.
    group_size: usize,
    /// How many deliveries have succeeded.
    successes: u64,
    /// The batches that have failed, and are neither delivered nor parked.
    failures: HashMap<Uuid, FailureHistory>,
    /// The batches that failed alone, and wait until another has succeeded.
    passed_over: HashMap<Uuid, FailureKind>,
    /// The parked batches that have had their try in this drain.
    tried_parked: HashSet<Uuid>,
}

impl Scheduler {
    /// For a new drain, whose first delivery has one batch.
    pub(super) fn new(is_strict: bool) -> Self {
        Self {
            is_strict,
            group_size: 1,
            successes: 0,
            failures: HashMap::new(),
            passed_over: HashMap::new(),
            tried_parked: HashSet::new(),
        }
    }

    /// Adds the next waiting `batch` to `group`, if it belongs there. Breaks when that is complete.
    pub(super) fn offer(&self, group: &mut Group, batch: Batch) -> ControlFlow<()> {
        if self.passed_over.contains_key(&batch.id) {
            return ControlFlow::Continue(());
        }
        let goes_alone = self
            .failures
            .get(&batch.id)
            .is_some_and(|history| history.failed_alone_at.is_some());
        if let Some(first) = group.batches.first()
            && (goes_alone || first.lane != batch.lane || first.layout != batch.layout)
        {
            return ControlFlow::Break(());
        }
        group.bytes += batch.bytes;
        group.batches.push(batch);
        if goes_alone || group.batches.len() >= self.group_size || group.bytes >= MAX_GROUP_BYTES {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    /// For when no batch is left to try. If a single one was refused, after others had gone
    /// through, those successes count as evidence against it. Returns whether it gets another try
    /// for that.
    pub(super) fn retry_lone_refusal(&mut self) -> bool {
        if self.successes == 0 || self.passed_over.len() != 1 {
            return false;
        }
        let Some((&id, FailureKind::Refused)) = self.passed_over.iter().next() else {
            return false;
        };
        self.failures.entry(id).or_default().first_failed_at = 0;
        self.passed_over.clear();
        true
    }

    /// Uses up the one try that a parked `batch` gets in each drain. Returns whether it had it
    /// left.
    pub(super) fn try_parked(&mut self, batch: &Batch) -> bool {
        self.tried_parked.insert(batch.id)
    }

    /// Whether some batch is passed over until another succeeds.
    pub(super) fn is_stuck(&self) -> bool {
        !self.passed_over.is_empty()
    }

    /// Whether every batch that has failed is delivered or parked.
    pub(super) fn is_settled(&self) -> bool {
        self.failures.is_empty()
    }

    /// Notes that `group` was delivered, and sizes the next by the time that it `took`.
    pub(super) fn succeeded(&mut self, group: &[Batch], took: Duration) {
        self.successes += 1;
        self.passed_over.clear();
        for batch in group {
            self.failures.remove(&batch.id);
        }
        let fitting =
            group.len() as f64 * TARGET_DELIVERY_TIME.as_secs_f64() / took.as_secs_f64().max(1e-3);
        // A short group says little about a longer one, so the size grows at most eightfold.
        self.group_size = (fitting as usize)
            .min(8 * group.len().max(self.group_size / 8))
            .clamp(1, MAX_GROUP_BATCHES);
    }

    /// Notes that `batch` has just been parked, so this drain does not try it again.
    pub(super) fn parked(&mut self, batch: &Batch) {
        self.failures.remove(&batch.id);
        self.tried_parked.insert(batch.id);
    }

    /// Notes that the delivery of `group` has failed, and decides what follows.
    pub(super) fn failed(&mut self, group: &[Batch], kind: FailureKind) -> Verdict {
        for batch in group {
            self.failures
                .entry(batch.id)
                .or_insert_with(|| FailureHistory {
                    first_failed_at: self.successes,
                    ..FailureHistory::default()
                });
        }
        self.group_size = (group.len() / 2).max(1);
        match group {
            [batch] => self.failed_alone(batch, kind),
            _ => Verdict::Continue,
        }
    }

    fn failed_alone(&mut self, batch: &Batch, kind: FailureKind) -> Verdict {
        let now = self.successes;
        let history = self.failures.entry(batch.id).or_default();
        let previous = history.failed_alone_at.replace(now);
        let is_to_blame = match kind {
            FailureKind::Refused => history.first_failed_at < now,
            FailureKind::Interrupted => previous.is_some_and(|previous| previous < now),
        };
        // One lost connection is no reason to let a later batch overtake.
        let gets_second_try = kind == FailureKind::Interrupted && !history.is_on_second_try;
        history.is_on_second_try = gets_second_try;

        if self.is_strict {
            return if gets_second_try {
                Verdict::Continue
            } else {
                Verdict::Stop
            };
        }
        if is_to_blame {
            return Verdict::Blame;
        }
        if !gets_second_try {
            self.passed_over.insert(batch.id, kind);
        }
        let interrupted = self
            .passed_over
            .values()
            .filter(|kind| **kind == FailureKind::Interrupted)
            .count();
        if interrupted > MAX_INTERRUPTED || self.passed_over.len() >= MAX_PASSED_OVER {
            Verdict::Stop
        } else {
            Verdict::Continue
        }
    }
}
