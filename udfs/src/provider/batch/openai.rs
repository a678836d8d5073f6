//! OpenAI's Batch API: a file of requests is uploaded, and a batch carries our name in its
//! metadata.

use std::collections::HashMap;

use async_trait::async_trait;
use pramen_core::Fault;
use pramen_core::error::shown;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Api, BatchClient, Found, Orphan, Payload, ResultLine, Status, cancelled};
use crate::provider::http::{parse, segment};
use crate::provider::refusal::explain;
use crate::provider::{Failure, InputLimits};

/// The key in a batch's metadata under which our name for it stands.
const OUR_NAME: &str = "pramen_batch";

pub(super) struct Batches;

/// The reply that names an uploaded file or a new batch.
#[derive(Deserialize)]
struct Named {
    id: String,
}

#[derive(Deserialize)]
struct Batch {
    id: String,
    status: String,
    created_at: i64,
    metadata: Option<HashMap<String, String>>,
    request_counts: Option<Counts>,
    output_file_id: Option<String>,
    error_file_id: Option<String>,
    errors: Option<Errors>,
}

#[derive(Deserialize)]
struct Counts {
    completed: usize,
}

#[derive(Deserialize)]
struct Errors {
    data: Option<Vec<Problem>>,
}

/// An error of a whole batch, or of a request that was never run.
#[derive(Default, Deserialize)]
struct Problem {
    code: Option<String>,
    message: Option<String>,
}

#[derive(Deserialize)]
struct Page {
    data: Vec<Batch>,
    has_more: bool,
}

#[derive(Deserialize)]
struct Output {
    custom_id: String,
    response: Option<Response>,
    error: Option<Problem>,
}

#[derive(Deserialize)]
struct Response {
    status_code: u16,
    body: Box<RawValue>,
}

impl Problem {
    fn into_failure(self) -> Failure {
        let message = shown(&self.message.unwrap_or_default());
        match self.code.as_deref().unwrap_or_default() {
            "batch_cancelled" => cancelled(),
            "batch_expired" | "request_timeout" => Failure::transient(Fault::Timeout, message),
            "token_limit_exceeded" | "request_limit_exceeded" => Failure::TooLarge(message),
            _ => Failure::permanent(Fault::Protocol, message),
        }
    }
}

#[async_trait]
impl Api for Batches {
    fn limits(&self) -> InputLimits {
        InputLimits {
            inputs: 50_000,
            bytes: 200_000_000,
        }
    }

    fn separator(&self) -> &'static [u8] {
        b"\n"
    }

    fn request(&self, name: &str, path: &str, body: Value) -> Value {
        json!({"custom_id": name, "method": "POST", "url": format!("/v1{path}"), "body": body})
    }

    async fn upload(
        &self,
        client: &BatchClient,
        payload: &Payload,
    ) -> Result<Option<String>, Failure> {
        // A boundary must start a line, and every line of the file starts with a brace.
        let id = &payload.id;
        let part = format!("--{id}\r\nContent-Disposition: form-data; name=");
        let head = format!(
            "{part}\"purpose\"\r\n\r\nbatch\r\n{part}\"file\"; \
             filename=\"pramen-{id}.jsonl\"\r\n\r\n"
        );
        let content_type = format!("multipart/form-data; boundary={id}");
        let file: Named = client
            .post_payload(
                "/files",
                &content_type,
                payload,
                [head, format!("\r\n--{id}--\r\n")],
            )
            .await?;
        Ok(Some(file.id))
    }

    async fn create(
        &self,
        client: &BatchClient,
        payload: &Payload,
        upload: Option<&str>,
    ) -> Result<String, Failure> {
        let remote = &client.remote;
        let body = json!({
            "input_file_id": upload,
            "endpoint": format!("/v1{}", remote.wire.path(&remote.model, payload.kind)),
            "completion_window": "24h",
            "metadata": {OUR_NAME: payload.id},
        });
        Ok(client
            .call::<Named>(remote.http.post("/batches").json(&body))
            .await?
            .id)
    }

    async fn find(&self, client: &BatchClient, orphan: Orphan<'_>) -> Result<Found, Failure> {
        let mut after: Option<String> = None;
        loop {
            let request = client
                .remote
                .http
                .get("/batches?limit=100")
                .query(&[("after", &after)]);
            let Page { mut data, has_more } = client.call(request).await?;
            let is_ours = |batch: &&Batch| {
                batch
                    .metadata
                    .as_ref()
                    .and_then(|all| all.get(OUR_NAME))
                    .is_some_and(|id| id == orphan.id)
            };
            if let Some(batch) = data.iter().find(is_ours) {
                return Ok(Found::Yes(batch.id.clone()));
            }
            // The newest come first.
            match data
                .pop()
                .filter(|last| has_more && last.created_at >= orphan.not_before)
            {
                Some(last) => after = Some(last.id),
                None => return Ok(Found::No),
            }
        }
    }

    async fn status(&self, client: &BatchClient, name: &str) -> Result<Status, Failure> {
        let batch: Batch = client
            .call(
                client
                    .remote
                    .http
                    .get(&format!("/batches/{}", segment(name))),
            )
            .await?;
        let failure = match batch.status.as_str() {
            "failed" => {
                let problems = batch
                    .errors
                    .and_then(|errors| errors.data)
                    .unwrap_or_default();
                Some(
                    problems
                        .into_iter()
                        .next()
                        .unwrap_or_default()
                        .into_failure(),
                )
            }
            "expired" => Some(Failure::transient(Fault::Timeout, "it expired")),
            "cancelled" => Some(cancelled()),
            _ => None,
        };
        let files = [batch.output_file_id, batch.error_file_id]
            .into_iter()
            .flatten();
        Ok(Status {
            has_ended: failure.is_some() || batch.status == "completed",
            answered: batch.request_counts.map_or(0, |counts| counts.completed),
            results: files
                .map(|file| format!("/files/{}/content", segment(&file)))
                .collect(),
            failure,
        })
    }

    fn result(&self, line: &str) -> Result<ResultLine, Failure> {
        let Output {
            custom_id,
            response,
            error,
        } = parse(line.as_bytes())?;
        let body = match response {
            Some(Response {
                status_code: 200..300,
                body,
            }) => Ok(body),
            Some(Response { status_code, body }) => {
                Err(explain(status_code, &HeaderMap::new(), body.get()))
            }
            None => Err(error.unwrap_or_default().into_failure()),
        };
        Ok(ResultLine {
            request: custom_id,
            body,
        })
    }
}
