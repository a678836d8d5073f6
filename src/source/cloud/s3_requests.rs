//! What S3's requests need beyond what `object_store` does: following a bucket to its region, and
//! naming [any key](super::keys). A request that is changed for either is signed again.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use parking_lot::Mutex;

use super::keys::{PLACEHOLDER_IN_URL, listing_with_placeholders};

/// Makes the HTTP client for one bucket.
#[derive(Debug, Clone)]
pub(super) struct S3Connector {
    pub(super) credentials: AwsCredentialProvider,
    /// The region that requests are first made for.
    pub(super) region: String,
}

#[derive(Debug)]
struct S3Service {
    settings: S3Connector,
    client: HttpClient,
    /// The region that the bucket is in, as far as is known.
    region: Mutex<Arc<str>>,
}

impl HttpConnector for S3Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(S3Service {
            settings: self.clone(),
            client: ReqwestConnector::default().connect(options)?,
            region: Mutex::new(self.region.as_str().into()),
        }))
    }
}

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

/// The region that a refusal says the bucket is in. It goes into a host's name, so it is checked.
fn region_in(reply: &HttpResponse) -> Option<&str> {
    let region = reply.headers().get("x-amz-bucket-region")?.to_str().ok()?;
    let is_name = region
        .bytes()
        .all(|own| own.is_ascii_alphanumeric() || own == b'-');
    (matches!(reply.status().as_u16(), 301 | 400) && is_name && !region.is_empty())
        .then_some(region)
}

impl S3Service {
    async fn send(
        &self,
        mut request: HttpRequest,
        region: &str,
    ) -> Result<HttpResponse, HttpError> {
        let own = request.uri().to_string();
        let domain = |region: &str| format!(".{region}.amazonaws.com");
        let mut url = own.replace(PLACEHOLDER_IN_URL, "");
        let first_domain = domain(&self.settings.region);
        if request
            .uri()
            .host()
            .is_some_and(|host| host.ends_with(&first_domain))
        {
            url = url.replacen(&first_domain, &domain(region), 1);
        }
        if url != own || region != self.settings.region {
            *request.uri_mut() = url.parse().map_err(failed)?;
            request.headers_mut().remove("host");
            if request.headers_mut().remove("authorization").is_some() {
                let keys = self
                    .settings
                    .credentials
                    .get_credential()
                    .await
                    .map_err(failed)?;
                let digest = request.headers().get("x-amz-content-sha256");
                let digest = digest.and_then(|text| hex::decode(text).ok());
                AwsAuthorizer::new(&keys, "s3", region)
                    .with_sign_payload(digest.is_some())
                    .authorize(&mut request, digest.as_deref());
            }
        }
        self.client.execute(request).await
    }
}

#[async_trait]
impl HttpService for S3Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let region = Arc::clone(&self.region.lock());
        let mut reply = self.send(request.clone(), &region).await?;
        if let Some(other) = region_in(&reply).filter(|other| **other != *region) {
            let other: Arc<str> = other.into();
            *self.region.lock() = Arc::clone(&other);
            reply = self.send(request.clone(), &other).await?;
        }
        let is_listing = (request.uri().query()).is_some_and(|own| own.contains("list-type=2"));
        if !is_listing || !reply.status().is_success() {
            return Ok(reply);
        }
        let (head, body) = reply.into_parts();
        let xml = listing_with_placeholders(&String::from_utf8_lossy(&body.bytes().await?));
        Ok(HttpResponse::from_parts(head, xml.into()))
    }
}
