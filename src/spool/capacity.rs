//! Whether new batches fit in a spool, and whether anyone will make room if they do not.

use std::fmt;

use bytesize::ByteSize;

use super::batch::Batch;
use super::index::{Selection, SpoolIndex};
use super::shedding::Shedding;
use super::{Spool, WhenFull, index, segment};
use crate::{Error, Result};

/// A bound that new batches would pass, with its value in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Limit {
    /// The spool's `max_bytes`.
    Spool(u64),
    /// The ceiling on the disk usage of all spools.
    Disk(u64),
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Spool(bytes) => write!(f, "max_bytes ({})", ByteSize(*bytes)),
            Self::Disk(bytes) => write!(f, "runtime.spool.maxDiskUsage ({})", ByteSize(*bytes)),
        }
    }
}

/// The result of a step that needs room. A limit in the way is no failure yet, for a drainer may
/// make room.
pub(super) type Fitted<T> = std::result::Result<T, Limit>;

/// The size of some batches, by each of the two limits' measures.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Size {
    /// Their segments' lengths, which count against `max_bytes`.
    bytes: u64,
    /// Their segments' blocks, which count against the ceiling.
    pub(super) disk: u64,
}

impl Size {
    pub(super) fn of<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Self {
        let mut size = Self::default();
        for batch in batches {
            size.bytes += batch.bytes;
            size.disk += segment::on_disk(batch.bytes);
        }
        size
    }
}

impl Spool {
    /// Fails if batches of this `size`, which must be stored together, would not fit even if all
    /// spools were empty.
    pub(super) fn check_size(&self, size: Size) -> Result<()> {
        let limit = match (self.max_bytes, self.spools.ceiling) {
            (Some(max_bytes), _) if size.bytes > max_bytes => Limit::Spool(max_bytes),
            (_, Some(ceiling)) if size.disk > ceiling => Limit::Disk(ceiling),
            _ => return Ok(()),
        };
        let message = format!("these rows must be stored together, and they alone pass {limit}");
        Err(Error::invalid(message).with_help("raise it, or make the files smaller"))
    }

    /// The batches to shed so that `new` fit. Some of `new` may be among them.
    pub(super) fn batches_to_shed(
        &self,
        own: &SpoolIndex,
        new: &[Batch],
    ) -> index::Result<Fitted<Vec<Batch>>> {
        if new.is_empty() {
            return Ok(Ok(Vec::new()));
        }
        let size = Size::of(new);
        if let Some(ceiling) = self.spools.ceiling
            && own.index.disk_usage()? + size.disk > ceiling
        {
            return Ok(Err(Limit::Disk(ceiling)));
        }
        let Some(max_bytes) = self.max_bytes else {
            return Ok(Ok(Vec::new()));
        };
        let lacking = (own.totals()?.bytes + size.bytes).saturating_sub(max_bytes);
        let mut shedding = Shedding::new(lacking);
        if self.when_full == WhenFull::Shed {
            for lane in Shedding::lanes(new) {
                own.walk(Selection::Lane(lane), |batch, _| shedding.offer(batch))?;
                for batch in new.iter().filter(|batch| batch.lane == lane) {
                    if shedding.offer(batch.clone()).is_break() {
                        break;
                    }
                }
            }
        }
        Ok(shedding.finish().ok_or(Limit::Spool(max_bytes)))
    }

    /// Whether some job is draining rows that count against `limit`, and are not parked.
    pub(super) fn expects_room(&self, limit: Limit) -> Result<bool> {
        let drainable = self.spools.read_index(|index| index.drainable())?;
        let mut drainable = drainable.unwrap_or_default();
        if let Limit::Spool(_) = limit {
            let own = self.identity()?;
            drainable.retain(|spool| *spool == own);
        }
        for spool in drainable {
            if self.spools.is_attended(spool)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
