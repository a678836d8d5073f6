//! Providers translate requests and replies, and nothing else: retries, pacing, caps and validation
//! are shared.
//!
//! A vendor's file implements [`Wire`], a pure translation that one HTTP client carries. `local`
//! implements [`Provider`] itself. A provider knows which kind of request a task needs, and never
//! which function it is for.

mod anthropic;
mod aws;
pub(crate) mod batch;
mod bedrock;
mod capabilities;
mod form;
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

pub(crate) use self::capabilities::{
    check_bytes, check_function, check_input, check_task, request_limits,
};
pub(crate) use self::form::{Feature, Form};
pub(crate) use self::wire::CUT_OFF;
use self::wire::{Remote, Wire};
use crate::functions::RawAnswer;
use crate::model::{Model, ProviderKind, Tokens};
use crate::task::{Input, Task};

/// What a provider sent back for one request.
#[derive(Debug)]
pub(crate) struct Reply {
    /// For each input, what came back, or why nothing usable did.
    pub(crate) answers: Vec<Result<RawAnswer, String>>,
    /// `None` if the provider did not say.
    pub(crate) tokens: Option<Tokens>,
}

/// Why a request got no reply.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The provider will not take one of these inputs; others may do.
    Input(String),
    /// The batch is more than the account may have queued, with what it has queued now.
    TooLarge(String),
    /// The server does not take a feature of the request.
    Unsupported(Feature, String),
    /// As `Unsupported`, but the next request will do without the feature.
    Adapted {
        message: String,
        /// Whether this request was the one to change the form.
        is_first: bool,
    },
    /// The body of a reply is not what this provider sends. It is a transient fault of protocol.
    Unreadable(String),
    /// Any other failure. No row is to blame for it.
    Fault {
        fault: Fault,
        message: String,
        /// Whether the same request may succeed later.
        transient: bool,
        /// How long the provider asked us to wait.
        retry_after: Option<Duration>,
    },
}

impl Failure {
    /// A fault that a retry may get past.
    pub(crate) fn transient(fault: Fault, message: impl ToString) -> Self {
        Self::Fault {
            fault,
            message: message.to_string(),
            transient: true,
            retry_after: None,
        }
    }

    /// A fault that a retry would only meet again.
    pub(crate) fn permanent(fault: Fault, message: impl ToString) -> Self {
        Self::Fault {
            fault,
            message: message.to_string(),
            transient: false,
            retry_after: None,
        }
    }

    /// Whether the same request may succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Input(_) | Self::Unsupported(..) => false,
            Self::Unreadable(_) | Self::TooLarge(_) | Self::Adapted { .. } => true,
            Self::Fault { transient, .. } => *transient,
        }
    }

    /// The fault to report if the request is given up.
    pub(crate) fn fault(&self) -> Fault {
        match self {
            Self::Fault { fault, .. } => *fault,
            Self::TooLarge(_) => Fault::Throttled,
            _ => Fault::Protocol,
        }
    }

    /// How long the provider asked us to wait, if it said.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Fault { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    /// Puts the `effect` that this failure had at the start of its message.
    pub(crate) fn with_effect(self, effect: &str) -> Self {
        self.map_message(|message| format!("{effect}: {message}"))
    }

    /// The same failure, in other words.
    fn map_message(mut self, change: impl FnOnce(&str) -> String) -> Self {
        let (Self::Input(message)
        | Self::TooLarge(message)
        | Self::Unsupported(_, message)
        | Self::Adapted { message, .. }
        | Self::Unreadable(message)
        | Self::Fault { message, .. }) = &mut self;
        *message = change(message);
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Input(message)
        | Self::TooLarge(message)
        | Self::Unsupported(_, message)
        | Self::Adapted { message, .. }
        | Self::Unreadable(message)
        | Self::Fault { message, .. }) = self;
        f.write_str(message)
    }
}

/// The most that one request, or one batch, may hold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct InputLimits {
    pub(crate) inputs: usize,
    pub(crate) bytes: usize,
}

impl InputLimits {
    /// One input, of any size.
    pub(crate) const ONE: Self = Self {
        inputs: 1,
        bytes: usize::MAX,
    };
}

/// A way to reach one model.
#[async_trait]
pub(crate) trait Provider: Debug + Send + Sync {
    /// Sends one request. `max_output_tokens` must bound what it can be billed for.
    async fn send(
        &self,
        task: &Arc<Task>,
        inputs: &[Input],
        max_output_tokens: Option<u32>,
    ) -> Result<Reply, Failure>;

    /// For each of `inputs`, whether an answer under its [former key](Task::former_key) is right.
    async fn keeps_former_answers(&self, _: &Arc<Task>, inputs: &[Input]) -> Result<Vec<bool>> {
        Ok(vec![false; inputs.len()])
    }
}

/// Opens the provider of `model`. That reads the key, or loads the weights, so only a run that has
/// something to buy does it.
pub(crate) async fn open(model: &Model, events: &Events) -> Result<Arc<dyn Provider>> {
    let wire: &'static dyn Wire = match model.provider {
        ProviderKind::Openai | ProviderKind::OpenaiCompat => &openai::OpenAi,
        ProviderKind::Anthropic => &anthropic::Anthropic,
        ProviderKind::Bedrock => &bedrock::Bedrock,
        ProviderKind::Ollama => &ollama::Ollama,
        #[cfg(feature = "local-model")]
        ProviderKind::Local => {
            return Ok(Arc::new(local::Local::load(model, events).await?));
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
