//! The models that a host's own queries can call.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use parking_lot::Mutex;
use pramen_udfs::{Ai, AiProvider};

use crate::Model;
use crate::catalog::{Access, Resources};
use crate::config::Settings;

/// The session's models as its last job left them. Each query takes its own copy, together with the
/// `pramen.*` settings that it is planned with.
pub(super) struct HostModels {
    resources: Arc<Resources>,
    models: Mutex<Vec<Model>>,
}

impl HostModels {
    pub(super) fn new(resources: Arc<Resources>) -> Self {
        Self {
            resources,
            models: Mutex::default(),
        }
    }

    pub(super) fn replace(&self, models: Vec<Model>) {
        *self.models.lock() = models;
    }
}

impl AiProvider for HostModels {
    fn ai(self: Arc<Self>, options: &ConfigOptions) -> Arc<Ai> {
        self.resources.ai_for(
            self.models.lock().iter(),
            Settings::of(options),
            Access::ReadWrite,
        )
    }
}

impl fmt::Debug for HostModels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostModels").finish_non_exhaustive()
    }
}
