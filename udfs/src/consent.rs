//! Asking the user before money is spent.

use std::fmt::Debug;

use async_trait::async_trait;
use pramen_core::Result;

use crate::ledger::Key;

/// Someone who is asked before answers are bought, such as the user at a prompt.
#[async_trait]
pub trait Consent: Debug + Send + Sync {
    /// The answers of `keys` are about to be bought, at about `cost_usd` dollars each. An error
    /// forbids it, and fails the query. The same key may come in several calls.
    async fn approve(&self, keys: Vec<Key>, cost_usd: f64) -> Result<()>;
}
