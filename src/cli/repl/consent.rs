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

/// A statement may buy this many answers without asking.
const MAX_UNASKED_ANSWERS: usize = 1000;
/// The wait before asking. Rows are looked up far ahead of their calls, so even a short one tells
/// much about how many there are.
const COUNTING_DELAY: Duration = Duration::from_millis(300);

/// The consent for one statement. The user is asked at most once.
pub(super) fn for_statement() -> Arc<dyn Consent> {
    Arc::new(TerminalConsent::default())
}

#[derive(Debug, Default)]
struct TerminalConsent {
    wanted: Mutex<Wanted>,
    /// The user's reply, once there is one.
    is_granted: OnceCell<bool>,
}

/// The distinct answers that the statement has wanted so far.
#[derive(Debug, Default)]
struct Wanted {
    keys: HashSet<Key>,
    cost_usd: f64,
}

impl Wanted {
    /// Adds `keys`, each of which costs `cost_usd` unless it was wanted before.
    fn add(&mut self, keys: Vec<Key>, cost_usd: f64) {
        let before = self.keys.len();
        self.keys.extend(keys);
        self.cost_usd += cost_usd * (self.keys.len() - before) as f64;
    }

    fn question(&self) -> String {
        let answers = self.keys.len();
        let cost = match self.cost_usd {
            0.0 => String::new(),
            cost => format!(" (about ${cost:.2})"),
        };
        format!("This needs {answers} new answers{cost}, or more. Buy them? [y/N] ")
    }
}

#[async_trait]
impl Consent for TerminalConsent {
    async fn approve(&self, keys: Vec<Key>, cost_usd: f64) -> Result<()> {
        if !self.is_granted.initialized() {
            let mut wanted = self.wanted.lock();
            wanted.add(keys, cost_usd);
            if wanted.keys.len() <= MAX_UNASKED_ANSWERS {
                return Ok(());
            }
        }
        let decide = || async {
            tokio::time::sleep(COUNTING_DELAY).await;
            let question = self.wanted.lock().question();
            off_thread(move || Ok(ask(&question))).await
        };
        if *self.is_granted.get_or_try_init(decide).await? {
            return Ok(());
        }
        Err(Error::new(Class::Cancelled, "the answers were not bought")
            .with_help("try it on a few rows, with LIMIT"))
    }
}
