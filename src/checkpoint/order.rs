//! The order in which a spool's batches reach their target. An urgent lane goes first, and a parked
//! batch is passed, so a batch can arrive after one that was stored later.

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

/// Where one delivery stands among a spool's rows, by their positions in the order of storing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Sequence {
    /// The checkpoint under which the target remembers the position of the row that last wrote a
    /// key.
    pub(crate) checkpoint: String,
    /// The positions of its oldest batch and its newest. Unless its rows have the column
    /// [`Self::PLACE`], no batch between them stays in the spool.
    pub(crate) first: i64,
    pub(crate) last: i64,
    /// No row that stays in the spool is older than this.
    pub(crate) oldest_held: i64,
    /// It may pass an older row.
    pub(crate) may_overtake: bool,
    /// A row that was stored later may have been delivered.
    pub(crate) may_be_late: bool,
}

impl Sequence {
    /// A last column of a write's query, with the position of the spool's row that each row comes
    /// from.
    pub(crate) const PLACE: &str = "_pramen_place";

    /// Whether the positions of its rows matter.
    pub(crate) fn needs_places(&self) -> bool {
        self.may_be_late || self.may_overtake
    }
}
