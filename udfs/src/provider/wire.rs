//! A provider behind HTTP: a pure translation, and the one client that carries all of them.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use pramen_core::{Fault, Result};
use serde_json::Value;

use super::http::Http;
use super::{Failure, Provider, Reply, Tokens};
use crate::functions::{RawAnswer, RequestKind};
use crate::model::Model;
use crate::task::{Input, Task};

// Why a chat has no usable answer, in the same words for every provider.
pub(super) const CUT_OFF: &str = "the answer was cut off at the limit on output tokens";
pub(super) const OUT_OF_CONTEXT: &str =
    "the answer was cut off at the end of the model's context window";
pub(super) const FILTERED: &str = "the provider's content filter stopped the answer";
pub(super) const OFF_SCHEMA: &str = "the provider could not make the answer fit the schema";

/// One request, in no provider's words.
#[derive(Debug, Clone, Copy)]
pub(super) struct Request<'a> {
    pub(super) model: &'a Model,
    pub(super) task: &'a Task,
    /// Several only for embeddings.
    pub(super) inputs: &'a [Input],
    pub(super) max_output_tokens: Option<u32>,
}

impl Request<'_> {
    /// The user's message of a chat, which has one input.
    pub(super) fn message(&self) -> &str {
        self.inputs.first().map_or("", Input::text)
    }

    /// The texts to embed.
    pub(super) fn texts(&self) -> Vec<&str> {
        self.inputs.iter().map(Input::text).collect()
    }

    /// The system message, or `None` for a blank one, which some providers refuse.
    pub(super) fn system(&self) -> Option<&str> {
        Some(self.task.prompt.as_str()).filter(|prompt| !prompt.trim().is_empty())
    }
}

/// One vendor's HTTP API, as a translation that does no I/O.
pub(super) trait Wire: Debug + Send + Sync {
    /// The headers that every request carries, other than the key.
    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Where a request of this `kind` goes, below the model's endpoint.
    fn path(&self, model: &Model, kind: RequestKind) -> String;

    /// The JSON to send. A member that is null, at the top or one level down, is left out by
    /// [`request_body`].
    fn body(&self, request: Request) -> Value;

    /// Reads the body of a successful response.
    fn reply(&self, kind: RequestKind, body: &[u8]) -> Result<Reply, Failure>;
}

/// The JSON to send for `request`, without the members that it has no value for.
pub(super) fn request_body(wire: &dyn Wire, request: Request) -> Value {
    let drop_nulls = |value: &mut Value| {
        if let Some(members) = value.as_object_mut() {
            members.retain(|_, member| !member.is_null());
        }
    };
    let mut body = wire.body(request);
    drop_nulls(&mut body);
    if let Some(members) = body.as_object_mut() {
        for member in members.values_mut() {
            drop_nulls(member);
        }
    }
    body
}

/// Reads the body of a successful response, which must answer each of so many `inputs`.
pub(super) fn read_reply(
    wire: &dyn Wire,
    kind: RequestKind,
    inputs: usize,
    body: &[u8],
) -> Result<Reply, Failure> {
    match wire.reply(kind, body)? {
        reply if reply.answers.len() == inputs => Ok(reply),
        _ => Err(Failure::transient(
            Fault::Protocol,
            format!("the reply does not hold one answer for each of the {inputs} inputs"),
        )),
    }
}

impl Reply {
    /// The reply of a chat: its `text`, unless it was `stopped` early for the reason given.
    pub(super) fn of_chat(text: String, stopped: Option<&str>, tokens: Option<Tokens>) -> Self {
        let answer = match stopped {
            Some(why) => Err(why.to_owned()),
            None if text.is_empty() => Err("the answer is empty".to_owned()),
            None => Ok(RawAnswer::Text(text)),
        };
        Self {
            answers: vec![answer],
            tokens,
        }
    }
}

/// A provider that is reached over HTTP.
#[derive(Debug)]
pub(super) struct Remote {
    pub(super) http: Http,
    pub(super) wire: &'static dyn Wire,
    pub(super) model: Model,
}

impl Remote {
    pub(super) async fn open(model: &Model, wire: &'static dyn Wire) -> Result<Self> {
        Ok(Self {
            http: Http::open(model, wire.headers()).await?,
            wire,
            model: model.clone(),
        })
    }
}

#[async_trait]
impl Provider for Remote {
    async fn send(
        &self,
        task: &Arc<Task>,
        inputs: &[Input],
        max_output_tokens: Option<u32>,
    ) -> Result<Reply, Failure> {
        let kind = task.request_kind();
        let body = request_body(
            self.wire,
            Request {
                model: &self.model,
                task,
                inputs,
                max_output_tokens,
            },
        );
        let request = self
            .http
            .post(&self.wire.path(&self.model, kind))
            .json(&body);
        self.http
            .fetch(request, |body| {
                read_reply(self.wire, kind, inputs.len(), body)
            })
            .await
    }
}
