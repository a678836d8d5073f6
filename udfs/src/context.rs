//! How the planner and the operators find a statement's models, settings and rejects. Plans hold
//! none of these.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::error::Result as DfResult;
use datafusion::prelude::SessionConfig;
use pramen_core::{Error, Rejects, Result};

use crate::ai::Ai;
use crate::consent::Consent;
use crate::run::AiRun;

/// All that the calls of one statement work with. It does not change during the statement.
#[derive(Debug, Clone)]
pub struct CallContext {
    /// The models, the settings and the ledger.
    pub ai: Arc<Ai>,
    /// Where the calls are counted.
    pub run: Arc<AiRun>,
    /// Where a row goes whose call fails under `on_error => 'reject'`.
    pub rejects: Arc<Rejects>,
    /// Who is asked before answers are bought, if anyone is.
    pub consent: Option<Arc<dyn Consent>>,
}

/// Gives the models and settings for a query that DataFusion plans by itself, and that so has no
/// [`CallContext`].
pub trait AiProvider: Debug + Send + Sync {
    /// The models and settings for a query that is planned with `options`.
    ///
    /// Every result must have the same [`dry_run`](crate::AiSettings::dry_run). The optimizer is
    /// told it once, by [`install`](crate::install).
    fn ai(self: Arc<Self>, options: &ConfigOptions) -> Arc<Ai>;
}

impl AiProvider for Ai {
    fn ai(self: Arc<Self>, _: &ConfigOptions) -> Arc<Ai> {
        self
    }
}

/// The one extension that this crate adds to a [`SessionConfig`].
enum Scope {
    /// The configuration is that of one statement.
    Statement(CallContext),
    /// The configuration is that of a session, and serves many queries.
    Session(Arc<dyn AiProvider>),
}

impl CallContext {
    /// Makes this the context of the statement that is planned and executed with `config`.
    pub fn install(self, config: &mut SessionConfig) {
        config
            .options_mut()
            .extensions
            .insert(DryRun(self.ai.settings().dry_run));
        config.set_extension(Arc::new(Scope::Statement(self)));
    }

    /// The context of the statement that `config` belongs to. A session's own query is part of no
    /// run, so each of its steps is a run by itself.
    pub(crate) fn of(config: &SessionConfig) -> Result<Self> {
        match config.get_extension::<Scope>().as_deref() {
            Some(Scope::Statement(context)) => Ok(context.clone()),
            Some(Scope::Session(provider)) => Ok(Self {
                ai: Arc::clone(provider).ai(config.options()),
                run: Arc::new(AiRun::default()),
                rejects: Arc::new(Rejects::default()),
                consent: None,
            }),
            None => Err(Error::invalid(
                "the ai functions are not installed in this session",
            )),
        }
    }
}

/// Has `provider` serve every query that is planned with `config`.
pub(crate) fn install_provider(config: &mut SessionConfig, provider: Arc<dyn AiProvider>) {
    let is_dry_run = Arc::clone(&provider)
        .ai(config.options())
        .settings()
        .dry_run;
    config.options_mut().extensions.insert(DryRun(is_dry_run));
    config.set_extension(Arc::new(Scope::Session(provider)));
}

/// Whether the statement that is planned with `options` only counts its calls.
pub(crate) fn is_dry_run(options: &ConfigOptions) -> bool {
    options
        .extensions
        .get::<DryRun>()
        .is_some_and(|dry_run| dry_run.0)
}

/// A copy of [`AiSettings::dry_run`](crate::AiSettings::dry_run) for the optimizer, whose rules see
/// only the options. SQL can neither list nor set it.
#[derive(Debug, Clone)]
struct DryRun(bool);

impl ConfigExtension for DryRun {
    const PREFIX: &'static str = "pramen_calls";
}

impl ExtensionOptions for DryRun {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, _: &str) -> DfResult<()> {
        Err(Error::invalid(format!("there is no setting `{key}`")).into())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}
