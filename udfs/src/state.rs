//! What the functions keep: [`AiRuntime`] for a process, [`Ai`] for a set of models and settings,
//! and [`AiRun`] for one run.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pramen_core::error::shown;
use pramen_core::{Error, Events, Result, Usage};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use crate::budget::{Budget, Caps, RemoteBudget, Reservation, Spend};
use crate::invoke::InFlight;
use crate::ledger::{Key, Ledger, Recorder};
use crate::model::Model;
use crate::pacing::Endpoint;
use crate::provider;
use crate::provider::Provider;

/// The settings of the calls in a statement.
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

/// What outlives a statement: the providers' clients, the spending so far, and the calls in flight.
/// Clones share them.
#[derive(Debug, Clone)]
pub struct AiRuntime {
    providers: Arc<Mutex<Vec<(Model, LazyProvider)>>>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) in_flight: Arc<InFlight>,
    pub(crate) events: Events,
}

type LazyProvider = Arc<OnceCell<Arc<dyn Provider>>>;

impl AiRuntime {
    /// One that has spent nothing yet.
    pub fn new(events: Events) -> Self {
        Self {
            providers: Arc::default(),
            budget: Arc::default(),
            in_flight: Arc::default(),
            events,
        }
    }

    /// One that shares only this one's clients, and spends what `budget` allows.
    #[must_use]
    pub fn with_remote_budget(&self, budget: Arc<dyn RemoteBudget>, events: Events) -> Self {
        Self {
            providers: Arc::clone(&self.providers),
            budget: Arc::new(Budget::remote(budget)),
            ..Self::new(events)
        }
    }

    pub(crate) async fn provider(&self, model: &Model) -> Result<Arc<dyn Provider>> {
        let cell = for_model(&self.providers, model, LazyProvider::default);
        cell.get_or_try_init(|| provider::open(model, &self.events))
            .await
            .cloned()
    }
}

/// The models that calls may name, their settings, and the ledger of their answers. The settings
/// and the ledger are fixed when it is built.
#[derive(Debug)]
pub struct Ai {
    pub(crate) runtime: AiRuntime,
    models: Mutex<BTreeMap<String, Arc<Model>>>,
    pub(crate) recorder: Arc<Recorder>,
    settings: AiSettings,
}

impl Ai {
    /// With no models yet, default settings, and a runtime of its own.
    pub fn new(ledger: Arc<dyn Ledger>, events: Events) -> Self {
        Self::in_runtime(AiRuntime::new(events), ledger)
    }

    /// With no models yet and default settings. What it spends counts toward the caps of all that
    /// share `runtime`.
    pub fn in_runtime(runtime: AiRuntime, ledger: Arc<dyn Ledger>) -> Self {
        Self {
            runtime,
            models: Mutex::default(),
            recorder: Recorder::new(ledger),
            settings: AiSettings::default(),
        }
    }

    /// Gives it other settings, such as caps on spending.
    #[must_use]
    pub fn with_settings(self, settings: AiSettings) -> Self {
        Self { settings, ..self }
    }

    /// Defines a model, in place of any other of its name. A query keeps the models that it was
    /// planned with.
    pub fn define(&self, model: Model) {
        self.models
            .lock()
            .insert(model.name.clone(), Arc::new(model));
    }

    /// Sets `worst` aside within the caps, for a call that another process makes.
    pub async fn reserve(&self, worst: Spend) -> Result<Reservation> {
        self.runtime.budget.reserve(worst, self.settings.caps).await
    }

    /// Where answers are recorded.
    pub fn ledger(&self) -> Arc<dyn Ledger> {
        Arc::clone(&self.recorder.ledger)
    }

    /// The settings of its calls.
    pub fn settings(&self) -> &AiSettings {
        &self.settings
    }

    pub(crate) fn model(&self, name: Option<&str>) -> Result<Arc<Model>> {
        let default = self.settings.default_model.as_deref();
        let models = self.models.lock();
        let names = || models.keys().cloned().collect::<Vec<_>>().join(", ");
        match (name.or(default), models.values().next()) {
            (_, None) => Err(Error::invalid("no model is defined")
                .with_help("CREATE MODEL m OPTIONS (provider 'openai', model '...')")),
            (Some(name), _) => {
                let model = models
                    .get(name)
                    .or_else(|| models.get(&name.to_lowercase()));
                model.cloned().ok_or_else(|| {
                    Error::invalid(format!("there is no model {}", shown(name)))
                        .with_help(format!("the models are {}", names()))
                        .about(name, models.keys())
                })
            }
            (None, Some(only)) if models.len() == 1 => Ok(Arc::clone(only)),
            (None, Some(_)) => Err(Error::invalid(format!(
                "the call names no model, and there are several: {}",
                names()
            ))
            .with_help("add model => 'name', or SET pramen.model = 'name'")),
        }
    }
}

fn for_model<T: Clone>(
    known: &Mutex<Vec<(Model, T)>>,
    model: &Model,
    make: impl FnOnce() -> T,
) -> T {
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

/// Someone who may forbid purchases.
#[async_trait::async_trait]
pub trait Consent: std::fmt::Debug + Send + Sync {
    /// The answers of `keys` are about to be bought, at about this many dollars each. A key may
    /// come twice.
    async fn to_buy(&self, keys: Vec<Key>, cost_usd: f64) -> Result<()>;
}

/// One run's counts, and what it has learnt about each endpoint.
#[derive(Debug, Default)]
pub struct AiRun {
    /// Why an answer could not be recorded. None of the run's calls buys another, which would be
    /// lost too.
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
        (
            std::mem::take(&mut self.usage.lock()),
            std::mem::take(&mut self.rows.lock()),
        )
    }

    /// Adds another's counts.
    pub fn add(&self, (usage, rows): (Usage, Rows)) {
        *self.usage.lock() += usage;
        let mut own = self.rows.lock();
        *own = Rows {
            asked: own.asked + rows.asked,
            answered: own.answered + rows.answered,
        };
    }

    /// Waits until the calls that outlived their query (it failed, or met its `LIMIT`) are
    /// recorded.
    pub async fn settle(&self) {
        self.calls.close();
        self.calls.wait().await;
    }

    pub(crate) fn endpoint(&self, model: &Model, events: &Events) -> Arc<Endpoint> {
        for_model(&self.endpoints, model, || {
            Arc::new(Endpoint::new(model, events.clone()))
        })
    }
}
