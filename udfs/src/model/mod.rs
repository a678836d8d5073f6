//! A model as `CREATE MODEL` describes it. It names its key and never holds it.

mod extra_body;
mod provider_kind;
mod secret;

use std::time::Duration;

use parking_lot::Mutex;
use pramen_core::{Error, Options, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::extra_body::ExtraBody;
pub(crate) use self::provider_kind::{BEDROCK_KEY_VARIABLE, ProviderKind, bedrock_region};
use self::secret::{Headers, Query};

/// How a structured answer is asked for. It is validated here whichever is used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StructuredOutput {
    /// The request has a JSON schema, which the server enforces.
    Schema,
    /// The request asks for JSON, and the prompt has the schema.
    Json,
    /// Only the prompt asks.
    Prompt,
}

/// A named model. Most fields are the options of `CREATE MODEL`, under the same names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Model {
    /// What SQL calls it.
    pub(crate) name: String,
    pub(crate) provider: ProviderKind,
    /// What the provider calls it.
    pub(crate) model: String,
    /// Empty for a model that runs in process, and for Bedrock in the environment's region.
    pub(crate) endpoint: String,
    pub(crate) query: Query,
    /// A model that has any is [never sent](Self::is_bound_to_process) to another process.
    #[serde(skip)]
    pub(crate) headers: Headers,
    /// The environment variable that holds the key.
    pub(crate) api_key_env: Option<String>,
    pub(crate) temperature: Option<f64>,
    pub(crate) max_output_tokens: Option<u32>,
    /// In the vendor's own words.
    pub(crate) reasoning_effort: Option<String>,
    pub(crate) extra_body: Option<ExtraBody>,
    /// If it is not set, the best that the server takes.
    pub(crate) structured_output: Option<StructuredOutput>,
    /// Which of a local model's prefixes its texts get.
    pub(crate) prompt_name: Option<String>,
    /// Dollars per million tokens sent.
    pub(crate) input_price: Option<f64>,
    /// The same for those that the vendor reads from its cache.
    pub(crate) cached_input_price: Option<f64>,
    /// Dollars per million tokens received.
    pub(crate) output_price: Option<f64>,
    /// The most requests in flight. Pacing finds the best number up to this.
    pub(crate) max_concurrency: usize,
    pub(crate) requests_per_minute: Option<u32>,
    pub(crate) tokens_per_minute: Option<u32>,
    /// How long one request may take.
    pub(crate) timeout: Duration,
    /// How long one may take after `tighten_after_timeouts` timeouts in a row.
    pub(crate) tightened_timeout: Duration,
    pub(crate) tighten_after_timeouts: u32,
    pub(crate) max_attempts: u32,
    /// The length of its embeddings.
    pub(crate) dimensions: Option<u32>,
    /// Takes the endpoint's place in the ledger's keys, so that answers outlive a change of
    /// address.
    pub(crate) cache_name: Option<String>,
    /// Whether answers are bought through the vendor's batch API.
    pub(crate) in_batches: bool,
}

impl Model {
    /// Reads the options of `CREATE MODEL name`.
    pub fn try_new(name: &str, mut options: Options) -> Result<Self> {
        let needs =
            |option: &str| Error::invalid(format!("model `{name}` needs the option `{option}`"));
        let provider = options
            .choice(
                "provider",
                &ProviderKind::ALL.map(|kind| (kind.name(), kind)),
            )?
            .ok_or_else(|| needs("provider"))?;
        let is_local = provider == ProviderKind::Local;
        let model = options
            .text("model")
            .or_else(|| is_local.then(|| "sentence-transformers/all-MiniLM-L6-v2".to_owned()));
        let (endpoint, query) = match options.text("endpoint") {
            Some(endpoint) => provider.read_endpoint(&endpoint)?,
            None => {
                let default = provider.default_endpoint();
                let endpoint = default.ok_or_else(|| needs("endpoint"))?;
                (endpoint.to_owned(), Query::default())
            }
        };
        let headers = match options.text("headers") {
            Some(json) => Headers::parse(&json)?,
            None => Headers::default(),
        };
        let extra_body = match options.text("extra_body") {
            Some(json) => ExtraBody::parse(&json)?,
            None => None,
        };
        let api_key_env = options
            .text("api_key_env")
            .map(checked_variable)
            .transpose()?;
        let api_key_env =
            api_key_env.or_else(|| provider.default_key_variable(&endpoint).map(str::to_owned));
        let free = is_local.then_some(0.0);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);

