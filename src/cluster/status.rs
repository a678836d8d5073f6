//! Whether an attempt on a worker is still going, and why it failed.

use std::sync::OnceLock;

use tokio_util::sync::CancellationToken;

use crate::Error;

/// The state of an attempt that all its tasks on one worker share.
#[derive(Debug)]
pub(super) struct AttemptStatus {
    /// Cancelled when the attempt ends.
    pub(super) ended: CancellationToken,
    first_error: OnceLock<Error>,
}

impl AttemptStatus {
    pub(super) fn new(ended: CancellationToken) -> Self {
        Self {
            ended,
            first_error: OnceLock::new(),
        }
    }

    /// Keeps `error` if it is the first. Once the attempt has ended, errors are only a result of
    /// that, and are ignored.
    pub(super) fn fail(&self, error: Error) {
        if !self.ended.is_cancelled() {
            self.first_error.get_or_init(|| error);
        }
    }

    /// The error to report to the coordinator, if a task has failed.
    pub(super) fn first_error(&self) -> Option<Error> {
        self.first_error.get().cloned()
    }
}
