//! Clients for S3, Google Cloud Storage and Azure, set up from each cloud's usual environment.

mod azure;
mod keys;
mod s3;
mod s3_requests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig};
use tokio::sync::Mutex;

pub(super) use self::keys::{key_of, path_of};
use super::error::{is_missing_bucket, store_error};
use crate::{Error, Result};

/// The schemes of the URLs that name a bucket.
pub(super) const SCHEMES: [&str; 6] = ["s3", "s3a", "gs", "az", "abfs", "abfss"];

/// The time for a request that carries a part of an upload, or completes one. It lets a part of
/// 5 MiB through at 40 kB a second.
const LONG_REQUEST_TIMEOUT: &str = "130s";

/// A client that can read a bucket, and can also upload to it part by part.
pub(crate) trait Bucket: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Bucket for T {}

/// How long a client gives each request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RequestTimeout {
    /// The default, half a minute. A download that takes longer is resumed in another request.
    Short,
    /// [`LONG_REQUEST_TIMEOUT`], for uploads, whose requests cannot be resumed.
    Long,
}

/// The client for reading `bucket`, which is a URL such as `s3://name`.
pub(super) async fn store(bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    Ok(client(bucket, RequestTimeout::Short).await?)
}

/// The client for `bucket`. It is made on first use and kept for the life of the process, as the
/// environment that configures it is the process's too.
///
/// DataFusion's `DefaultObjectStoreRegistry` cannot keep these clients. It holds `dyn ObjectStore`,
/// from which the `MultipartStore` that uploads need cannot be recovered. It has one store for each
/// host, where we have one for each timeout. And its key leaves out a URL's user name, which in
/// `abfs://container@account.dfs.core.windows.net` is the container.
pub(crate) async fn client(bucket: &str, timeout: RequestTimeout) -> Result<Arc<dyn Bucket>> {
    static CLIENTS: Mutex<BTreeMap<(String, RequestTimeout), Arc<dyn Bucket>>> =
        Mutex::const_new(BTreeMap::new());
    // The lock is held while a client is made, so that callers never make the same one twice.
    let mut clients = CLIENTS.lock().await;
    let key = (bucket.to_owned(), timeout);
    if let Some(client) = clients.get(&key) {
        return Ok(Arc::clone(client));
    }
    let client = new_client(bucket, timeout).await?;
    clients.insert(key, Arc::clone(&client));
    Ok(client)
}

async fn new_client(bucket: &str, timeout: RequestTimeout) -> Result<Arc<dyn Bucket>> {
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
            if timeout == RequestTimeout::Long {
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
        Some("s3" | "s3a") => build!(s3::builder(bucket).await, AmazonS3ConfigKey),
        Some("gs") => build!(
            GoogleCloudStorageBuilder::from_env().with_url(bucket),
            GoogleConfigKey
        ),
        _ => build!(azure::builder(bucket), AzureConfigKey),
    };
    Ok(client)
}

/// Fails if the store says that there is no such bucket. Any other failure, as of a role that may
/// write but not list, proves nothing.
pub(super) async fn check_exists(bucket: &str) -> Result<()> {
    let probe = object_store::path::Path::from(".pramen-probe");
    match store(bucket).await?.list_with_delimiter(Some(&probe)).await {
        Err(error) if is_missing_bucket(&error) => Err(store_error(&error, bucket)),
        _ => Ok(()),
    }
}
