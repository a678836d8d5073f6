//! The ledger: every answer that was bought, under a key of everything that shaped it.

mod in_flight;
mod recorder;
mod sqlite;
mod table;

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use pramen_core::Result;

pub(crate) use self::in_flight::{InFlight, Outcome, Promise};
pub(crate) use self::recorder::Recorder;
pub use self::sqlite::SqliteLedger;
pub use self::table::ledger_table;

/// How many entries are read at a time when the whole ledger is gone through.
pub(crate) const PAGE_ENTRIES: usize = 2048;

/// A hash of function, input, prompt, schema, model and sampling options.
pub type Key = [u8; 32];

/// What a model made of one input.
#[derive(Debug, Clone, PartialEq)]
pub struct Answer {
    /// The validated value (text, or an embedding's little-endian floats), or what was wrong with
    /// it.
    pub value: Result<Vec<u8>, String>,
    /// The tokens sent for it.
    pub input_tokens: u64,
    /// The tokens that came back.
    pub output_tokens: u64,
    /// What those tokens cost, by the model's prices at the time.
    pub cost_usd: f64,
}

impl Answer {
    /// The reason that is recorded for an input that a provider finds too long starts with this.
    pub(crate) const TOO_LONG: &str = "the input is too long: ";

    /// Whether the provider would not take the input for its length.
    pub(crate) fn is_too_long(&self) -> bool {
        matches!(&self.value, Err(why) if why.starts_with(Self::TOO_LONG))
    }
}

/// A failure that cost nothing.
impl From<String> for Answer {
    fn from(why: String) -> Self {
        Self {
            value: Err(why),
            input_tokens: 0,
            output_tokens: 0,
            cost_usd: 0.0,
        }
    }
}

/// An answer, as the ledger holds it.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// What it is found by.
    pub key: Key,
    /// The function that asked, such as `ai.classify`.
    pub function: String,
    /// The provider's name for the model.
    pub model: String,
    /// When it was bought, in seconds since 1970.
    pub recorded_at: i64,
    /// The answer.
    pub answer: Answer,
}

/// A durable store of answers that several processes can share.
#[async_trait]
pub trait Ledger: Debug + Send + Sync {
    /// The answer recorded under each key, in the keys' order.
    async fn look_up(&self, keys: Vec<Key>) -> Result<Vec<Option<Arc<Answer>>>>;

    /// Records entries durably, and returns how many it took. A recorded value is never replaced,
    /// but a recorded failure is.
    async fn record(&self, entries: Vec<Entry>) -> Result<usize>;

    /// Removes the failures, and only the failures, recorded under `keys`.
    async fn forget_failures(&self, keys: Vec<Key>) -> Result<()>;

    /// Up to `limit` entries whose keys follow `after`, in key order.
    async fn page(&self, after: Option<Key>, limit: usize) -> Result<Vec<Entry>>;

    /// Removes the entries that meet every condition given, and returns how many they were.
    async fn prune(&self, recorded_before: Option<i64>, model: Option<String>) -> Result<u64>;

    /// Records that the batch `id` will bring answers to `keys`, which are sorted. Does nothing,
    /// and returns false, if any of them has a value or is in another batch.
    async fn open_batch(&self, id: &str, record: String, keys: Vec<Key>) -> Result<bool>;

    /// The open batch that each key is in, in the keys' order.
    async fn awaited(&self, keys: Vec<Key>) -> Result<Vec<Option<String>>>;

    /// Every open batch's id and record.
    async fn batches(&self) -> Result<Vec<(String, String)>>;

    /// Replaces the record of a batch, if it is open.
    async fn update_batch(&self, id: &str, record: String) -> Result<()>;

    /// Forgets a batch and its keys. Returns false if it was not open.
    async fn close_batch(&self, id: &str) -> Result<bool>;
}

/// Adds the entries of `from` to `to`. Returns how many were read, and how many of those `to` took.
pub async fn copy(from: &dyn Ledger, to: &dyn Ledger) -> Result<(u64, u64)> {
    let mut after = None;
    let mut read = 0;
    let mut taken = 0;
    loop {
        let entries = from.page(after, PAGE_ENTRIES).await?;
        after = entries.last().map(|last| last.key);
        read += entries.len() as u64;
        taken += to.record(entries).await? as u64;
        if after.is_none() {
            return Ok((read, taken));
        }
    }
}

/// A key as users see it: in hexadecimal.
pub(crate) fn key_text(key: &Key) -> String {
    blake3::Hash::from(*key).to_hex().to_string()
}
