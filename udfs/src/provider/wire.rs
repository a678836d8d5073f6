//! A provider behind HTTP: a pure translation, and the one client that carries all of them.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use pramen_core::{Fault, Result};
use serde_json::Value;

use super::http::Http;
use super::{Failure, Feature, Form, Provider, Reply};
use crate::attachment::Attachment;
use crate::functions::{RawAnswer, RequestKind};
use crate::model::{Model, StructuredOutput, Tokens};
use crate::task::{Input, Task};

// Why a chat has no usable answer, in the same words for every provider.
pub(crate) const CUT_OFF: &str = "the answer was cut off at the limit on output tokens";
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
    pub(super) form: Form,
}

impl Request<'_> {
    /// The user's message of a chat, which has one input.
    pub(super) fn message(&self) -> &str {
        self.inputs.first().map_or("", Input::text)
    }

    /// The pictures and PDFs of a chat.
    pub(super) fn attachments(&self) -> &[Attachment] {
        self.inputs.first().map_or(&[], Input::attachments)
    }

    /// The user's message as a list of parts: each attachment, and then any text.
    pub(super) fn parts(
        &self,
        attached: impl Fn(usize, &Attachment) -> Value,
        text: impl Fn(&str) -> Value,
    ) -> Value {
        let numbered = self.attachments().iter().zip(1..);
        let attachments = numbered.map(|(attachment, number)| attached(number, attachment));
        let message = Some(self.message()).filter(|message| !message.is_empty());
        attachments.chain(message.map(text)).collect()
    }

    /// The schema for the server to enforce.
    pub(super) fn schema(&self) -> Option<&Value> {
        let is_enforced = self.form.structured_output == StructuredOutput::Schema;
        self.task.schema.as_ref().filter(|_| is_enforced)
    }

    /// Whether the server is asked for JSON of any shape.
    pub(super) fn wants_json(&self) -> bool {
        self.task.schema.is_some() && self.form.structured_output == StructuredOutput::Json
    }

    /// The system message.
    pub(super) fn prompt(&self) -> &str {
        self.task.prompt(self.form.shows_schema)
    }

    /// The texts to embed.
    pub(super) fn texts(&self) -> Vec<&str> {
        self.inputs.iter().map(Input::text).collect()
    }

    /// The system message, or `None` for a blank one, which some providers refuse.
    pub(super) fn system(&self) -> Option<&str> {
        Some(self.prompt()).filter(|prompt| !prompt.trim().is_empty())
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

    /// Whether the `body` of a chat's reply is that of a server which does not show schemas.
    fn hides_schema(&self, _body: &[u8]) -> bool {
        false
    }
}

/// The JSON to send for `request`, without the members that it has no value for, and with the
/// model's `extra_body`.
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
    if let Some(extra) = &request.model.extra_body {
        extra.merge_into(&mut body);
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
    /// What the server has been found to take.
    form: Mutex<Form>,
}

impl Remote {
    pub(super) async fn open(model: &Model, wire: &'static dyn Wire) -> Result<Self> {
        Ok(Self {
            http: Http::open(model, wire.headers()).await?,
            wire,
            model: model.clone(),
            form: Mutex::new(Form::first(model)),
        })
    }

    /// The form of the next request.
    pub(super) fn form(&self) -> Form {
        *self.form.lock()
    }

    /// Learns from the `failure` of a request that was `sent` in some form. If another form does
    /// without what the server refused, later requests have that.
    pub(super) fn adapt(&self, sent: Form, failure: Failure) -> Failure {
        let Failure::Unsupported(feature, message) = &failure else {
            return failure;
        };
        let Some((next, change)) = sent.without(*feature, &self.model) else {
            return failure;
        };
        let mut form = self.form.lock();
        // Requests that were in flight together are refused together, and count once.
        let is_first = *form == sent;
        if is_first {
            *form = next;
        }
        Failure::Adapted {
            message: format!("{message}; going on with {change}"),
            is_first,
        }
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
        let form = self.form();
        let request = Request {
            model: &self.model,
            task,
            inputs,
            max_output_tokens,
            form,
        };
        let post = self
            .http
            .post(&self.wire.path(&self.model, kind))
            .json(&request_body(self.wire, request));
        let relies_on_server = form.shows_schema && task.schema.is_some();
        let read = |body: &[u8]| {
            if relies_on_server && self.wire.hides_schema(body) {
                let message = "the server does not show schemas to its model".to_owned();
                return Err(Failure::Unsupported(Feature::ShownSchema, message));
            }
            read_reply(self.wire, kind, inputs.len(), body)
        };
        let reply = self.http.fetch(post, read).await;
        reply.map_err(|failure| self.adapt(form, failure))
    }
}
