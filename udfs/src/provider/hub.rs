//! A model's files from the Hugging Face hub, or from its cache on this machine.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hf_hub::Cache;
use hf_hub::api::tokio::{ApiBuilder, ApiError};
use pramen_core::error::with_causes;
use pramen_core::{Error, Events, Fault, Result};
use tokio::io::AsyncWriteExt;

/// How long the hub may send nothing before a download is given up.
const READ_TIMEOUT: Duration = Duration::from_secs(300);

/// The value of an environment variable, unless it is empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Where `file` of the model `name` is, once it has been downloaded if need be.
pub(super) async fn fetch(name: &str, file: &str, events: &Events) -> Result<PathBuf> {
    let is_part = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if name.split('/').count() > 2 || !name.split('/').all(is_part) {
        return Err(Error::invalid(format!(
            "`{name}` is neither a folder nor the name of a model on the Hugging Face hub"
        )));
    }
    let cache =
        variable("HF_HUB_CACHE").map_or_else(Cache::from_env, |folder| Cache::new(folder.into()));
    // Our own downloads go beside the hub's cache, and not into it.
    let own = cache.path().with_file_name("pramen").join(name).join(file);
    if own.exists() {
        return Ok(own);
    }
    if let Some(path) = cache.model(name.to_owned()).get(file) {
        return Ok(path);
    }
    if variable("HF_HUB_OFFLINE").is_some_and(|value| value != "0") {
        return Err(Error::invalid(format!(
            "the model `{name}` is not downloaded, and HF_HUB_OFFLINE is set"
        )));
    }
    events.progress(format!("downloading {name}/{file}"));
    let draft = own.with_extension(format!("{:x}.part", fastrand::u64(..)));
    let downloaded = async {
        download(name, file, &draft).await?;
        Ok(tokio::fs::rename(&draft, &own).await?)
    };
    downloaded.await.map(|()| own).map_err(|error: ApiError| {
        let _ = std::fs::remove_file(&draft);
        let message = format!("cannot download {name}/{file}: {}", with_causes(&error));
        match error {
            ApiError::RequestError(request)
                if request
                    .status()
                    .is_some_and(|status| matches!(status.as_u16(), 401 | 403 | 404)) =>
            {
                Error::invalid(message)
            }
            _ => Error::external(Fault::Transport, message),
        }
    })
}

/// Downloads `file` with one plain request. The library's own download needs headers that mirrors
/// of the hub do not send.
async fn download(name: &str, file: &str, to: &Path) -> Result<(), ApiError> {
    let mut builder = ApiBuilder::from_env();
    if let Some(token) = variable("HF_TOKEN") {
        builder = builder.with_token(Some(token));
    }
    let api = builder.build()?;
    let silent = |_| std::io::Error::from(std::io::ErrorKind::TimedOut);
    let request = api
        .client()
        .get(api.model(name.to_owned()).url(file))
        .send();
    let mut response = tokio::time::timeout(READ_TIMEOUT, request)
        .await
        .map_err(silent)??
        .error_for_status()?;
    tokio::fs::create_dir_all(to.parent().unwrap_or(to)).await?;
    let mut out = tokio::fs::File::create(to).await?;
    while let Some(chunk) = tokio::time::timeout(READ_TIMEOUT, response.chunk())
        .await
        .map_err(silent)??
    {
        out.write_all(&chunk).await?;
    }
    out.flush().await?;
    Ok(out.sync_all().await?)
}