        let this = Self {
            name: name.to_owned(),
            provider,
            model: model.ok_or_else(|| needs("model"))?,
            endpoint,
            query,
            headers,
            api_key_env,
            temperature: options.number("temperature", 0.0)?,
            max_output_tokens: options.number("max_output_tokens", 1)?,
            reasoning_effort: options.text("reasoning_effort"),
            extra_body,
            structured_output: options.choice(
                "structured_output",
                &[
                    ("schema", StructuredOutput::Schema),
                    ("json", StructuredOutput::Json),
                    ("prompt", StructuredOutput::Prompt),
                ],
            )?,
            prompt_name: options.text("prompt_name"),
            input_price: options.number("input_price", 0.0)?.or(free),
            cached_input_price: options.number("cached_input_price", 0.0)?,
            output_price: options.number("output_price", 0.0)?.or(free),
            max_concurrency: options
                .number("max_concurrency", 1_u16)?
                .map_or(if is_local { cores } else { 512 }, usize::from),
            requests_per_minute: options.number("requests_per_minute", 1)?,
            tokens_per_minute: options.number("tokens_per_minute", 1)?,
            timeout: options
                .duration("timeout")?
                .unwrap_or(Duration::from_secs(120)),
            tightened_timeout: options
                .duration("tightened_timeout")?
                .unwrap_or(Duration::from_secs(10)),
            tighten_after_timeouts: options.number("tighten_after_timeouts", 0)?.unwrap_or(2),
            max_attempts: options.number("max_attempts", 1)?.unwrap_or(5),
            dimensions: options.number("dimensions", 1)?,
            cache_name: options.text("cache_name"),
            in_batches: options
                .choice("execution", &[("online", false), ("batch", true)])?
                .unwrap_or(false),
        };
        options.finish()?;
        this.check_options()?;
        Ok(this)
    }

    /// Refuses the options that would mean nothing to its provider.
    fn check_options(&self) -> Result<()> {
        let provider = self.provider.name();
        let has_batches = matches!(
            self.provider,
            ProviderKind::Openai | ProviderKind::Anthropic
        );
        if self.in_batches && !has_batches {
            let message = format!("the `{provider}` provider has no execution 'batch'");
            return Err(
                Error::invalid(message).with_help("the `openai` and `anthropic` providers have it")
            );
        }
        if self.cached_input_price.is_some() && self.input_price.is_none() {
            return Err(Error::invalid(
                "option `cached_input_price` needs an `input_price`",
            ));
        }
        let is_local = self.is_local();
        let is_json = self.structured_output == Some(StructuredOutput::Json);
        let is_anthropic = self.provider == ProviderKind::Anthropic;
        let lacks = [
            ("`temperature`", is_anthropic && self.temperature.is_some()),
            (
                "structured_output 'json'",
                is_json && !self.provider.has_json_mode(),
            ),
            (
                "`reasoning_effort`",
                is_local && self.reasoning_effort.is_some(),
            ),
            ("`extra_body`", is_local && self.extra_body.is_some()),
            ("`headers`", is_local && !self.headers.0.is_empty()),
            ("`prompt_name`", !is_local && self.prompt_name.is_some()),
        ];
        match lacks.into_iter().find(|(_, is_lacking)| *is_lacking) {
            Some((option, _)) => Err(Error::invalid(format!(
                "the `{provider}` provider takes no {option}"
            ))),
            None => Ok(()),
        }
    }

    /// The name that SQL calls it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its provider, the provider's name for it, and its endpoint.
    pub fn summary(&self) -> [&str; 3] {
        [self.provider.name(), &self.model, &self.endpoint]
    }

    /// For a model that another process describes: refuses one that would send a credential of this
    /// process anywhere but to its vendor, or to the endpoint that one of `own` gives it.
    pub fn check_credential(&self, own: &[Self]) -> Result<()> {
        let vendors_variable = self.provider.default_key_variable(&self.endpoint);
        let is_safe = match self.api_key_env.as_deref() {
            Some(variable) => vendors_variable == Some(variable),
            // Bedrock's requests are signed.
            None => self.provider != ProviderKind::Bedrock || vendors_variable.is_some(),
        };
        let is_alike = |other: &Self| {
            other.provider == self.provider
                && other.endpoint == self.endpoint
                && other.api_key_env == self.api_key_env
        };
        if is_safe || own.iter().any(is_alike) {
            return Ok(());
        }
        let error = Error::invalid(format!(
            "a worker will not give its credential for model `{}` to {}",
            self.name,
            self.location()
        ));
        Err(error.with_help(
            "list the model, with this provider, endpoint and apiKeyEnv, in the worker's \
             pramen.yaml",
        ))
    }

    /// Whether it runs in this process.
    pub(crate) fn is_local(&self) -> bool {
        self.provider == ProviderKind::Local
    }

    /// Whether its calls must all be made by the process that defined it: it holds a secret, or it
    /// has a rate that several processes could not keep together.
    pub(crate) fn is_bound_to_process(&self) -> bool {
        !self.headers.0.is_empty()
            || self.query.secrets().next().is_some()
            || self.requests_per_minute.is_some()
            || self.tokens_per_minute.is_some()
    }

    /// For the ledger's key, the options that shape an answer and are not in the key's first
    /// recipe. Only those that are set are there, so that the keys of other models stay.
    pub(crate) fn further_key_parts(&self, is_chat: bool) -> Map<String, Value> {
        let choices = self.query.choices();
        // `cache_name` stands for the whole endpoint.
        let has_choices = !choices.is_empty() && self.cache_name.is_none();
        let effort = self.reasoning_effort.as_ref().filter(|_| is_chat);
        let extra_body = self.extra_body.as_ref().map(ExtraBody::sorted);
        let parts = [
            ("reasoning_effort", json!(effort)),
            ("extra_body", json!(extra_body)),
            ("query", json!(has_choices.then_some(choices))),
            ("prompt_name", json!(self.prompt_name)),
        ];
        parts
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }

    /// What `tokens` cost; a missing price counts as nothing, and a batch costs half.
    pub(crate) fn cost(&self, tokens: Tokens) -> f64 {
        let input_price = self.input_price.unwrap_or(0.0);
        let cached = tokens.cached.min(tokens.input);
        let per_million = (tokens.input - cached) as f64 * input_price
            + cached as f64 * self.cached_input_price.unwrap_or(input_price)
            + tokens.output as f64 * self.output_price.unwrap_or(0.0);
        per_million / if self.in_batches { 2e6 } else { 1e6 }
    }

    /// Where it is, for messages: its endpoint, or else its provider.
    pub(crate) fn location(&self) -> &str {
        if self.endpoint.is_empty() {
            self.provider.name()
        } else {
            &self.endpoint
        }
    }
}

