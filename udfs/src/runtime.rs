//! What a process keeps between statements: providers' clients, spending, and the calls in flight.

use std::sync::Arc;

use pramen_core::{Events, Result};
use tokio::sync::OnceCell;

use crate::budget::{Budget, Overrun, RemoteBudget};
use crate::ledger::InFlight;
use crate::model::{Model, PerModel};
use crate::pacing::Rate;
use crate::provider;
use crate::provider::Provider;

/// A provider that is opened by the first call that needs it.
type LazyProvider = Arc<OnceCell<Arc<dyn Provider>>>;

/// What outlives a statement: the providers' clients, the spending so far, and the calls in flight.
/// Clones share them.
#[derive(Debug, Clone)]
pub struct AiRuntime {
    providers: Arc<PerModel<LazyProvider>>,
    pub(crate) rates: Arc<PerModel<Option<Arc<Rate>>>>,
    pub(crate) overruns: Arc<PerModel<Arc<Overrun>>>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) in_flight: Arc<InFlight>,
    pub(crate) events: Events,
}

impl AiRuntime {
    /// A runtime that has spent nothing yet, and reports to `events`.
    pub fn new(events: Events) -> Self {
        Self {
            providers: Arc::default(),
            rates: Arc::default(),
            overruns: Arc::default(),
            budget: Arc::default(),
            in_flight: Arc::default(),
            events,
        }
    }

    /// A runtime that shares only this one's clients, and spends what `budget` allows.
    #[must_use]
    pub fn with_remote_budget(&self, budget: Arc<dyn RemoteBudget>, events: Events) -> Self {
        Self {
            providers: Arc::clone(&self.providers),
            budget: Arc::new(Budget::remote(budget)),
            ..Self::new(events)
        }
    }

    /// The provider of `model`. If opening it fails, the next call tries again.
    pub(crate) async fn provider(&self, model: &Model) -> Result<Arc<dyn Provider>> {
        let cell = self
            .providers
            .get_or_insert_with(model, LazyProvider::default);
        cell.get_or_try_init(|| provider::open(model, &self.events))
            .await
            .cloned()
    }
}
