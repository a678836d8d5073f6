//! S3's settings and credentials.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::{ClientConfigKey, CredentialProvider};
use pramen_core::aws::Aws;
use pramen_core::error::with_causes;

use super::s3_requests::S3Connector;
use crate::{Error, Fault};

/// That of `object_store`.
const DEFAULT_REGION: &str = "us-east-1";

/// A builder for the S3 `bucket`. `object_store` reads only environment variables, so the AWS SDK
/// supplies what comes from profiles, single sign-on and roles.
pub(super) async fn builder(bucket: &str) -> AmazonS3Builder {
    let aws = Aws::load().await;
    let mut builder = AmazonS3Builder::from_env().with_url(bucket);
    if let Some(region) = aws.config.region() {
        builder = builder.with_region(region.as_ref());
    }
    let endpoint = std::env::var("AWS_ENDPOINT_URL_S3")
        .ok()
        .or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint))
        .or_else(|| aws.config.endpoint_url().map(str::to_owned));
    if let Some(endpoint) = endpoint {
        builder = builder
            .with_config(
                AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp),
                endpoint.starts_with("http://").to_string(),
            )
            .with_endpoint(endpoint);
    }
    let region = builder.get_config_value(&AmazonS3ConfigKey::Region);
    let connector = S3Connector {
        credentials: Arc::new(SdkCredentials(aws)),
        region: region.unwrap_or(DEFAULT_REGION.to_owned()),
    };
    builder
        .with_credentials(Arc::clone(&connector.credentials))
        .with_http_connector(connector)
}

/// Gives `object_store` the credentials that the AWS SDK finds.
#[derive(Debug)]
struct SdkCredentials(Aws);

#[async_trait]
impl CredentialProvider for SdkCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let keys = self.0.credentials().await;
        let keys = keys.map_err(|error| object_store::Error::Unauthenticated {
            path: String::new(),
            source: Error::external(Fault::Auth, with_causes(&error))
                .with_help(
                    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for a public \
                     bucket, set AWS_SKIP_SIGNATURE=true",
                )
                .into(),
        })?;
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        }))
    }
}
