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
    /// The position of the delivery's oldest batch.
    pub(crate) first: i64,
    /// The position of its newest. Unless its rows have the column [`Self::POSITION_COLUMN`], no
    /// batch between the two stays in the spool.
    pub(crate) last: i64,
    /// No row that stays in the spool is older than this.
    pub(crate) oldest_held: i64,
    /// The delivery may arrive before an older row that stays in the spool.
    pub(crate) may_overtake: bool,
    /// A row that was stored later may have been delivered.
    pub(crate) may_be_late: bool,
}

impl Sequence {
    /// The name of an extra last column of a write's query, which has the position of the spool's
    /// row that each row comes from.
    pub(crate) const POSITION_COLUMN: &str = "_pramen_place";

    /// Whether the write must know the position of each row, because some may be out of order.
    pub(crate) fn needs_positions(&self) -> bool {
        self.may_be_late || self.may_overtake
    }
}