/// The tokens of one request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tokens {
    pub(crate) input: u64,
    /// Those of `input` that the vendor read from its cache.
    pub(crate) cached: u64,
    /// Reasoning included.
    pub(crate) output: u64,
}

impl Tokens {
    /// So many tokens, none of them cached.
    pub(crate) fn new(input: u64, output: u64) -> Self {
        Self {
            input,
            cached: 0,
            output,
        }
    }

    pub(crate) fn total(self) -> u64 {
        self.input + self.output
    }
}

/// One value for each model. Models are told apart by all their options, so one that is defined
/// anew under an old name gets a new value.
#[derive(Debug)]
pub(crate) struct PerModel<T>(Mutex<Vec<(Model, T)>>);

impl<T> Default for PerModel<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> PerModel<T> {
    /// The value of `model`, which `make` provides the first time.
    pub(crate) fn get_or_insert_with(&self, model: &Model, make: impl FnOnce() -> T) -> T {
        let mut known = self.0.lock();
        if let Some((_, value)) = known.iter().find(|(other, _)| other == model) {
            return value.clone();
        }
        let value = make();
        known.push((model.clone(), value.clone()));
        value
    }
}

/// Refuses, without quoting it, a `name` that no variable has: it may be the key itself.
fn checked_variable(name: String) -> Result<String> {
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        Ok(name)
    } else {
        Err(Error::invalid(
            "option `api_key_env` must be the name of an environment variable, not the key itself",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn model(pairs: &[(&str, &str)]) -> Result<Model> {
        Model::try_new("m", Options::try_new(pairs.iter().copied())?)
    }

    #[test]
    fn the_vendors_key_goes_to_the_vendor_only() {
        let vendor = model(&[("provider", "openai"), ("model", "x")]).unwrap();
        assert_eq!(vendor.api_key_env.as_deref(), Some("OPENAI_API_KEY"));
        let proxy = model(&[
            ("provider", "openai"),
            ("model", "x"),
            ("endpoint", "http://127.0.0.1:1/v1"),
        ])
        .unwrap();
        assert_eq!(proxy.api_key_env, None);
        let has_key = |provider, endpoint| {
            model(&[
                ("provider", provider),
                ("model", "x"),
                ("endpoint", endpoint),
            ])
            .unwrap()
            .api_key_env
            .is_some()
        };
        assert!(
            has_key("anthropic", "https://api.anthropic.com/v1/")
                && !has_key("anthropic", "http://api.anthropic.com")
        );
        assert!(has_key(
            "bedrock",
            "https://bedrock-runtime.eu-west-1.amazonaws.com"
        ));
        assert!(has_key(
            "bedrock",
            "https://vpce-1.bedrock-runtime.us-east-1.vpce.amazonaws.com"
        ));
        assert!(!has_key(
            "bedrock",
            "https://bedrock-runtime.s3-eu-west-1.amazonaws.com"
        ));
        assert!(!has_key(
            "bedrock",
            "https://bedrock-runtime.eu-west-1.amazonaws.com.example"
        ));
    }

    #[test]
    fn headers_and_queries_are_not_printed_and_keep_a_model_in_its_process() {
        for option in [
            ("endpoint", "https://host/v1?key=s3cret"),
            ("headers", r#"{"api-key": "s3cret"}"#),
        ] {
            let model = model(&[("provider", "openai"), ("model", "x"), option]).unwrap();
            assert!(!format!("{model:?} {:?}", model.summary()).contains("s3cret"));
            assert!(model.is_bound_to_process());
        }
    }

    #[test]
    fn a_secret_in_the_wrong_option_is_refused_and_not_repeated() {
        for option in [
            ("endpoint", "https://u:s3cret@host/v1"),
            ("headers", "api-key: s3cret"),
            ("headers", r#"{"api-key": ["s3cret"]}"#),
            ("api_key_env", "sk-s3cret"),
            ("api_key", "s3cret"),
        ] {
            let error = model(&[("provider", "openai"), ("model", "x"), option]).unwrap_err();
            assert!(!error.to_string().contains("s3cret"), "{error}");
        }
    }
}
