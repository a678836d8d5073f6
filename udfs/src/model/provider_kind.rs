//! The providers that a model can name, with the endpoint and the key that each has.

use pramen_core::{Error, Result};
use serde::{Deserialize, Serialize};
use url::Url;

use super::secret::Query;

/// The variable that holds a key for Bedrock. Requests are signed if it is not set.
pub(crate) const BEDROCK_KEY_VARIABLE: &str = "AWS_BEARER_TOKEN_BEDROCK";

/// The protocol that a model is reached by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ProviderKind {
    Openai,
    OpenaiCompat,
    Ollama,
    Anthropic,
    Bedrock,
    Local,
}

impl ProviderKind {
    /// Those that the option `provider` can name.
    pub(super) const ALL: [Self; 6] = [
        Self::Openai,
        Self::OpenaiCompat,
        Self::Ollama,
        Self::Anthropic,
        Self::Bedrock,
        Self::Local,
    ];

    /// Its name in `CREATE MODEL`, which is also part of every ledger key.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Openai => "openai",
            Self::OpenaiCompat => "openai-compat",
            Self::Ollama => "ollama",
            Self::Anthropic => "anthropic",
            Self::Bedrock => "bedrock",
            Self::Local => "local",
        }
    }

    /// The endpoint of a model that gives none, or `None` if it must give one.
    pub(super) fn default_endpoint(self) -> Option<&'static str> {
        match self {
            Self::Openai => Some("https://api.openai.com/v1"),
            Self::Anthropic => Some("https://api.anthropic.com"),
            Self::Ollama => Some("http://127.0.0.1:11434"),
            Self::Bedrock | Self::Local => Some(""),
            Self::OpenaiCompat => None,
        }
    }

    /// Whether a request can ask for JSON without giving a schema.
    pub(crate) fn has_json_mode(self) -> bool {
        matches!(self, Self::Openai | Self::OpenaiCompat | Self::Ollama)
    }

    /// The value of the option `endpoint`, in the form that paths are appended to, and its query.
    pub(super) fn read_endpoint(self, option: &str) -> Result<(String, Query)> {
        let (endpoint, query) = checked_endpoint(option)?;
        match self {
            Self::Local => Err(Error::invalid(
                "the `local` provider runs in process, and takes no `endpoint`",
            )),
            // Their own clients take it without `/v1`, and OpenAI's with it; people write both.
            Self::Anthropic | Self::Ollama => {
                let base = endpoint.strip_suffix("/v1").unwrap_or(&endpoint);
                Ok((base.to_owned(), query))
            }
            _ => Ok((endpoint, query)),
        }
    }

    /// The variable that usually holds the vendor's key, which goes to that vendor alone.
    pub(super) fn default_key_variable(self, endpoint: &str) -> Option<&'static str> {
        let is_own = self.default_endpoint() == Some(endpoint);
        match self {
            Self::Openai if is_own => Some("OPENAI_API_KEY"),
            Self::Anthropic if is_own => Some("ANTHROPIC_API_KEY"),
            Self::Bedrock if is_own || bedrock_region(endpoint).is_some() => {
                Some(BEDROCK_KEY_VARIABLE)
            }
            _ => None,
        }
    }
}

/// The region that `endpoint` names, if it is one of Bedrock's own, public or in a VPC.
pub(crate) fn bedrock_region(endpoint: &str) -> Option<String> {
    let url = Url::parse(endpoint)
        .ok()
        .filter(|url| url.scheme() == "https")?;
    let host = url.host_str()?.strip_suffix(".amazonaws.com")?;
    let host = host.strip_suffix(".vpce").unwrap_or(host);
    let labels_from_the_right: Vec<&str> = host.rsplit('.').collect();
    match labels_from_the_right[..] {
        // Anyone can name an S3 bucket `bedrock-runtime`.
        [region, "bedrock-runtime" | "bedrock-runtime-fips", ..]
            if region.split('-').count() > 2 && !region.starts_with("s3") =>
        {
            Some(region.to_owned())
        }
        _ => None,
    }
}

/// `endpoint` as a URL with no query and no slash at its end, and its query. The URL appears in
/// plans and errors, so one that could hold a secret is refused, without being quoted.
fn checked_endpoint(endpoint: &str) -> Result<(String, Query)> {
    let url = Url::parse(endpoint)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| {
        Error::invalid("option `endpoint` must be a URL such as 'http://127.0.0.1:8000/v1'")
    })?;
    if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
        return Err(
            Error::invalid("option `endpoint` must hold no user, password or `#`")
                .with_help("name the variable that holds the key in `api_key_env`"),
        );
    }
    let query = Query(url.query().unwrap_or_default().to_owned());
    url.set_query(None);
    Ok((url.as_str().trim_end_matches('/').to_owned(), query))
}
