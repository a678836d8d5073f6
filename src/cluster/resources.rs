//! What a worker is configured with. It outlasts every attempt, and no coordinator can change it.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;
use pramen_udfs::AiRuntime;

use crate::{Events, Model};

/// What a worker has of its own, and lends to each attempt.
pub(crate) struct WorkerResources {
    /// The addresses of the databases that it can reach, by name.
    pub(crate) databases: BTreeMap<String, String>,
    /// The models of its configuration, which say which endpoint each key may be sent to.
    pub(crate) models: Vec<Model>,
    pub(crate) ai: AiRuntime,
    /// Has the memory pool that all its attempts share.
    pub(crate) runtime: Arc<RuntimeEnv>,
    /// The bytes of batches that a scan may hold ready, if that is configured.
    pub(crate) inflight_bytes: Option<usize>,
    /// For the worker's own log. The events of an attempt go to its coordinator.
    pub(crate) events: Events,
}
