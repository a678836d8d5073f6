//! How many requests go in a batch, once the vendor has refused one for its size.
//!
//! An account may have only so many tokens queued, and the vendor does not say how many are free.

use std::fmt;

/// After so many batches have passed in a row, the size is doubled. Other jobs may have filled the
/// queue only for a while, and a refused batch costs nothing.
const PASSES_BEFORE_DOUBLING: u32 = 8;

#[derive(Debug, Clone, Copy)]
pub(super) struct QueueLimit {
    requests: usize,
    /// The batches that have passed since it last changed.
    passes: u32,
}

impl QueueLimit {
    /// The limit after a batch of so many `requests` was refused, under the limit `before`.
    pub(super) fn after_refusal(before: Option<Self>, requests: usize) -> Self {
        let half = requests.div_ceil(2);
        Self {
            requests: before.map_or(half, |before| before.requests.min(half)),
            passes: 0,
        }
    }

    /// Notes that the vendor took a batch.
    pub(super) fn passed(&mut self) {
        self.passes += 1;
        if self.passes == PASSES_BEFORE_DOUBLING {
            self.requests = self.requests.saturating_mul(2);
            self.passes = 0;
        }
    }

    pub(super) fn is_filled_by(self, requests: usize) -> bool {
        requests >= self.requests
    }
}

impl fmt::Display for QueueLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.requests.fmt(f)
    }
}
