//! Providers translate requests and replies, and nothing else: retries, pacing, caps and validation
//! are shared.

mod anthropic;
mod aws;
pub(crate) mod batch;
mod bedrock;
mod capabilities;
mod http;
#[cfg(feature = "local-model")]
mod hub;
#[cfg(feature = "local-model")]
mod local;
mod ollama;
mod openai;
mod refusal;
mod wire;

use std::fmt;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pramen_core::{Events, Fault, Result};

pub(crate) use self::capabilities::{check_function, check_input, check_task, request_limits};
use self::wire::{Remote, Wire};
use crate::functions::RawAnswer;
use crate::model::{Model, ProviderKind};
use crate::task::{Input, Task};

/// The tokens of one request, as the provider counted them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tokens {
    pub(crate) input: u64,
    pub(crate) output: u64,
}

#[derive(Debug)]
pub(crate) struct Reply {
    /// For each input, what came back, or why nothing usable did.
    pub(crate) answers: Vec<Result<RawAnswer, String>>,
    pub(crate) tokens: Option<Tokens>,
}

/// Why a request got no reply.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The provider will not take one of these inputs; others may do.
    Input(String),
    /// Nothing that a row is to blame for.
    Fault {
        fault: Fault,
        message: String,
        transient: bool,
        retry_after: Option<Duration>,
    },
}

impl Failure {
    pub(crate) fn transient(fault: Fault, message: impl ToString) -> Self {
        Self::Fault {
            fault,
            message: message.to_string(),
            transient: true,
            retry_after: None,
        }
    }

    pub(crate) fn permanent(fault: Fault, message: impl ToString) -> Self {
        Self::Fault {
            fault,
            message: message.to_string(),
            transient: false,
            retry_after: None,
        }
    }

    pub(crate) fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Fault {
                transient: true,
                ..
            }
        )
    }

    /// The same failure, as the cause of `effect`.
    pub(crate) fn within(mut self, effect: &str) -> Self {
        let (Self::Input(message) | Self::Fault { message, .. }) = &mut self;
        *message = format!("{effect}: {message}");
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Input(message) | Self::Fault { message, .. }) = self;
        f.write_str(message)
    }
}

/// How many inputs go in one request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct InputLimits {
    pub(crate) inputs: usize,
    pub(crate) bytes: usize,
}

impl InputLimits {
    pub(crate) const ONE: Self = Self {
        inputs: 1,
        bytes: usize::MAX,
    };
}

#[async_trait]
pub(crate) trait Provider: Debug + Send + Sync {
    /// Sends one request. `max_output_tokens` must bound what it can be billed for.
    async fn ask(
        &self,
        task: &Arc<Task>,
        inputs: &[Input],
        max_output_tokens: Option<u32>,
    ) -> Result<Reply, Failure>;
}

/// Reads the key, or loads the weights: only a run that has something to buy needs either.
pub(crate) async fn open(model: &Model, events: &Events) -> Result<Arc<dyn Provider>> {
    let wire: &'static dyn Wire = match model.provider {
        ProviderKind::Openai | ProviderKind::OpenaiCompat => &openai::OpenAi,
        ProviderKind::Anthropic => &anthropic::Anthropic,
        ProviderKind::Bedrock => &bedrock::Bedrock,
        ProviderKind::Ollama => &ollama::Ollama,
        #[cfg(feature = "local-model")]
        ProviderKind::Local => {
            return Ok(Arc::new(local::Local::load(&model.model, events).await?));
        }
        #[cfg(not(feature = "local-model"))]
        ProviderKind::Local => {
            let _ = events;
            return Err(
                pramen_core::Error::invalid("this build has no `local` provider")
                    .with_help("turn on the cargo feature `local-model`"),
            );
        }
    };
    Ok(Arc::new(Remote::open(model, wire).await?))
}
