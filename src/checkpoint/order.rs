//! The order in which a spool's batches reach their target. An urgent lane goes first, and a parked batch
//! is passed, so a batch can arrive after one that was stored later.

use serde::{Deserialize, Serialize};

/// What a write needs in order to leave the rows that delivery in the order of storing would leave.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeliveryOrder {
    /// Nothing, as for an append or a sum.
    Any,
    /// It replaces a key's values, so a late batch must skip the keys that later ones have written.
    LatestWins,
    /// No batch may pass another.
    AsStored,
}

/// Where one delivery stands among a spool's batches, by the numbers that they got as they were stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Sequence {
    /// The checkpoint under which the target remembers which batch last wrote a key.
    pub(crate) checkpoint: String,
    /// Its oldest batch and its newest. Unless its rows have the column [`Self::PLACE`], none between them
    /// stays in the spool.
    pub(crate) first: i64,
    pub(crate) last: i64,
    /// The oldest batch that stays in the spool.
    pub(crate) oldest_held: Option<i64>,
    /// A batch that was stored later may have been delivered.
    pub(crate) may_be_late: bool,
}

impl Sequence {
    /// A last column of a write's query, with the number of the batch that each row comes from.
    pub(crate) const PLACE: &str = "_pramen_place";

    /// Whether it matters which of its batches a row comes from.
    pub(crate) fn needs_places(&self) -> bool {
        self.first < self.last && (self.may_be_late || self.overtakes())
    }

    /// Whether it passes an older batch.
    pub(crate) fn overtakes(&self) -> bool {
        self.oldest_held.is_some_and(|oldest| oldest < self.last)
    }
}
