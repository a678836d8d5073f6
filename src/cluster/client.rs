//! A worker's requests to its coordinator: for rows, for budget, and for the user's consent.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use parking_lot::Mutex;
use pramen_udfs::ledger::Key;
use pramen_udfs::{Consent, RemoteBudget, Spend};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::protocol::{Outbox, Request, ToCoordinator};
use crate::{Error, Result};

/// Sends the requests of one attempt over its link, and matches each reply to its request by
/// number. Any number of requests may be open at once.
#[derive(Debug)]
pub(super) struct CoordinatorClient {
    outbox: Outbox,
    next_number: AtomicU64,
    /// The requests that have no reply yet, by number.
    pending: Mutex<HashMap<u64, oneshot::Sender<Result<Vec<RecordBatch>>>>>,
    /// Cancelled when the attempt ends.
    ended: CancellationToken,
}

/// The coordinator's answer to a request that succeeded.
pub(super) struct Reply {
    /// The number of the request.
    number: u64,
    pub(super) rows: Vec<RecordBatch>,
}

impl CoordinatorClient {
    pub(super) fn new(outbox: Outbox, ended: CancellationToken) -> Self {
        Self {
            outbox,
            next_number: AtomicU64::new(0),
            pending: Mutex::default(),
            ended,
        }
    }

    /// Sends `request` and waits for its reply. It is cancelled if the attempt ends first.
    pub(super) async fn request(&self, request: Request) -> Result<Reply> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = oneshot::channel();
        self.pending.lock().insert(number, sender);
        self.outbox.send(&ToCoordinator::Request(number, request));
        let Some(Ok(rows)) = self.ended.run_until_cancelled(receiver).await else {
            return Err(Error::cancelled());
        };
        Ok(Reply {
            number,
            rows: rows?,
        })
    }

    /// Hands the `reply` that has arrived to whoever sent the request of this `number`.
    pub(super) fn deliver(&self, number: u64, reply: Result<Vec<RecordBatch>>) {
        let Some(requester) = self.pending.lock().remove(&number) else {
            return;
        };
        if requester.send(reply).is_err() {
            // The requester is gone. If it asked for a reservation, nobody will spend that.
            self.settle(number, Spend::default());
        }
    }
}

/// A reservation's ticket is the number of the request that made it.
#[async_trait]
impl RemoteBudget for CoordinatorClient {
    async fn reserve(&self, worst: Spend) -> Result<u64> {
        Ok(self.request(Request::Reserve(worst)).await?.number)
    }

    fn settle(&self, ticket: u64, charge: Spend) {
        self.outbox.send(&ToCoordinator::Settle(ticket, charge));
    }
}

#[async_trait]
impl Consent for CoordinatorClient {
    async fn approve(&self, keys: Vec<Key>, cost_usd: f64) -> Result<()> {
        self.request(Request::Consent(keys, cost_usd)).await?;
        Ok(())
    }
}
