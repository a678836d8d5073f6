//! Amazon Bedrock's Converse API, with an API key or a SigV4 signature.

use std::time::SystemTime;

use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use pramen_core::aws::Aws;
use pramen_core::error::with_causes;
use pramen_core::{Error, Fault, Result};
use reqwest::Request;
use reqwest::header::HeaderValue;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::http::{parse, segment};
use super::wire::{CUT_OFF, FILTERED, ModelCall, OFF_SCHEMA, OUT_OF_CONTEXT, Wire};
use super::{Failure, Reply, Tokens};
use crate::function::Function;
use crate::model::Model;

/// Requests are signed if this is not set.
pub(crate) const KEY_VARIABLE: &str = "AWS_BEARER_TOKEN_BEDROCK";

#[derive(Debug)]
pub(super) struct Bedrock;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Conversation {
    output: Output,
    stop_reason: String,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Output {
    message: Option<Message>,
}

#[derive(Deserialize)]
struct Message {
    content: Vec<Block>,
}

/// A block of reasoning has no `text`.
#[derive(Deserialize)]
struct Block {
    text: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    input_tokens: u32,
    cache_read_input_tokens: Option<u32>,
    cache_write_input_tokens: Option<u32>,
    output_tokens: u32,
}

impl Wire for Bedrock {
    fn path(&self, model: &Model, _: Function) -> String {
        format!("/model/{}/converse", segment(&model.model))
    }

    fn body(&self, ask: ModelCall) -> Value {
        let format = |schema: &Value| {
            let definition = json!({"name": "answer", "schema": schema.to_string()});
            json!({"textFormat": {"type": "json_schema", "structure": {"jsonSchema": definition}}})
        };
        json!({
            "system": ask.system().map(|text| json!([{"text": text}])),
            "messages": [{"role": "user", "content": [{"text": ask.input()}]}],
            "inferenceConfig": {"maxTokens": ask.max_output_tokens, "temperature": ask.model.temperature},
            "outputConfig": ask.task.schema.as_ref().map(format),
        })
    }

    fn reply(&self, _: Function, body: &[u8]) -> Result<Reply, Failure> {
        let Conversation {
            output,
            stop_reason,
            usage,
        } = parse(body)?;
        let stopped = match stop_reason.as_str() {
            "end_turn" | "stop_sequence" => None,
            "max_tokens" => Some(CUT_OFF),
            "guardrail_intervened" | "content_filtered" => Some(FILTERED),
            "malformed_model_output" => Some(OFF_SCHEMA),
            "model_context_window_exceeded" => Some(OUT_OF_CONTEXT),
            _ => Some("the model stopped before its answer was complete"),
        };
        let tokens = usage.map(|usage| {
            let inputs = [
                Some(usage.input_tokens),
                usage.cache_read_input_tokens,
                usage.cache_write_input_tokens,
            ];
            Tokens {
                input: inputs.into_iter().flatten().map(u64::from).sum(),
                output: usage.output_tokens.into(),
            }
        });
        let blocks = output
            .message
            .into_iter()
            .flat_map(|message| message.content);
        Ok(Reply::of_chat(
            blocks.filter_map(|block| block.text).collect(),
            stopped,
            tokens,
        ))
    }
}

/// The region that `endpoint` names, if it is one of Bedrock's own, public or in a VPC.
pub(crate) fn own_region(endpoint: &str) -> Option<String> {
    let url = Url::parse(endpoint)
        .ok()
        .filter(|url| url.scheme() == "https")?;
    let host = url.host_str()?.strip_suffix(".amazonaws.com")?;
    match host
        .strip_suffix(".vpce")
        .unwrap_or(host)
        .rsplit('.')
        .collect::<Vec<_>>()[..]
    {
        [region, "bedrock-runtime" | "bedrock-runtime-fips", ..]
            if region.split('-').count() > 2 && !region.starts_with("s3") =>
        {
            Some(region.to_owned())
        }
        _ => None,
    }
}

/// The endpoint, and what signs requests where there is no key.
pub(super) async fn reach(model: &Model, has_key: bool) -> Result<(String, Option<Signer>)> {
    if has_key && !model.endpoint.is_empty() {
        return Ok((model.endpoint.clone(), None));
    }
    let aws = Aws::load().await;
    let region =
        own_region(&model.endpoint).or_else(|| aws.config.region().map(ToString::to_string));
    let region = region.filter(|region| {
        region
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-')
    });
    let region = region.ok_or_else(|| {
        Error::invalid(format!("model `{}` needs an AWS region", model.name)).with_help(
            "set AWS_REGION, or give it an endpoint such as 'https://bedrock-runtime.us-east-1.amazonaws.com'",
        )
    })?;
    let endpoint = match model.endpoint.as_str() {
        "" => format!("https://bedrock-runtime.{region}.amazonaws.com"),
        given => given.to_owned(),
    };
    Ok((endpoint, (!has_key).then_some(Signer { aws, region })))
}

pub(super) struct Signer {
    aws: Aws,
    region: String,
}

impl Signer {
    pub(super) async fn sign(&self, request: &mut Request) -> Result<(), Failure> {
        self.try_sign(request).await.map_err(|error| {
            Failure::lasting(
                Fault::Auth,
                format!("cannot sign with AWS credentials: {}", with_causes(&*error)),
            )
        })
    }

    async fn try_sign(
        &self,
        request: &mut Request,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let identity = self.aws.credentials().await?.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("bedrock")
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let body = SignableBody::Bytes(
            request
                .body()
                .and_then(reqwest::Body::as_bytes)
                .unwrap_or_default(),
        );
        let signable = SignableRequest::new(
            request.method().as_str(),
            request.url().as_str(),
            std::iter::empty(),
            body,
        )?;
        let (headers, _) = sign(signable, &parameters.into())?
            .into_parts()
            .0
            .into_parts();
        for header in headers {
            let mut value = HeaderValue::from_str(header.value())?;
            value.set_sensitive(header.sensitive());
            request.headers_mut().insert(header.name(), value);
        }
        Ok(())
    }
}
