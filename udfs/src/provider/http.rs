//! Posting JSON to a provider, and what a status and its headers mean wherever they come from.

use std::fmt;
use std::time::{Duration, SystemTime};

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, StatusCode};
use serde_json::Value;

use super::Failure;
use crate::error::{Error, Fault, Result, shown, with_causes};
use crate::model::Model;

const LARGEST_REPLY: usize = 256 << 20;

pub(super) struct Http {
    client: Client,
    endpoint: String,
    key: Option<String>,
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.endpoint)
    }
}

/// A reply whose status is not a success.
pub(super) struct Refusal {
    pub(super) status: StatusCode,
    headers: HeaderMap,
    /// Without the key, which some servers repeat.
    pub(super) body: String,
}

impl Http {
    pub(super) fn try_new(model: &Model) -> Result<Self> {
        let mut headers = HeaderMap::new();
        let mut key = None;
        if let Some(variable) = &model.api_key_env {
            // A name in lower case may be a key that was pasted in the wrong place.
            let name = if *variable == variable.to_uppercase() { variable } else { "that `api_key_env` names" };
            let wrong = |what: &str| {
                Error::invalid(format!("model `{}` needs a key, but the variable {name} {what}", model.name))
            };
            let value = std::env::var(variable).unwrap_or_default().trim().to_owned();
            if value.is_empty() {
                return Err(wrong("is not set"));
            }
            let mut header = HeaderValue::try_from(format!("Bearer {value}"))
                .map_err(|_| wrong("holds characters that no key has"))?;
            header.set_sensitive(true);
            headers.insert(AUTHORIZATION, header);
            key = Some(value);
        }
        let client = Client::builder()
            .default_headers(headers)
            .user_agent(concat!("pramen/", env!("CARGO_PKG_VERSION")))
            // A redirect would send users' rows to a host that they never named.
            .redirect(reqwest::redirect::Policy::none())
            .tls_built_in_root_certs(model.endpoint.starts_with("https:"))
            .connect_timeout(Duration::from_secs(10))
            .build()
            .map_err(|error| Error::external(Fault::Transport, with_causes(&error)))?;
        Ok(Self { client, endpoint: model.endpoint.clone(), key })
    }

    /// Posts `body` and reads the reply as a `T`. `explain` says what a refusal means at this provider.
    pub(super) async fn post<T: serde::de::DeserializeOwned>(
        &self,
        path: &str,
        body: &Value,
        explain: impl FnOnce(Refusal) -> Failure,
    ) -> Result<T, Failure> {
        let broken = |error: reqwest::Error| Failure::passing(Fault::Transport, with_causes(&error.without_url()));
        let mut response =
            self.client.post(format!("{}{path}", self.endpoint)).json(body).send().await.map_err(broken)?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > LARGEST_REPLY {
                return Err(Failure::passing(Fault::Protocol, "the reply is larger than 256 MiB"));
            }
        }
        let text = || {
            let text = String::from_utf8_lossy(&bytes);
            self.key.as_ref().map_or_else(|| text.to_string(), |key| text.replace(key, "***"))
        };
        if !response.status().is_success() {
            return Err(explain(Refusal {
                status: response.status(),
                headers: std::mem::take(response.headers_mut()),
                body: text(),
            }));
        }
        serde_json::from_slice(&bytes).map_err(|_| {
            Failure::passing(Fault::Protocol, format!("the reply is not what this provider sends: {}", shown(&text())))
        })
    }
}

impl Refusal {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn retry_after(&self) -> Option<Duration> {
        let number =
            |name: &str, unit: f64| Duration::try_from_secs_f64(self.header(name)?.parse::<f64>().ok()? * unit).ok();
        let date =
            || httpdate::parse_http_date(self.header("retry-after")?).ok()?.duration_since(SystemTime::now()).ok();
        let reset = |of: &str| {
            let is_spent = self.header(&format!("x-ratelimit-remaining-{of}"))? == "0";
            humantime::parse_duration(self.header(&format!("x-ratelimit-reset-{of}"))?).ok().filter(|_| is_spent)
        };
        number("retry-after-ms", 0.001)
            .or_else(|| number("retry-after", 1.0))
            .or_else(date)
            .or_else(|| reset("requests").max(reset("tokens")))
    }

    /// The fault that the status alone stands for.
    pub(super) fn into_fault(self, message: String) -> Failure {
        let (fault, passing) = match self.status.as_u16() {
            401 | 403 => (Fault::Auth, false),
            402 => (Fault::Quota, false),
            408 | 504 => (Fault::Timeout, true),
            429 => (Fault::Throttled, true),
            409 | 500.. => (Fault::Server, true),
            _ => (Fault::Protocol, false),
        };
        let passing = self.header("x-should-retry").and_then(|advice| advice.parse().ok()).unwrap_or(passing);
        Failure::Fault { fault, message, passing, retry_after: self.retry_after() }
    }
}
