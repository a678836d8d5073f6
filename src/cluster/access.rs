//! Who may talk to a worker: only its own version of pramen, with its token, and off loopback only
//! over TLS.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::error::Result as DfResult;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use parking_lot::Mutex;
use pramen_core::error::with_causes;
use subtle::ConstantTimeEq;
use tonic::codegen::http;
use tonic::codegen::http::HeaderValue;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};
use tower::ServiceExt;
use url::{Host, Url};

use crate::{Error, Result};

/// Holds the secret that a job and its workers share.
const TOKEN_VARIABLE: &str = "PRAMEN_CLUSTER_TOKEN";
/// Names a file with the authority of the workers' certificates, if the system does not know it.
const AUTHORITY_VARIABLE: &str = "PRAMEN_CLUSTER_CA";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const VERSION_HEADER: &str = "pramen-version";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The cluster's secret, as the value of an `Authorization` header. `Debug` does not show it.
#[derive(Debug, Clone)]
pub(super) struct Token(HeaderValue);

impl Token {
    /// Reads the token from [`TOKEN_VARIABLE`], which must not be blank.
    pub(super) fn from_environment() -> Result<Self> {
        let token = std::env::var(TOKEN_VARIABLE).unwrap_or_default();
        let token = token.trim();
        let mut header = match HeaderValue::try_from(format!("Bearer {token}")) {
            Ok(header) if !token.is_empty() => header,
            _ => {
                let message = format!("a cluster needs a token in the variable {TOKEN_VARIABLE}");
                return Err(Error::invalid(message).with_help(
                    "give the workers and the job the same one, such as that of `openssl rand \
                     -hex 32`",
                ));
            }
        };
        header.set_sensitive(true);
        Ok(Self(header))
    }

    /// Lets `request` through if it has this token and comes from this version of pramen.
    pub(super) fn admit(&self, request: Request<()>) -> Result<Request<()>, Status> {
        let header = |name| {
            request
                .metadata()
                .get(name)
                .map_or(&[][..], |value| value.as_bytes())
        };
        // Hashes have one length, so the time of the comparison tells nothing about the token.
        let theirs = blake3::hash(header("authorization"));
        let ours = blake3::hash(self.0.as_bytes());
        if !bool::from(theirs.as_bytes().ct_eq(ours.as_bytes())) {
            return Err(Status::unauthenticated(format!(
                "its {TOKEN_VARIABLE} is not the caller's"
            )));
        }
        let version = String::from_utf8_lossy(header(VERSION_HEADER));
        if version != VERSION {
            return Err(Status::failed_precondition(format!(
                "it is pramen {VERSION}, and the caller is {version}"
            )));
        }
        Ok(request)
    }
}

/// Refuses a URL that holds credentials, or over which the token would travel in the clear.
fn check(url: &Url) -> Result<()> {
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    if !url.username().is_empty() || url.password().is_some() {
        return Err(
            Error::invalid("a worker's URL must hold no user or password")
                .with_help(format!("the token goes in {TOKEN_VARIABLE}")),
        );
    }
    match url.scheme() {
        "https" => Ok(()),
        "http" if is_loopback => Ok(()),
        _ => Err(Error::invalid(format!(
            "{url} would carry the token and the rows in the clear"
        ))
        .with_help("off loopback, use https://")),
    }
}

/// The workers in `list`, which has commas between their URLs. Repeats are left out.
pub(crate) fn parse_workers(list: &str) -> Result<Vec<Url>> {
    let mut urls = Vec::new();
    for text in list
        .split(',')
        .map(str::trim)
        .filter(|text| !text.is_empty())
    {
        let url = Url::parse(text).ok().filter(Url::has_host);
        let url = url
            .ok_or_else(|| Error::invalid("each worker is a URL, such as http://127.0.0.1:7001"))?;
        check(&url)?;
        if !urls.contains(&url) {
            urls.push(url);
        }
    }
    Ok(urls)
}

/// One attempt's connections to workers, so that no later one inherits a dead one.
#[derive(Clone)]
pub(super) struct Channels {
    token: Token,
    open: Arc<Mutex<HashMap<Url, BoxCloneSyncChannel>>>,
}

impl Channels {
    pub(super) fn new(token: Token) -> Self {
        Self {
            token,
            open: Arc::default(),
        }
    }

    /// The attempt's shared connection to the worker at `url`.
    fn shared(&self, url: &Url) -> Result<BoxCloneSyncChannel> {
        if let Some(channel) = self.open.lock().get(url) {
            return Ok(channel.clone());
        }
        let channel = self.connect(url)?;
        Ok(self
            .open
            .lock()
            .entry(url.clone())
            .or_insert(channel)
            .clone())
    }

    /// A new connection to `url`, which is made on first use. A link needs one of its own: on the
    /// shared one, rows that nobody reads yet could hold up its heartbeats.
    pub(super) fn connect(&self, url: &Url) -> Result<BoxCloneSyncChannel> {
        check(url)?;
        let wrong = |error: tonic::transport::Error| Error::invalid(with_causes(&error)).at(url);
        let mut endpoint = Endpoint::from_shared(url.to_string())
            .map_err(wrong)?
            .connect_timeout(CONNECT_TIMEOUT);
        if url.scheme() == "https" {
            let tls = match std::env::var(AUTHORITY_VARIABLE) {
                Ok(path) => ClientTlsConfig::new()
                    .ca_certificate(Certificate::from_pem(read_pem(path.as_ref())?)),
                Err(_) => ClientTlsConfig::new().with_native_roots(),
            };
            endpoint = endpoint.tls_config(tls).map_err(wrong)?;
        }
        let token = self.token.0.clone();
        let channel = endpoint
            .connect_lazy()
            .map_request(move |mut request: http::Request<_>| {
                let headers = request.headers_mut();
                headers.insert(http::header::AUTHORIZATION, token.clone());
                headers.insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
                request
            });
        Ok(BoxCloneSyncChannel::new(channel))
    }
}

/// Reads the file of a certificate or a key.
pub(super) fn read_pem(path: &std::path::Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|error| Error::io(format!("cannot read {}", path.display()), &error))
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> DfResult<Box<dyn WorkerChannel>> {
        Ok(create_worker_client(self.shared(url)?))
    }
}
