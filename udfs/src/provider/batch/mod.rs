//! The vendors' batch APIs, behind one client. What to buy, and how never to buy it twice, is
//! decided in [`crate::invoke::batch`].

mod anthropic;
mod openai;

use std::fs::File;
use std::io::Seek;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use pramen_core::error::with_causes;
use pramen_core::{Fault, Result};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::AsyncReadExt;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::{ReaderStream, StreamReader};

use super::http::{MAX_REPLY_BYTES, parse};
use super::wire::{Remote, Request, read_reply, request_body};
use super::{Failure, Form, InputLimits, Reply};
use crate::functions::RequestKind;
use crate::model::{Model, ProviderKind};
use crate::task::{Input, Task};

/// An upload is given time for a link this slow.
const MIN_BYTES_PER_SECOND: u64 = 100_000;
/// How far the vendor's clock may be behind ours, in seconds.
const CLOCK_SLACK: i64 = 3600;

/// A batch's requests, ready to be sent.
#[derive(Debug)]
pub(crate) struct Payload {
    /// Our name for the batch. Every request's name starts with it.
    pub(crate) id: String,
    pub(crate) kind: RequestKind,
    /// The requests, with the vendor's separator between them.
    pub(crate) file: File,
    /// The length of `file`.
    pub(crate) bytes: u64,
}

/// A batch that may have been created, though no reply said so.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Orphan<'a> {
    /// Our name for the batch.
    pub(crate) id: &'a str,
    pub(crate) requests: usize,
    /// When we began to submit it, in seconds since 1970.
    pub(crate) not_before: i64,
}

/// Whether the vendor has an [`Orphan`]. The strings are the vendor's names for batches.
#[derive(Debug)]
pub(crate) enum Found {
    Yes(String),
    /// Any of these could be it, or none.
    Perhaps(Vec<String>),
    No,
}

/// How far a batch has got at the vendor.
#[derive(Debug)]
pub(crate) struct Status {
    pub(crate) has_ended: bool,
    /// How many requests have succeeded.
    pub(crate) answered: usize,
    /// The paths of its results.
    pub(crate) results: Vec<String>,
    /// Why it ended early.
    pub(crate) failure: Option<Failure>,
}

/// What one request of a batch got.
#[derive(Debug)]
pub(crate) struct BatchReply {
    /// The name that the request was given.
    pub(crate) request: String,
    pub(crate) reply: Result<Reply, Failure>,
}

/// One line of a batch's results, with the reply still in the vendor's words.
struct ResultLine {
    /// The name that the request was given.
    request: String,
    body: Result<Box<RawValue>, Failure>,
}

/// What differs between the vendors' batch APIs. [`BatchClient`] does the rest.
#[async_trait]
trait Api: Send + Sync {
    /// The most that one batch may hold.
    fn limits(&self) -> InputLimits;

    /// What stands between two requests in a [`Payload`].
    fn separator(&self) -> &'static [u8];

    /// Wraps `body`, which would be posted to `path` online, as the request `name` of a batch.
    fn request(&self, name: &str, path: &str, body: Value) -> Value;

    /// Uploads the requests and returns the name of the file, if the vendor creates batches from
    /// files. An upload is never billed.
    async fn upload(
        &self,
        client: &BatchClient,
        payload: &Payload,
    ) -> Result<Option<String>, Failure>;

    /// Creates the batch, and returns the vendor's name for it.
    async fn create(
        &self,
        client: &BatchClient,
        payload: &Payload,
        upload: Option<&str>,
    ) -> Result<String, Failure>;

    /// Looks for `orphan` among the vendor's batches.
    async fn find(&self, client: &BatchClient, orphan: Orphan<'_>) -> Result<Found, Failure>;

    async fn status(&self, client: &BatchClient, name: &str) -> Result<Status, Failure>;

    /// Reads one line of a batch's results.
    fn result(&self, line: &str) -> Result<ResultLine, Failure>;
}

/// The batch API of one model's vendor. It never retries.
pub(crate) struct BatchClient {
    remote: Remote,
    api: &'static dyn Api,
}

impl BatchClient {
    /// Reads the key of `model`, whose provider must have a batch API.
    pub(crate) async fn open(model: &Model) -> Result<Self> {
        Ok(match model.provider {
            ProviderKind::Anthropic => Self {
                remote: Remote::open(model, &super::anthropic::Anthropic).await?,
                api: &anthropic::Batches,
            },
            _ => Self {
                remote: Remote::open(model, &super::openai::OpenAi).await?,
                api: &openai::Batches,
            },
        })
    }

    /// The most that one batch may hold.
    pub(crate) fn limits(&self) -> InputLimits {
        self.api.limits()
    }

    /// What stands between two requests in a [`Payload`].
    pub(crate) fn separator(&self) -> &'static [u8] {
        self.api.separator()
    }

    /// The form in which requests are written now.
    pub(crate) fn form(&self) -> Form {
        self.remote.form()
    }

    /// As [`Remote::adapt`].
    pub(crate) fn adapt(&self, sent: Form, failure: Failure) -> Failure {
        self.remote.adapt(sent, failure)
    }

