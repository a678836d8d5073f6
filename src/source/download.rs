//! Fetching a file from the web. A server need not give the same answer twice, so the file is
//! copied to the disk, and read from there.

use std::io::Write;
use std::time::{Duration, SystemTime};

use backon::{ExponentialBuilder, Retryable};
use pramen_core::error::with_causes;
use pramen_core::http_client;
use reqwest::header::LAST_MODIFIED;
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, StatusCode};
use xxhash_rust::xxh3::Xxh3;

use super::file::{TemporaryCopy, cannot_copy};
use crate::address::Address;
use crate::{Cause, Error, Fault, Result};

/// How long a server may send nothing.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REDIRECTS: usize = 10;
const MAX_RETRIES: usize = 3;

/// The file at `address`. A failure that may pass is retried.
pub(super) async fn download(address: &Address) -> Result<TemporaryCopy> {
    // Any URL may redirect to `https`. The client itself keeps a password from another host.
    let client = http_client("https:")
        .redirect(Policy::custom(follow))
        // The header would repeat the query, with its signature.
        .referer(false)
        .read_timeout(SILENCE_TIMEOUT)
        .build()
        .map_err(request_error)?;
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(200))
        .with_max_times(MAX_RETRIES);
    let is_transient = |error: &Error| error.fault().is_some_and(|fault| fault != Fault::Auth);
    let attempt = || fetch(&client, address);
    attempt.retry(backoff).when(is_transient).await
}

fn follow(attempt: Attempt) -> Action {
    let previous = attempt.previous();
    let was_secure = previous.iter().any(|url| url.scheme() == "https");
    if previous.len() > MAX_REDIRECTS {
        attempt.error("there are too many redirects")
    } else if was_secure && attempt.url().scheme() != "https" {
        attempt.error("it leads from https to http")
    } else {
        attempt.follow()
    }
}

async fn fetch(client: &Client, address: &Address) -> Result<TemporaryCopy> {
    let request = client.get(address.exposed().clone());
    let mut reply = request.send().await.map_err(request_error)?;
    check_status(reply.status())?;
    let modified = reply.headers().get(LAST_MODIFIED);
    let modified = modified.and_then(|text| {
        let time = chrono::DateTime::parse_from_rfc2822(text.to_str().ok()?);
        time.ok().map(SystemTime::from)
    });
    let mut handle = tempfile::tempfile().map_err(cannot_copy)?;
    let mut hasher = Xxh3::new();
    let mut size = 0;
    while let Some(bytes) = reply.chunk().await.map_err(request_error)? {
        handle.write_all(&bytes).map_err(cannot_copy)?;
        hasher.update(&bytes);
        size += bytes.len() as u64;
    }
    Ok(TemporaryCopy {
        handle: handle.into(),
        size,
        modified: modified.unwrap_or_else(SystemTime::now),
        tag: Some(format!("{:032x}", hasher.digest128())),
    })
}

/// Only 200 comes with the whole file: 202 and 206, say, do not.
fn check_status(status: StatusCode) -> Result<()> {
    let message = format!("the server answers {status}");
    Err(match status {
        StatusCode::OK => return Ok(()),
        StatusCode::NOT_FOUND | StatusCode::GONE => {
            Error::invalid(message).caused_by(Cause::NoFilesYet)
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Error::external(Fault::Auth, message),
        StatusCode::TOO_MANY_REQUESTS => Error::external(Fault::Throttled, message),
        StatusCode::REQUEST_TIMEOUT => Error::external(Fault::Timeout, message),
        _ if status.is_server_error() => Error::external(Fault::Server, message),
        _ => Error::invalid(message),
    })
}

fn request_error(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let message = with_causes(&error);
    if error.is_redirect() || error.is_builder() {
        Error::invalid(message)
    } else if error.is_timeout() {
        Error::external(Fault::Timeout, message)
    } else {
        Error::external(Fault::Transport, message)
    }
}
