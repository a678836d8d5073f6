//! A model's files from the Hugging Face hub, or from its cache on this machine.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hf_hub::Cache;
use hf_hub::api::tokio::{ApiBuilder, ApiError};
use pramen_core::error::with_causes;
use pramen_core::{Error, Events, Fault, Result};
use pramen_embed::{OPTIONAL_FILES, REQUIRED_FILES};
use tokio::io::AsyncWriteExt;

/// How long the hub may send nothing before a download is given up.
const READ_TIMEOUT: Duration = Duration::from_secs(300);

/// In the folder of a download, this says that each small file that the model has is there.
const COMPLETE_MARK: &str = ".has-configuration";
/// If the hub's own cache has this, sentence-transformers has fetched all that it reads.
const MODULES_FILE: &str = "modules.json";

/// The value of an environment variable, unless it is empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// One model on the hub.
pub(super) struct Hub<'a> {
    name: &'a str,
    /// What the hub's own clients have downloaded.
    cache: Cache,
    /// Our own downloads go here: beside the hub's cache, and not into it.
    folder: PathBuf,
    events: &'a Events,
}

impl<'a> Hub<'a> {
    pub(super) fn try_new(name: &'a str, events: &'a Events) -> Result<Self> {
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
        let chosen = variable("HF_HUB_CACHE");
        let cache = chosen.map_or_else(Cache::from_env, |folder| Cache::new(folder.into()));
        Ok(Self {
            name,
            folder: cache.path().with_file_name("pramen").join(name),
            cache,
            events,
        })
    }

    /// Where each file but the weights is, of those that the model has.
    ///
    /// A file that is left out changes the vectors. So one that is not on this machine is taken not
    /// to exist only once the hub has said so.
    pub(super) async fn configuration(&self) -> Result<HashMap<&'static str, PathBuf>> {
        let mark = self.folder.join(COMPLETE_MARK);
        let is_complete = mark.exists() || self.in_cache(MODULES_FILE).is_some();
        let mut paths = HashMap::new();
        for &file in REQUIRED_FILES.iter().chain(OPTIONAL_FILES) {
            let path = match is_complete && OPTIONAL_FILES.contains(&file) {
                true => self.on_machine(file),
                false => self.fetch(file).await?,
            };
            paths.extend(path.map(|path| (file, path)));
        }
        if !is_complete && !paths.is_empty() {
            // Without the mark, the next run only asks the hub again.
            let _ = std::fs::create_dir_all(&self.folder).and_then(|()| std::fs::write(mark, ""));
        }
        Ok(paths)
    }

    /// Where `file` is, which the model must have.
    pub(super) async fn required(&self, file: &str) -> Result<PathBuf> {
        let lacking = || Error::invalid(format!("the model `{}` has no {file}", self.name));
        self.fetch(file).await?.ok_or_else(lacking)
    }

    fn in_cache(&self, file: &str) -> Option<PathBuf> {
        self.cache.model(self.name.to_owned()).get(file)
    }

    fn on_machine(&self, file: &str) -> Option<PathBuf> {
        let own = Some(self.folder.join(file)).filter(|own| own.exists());
        own.or_else(|| self.in_cache(file))
    }

    /// Where `file` is, once it has been downloaded if need be. `None` if the model has none.
    async fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let name = self.name;
        if let Some(path) = self.on_machine(file) {
            return Ok(Some(path));
        }
        if variable("HF_HUB_OFFLINE").is_some_and(|value| value != "0") {
            let message = format!("{name}/{file} is not downloaded, and HF_HUB_OFFLINE is set");
            return Err(Error::invalid(message)
                .with_help("run once with the hub in reach, or give the model as a folder"));
        }
        let own = self.folder.join(file);
        let draft = own.with_extension(format!("{:x}.part", fastrand::u64(..)));
        let downloaded = async {
            download(name, file, &draft, self.events).await?;
            Ok::<_, ApiError>(tokio::fs::rename(&draft, &own).await?)
        };
        let Err(error) = downloaded.await else {
            return Ok(Some(own));
        };
        let _ = std::fs::remove_file(&draft);
        let message = format!("cannot download {name}/{file}: {}", with_causes(&error));
        let status = match &error {
            ApiError::RequestError(request) => request.status().map(|status| status.as_u16()),
            _ => None,
        };
        match status {
            Some(404) => Ok(None),
            Some(401 | 403) => Err(Error::invalid(message)),
            _ => Err(Error::external(Fault::Transport, message)),
        }
    }
}

/// Downloads `file` with one plain request. The library's own download needs headers that mirrors
/// of the hub do not send.
async fn download(name: &str, file: &str, to: &Path, events: &Events) -> Result<(), ApiError> {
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
    events.progress(format!("downloading {name}/{file}"));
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