    /// One request of a batch. `name` has at most 64 letters, digits, `-` and `_`.
    pub(crate) fn request(
        &self,
        name: &str,
        task: &Task,
        input: &Input,
        max_output_tokens: Option<u32>,
    ) -> String {
        let Remote { wire, model, .. } = &self.remote;
        let body = request_body(
            *wire,
            Request {
                model,
                task,
                inputs: std::slice::from_ref(input),
                max_output_tokens,
                form: self.form(),
            },
        );
        self.api
            .request(name, &wire.path(model, task.request_kind()), body)
            .to_string()
    }

    /// Uploads the requests, if the vendor needs that, and returns the name to give
    /// [`Self::create`]. It is safe to repeat.
    pub(crate) async fn upload(&self, payload: &Payload) -> Result<Option<String>, Failure> {
        self.api.upload(self, payload).await
    }

    /// Creates the batch, and returns the vendor's name for it. Repeating it may be billed twice.
    pub(crate) async fn create(
        &self,
        payload: &Payload,
        upload: Option<&str>,
    ) -> Result<String, Failure> {
        self.api.create(self, payload, upload).await
    }

    /// Looks for `orphan` among the vendor's batches.
    pub(crate) async fn find(&self, orphan: Orphan<'_>) -> Result<Found, Failure> {
        let not_before = orphan.not_before - CLOCK_SLACK;
        self.api
            .find(
                self,
                Orphan {
                    not_before,
                    ..orphan
                },
            )
            .await
    }

    /// The status of the batch that the vendor calls `name`.
    pub(crate) async fn status(&self, name: &str) -> Result<Status, Failure> {
        self.api.status(self, name).await
    }

    /// The results at one of a [`Status`]'s paths as they arrive, each with its request's name.
    pub(crate) async fn results(
        &self,
        path: &str,
        kind: RequestKind,
    ) -> Result<BoxStream<'_, Result<BatchReply, Failure>>, Failure> {
        let read = move |line: String| {
            let ResultLine { request, body } = self.api.result(&line)?;
            let reply =
                body.and_then(|body| read_reply(self.remote.wire, kind, 1, body.get().as_bytes()));
            Ok(BatchReply { request, reply })
        };
        Ok(self
            .lines(path)
            .await?
            .map(move |line| line.and_then(read))
            .boxed())
    }

    /// The lines at `path` that are not blank. Each must arrive within the model's timeout.
    async fn lines(&self, path: &str) -> Result<BoxStream<'_, Result<String, Failure>>, Failure> {
        let Remote { http, model, .. } = &self.remote;
        let silent = |_| {
            Failure::transient(
                Fault::Timeout,
                format!("no results within {:.1?}", model.timeout),
            )
        };
        let response = tokio::time::timeout(model.timeout, http.send(http.get(path)))
            .await
            .map_err(silent)??;
        let bytes = StreamReader::new(response.bytes_stream().map_err(std::io::Error::other));
        let lines =
            FramedRead::new(bytes, LinesCodec::new_with_max_length(MAX_REPLY_BYTES)).boxed();
        let lines = futures::stream::try_unfold(lines, move |mut lines| async move {
            let line = tokio::time::timeout(model.timeout, lines.try_next())
                .await
                .map_err(silent)?;
            Ok(line
                .map_err(|error| Failure::transient(Fault::Transport, with_causes(&error)))?
                .map(|line| (line, lines)))
        });
        Ok(lines
            .try_filter(|line| std::future::ready(!line.trim().is_empty()))
            .boxed())
    }

    /// Sends a small request, and reads its reply as JSON.
    async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Failure> {
        self.remote
            .http
            .fetch(request.timeout(self.remote.model.timeout), parse)
            .await
    }

    /// Posts the payload's requests, between `head` and `tail`.
    async fn post_payload<T: DeserializeOwned>(
        &self,
        path: &str,
        content_type: &str,
        payload: &Payload,
        [head, tail]: [String; 2],
    ) -> Result<T, Failure> {
        let Remote { http, model, .. } = &self.remote;
        let file = payload
            .file
            .try_clone()
            .and_then(|mut file| file.rewind().map(|()| file));
        let file = file.map_err(|error| {
            Failure::permanent(
                Fault::Server,
                format!("cannot read the batch back: {error}"),
            )
        })?;
        let length = payload.bytes + (head.len() + tail.len()) as u64;
        let body = std::io::Cursor::new(head)
            .chain(tokio::fs::File::from_std(file))
            .chain(std::io::Cursor::new(tail));
        let request = http
            .post(path)
            .header(CONTENT_TYPE, content_type)
            .header(CONTENT_LENGTH, length)
            .timeout(
                model
                    .timeout
                    .saturating_add(Duration::from_secs(length / MIN_BYTES_PER_SECOND)),
            )
            .body(Body::wrap_stream(ReaderStream::with_capacity(
                body,
                256 << 10,
            )));
        http.fetch(request, parse).await
    }
}

/// The failure of a batch that was cancelled. It is permanent: someone wanted it stopped, so the
/// rest is not bought again in the same run.
fn cancelled() -> Failure {
    Failure::permanent(Fault::Server, "it was cancelled at the provider")
}
