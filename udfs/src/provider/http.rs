//! Talking HTTP to one model's endpoint, with its key.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pramen_core::error::{shown, with_causes};
use pramen_core::{Error, Fault, Result, http_client};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder, Response};
use serde::de::DeserializeOwned;

use super::Failure;
use super::aws::{Signer, resolve_endpoint};
use super::refusal::explain;
use crate::model::{BEDROCK_KEY_VARIABLE, Model, ProviderKind};

/// The longest body that is read, and the longest line of a batch's results.
pub(super) const MAX_REPLY_BYTES: usize = 256 << 20;

/// A value that is shorter is no secret, and striking it out would garble an error.
const MIN_SECRET_BYTES: usize = 4;

/// A client for one endpoint, which puts the credentials on each request.
pub(super) struct Http {
    client: Client,
    endpoint: String,
    /// Goes with every request.
    query: String,
    /// Kept only to be struck from errors.
    secrets: Vec<String>,
    signer: Option<Signer>,
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.endpoint)
    }
}

/// A key for an API. It has no `Debug`, so that it is not printed by mistake.
struct ApiKey {
    text: String,
    /// The header that carries it.
    name: HeaderName,
    header: HeaderValue,
}

/// The key in the variable that `model` names, or `None` if the model does without one.
fn read_key(model: &Model) -> Result<Option<ApiKey>> {
    let Some(variable) = &model.api_key_env else {
        return Ok(None);
    };
    // A name in lower case may be a key that was pasted in the wrong place.
    let name = if *variable == variable.to_uppercase() {
        variable
    } else {
        "that `api_key_env` names"
    };
    let wrong = |what: &str| {
        Error::invalid(format!(
            "model `{}` needs a key, but the variable {name} {what}",
            model.name
        ))
    };
    let value = std::env::var(variable)
        .unwrap_or_default()
        .trim()
        .to_owned();
    if value.is_empty() {
        return if variable == BEDROCK_KEY_VARIABLE {
            Ok(None)
        } else {
            Err(wrong("is not set"))
        };
    }
    // Azure OpenAI is known by this parameter.
    let (name, header) = if model.query.has("api-version") {
        (HeaderName::from_static("api-key"), value.clone())
    } else {
        (AUTHORIZATION, format!("Bearer {value}"))
    };
    let mut header =
        HeaderValue::try_from(header).map_err(|_| wrong("holds characters that no key has"))?;
    header.set_sensitive(true);
    Ok(Some(ApiKey {
        text: value,
        name,
        header,
    }))
}

impl Http {
    /// Reads the credentials of `model`. `fixed_headers` go with every request.
    pub(super) async fn open(
        model: &Model,
        fixed_headers: &[(&'static str, &'static str)],
    ) -> Result<Self> {
        let key = read_key(model)?;
        let mut headers = HeaderMap::new();
        for (name, text) in fixed_headers {
            headers.append(
                HeaderName::from_static(name),
                HeaderValue::from_static(text),
            );
        }
        if let Some(key) = &key {
            headers.append(&key.name, key.header.clone());
        }
        headers.extend(model.headers.0.clone());
        let others = model.headers.secrets().chain(model.query.secrets());
        let others = others.filter(|secret| secret.len() >= MIN_SECRET_BYTES);
        let own = key.as_ref().map(|key| key.text.as_str());
        let secrets = own.into_iter().chain(others).map(str::to_owned).collect();
        let (endpoint, signer) = match model.provider {
            ProviderKind::Bedrock => resolve_endpoint(model, key.is_some()).await?,
            _ => (model.endpoint.clone(), None),
        };
        let client = http_client(&endpoint)
            .default_headers(headers)
            .build()
            .map_err(|error| Error::external(Fault::Transport, with_causes(&error)))?;
        Ok(Self {
            client,
            endpoint,
            query: model.query.0.clone(),
            secrets,
            signer,
        })
    }

    /// The URL of `path`, which may have a query of its own.
    fn url(&self, path: &str) -> String {
        let separator = match path.contains('?') {
            _ if self.query.is_empty() => "",
            true => "&",
            false => "?",
        };
        format!("{}{path}{separator}{}", self.endpoint, self.query)
    }

    pub(super) fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(self.url(path))
    }

    pub(super) fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(self.url(path))
    }

    /// Sends `request`, and returns a successful response with its body still to be read.
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let mut request = request.build().map_err(transport_failure)?;
        if let Some(signer) = &self.signer {
            signer.sign(&mut request).await?;
        }
        let mut response = self
            .client
            .execute(request)
            .await
            .map_err(transport_failure)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let body = read_body(&mut response).await?;
        let body = self.without_secrets(&String::from_utf8_lossy(&body));
        Err(explain(
            response.status().as_u16(),
            response.headers(),
            &body,
        ))
    }

    /// Sends `request`, and has `read` make sense of the reply's body.
    pub(super) async fn fetch<T>(
        &self,
        request: RequestBuilder,
        read: impl FnOnce(&[u8]) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let body = read_body(&mut self.send(request).await?).await?;
        read(&body).map_err(|failure| match failure {
            Failure::Unreadable(message) => {
                let body = shown(&self.without_secrets(&String::from_utf8_lossy(&body)));
                Failure::Unreadable(format!("{message}: {body}"))
            }
            other => other.map_message(|message| self.without_secrets(message)),
        })
    }

    /// `text` with the key and the other secrets struck out, because some servers repeat them.
    fn without_secrets(&self, text: &str) -> String {
        let strike = |text: String, secret: &String| text.replace(secret, "***");
        self.secrets.iter().fold(text.to_owned(), strike)
    }
}

/// The failure of a request that got no whole response.
fn transport_failure(error: reqwest::Error) -> Failure {
    let fault = if error.is_timeout() && !error.is_connect() {
        Fault::Timeout
    } else {
        Fault::Transport
    };
    Failure::transient(fault, with_causes(&error.without_url()))
}

async fn read_body(response: &mut Response) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(transport_failure)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_REPLY_BYTES {
            return Err(Failure::transient(
                Fault::Protocol,
                "the reply is larger than 256 MiB",
            ));
        }
    }
    Ok(bytes)
}

/// Reads a body as the JSON of a `T`.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body)
        .map_err(|_| Failure::Unreadable("the reply is not what this provider sends".to_owned()))
}

/// `text` as one segment of a path.
pub(super) fn segment(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.')
        .remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}
