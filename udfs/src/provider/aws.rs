//! Reaching Bedrock: its endpoint in a region, and SigV4 signatures for requests without a key.

use std::time::SystemTime;

use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use pramen_core::aws::Aws;
use pramen_core::error::with_causes;
use pramen_core::{Error, Fault, Result};
use reqwest::Request;
use reqwest::header::HeaderValue;

use super::Failure;
use crate::model::{Model, bedrock_region};

/// The endpoint of a Bedrock model, and its signer if it has no key.
pub(super) async fn resolve_endpoint(
    model: &Model,
    has_key: bool,
) -> Result<(String, Option<Signer>)> {
    if has_key && !model.endpoint.is_empty() {
        return Ok((model.endpoint.clone(), None));
    }
    let aws = Aws::load().await;
    let region =
        bedrock_region(&model.endpoint).or_else(|| aws.config.region().map(ToString::to_string));
    let region = region.filter(|region| {
        region
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-')
    });
    let region = region.ok_or_else(|| {
        Error::invalid(format!("model `{}` needs an AWS region", model.name)).with_help(
            "set AWS_REGION, or give it an endpoint such as \
             'https://bedrock-runtime.us-east-1.amazonaws.com'",
        )
    })?;
    let endpoint = match model.endpoint.as_str() {
        "" => format!("https://bedrock-runtime.{region}.amazonaws.com"),
        given => given.to_owned(),
    };
    Ok((endpoint, (!has_key).then_some(Signer { aws, region })))
}

/// Signs requests with the environment's AWS credentials.
pub(super) struct Signer {
    aws: Aws,
    region: String,
}

impl Signer {
    /// Adds the headers of a signature to `request`, which must not change afterwards.
    pub(super) async fn sign(&self, request: &mut Request) -> Result<(), Failure> {
        self.try_sign(request).await.map_err(|error| {
            Failure::permanent(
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
        let (instructions, _signature) = sign(signable, &parameters.into())?.into_parts();
        let (headers, _query) = instructions.into_parts();
        for header in headers {
            let mut value = HeaderValue::from_str(header.value())?;
            value.set_sensitive(header.sensitive());
            request.headers_mut().insert(header.name(), value);
        }
        Ok(())
    }
}
