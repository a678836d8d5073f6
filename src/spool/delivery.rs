//! A delivery: the batches that one run of a drain writes, where they stand in the order of
//! storing, and what became of them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use parking_lot::Mutex;

use super::batch::Batch;
use super::index::{Selection, SpoolIndex};
use super::position::MAX_SIBLING_DISTANCE;
use super::{Spool, index, position};
use crate::Error;
use crate::checkpoint::{Claim, Sequence, Unit, Version};

/// Batches on their way to the destination, in one transaction. They are neither shed nor expired.
#[derive(Debug)]
pub(crate) struct Delivery {
    pub(crate) spool: Arc<Spool>,
    /// Its batches as they were before they were taken, so one that `is_leaving` was in doubt then.
    pub(super) batches: Vec<Batch>,
    /// Its batches, and any others of the spool that may have arrived already.
    pub(super) leaving: Vec<Batch>,
    /// The checkpoint under which the destination records the ids of the batches that arrive.
    pub(super) checkpoint: String,
    /// Only for a write that must know of later batches that went before these.
    pub(crate) sequence: Option<Sequence>,
    /// Whether the write's query can tell which batch each of its rows comes from. The planner sets
    /// it, for the drain's later deliveries.
    pub(crate) can_tell_batches: Arc<AtomicBool>,
    /// When it was taken.
    pub(super) started: Instant,
    /// The batch whose segment the scan found damaged, if any.
    pub(super) damaged: Mutex<Option<Batch>>,
}

impl Delivery {
    /// What the delivering transaction records.
    pub(crate) fn claim(&self) -> Claim {
        self.claim_of(&self.batches)
    }

    /// The batches that may have arrived already, which the destination must be asked about first.
    pub(crate) fn in_doubt(&self) -> Claim {
        self.claim_of(&self.leaving)
    }

    /// How many rows its batches have.
    pub(crate) fn rows(&self) -> u64 {
        self.batches.iter().map(|batch| batch.rows).sum()
    }

    fn claim_of(&self, batches: &[Batch]) -> Claim {
        let unit = |batch: &Batch| Unit {
            key: batch.id.to_string(),
            version: Version {
                size: batch.bytes,
                tag: batch.checksum.to_string(),
            },
            content: None,
        };
        Claim::new(&self.checkpoint, batches.iter().map(unit).collect())
    }
}

/// What became of a delivery.
#[derive(Debug)]
pub(crate) enum Outcome {
    /// It committed.
    Delivered,
    /// Nothing was sent: the batches with these keys had arrived before.
    Arrived(Vec<String>),
    /// It failed before any row was read, as it would have for any batch.
    NotStarted(Error),
    /// It failed, and did not commit.
    Failed(Error),
    /// It failed during the commit, which may have happened all the same.
    InDoubt(Error),
}

/// Cuts `group`, which is in the order of storing, short before the first other batch that was
/// stored between two of its own.
pub(super) fn cut_at_gap(own: &SpoolIndex, group: &mut Vec<Batch>) -> index::Result<()> {
    if let Some(first) = group.first()
        && let Some(other) = first_outside(own, first.ordinal, group)?
    {
        group.retain(|batch| batch.ordinal < other);
    }
    Ok(())
}

/// Where `group`, which is in the order of storing, stands among the spool's batches; `None` if it
/// is empty. If it may pass an older row, that is noted for later deliveries.
pub(super) fn sequence(
    own: &SpoolIndex,
    group: &[Batch],
    checkpoint: &str,
) -> index::Result<Option<Sequence>> {
    let (Some(first), Some(last)) = (group.first(), group.last()) else {
        return Ok(None);
    };
    let oldest_held = first_outside(own, 0, group)?;
    let may_overtake = may_have_later_sibling(own, last)?
        || oldest_held.is_some_and(|ordinal| ordinal < last.ordinal);
    let last_overtaking = own.last_overtaking()?;
    if may_overtake {
        own.set_last_overtaking(last_overtaking.max(last.ordinal + MAX_SIBLING_DISTANCE + 1))?;
    }
    Ok(Some(Sequence {
        checkpoint: format!("keys of {checkpoint}"),
        first: position::of_batch(first.ordinal),
        last: position::of_batch(last.ordinal),
        // A batch's rows may have positions as early as its oldest sibling's.
        oldest_held: match oldest_held {
            Some(ordinal) => position::of_batch(ordinal - MAX_SIBLING_DISTANCE),
            None => i64::MAX,
        },
        may_overtake,
        may_be_late: first.ordinal < last_overtaking,
    }))
}

/// The first ordinal, `from` that one on, of a stored batch that is not in `group`.
fn first_outside(own: &SpoolIndex, from: i64, group: &[Batch]) -> index::Result<Option<i64>> {
    let is_outside = |batch: &Batch| {
        group
            .binary_search_by_key(&batch.ordinal, |member| member.ordinal)
            .is_err()
    };
    let found = own.find_batch(Selection::From(from), is_outside)?;
    Ok(found.map(|batch| batch.ordinal))
}

/// Whether a batch of another lane comes just after `batch`. That may be its sibling, and hold
/// older rows.
fn may_have_later_sibling(own: &SpoolIndex, batch: &Batch) -> index::Result<bool> {
    let is_near = |later: &Batch| later.ordinal <= batch.ordinal + MAX_SIBLING_DISTANCE;
    let found = own.find_batch(Selection::From(batch.ordinal + 1), |later| {
        later.lane != batch.lane || !is_near(later)
    })?;
    Ok(found.as_ref().is_some_and(is_near))
}
