//! The ledger: every answer that was bought, under a key of everything that shaped it.

mod sqlite;
mod table;

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

pub use self::sqlite::SqliteLedger;
pub use self::table::ledger_table;
use crate::error::Result;

/// A hash of function, input, prompt, schema, model and sampling options.
pub type Key = [u8; 32];

/// What a model made of one input.
#[derive(Debug, Clone, PartialEq)]
pub struct Answer {
    /// The validated value (text, or an embedding's little-endian floats), or what was wrong with it.
    pub value: Result<Vec<u8>, String>,
    /// The tokens sent for it.
    pub input_tokens: u64,
    /// The tokens that came back.
    pub output_tokens: u64,
    /// What those tokens cost, by the model's prices at the time.
    pub cost_usd: f64,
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

    /// Records entries durably, and returns what now stands under each key: a recorded value never
    /// changes, though a recorded failure gives way.
    async fn record(&self, entries: Vec<Entry>) -> Result<Vec<Arc<Answer>>>;

    /// Removes the failures, and only the failures, recorded under `keys`.
    async fn forget_failures(&self, keys: Vec<Key>) -> Result<()>;

    /// Up to `limit` entries whose keys follow `after`, in key order.
    async fn page(&self, after: Option<Key>, limit: usize) -> Result<Vec<Entry>>;
}

pub(crate) fn key_text(key: &Key) -> String {
    blake3::Hash::from(*key).to_hex().to_string()
}
