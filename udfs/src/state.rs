//! What the functions keep: [`Ai`] for a session, and [`AiRun`] for one run in it. Plans hold neither;
//! operators find them among the session's extensions when they execute.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;
use pramen_core::error::shown;
use pramen_core::{Error, Events, Result, Usage};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use crate::budget::{Budget, Caps, Reservation, Spend, Treasurer};
use crate::buy::InFlight;
use crate::ledger::{Key, Ledger, Recorder};
use crate::model::Model;
use crate::pacing::Endpoint;
use crate::provider::{self, Provider};

/// Settings that may change between statements.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AiSettings {
    /// The model of a call that names none.
    pub default_model: Option<String>,
    /// Whether recorded failures are asked again.
    pub retry_failed: bool,
    /// Limits on spending.
    pub caps: Caps,
    /// Count what would be bought, and buy nothing.
    pub dry_run: bool,
}

/// A session's models, ledger and spending.
#[derive(Debug)]
pub struct Ai {
    models: Mutex<BTreeMap<String, Arc<Model>>>,
    providers: Arc<Mutex<Vec<(Model, LazyProvider)>>>,
    pub(crate) recorder: Mutex<Arc<Recorder>>,
    settings: Mutex<AiSettings>,
    pub(crate) events: Events,
    pub(crate) budget: Arc<Budget>,
    pub(crate) in_flight: Arc<InFlight>,
}

type LazyProvider = Arc<OnceCell<Arc<dyn Provider>>>;

impl Ai {
    /// With no models yet.
    pub fn new(ledger: Arc<dyn Ledger>, events: Events) -> Self {
        Self {
            models: Mutex::default(),
            providers: Arc::default(),
            recorder: Mutex::new(Recorder::new(ledger)),
            settings: Mutex::default(),
            events,
            budget: Arc::default(),
            in_flight: Arc::default(),
        }
    }

    /// One with models, settings and a ledger of its own, which shares this one's spending, clients
    /// and calls in flight.
    #[must_use]
    pub fn sibling(&self) -> Self {
        Self {
            providers: Arc::clone(&self.providers),
            budget: Arc::clone(&self.budget),
            in_flight: Arc::clone(&self.in_flight),
            ..Self::new(self.ledger(), self.events.clone())
        }
    }

    /// One that shares only this one's clients, and spends what `treasurer` allows.
    #[must_use]
    pub fn deputy(&self, ledger: Arc<dyn Ledger>, events: Events, treasurer: Arc<dyn Treasurer>) -> Self {
        Self {
            providers: Arc::clone(&self.providers),
            budget: Arc::new(Budget::kept_by(treasurer)),
            ..Self::new(ledger, events)
        }
    }

    /// Sets `worst` aside within the caps, for a deputy.
    pub async fn reserve(&self, worst: Spend) -> Result<Reservation> {
        self.budget.reserve(worst, self.settings().caps).await
    }

    /// Defines a model, in place of any other of its name.
    pub fn define(&self, model: Model) {
        self.models.lock().insert(model.name.clone(), Arc::new(model));
    }

    /// Replaces all the models.
    pub fn set_models(&self, models: impl IntoIterator<Item = Model>) {
        self.models.lock().clear();
        models.into_iter().for_each(|model| self.define(model));
    }

    /// Applies to the statements that are planned from now on.
    pub fn configure(&self, settings: AiSettings) {
        *self.settings.lock() = settings;
    }

    /// Where answers are recorded.
    pub fn ledger(&self) -> Arc<dyn Ledger> {
        Arc::clone(&self.recorder.lock().ledger)
    }

    /// Records answers in `ledger` from the next statement on.
    pub fn set_ledger(&self, ledger: Arc<dyn Ledger>) {
        *self.recorder.lock() = Recorder::new(ledger);
    }

    /// As they were last configured.
    pub fn settings(&self) -> AiSettings {
        self.settings.lock().clone()
    }

    /// The one that is installed in a session.
    pub fn of(config: &SessionConfig) -> Result<Arc<Self>> {
        config.get_extension().ok_or_else(|| Error::invalid("the ai functions are not installed in this session"))
    }

