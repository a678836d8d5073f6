//! The models that a statement may call, with the settings and the ledger of those calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pramen_core::error::shown;
use pramen_core::{Error, Events, Result};
use serde::{Deserialize, Serialize};

use crate::budget::{Caps, Reservation, Spend};
use crate::ledger::{Ledger, Recorder};
use crate::model::Model;
use crate::runtime::AiRuntime;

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

/// The models that calls may name, their settings, and the ledger of their answers. The settings
/// and the ledger are fixed when it is built.
#[derive(Debug)]
pub struct Ai {
    pub(crate) runtime: AiRuntime,
    /// By name.
    models: Mutex<BTreeMap<String, Arc<Model>>>,
    pub(crate) recorder: Arc<Recorder>,
    settings: AiSettings,
}

impl Ai {
    /// Starts with no models, default settings, and a runtime of its own.
    pub fn new(ledger: Arc<dyn Ledger>, events: Events) -> Self {
        Self::in_runtime(AiRuntime::new(events), ledger)
    }

    /// Starts with no models and default settings. What it spends counts toward the caps of all
    /// that share `runtime`.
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

    /// Sets `worst` aside within the caps, for a call of this process or of a worker.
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

    /// The model that a call names; else the default one; else the only one that is defined.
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
