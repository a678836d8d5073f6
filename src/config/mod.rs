//! A session's configuration, as `pramen.yaml` gives it: what differs between environments.

pub(crate) mod settings;
mod text;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::settings::Settings;
#[cfg(feature = "cli")]
pub(crate) use self::text::decode;
pub(crate) use self::text::read_text;
use crate::{Error, Model, Options, Result};

/// A session's configuration. The default is that of no file at all.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    databases: BTreeMap<String, DatabaseConfig>,
    models: BTreeMap<String, BTreeMap<String, Value>>,
    runtime: Runtime,
    #[serde(deserialize_with = "present")]
    rollback: Option<Rollback>,
    #[serde(skip)]
    state_dir: Option<PathBuf>,
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").finish_non_exhaustive()
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct DatabaseConfig {
    url: Option<String>,
    url_env: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Runtime {
    max_inflight_bytes: Option<Value>,
    memory_limit: Option<Value>,
    checkpoint: Option<CheckpointConfig>,
    spool: Option<SpoolConfig>,
    workers: Option<Vec<String>>,
    #[serde(flatten)]
    settings: BTreeMap<String, Value>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct CheckpointConfig {
    url: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rollback {
    keep_runs: Option<NonZeroU32>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SpoolConfig {
    max_disk_usage: Option<Value>,
}

/// Reads the `rollback` section. A bare `rollback:` with no keys turns rollback on too.
fn present<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Rollback>, D::Error> {
    Option::deserialize(deserializer).map(|rollback| Some(rollback.unwrap_or_default()))
}

/// A YAML scalar as the text that SQL's `OPTIONS` or `SET` would give.
fn scalar(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// The keys in snake case, with their values as text.
fn pairs(map: &BTreeMap<String, Value>) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    for (key, value) in map {
        // A model's options that hold JSON may be written as YAML.
        if value.is_object() && matches!(key.as_str(), "extraBody" | "headers") {
            pairs.push((snake_case(key), value.to_string()));
            continue;
        }
        if key.contains('_') || value.is_null() || value.is_array() || value.is_object() {
            return Err(
                Error::invalid(format!("`{key}` is not a known key with a plain value"))
                    .with_help("keys are written in camelCase"),
            );
        }
        pairs.push((snake_case(key), scalar(value)));
    }
    Ok(pairs)
}

fn snake_case(camel_case: &str) -> String {
    let mut name = String::new();
    for character in camel_case.chars() {
        if character.is_ascii_uppercase() {
            name.push('_');
        }
        name.push(character.to_ascii_lowercase());
    }
    name
}

/// Reads the size under `runtime.key`, such as `64MiB`, if it is given.
fn size(key: &str, value: Option<&Value>) -> Result<Option<usize>> {
    let wrong = |value| {
        Error::invalid(format!(
            "runtime.{key} must be a size such as 64MiB, not {value}"
        ))
    };
    value
        .map(|value| {
            scalar(value)
                .parse::<ByteSize>()
                .map(|size| size.as_u64() as usize)
                .map_err(|_| wrong(value))
        })
        .transpose()
}

impl Config {
    /// Reads a `pramen.yaml`. An unknown key is an error.
    pub fn load(path: &Path) -> Result<Self> {
        // A snippet of the file could show a password.
        let config: Option<Self> = serde_saphyr::from_str(&read_text(path)?)
            .map_err(|error| Error::invalid(error.without_snippet()).at(path.display()))?;
        Ok(config.unwrap_or_default())
    }

    /// Attaches the database at `address` as `name`, when it is first used.
    #[must_use]
    pub fn with_database(mut self, name: impl Into<String>, address: impl Into<String>) -> Self {
        self.databases.insert(
            name.into(),
            DatabaseConfig {
                url: Some(address.into()),
                url_env: None,
            },
        );
        self
    }

    /// Where the ledger, the spools and the checkpoint logs are kept; `.pramen` by default.
    #[must_use]
    pub fn with_state_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            state_dir: Some(folder.into()),
            ..self
        }
    }

    pub(crate) fn state_dir(&self) -> &Path {
        self.state_dir.as_deref().unwrap_or(Path::new(".pramen"))
    }

    /// Each database's name and address. A variable that is not set is an error only for a job that
    /// needs it.
    pub(crate) fn databases(&self) -> impl Iterator<Item = (&String, Result<String>)> {
        self.databases.iter().map(|(name, database)| {
            let address = match (&database.url, &database.url_env) {
                (Some(url), None) => Ok(url.clone()),
                (None, Some(variable)) => std::env::var(variable).map_err(|_| {
                    Error::invalid(format!(
                        "the variable {variable}, which holds the address of `{name}`, is not set"
                    ))
                }),
                _ => Err(Error::invalid(format!(
                    "databases.{name} needs either `url` or `urlEnv`"
                ))),
            };
            (name, address)
        })
    }

    /// The models under `models:`.
    pub(crate) fn models(&self) -> Result<Vec<Model>> {
        let model = |(name, options): (&String, _)| {
            pairs(options)
                .and_then(Options::try_new)
                .and_then(|options| Model::try_new(name, options))
                .map_err(|error| error.at(format!("models.{name} in the configuration")))
        };
        self.models.iter().map(model).collect()
    }

    /// The names and values of the `pramen.*` settings that the configuration sets.
    pub(crate) fn settings(&self) -> Result<Vec<(String, String)>> {
        let settings = pairs(&self.runtime.settings)
            .map_err(|error| error.at("runtime in the configuration"))?;
        let workers = self
            .runtime
            .workers
            .as_ref()
            .map(|urls| ("workers".to_owned(), urls.join(",")));
        Ok(
            [("rollback".to_owned(), self.rollback.is_some().to_string())]
                .into_iter()
                .chain(workers)
                .chain(settings)
                .collect(),
        )
    }

    /// How many runs' undo records each database keeps.
    pub(crate) fn keep_runs(&self) -> u32 {
        self.rollback
            .as_ref()
            .and_then(|rollback| rollback.keep_runs)
            .map_or(20, NonZeroU32::get)
    }

    /// The bytes of batches that a scan may hold ready, if a limit is given.
    pub(crate) fn max_inflight_bytes(&self) -> Result<Option<usize>> {
        size("maxInflightBytes", self.runtime.max_inflight_bytes.as_ref())
    }

    /// The bytes that all spools together may take, if a limit is given.
    pub(crate) fn max_disk_usage(&self) -> Result<Option<u64>> {
        let value = self
            .runtime
            .spool
            .as_ref()
            .and_then(|spool| spool.max_disk_usage.as_ref());
        Ok(size("spool.maxDiskUsage", value)?.map(|bytes| bytes as u64))
    }

    /// The bytes of memory that queries may use: by default, half of what the machine or the
    /// container has.
    pub(crate) fn memory_limit(&self) -> Result<usize> {
        let half = || {
            let system = sysinfo::System::new_with_specifics(
                sysinfo::RefreshKind::nothing()
                    .with_memory(sysinfo::MemoryRefreshKind::nothing().with_ram()),
            );
            let total = Some(system.total_memory())
                .filter(|total| *total > 0)
                .map(|total| {
                    system
                        .cgroup_limits()
                        .map_or(total, |limits| limits.total_memory)
                });
            (total.unwrap_or(4 << 30) / 2) as usize
        };
        Ok(size("memoryLimit", self.runtime.memory_limit.as_ref())?.unwrap_or_else(half))
    }

    /// The folder of the checkpoint logs, if they are to serve tables too.
    pub(crate) fn checkpoint_folder(&self) -> Result<Option<PathBuf>> {
        let folder = |CheckpointConfig { url }: &CheckpointConfig| {
            let path = url::Url::parse(url)
                .ok()
                .filter(|url| url.scheme() == "file")
                .and_then(|url| url.to_file_path().ok());
            path.ok_or_else(|| {
                Error::invalid(
                    "runtime.checkpoint.url must be a folder such as \
                     file:///var/lib/pramen/checkpoints/",
                )
            })
        };
        self.runtime.checkpoint.as_ref().map(folder).transpose()
    }
}
