//! Anthropic's Message Batches. They carry no metadata, so one is known only by the names of its
//! requests, and those can be read only once it has ended.

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use pramen_core::Fault;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Api, BatchClient, Found, Orphan, Payload, ResultLine, Status, cancelled};
use crate::provider::http::{parse, segment};
use crate::provider::refusal::explain;
use crate::provider::{Failure, InputLimits};

const PATH: &str = "/v1/messages/batches";

pub(super) struct Batches;

#[derive(Deserialize)]
struct Batch {
    id: String,
    processing_status: String,
    created_at: DateTime<Utc>,
    request_counts: Counts,
}

#[derive(Deserialize)]
struct Counts {
    processing: u32,
    succeeded: u32,
    errored: u32,
    canceled: u32,
    expired: u32,
}

#[derive(Deserialize)]
struct Page {
    data: Vec<Batch>,
    has_more: bool,
}

#[derive(Deserialize)]
struct Output {
    custom_id: String,
    result: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    r#type: String,
    message: Option<Box<RawValue>>,
    #[serde(default)]
    error: Value,
}

impl Batch {
    /// How many requests it has, in whatever state.
    fn requests(&self) -> usize {
        let Counts {
            processing,
            succeeded,
            errored,
            canceled,
            expired,
        } = self.request_counts;
        [processing, succeeded, errored, canceled, expired]
            .into_iter()
            .map(|count| count as usize)
            .sum()
    }

    fn has_ended(&self) -> bool {
        self.processing_status == "ended"
    }

    /// The path of its results. The vendor's `results_url` is not used, because the key goes to the
    /// model's endpoint alone.
    fn results(&self) -> String {
        format!("{PATH}/{}/results", segment(&self.id))
    }
}

#[async_trait]
impl Api for Batches {
    fn limits(&self) -> InputLimits {
        InputLimits {
            inputs: 100_000,
            bytes: 255_000_000,
        }
    }

    fn separator(&self) -> &'static [u8] {
        b","
    }

    fn request(&self, name: &str, _: &str, body: Value) -> Value {
        json!({"custom_id": name, "params": body})
    }

    async fn upload(&self, _: &BatchClient, _: &Payload) -> Result<Option<String>, Failure> {
        Ok(None)
    }

    async fn create(
        &self,
        client: &BatchClient,
        payload: &Payload,
        _: Option<&str>,
    ) -> Result<String, Failure> {
        let around = [r#"{"requests":["#, "]}"].map(str::to_owned);
        Ok(client
            .post_payload::<Batch>(PATH, "application/json", payload, around)
            .await?
            .id)
    }

    async fn find(&self, client: &BatchClient, orphan: Orphan<'_>) -> Result<Found, Failure> {
        let mut after: Option<String> = None;
        let mut undecided = Vec::new();
        loop {
            let request = client
                .remote
                .http
                .get(&format!("{PATH}?limit=100"))
                .query(&[("after_id", &after)]);
            let Page { mut data, has_more } = client.call(request).await?;
            let is_recent = |batch: &Batch| batch.created_at.timestamp() >= orphan.not_before;
            for batch in data
                .iter()
                .filter(|batch| is_recent(batch) && batch.requests() == orphan.requests)
            {
                if !batch.has_ended() {
                    undecided.push(batch.id.clone());
                } else if let Some(line) = client.lines(&batch.results()).await?.try_next().await?
                    && self.result(&line)?.request.starts_with(orphan.id)
                {
                    return Ok(Found::Yes(batch.id.clone()));
                }
            }
            // The newest come first.
            match data.pop().filter(|last| has_more && is_recent(last)) {
                Some(last) => after = Some(last.id),
                None if undecided.is_empty() => return Ok(Found::No),
                None => return Ok(Found::Perhaps(undecided)),
            }
        }
    }

    async fn status(&self, client: &BatchClient, name: &str) -> Result<Status, Failure> {
        let batch: Batch = client
            .call(client.remote.http.get(&format!("{PATH}/{}", segment(name))))
            .await?;
        Ok(Status {
            has_ended: batch.has_ended(),
            answered: batch.request_counts.succeeded as usize,
            results: vec![batch.results()],
            failure: (batch.request_counts.canceled > 0).then(cancelled),
        })
    }

    fn result(&self, line: &str) -> Result<ResultLine, Failure> {
        let Output { custom_id, result } = parse(line.as_bytes())?;
        let body = result.message.ok_or_else(|| match result.r#type.as_str() {
            "canceled" => cancelled(),
            "expired" => Failure::transient(Fault::Timeout, "it expired"),
            _ => {
                let status = match result.error["error"]["type"].as_str().unwrap_or_default() {
                    "invalid_request_error" => 400,
                    "authentication_error" => 401,
                    "billing_error" => 402,
                    "permission_error" => 403,
                    "not_found_error" => 404,
                    "rate_limit_error" => 429,
                    "timeout_error" => 504,
                    _ => 500,
                };
                explain(status, &HeaderMap::new(), &result.error.to_string())
            }
        });
        Ok(ResultLine {
            request: custom_id,
            body,
        })
    }
}
