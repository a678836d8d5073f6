//! What a statement's operators are given besides their plan.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::prelude::SessionConfig;
use pramen_core::Rejects;
use pramen_udfs::{Ai, CallContext, Consent};

use super::Run;
use crate::{Error, Result};

/// The default of `runtime.maxInflightBytes`.
const DEFAULT_INFLIGHT_BYTES: usize = 64 << 20;

/// The run, the rejects and the model settings of one statement. It is installed before the
/// statement executes, and does not change.
#[derive(Debug, Clone)]
pub(crate) struct StatementContext {
    pub(crate) run: Arc<Run>,
    /// Collects the rows that the statement sets aside, up to its allowance.
    pub(crate) rejects: Arc<Rejects>,
    /// `None` where pramen does not plan the query, as under a `PostgresSink`.
    pub(crate) models: Option<ModelAccess>,
    /// The bytes of batches that a scan may hold ready.
    pub(crate) inflight_bytes: usize,
    /// The statement calls models, so it may wait long between two reads.
    pub(crate) calls_models: bool,
    /// Workers may share its scans, so even a small one needs several partitions.
    pub(crate) has_workers: bool,
    /// A model's input depends on the order of its rows, so its scans should give the same one in
    /// every run.
    pub(crate) has_fixed_order: bool,
}

/// The models that a statement may call, and who must agree before answers are bought.
#[derive(Debug, Clone)]
pub(crate) struct ModelAccess {
    pub(crate) ai: Arc<Ai>,
    /// `None` if answers are bought without asking.
    pub(crate) consent: Option<Arc<dyn Consent>>,
}

/// The extension under which a configuration has its context.
enum Scope {
    Statement(Arc<StatementContext>),
    /// A host's own query is part of no run. Each of its scans is a run by itself, so that nothing
    /// is counted or kept for the life of the host.
    Host {
        inflight_bytes: Option<usize>,
    },
}

impl StatementContext {
    /// The context of a statement of `run` that calls no model and allows no bad row.
    /// `inflight_bytes` is the configured limit, if there is one.
    pub(crate) fn new(run: Arc<Run>, inflight_bytes: Option<usize>) -> Self {
        Self {
            run,
            rejects: Arc::new(Rejects::default()),
            models: None,
            inflight_bytes: inflight_bytes.unwrap_or(DEFAULT_INFLIGHT_BYTES),
            calls_models: false,
            has_workers: false,
            has_fixed_order: false,
        }
    }

    /// Makes this the context of the statement that is planned or executed with `config`.
    pub(crate) fn install(self, config: &mut SessionConfig) {
        // The operators of `pramen-udfs` cannot name this type, so they are handed their part of
        // it.
        if let Some(ModelAccess { ai, consent }) = self.models.clone() {
            let calls = CallContext {
                ai,
                run: Arc::clone(&self.run.ai),
                rejects: Arc::clone(&self.rejects),
                consent,
            };
            calls.install(config);
        }
        config.set_extension(Arc::new(Scope::Statement(Arc::new(self))));
    }

    /// Serves the queries that a host plans by itself with `config`.
    pub(crate) fn install_in_host(config: &mut SessionConfig, inflight_bytes: Option<usize>) {
        config.set_extension(Arc::new(Scope::Host { inflight_bytes }));
    }

    /// The context of the statement that an operator executes in.
    pub(crate) fn of(context: &TaskContext) -> Result<Arc<Self>> {
        Self::in_config(context.session_config())
    }

    /// The context of the statement that is planned with `config`.
    pub(crate) fn in_config(config: &SessionConfig) -> Result<Arc<Self>> {
        match config.get_extension::<Scope>().as_deref() {
            Some(Scope::Statement(context)) => Ok(Arc::clone(context)),
            Some(Scope::Host { inflight_bytes }) => {
                Ok(Arc::new(Self::new(Run::detached(), *inflight_bytes)))
            }
            None => Err(Error::invalid("pramen is not installed in this context")),
        }
    }

    /// The model settings, which every statement that pramen plans has.
    #[cfg(feature = "cluster")]
    pub(crate) fn models(&self) -> Result<&ModelAccess> {
        self.models
            .as_ref()
            .ok_or_else(|| Error::internal("the statement has no model settings"))
    }
}

/// A copy of `context` whose configuration has been through `change`.
pub(crate) fn with_config(
    context: &TaskContext,
    change: impl FnOnce(&mut SessionConfig),
) -> Arc<TaskContext> {
    let mut config = context.session_config().clone();
    change(&mut config);
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        config,
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        context.runtime_env(),
    ))
}
