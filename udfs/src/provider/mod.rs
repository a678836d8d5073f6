//! Providers translate requests and replies, and nothing else: retries, pacing, caps and validation
//! are shared.

mod http;
#[cfg(feature = "local-model")]
mod hub;
#[cfg(feature = "local-model")]
mod local;
mod openai;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::error::{Error, Fault, Result};
use crate::event::Events;
use crate::function::Function;
use crate::model::{Model, ProviderKind};
use crate::task::{Raw, Task};

/// The tokens of one request, as the provider counted them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tokens {
    pub(crate) input: u64,
    pub(crate) output: u64,
}

#[derive(Debug)]
pub(crate) struct Reply {
    /// For each input, what came back, or why nothing usable did.
    pub(crate) answers: Vec<Result<Raw, String>>,
    pub(crate) tokens: Option<Tokens>,
}

/// Why a request got no reply.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The provider will not take one of these inputs; others may do.
    Input(String),
    /// Nothing that a row is to blame for.
    Fault { fault: Fault, message: String, passing: bool, retry_after: Option<Duration> },
}

impl Failure {
    pub(crate) fn passing(fault: Fault, message: impl ToString) -> Self {
        Self::Fault { fault, message: message.to_string(), passing: true, retry_after: None }
    }
}

/// How many inputs go in one request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bulk {
    pub(crate) inputs: usize,
    pub(crate) bytes: usize,
}

impl Bulk {
    pub(crate) const ONE: Self = Self { inputs: 1, bytes: usize::MAX };
}

#[async_trait]
pub(crate) trait Provider: Debug + Send + Sync {
    /// Sends one request. `max_output_tokens` must bound what it can be billed for.
    async fn ask(
        &self,
        task: &Arc<Task>,
        inputs: &[Arc<str>],
        max_output_tokens: Option<u32>,
    ) -> Result<Reply, Failure>;
}

/// Refuses, while planning, what `model`'s provider cannot do.
pub(crate) fn check(model: &Model, function: Function) -> Result<()> {
    if model.provider == ProviderKind::Local && !matches!(function, Function::Classify | Function::Embed) {
        let message = format!("model `{}` cannot do this: the `local` provider only embeds and classifies", model.name);
        return Err(Error::invalid(message).with_help("name a language model with model => '...'"));
    }
    Ok(())
}

pub(crate) fn bulk(model: &Model, function: Function) -> Bulk {
    match (model.provider, function) {
        (ProviderKind::Local, _) => Bulk { inputs: 16, bytes: 64 << 10 },
        // A token is at least one byte, so this keeps within 300,000 tokens whatever the text.
        (ProviderKind::Openai, Function::Embed) => Bulk { inputs: 2048, bytes: 280_000 },
        (ProviderKind::OpenaiCompat, Function::Embed) => Bulk { inputs: 128, bytes: 280_000 },
        _ => Bulk::ONE,
    }
}

/// Reads the key, or loads the weights: only a run that has something to buy needs either.
pub(crate) async fn open(model: &Model, events: &Events) -> Result<Arc<dyn Provider>> {
    match model.provider {
        ProviderKind::Openai | ProviderKind::OpenaiCompat => Ok(Arc::new(openai::OpenAi::try_new(model)?)),
        #[cfg(feature = "local-model")]
        ProviderKind::Local => Ok(Arc::new(local::Local::load(&model.model, events).await?)),
        #[cfg(not(feature = "local-model"))]
        ProviderKind::Local => {
            let _ = events;
            Err(Error::invalid("this build has no `local` provider")
                .with_help("turn on the cargo feature `local-model`"))
        }
    }
}
