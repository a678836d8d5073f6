//! What a model's definition may hold that is as secret as a key: its headers, and its endpoint's
//! query.

use std::fmt;

use pramen_core::{Error, Result};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The HTTP client sets these to fit the body and the endpoint.
const RESERVED_HEADERS: [&str; 4] = [
    "content-length",
    "content-type",
    "host",
    "transfer-encoding",
];
/// A parameter whose name ends with one of these is taken for a credential.
const CREDENTIAL_ENDINGS: [&str; 7] = [
    "auth",
    "credential",
    "key",
    "password",
    "secret",
    "signature",
    "token",
];
/// So is one with just such a name, as Azure has them.
const CREDENTIAL_NAMES: [&str; 2] = ["code", "sig"];

/// The option `headers`. Its values are marked as sensitive, so `Debug` leaves them out.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Headers(pub(crate) HeaderMap);

impl Headers {
    /// Reads a JSON object of strings. No error quotes any part of it.
    pub(super) fn parse(json: &str) -> Result<Self> {
        let wrong = || {
            Error::invalid("option `headers` must be a JSON object of HTTP headers")
                .with_help(r#"write headers '{"x-team": "data"}'"#)
        };
        let members: Map<String, Value> = serde_json::from_str(json).map_err(|_| wrong())?;
        let mut headers = HeaderMap::new();
        for (name, value) in members {
            let name = HeaderName::try_from(name).map_err(|_| wrong())?;
            if RESERVED_HEADERS.contains(&name.as_str()) {
                return Err(Error::invalid(format!(
                    "option `headers` cannot set `{name}`"
                )));
            }
            let text = value.as_str().ok_or_else(wrong)?;
            let mut value = HeaderValue::try_from(text.trim()).map_err(|_| wrong())?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(Self(headers))
    }

    /// The texts to strike from errors: each value, and each without a scheme such as `Bearer`.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        let values = self.0.values().filter_map(|value| value.to_str().ok());
        values.flat_map(|value| [value, value.rsplit(' ').next().unwrap_or(value)])
    }
}

/// The query of an endpoint, as it was written and without its `?`. It is never shown.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Query(pub(crate) String);

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Query")
    }
}

impl Query {
    /// Each parameter's name and value, as they were written.
    fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.0.split('&').filter(|pair| !pair.is_empty());
        pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.parameters().any(|(own, _)| own == name)
    }

    /// The values of the parameters that are credentials.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.parameters()
            .filter(|(name, _)| is_credential(name))
            .map(|(_, value)| value)
    }

    /// The parameters that may choose what answers, in sorted order. A credential does not, and
    /// Azure's `api-version` only says how the request is written.
    pub(super) fn choices(&self) -> Vec<(&str, &str)> {
        let mut choices: Vec<_> = self
            .parameters()
            .filter(|(name, _)| !is_credential(name) && *name != "api-version")
            .collect();
        choices.sort_unstable();
        choices
    }
}

fn is_credential(name: &str) -> bool {
    let name = name.to_lowercase();
    CREDENTIAL_NAMES.contains(&name.as_str())
        || CREDENTIAL_ENDINGS
            .iter()
            .any(|ending| name.ends_with(ending))
}