    pub(crate) fn model(&self, name: Option<&str>) -> Result<Arc<Model>> {
        let default = self.settings().default_model;
        let models = self.models.lock();
        let names = || models.keys().cloned().collect::<Vec<_>>().join(", ");
        match (name.or(default.as_deref()), models.values().next()) {
            (_, None) => Err(Error::invalid("no model is defined")
                .with_help("CREATE MODEL m OPTIONS (provider 'openai', model '...')")),
            (Some(name), _) => {
                let model = models.get(name).or_else(|| models.get(&name.to_lowercase()));
                model.cloned().ok_or_else(|| {
                    Error::invalid(format!("there is no model {}", shown(name)))
                        .with_help(format!("the models are {}", names()))
                        .about(name, models.keys())
                })
            }
            (None, Some(only)) if models.len() == 1 => Ok(Arc::clone(only)),
            (None, Some(_)) => {
                Err(Error::invalid(format!("the call names no model, and there are several: {}", names()))
                    .with_help("add model => 'name', or SET pramen.model = 'name'"))
            }
        }
    }

    pub(crate) async fn provider(&self, model: &Model) -> Result<Arc<dyn Provider>> {
        let cell = for_model(&self.providers, model, LazyProvider::default);
        cell.get_or_try_init(|| provider::open(model, &self.events)).await.cloned()
    }
}

fn for_model<T: Clone>(known: &Mutex<Vec<(Model, T)>>, model: &Model, make: impl FnOnce() -> T) -> T {
    let mut known = known.lock();
    if let Some((_, value)) = known.iter().find(|(other, _)| other == model) {
        return value.clone();
    }
    let value = make();
    known.push((model.clone(), value.clone()));
    value
}

/// The rows that have reached calls, and those that have their answers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Rows {
    pub asked: u64,
    pub answered: u64,
}

/// Among a statement's extensions, as an `Arc<dyn Consent>`: someone who may forbid purchases.
#[async_trait::async_trait]
pub trait Consent: Send + Sync {
    /// The answers of `keys` are about to be bought, at about this many dollars each. A key may come twice.
    async fn to_buy(&self, keys: Vec<Key>, cost_usd: f64) -> Result<()>;
}

/// One run's counts, and what it has learnt about each endpoint.
#[derive(Debug, Default)]
pub struct AiRun {
    /// Why an answer could not be recorded. None of the run's calls buys another, which would be lost too.
    pub(crate) ledger_failure: OnceLock<Error>,
    pub(crate) usage: Mutex<Usage>,
    pub(crate) rows: Mutex<Rows>,
    endpoints: Mutex<Vec<(Model, Arc<Endpoint>)>>,
    /// Keys that failed in this run, which `retry_failed` does not ask a second time; in a dry run,
    /// keys that are counted already.
    pub(crate) asked: Mutex<HashSet<Key>>,
    pub(crate) calls: TaskTracker,
}

impl AiRun {
    /// The counts so far.
    pub fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    /// Since [`Self::set_rows`].
    pub fn rows(&self) -> Rows {
        *self.rows.lock()
    }

    /// Counts on from `rows`.
    pub fn set_rows(&self, rows: Rows) {
        *self.rows.lock() = rows;
    }

    /// Hands over the counts, and starts them from nothing.
    pub fn take(&self) -> (Usage, Rows) {
        (std::mem::take(&mut self.usage.lock()), std::mem::take(&mut self.rows.lock()))
    }

    /// Adds another's counts.
    pub fn add(&self, (usage, rows): (Usage, Rows)) {
        *self.usage.lock() += usage;
        let mut own = self.rows.lock();
        *own = Rows { asked: own.asked + rows.asked, answered: own.answered + rows.answered };
    }

    /// Waits until the calls that outlived their query (it failed, or met its `LIMIT`) are recorded.
    pub async fn settle(&self) {
        self.calls.close();
        self.calls.wait().await;
    }

    pub(crate) fn endpoint(&self, model: &Model, events: &Events) -> Arc<Endpoint> {
        for_model(&self.endpoints, model, || Arc::new(Endpoint::new(model, events.clone())))
    }
}
