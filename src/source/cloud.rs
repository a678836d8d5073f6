//! Clients for S3, Google Cloud Storage and Azure, set up from each cloud's usual environment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{BackoffConfig, ClientConfigKey, CredentialProvider, ObjectStore, RetryConfig};
use pramen_udfs::aws::Aws;
use pramen_udfs::error::with_causes;
use tokio::sync::Mutex;

use crate::{Error, Fault, Result};

pub(super) const SCHEMES: [&str; 6] = ["s3", "s3a", "gs", "az", "abfs", "abfss"];

/// The client for `bucket`, a URL. The environment is the process's, and so are the clients.
pub(super) async fn store(bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    static STORES: Mutex<BTreeMap<String, Arc<dyn ObjectStore>>> = Mutex::const_new(BTreeMap::new());
    let mut stores = STORES.lock().await;
    if let Some(store) = stores.get(bucket) {
        return Ok(Arc::clone(store));
    }
    let retry = RetryConfig {
        max_retries: 6,
        retry_timeout: Duration::from_secs(180),
        backoff: BackoffConfig { max_backoff: Duration::from_secs(5), ..BackoffConfig::default() },
    };
    let wrong = |error: object_store::Error| Error::invalid(error).at(bucket);
    let store: Arc<dyn ObjectStore> = match bucket.split_once("://").map(|(scheme, _)| scheme) {
        Some("s3" | "s3a") => Arc::new(s3(bucket).await.with_retry(retry).build().map_err(wrong)?),
        Some("gs") => {
            Arc::new(GoogleCloudStorageBuilder::from_env().with_url(bucket).with_retry(retry).build().map_err(wrong)?)
        }
        _ => Arc::new(MicrosoftAzureBuilder::from_env().with_url(bucket).with_retry(retry).build().map_err(wrong)?),
    };
    stores.insert(bucket.to_owned(), Arc::clone(&store));
    Ok(store)
}

/// object_store reads only variables; the AWS SDK adds profiles, single sign-on and roles.
async fn s3(bucket: &str) -> AmazonS3Builder {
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
    builder.with_credentials(Arc::new(SdkCredentials(aws)))
}

#[derive(Debug)]
struct SdkCredentials(Aws);

#[async_trait]
impl CredentialProvider for SdkCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let keys = self.0.credentials().await;
        let keys =
            keys.map_err(|error| object_store::Error::Unauthenticated { path: String::new(), source: error.into() })?;
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        }))
    }
}

/// What a store's error means for the user.
pub(crate) fn failure(error: &object_store::Error, url: &str) -> Error {
    // What follows `<` is the server's XML, which may repeat parts of the signed request.
    let said = with_causes(error);
    let code = said.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
    let message = format!("{}{code}", said.split('<').next().unwrap_or_default());
    match error {
        object_store::Error::Precondition { .. } => super::file::changed(),
        object_store::Error::NotFound { .. } => Error::invalid("there is nothing at this location"),
        _ if code == "NoSuchBucket" || code == "ContainerNotFound" => Error::invalid("there is no such bucket"),
        object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
            Error::external(Fault::Auth, message)
        }
        _ if said.contains("403 Forbidden") || said.contains("401 Unauthorized") => {
            Error::external(Fault::Auth, message)
        }
        _ if said.contains("timed out") => Error::external(Fault::Timeout, message),
        _ if said.contains("status code") => Error::external(Fault::Server, message),
        _ => Error::external(Fault::Transport, message),
    }
    .at(url)
}
