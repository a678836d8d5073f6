//! What the calls of one run share: their counts, their endpoints' pacing, and their tasks.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pramen_core::{Error, Events, Usage, UsageByModel};
use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;

use crate::ledger::Key;
use crate::model::{Model, PerModel};
use crate::pacing::Endpoint;

/// How far the calls have got, in rows. A row counts once for each call that it passes through.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rows {
    /// Rows that have reached a call.
    pub asked: u64,
    /// Those of them that have their answers.
    pub answered: u64,
}

/// One run's counts, and what it has learnt about each endpoint.
#[derive(Debug, Default)]
pub struct AiRun {
    /// Why an answer could not be recorded. None of the run's calls buys another, which would be
    /// lost too.
    pub(crate) ledger_failure: OnceLock<Error>,
    pub(crate) usage: Mutex<UsageByModel>,
    pub(crate) rows: Mutex<Rows>,
    endpoints: PerModel<Arc<Endpoint>>,
    /// Keys that failed in this run, which `retry_failed` does not ask a second time; in a dry run,
    /// keys that are counted already.
    pub(crate) asked: Mutex<HashSet<Key>>,
    /// The tasks that send requests and record their answers. They outlive a query that ends early.
    pub(crate) calls: TaskTracker,
}

impl AiRun {
    /// What has been bought and reused so far.
    pub fn usage(&self) -> Usage {
        self.usage.lock().total
    }

    /// The same, and each model's part in it.
    pub fn usage_by_model(&self) -> UsageByModel {
        self.usage.lock().clone()
    }

    /// The rows counted so far, starting from the last [`Self::set_rows`].
    pub fn rows(&self) -> Rows {
        *self.rows.lock()
    }

    /// Replaces the counts of rows, as at the start of a statement.
    pub fn set_rows(&self, rows: Rows) {
        *self.rows.lock() = rows;
    }

    /// Forgets the rows that were reused or failed since `earlier`, as they are to be read again.
    pub fn forget_rows_since(&self, earlier: &UsageByModel) {
        self.usage.lock().reset_rows_to(earlier);
    }

    /// Notes that a dry run has met calls which it cannot count.
    pub fn note_uncounted_calls(&self) {
        self.usage.lock().total.incomplete = true;
    }

    /// Returns the counts, and resets them to zero.
    pub fn take(&self) -> (UsageByModel, Rows) {
        let usage = std::mem::take(&mut *self.usage.lock());
        let rows = std::mem::take(&mut *self.rows.lock());
        (usage, rows)
    }

    /// Adds counts that were [taken](Self::take) from another run, such as a worker's.
    pub fn add(&self, (usage, rows): (UsageByModel, Rows)) {
        *self.usage.lock() += usage;
        let mut own = self.rows.lock();
        own.asked += rows.asked;
        own.answered += rows.answered;
    }

    /// Waits until the calls that outlived their query (it failed, or met its `LIMIT`) are
    /// recorded.
    pub async fn settle(&self) {
        self.calls.close();
        self.calls.wait().await;
    }

    /// The pacing of `model`, which all of the run's calls to it share.
    pub(crate) fn endpoint(&self, model: &Model, events: &Events) -> Arc<Endpoint> {
        self.endpoints
            .get_or_insert_with(model, || Arc::new(Endpoint::new(model, events.clone())))
    }
}
