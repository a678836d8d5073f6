//! Asking before a statement buys many answers.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use pramen_udfs::Consent;
use pramen_udfs::ledger::Key;
use tokio::sync::OnceCell;

use super::editor::ask;
use crate::run::stream::off_thread;
use crate::{Class, Error, Result};

const UNASKED_ANSWERS: usize = 1000;
/// Rows are looked up far ahead of their calls, so a short wait tells much of how many there are.
const COUNTING: Duration = Duration::from_millis(300);

pub(super) fn for_statement() -> Arc<dyn Consent> {
    Arc::new(Asking::default())
}

#[derive(Debug, Default)]
struct Asking {
    /// With their cost.
    wanted: Mutex<(HashSet<Key>, f64)>,
    verdict: OnceCell<bool>,
}

#[async_trait]
impl Consent for Asking {
    async fn to_buy(&self, keys: Vec<Key>, cost_usd: f64) -> Result<()> {
        if !self.verdict.initialized() {
            let (known, cost) = &mut *self.wanted.lock();
            *cost += cost_usd * keys.into_iter().filter(|key| known.insert(*key)).count() as f64;
            if known.len() <= UNASKED_ANSWERS {
                return Ok(());
            }
        }
        let decide = || async {
            tokio::time::sleep(COUNTING).await;
            let question = match &*self.wanted.lock() {
                (keys, 0.0) => format!("This needs {} new answers, or more.", keys.len()),
                (keys, cost) => format!(
                    "This needs {} new answers (about ${cost:.2}), or more.",
                    keys.len()
                ),
            };
            off_thread(move || Ok(ask(&format!("{question} Buy them? [y/N] ")))).await
        };
        if *self.verdict.get_or_try_init(decide).await? {
            return Ok(());
        }
        Err(Error::new(Class::Cancelled, "the answers were not bought")
            .with_help("try it on a few rows, with LIMIT"))
    }
}
