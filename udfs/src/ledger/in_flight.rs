//! Answers that are being bought, and so are not in the ledger yet. A call that needs one of them
//! waits for it instead of buying it again.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::Shared;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Answer, Key};

/// A recorded answer, and how its reader came by it.
#[derive(Debug, Clone)]
pub(crate) struct Outcome {
    pub(crate) answer: Arc<Answer>,
    /// True if it was paid for by someone else: an earlier run, another query or another row.
    pub(crate) reused: bool,
}

/// The outcome of a call in flight. It ends with an error if the call is given up.
pub(crate) type Promise = Shared<oneshot::Receiver<Outcome>>;

/// The keys that are being bought. A key stays here until its answer is recorded or given up.
pub(crate) type InFlight = Mutex<HashMap<Key, Promise>>;
