//! The choice of which batches a full spool gives up, so that more urgent ones fit.

use std::ops::ControlFlow;

use super::batch::{Batch, Lane};

/// A choice of batches to shed. They are offered lane by lane, and in each the oldest first.
#[derive(Debug)]
pub(super) struct Shedding {
    /// The bytes that must still be freed.
    lacking: u64,
    chosen: Vec<Batch>,
}

impl Shedding {
    /// For a spool that lacks this many bytes.
    pub(super) fn new(lacking: u64) -> Self {
        Self {
            lacking,
            chosen: Vec::new(),
        }
    }

    /// The lanes that must give way to `new`, the lowest first. A file's batches are stored
    /// together, so they all go by the highest: its low rows may be shed for its high ones, as if
    /// they had waited.
    pub(super) fn lanes(new: &[Batch]) -> impl Iterator<Item = Lane> + use<> {
        let highest = new
            .iter()
            .map(|batch| batch.lane)
            .min()
            .unwrap_or(Lane::Low);
        Lane::ALL
            .into_iter()
            .rev()
            .filter(move |lane| *lane > highest)
    }

    /// Chooses `batch` if room is lacking, unless it is in delivery. Breaks once there is enough.
    pub(super) fn offer(&mut self, batch: Batch) -> ControlFlow<()> {
        if self.lacking > 0 && !batch.is_leaving {
            self.lacking = self.lacking.saturating_sub(batch.bytes);
            self.chosen.push(batch);
        }
        if self.lacking == 0 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    /// The batches to shed, or `None` if they are not enough: no row is shed in vain.
    pub(super) fn finish(self) -> Option<Vec<Batch>> {
        (self.lacking == 0).then_some(self.chosen)
    }
}
