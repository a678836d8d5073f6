//! Clients for S3, Google Cloud Storage and Azure, set up from each cloud's usual environment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ClientConfigKey, CredentialProvider, ObjectStore, RetryConfig};
use pramen_core::aws::Aws;
use pramen_core::error::with_causes;
use tokio::sync::Mutex;

use crate::{Cause, Error, Fault, Result};

pub(super) const SCHEMES: [&str; 6] = ["s3", "s3a", "gs", "az", "abfs", "abfss"];

/// For a request that carries a part of an upload, or completes one. A part gets through at 40 kB a
/// second.
const LONG_REQUEST_TIMEOUT: &str = "130s";

pub(crate) trait Bucket: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Bucket for T {}

/// How long a client gives each request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Requests {
    /// Half a minute. A download that takes longer goes on in another request.
    Short,
    /// An upload cannot, so it gets longer.
    Long,
}

/// The client for reading `bucket`, a URL.
pub(super) async fn store(bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    Ok(client(bucket, Requests::Short).await?)
}

/// The environment is the process's, and so are the clients.
pub(crate) async fn client(bucket: &str, requests: Requests) -> Result<Arc<dyn Bucket>> {
    static CLIENTS: Mutex<BTreeMap<(String, Requests), Arc<dyn Bucket>>> =
        Mutex::const_new(BTreeMap::new());
    let mut clients = CLIENTS.lock().await;
    if let Some(client) = clients.get(&(bucket.to_owned(), requests)) {
        return Ok(Arc::clone(client));
    }
    let retry = RetryConfig {
        max_retries: 6,
        retry_timeout: Duration::from_secs(180),
        backoff: BackoffConfig {
            max_backoff: Duration::from_secs(5),
            ..BackoffConfig::default()
        },
    };
    // The three builders have the same methods, and no trait for them.
    macro_rules! build {
        ($builder:expr, $keys:ident) => {{
            let mut builder = $builder.with_retry(retry);
            if requests == Requests::Long {
                builder = builder.with_config(
                    $keys::Client(ClientConfigKey::Timeout),
                    LONG_REQUEST_TIMEOUT,
                );
            }
            Arc::new(
                builder
                    .build()
                    .map_err(|error| Error::invalid(error).at(bucket))?,
            )
        }};
    }
    let client: Arc<dyn Bucket> = match bucket.split_once("://").map(|(scheme, _)| scheme) {
        Some("s3" | "s3a") => build!(s3(bucket).await, AmazonS3ConfigKey),
        Some("gs") => build!(
            GoogleCloudStorageBuilder::from_env().with_url(bucket),
            GoogleConfigKey
        ),
        _ => build!(
            MicrosoftAzureBuilder::from_env().with_url(bucket),
            AzureConfigKey
        ),
    };
    clients.insert((bucket.to_owned(), requests), Arc::clone(&client));
    Ok(client)
}

/// Fails if the store says that there is no such bucket. Any other failure, as of a role that may
/// write but not list, proves nothing.
pub(super) async fn check_exists(bucket: &str) -> Result<()> {
    let nowhere = object_store::path::Path::from(".pramen-probe");
    match store(bucket)
        .await?
        .list_with_delimiter(Some(&nowhere))
        .await
    {
        Err(error) if is_no_such_bucket(&error) => Err(failure(&error, bucket)),
        _ => Ok(()),
    }
}

/// The store's own code for a failure, which the client keeps only within the XML of its answer.
fn code_of(said: &str) -> &str {
    said.split_once("<Code>")
        .and_then(|(_, rest)| rest.split_once('<'))
        .map_or("", |(code, _)| code)
}

fn is_no_such_bucket(error: &object_store::Error) -> bool {
    matches!(
        code_of(&with_causes(error)),
        "NoSuchBucket" | "ContainerNotFound"
    )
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
        let keys = keys.map_err(|error| object_store::Error::Unauthenticated {
            path: String::new(),
            source: error.into(),
        })?;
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
    let message = format!(
        "{}{}",
        said.split('<').next().unwrap_or_default(),
        code_of(&said)
    );
    match error {
        object_store::Error::Precondition { .. } => super::file::changed(),
        _ if is_no_such_bucket(error) => Error::invalid("there is no such bucket"),
        object_store::Error::NotFound { .. } => {
            Error::invalid("there is nothing at this location").caused_by(Cause::NoFilesYet)
        }
        object_store::Error::PermissionDenied { .. }
        | object_store::Error::Unauthenticated { .. } => Error::external(Fault::Auth, message),
        _ if said.contains("403 Forbidden") || said.contains("401 Unauthorized") => {
            Error::external(Fault::Auth, message)
        }
        _ if said.contains("timed out") => Error::external(Fault::Timeout, message),
        _ if said.contains("status code") => Error::external(Fault::Server, message),
        _ => Error::external(Fault::Transport, message),
    }
    .at(url)
}
