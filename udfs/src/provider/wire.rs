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

    /// Nothing for an empty one, which some providers refuse.
    pub(super) fn system(&self) -> Option<&str> {
        Some(self.task.prompt.as_str()).filter(|prompt| !prompt.trim().is_empty())
    }
}

pub(super) trait Wire: Debug + Send + Sync {
    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    fn path(&self, model: &Model, kind: RequestKind) -> String;

    /// A member that is null, here or one level down, is not sent.
    fn body(&self, request: Request) -> Value;

    fn reply(&self, kind: RequestKind, body: &[u8]) -> Result<Reply, Failure>;
}

pub(super) fn request_body(wire: &dyn Wire, request: Request) -> Value {
    let drop_nulls = |value: &mut Value| {
        if let Some(members) = value.as_object_mut() {
            members.retain(|_, member| !member.is_null());
        }
    };
    let mut body = wire.body(request);
    drop_nulls(&mut body);
    body.as_object_mut()
        .into_iter()
        .flat_map(|members| members.values_mut())
        .for_each(drop_nulls);
    body
}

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
    /// The text of a chat's answer, unless it was `stopped` for some reason.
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
