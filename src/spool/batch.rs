//! A batch, which a spool stores, delivers and gives up as a whole, and the lane that it waits in.

use uuid::Uuid;

/// The priority of a batch. Lanes compare in the order of delivery, so the most urgent is the
/// least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    High,
    Normal,
    Low,
}

impl Lane {
    /// The index stores a lane as its position here.
    pub(super) const ALL: [Self; 3] = [Self::High, Self::Normal, Self::Low];

    /// As in a row's priority, and in `pramen.spools`.
    pub(super) fn name(self) -> &'static str {
        ["high", "normal", "low"][self as usize]
    }

    /// The lane of a row with this `priority`. NULL and unknown words count as normal.
    pub(super) fn of_priority(priority: Option<&str>) -> Self {
        let priority = priority.unwrap_or_default().trim();
        Self::ALL
            .into_iter()
            .find(|lane| priority.eq_ignore_ascii_case(lane.name()))
            .unwrap_or(Self::Normal)
    }
}

/// What the index knows of a batch. Its rows are in its segment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Batch {
    /// Random, and recorded in the transaction that delivers it.
    pub(super) id: Uuid,
    /// Its number in the order of storing, which the index calls `place`. It is 0 until then.
    pub(super) ordinal: i64,
    /// The id of the process that wrote its segment.
    pub(super) writer: i64,
    pub(super) lane: Lane,
    /// The index's number for its columns and their types. It is 0 until the batch is stored.
    pub(super) layout: i64,
    pub(super) rows: u64,
    /// The size of its segment.
    pub(super) bytes: u64,
    /// The CRC-32 of its segment.
    pub(super) checksum: u32,
    /// The failures that count against it.
    pub(super) attempts: u32,
    /// It keeps failing, and has been set aside so that the others can pass.
    pub(super) is_parked: bool,
    /// It is in delivery, or was when its drainer lost sight of it, so it may have arrived.
    pub(super) is_leaving: bool,
}
