//! The settings that `SET pramen.name = value` and `runtime:` in the configuration both set.

use datafusion::common::config::{ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::extensions_options;
use pramen_core::error::shown;

use crate::{Error, Result};

extensions_options! {
    pub(crate) struct Settings {
        /// Connections for one write. More than one makes an append use two-phase commit.
        pub connections: Option<usize>, default = None
        /// Bad rows that a run may set aside in pramen.rejects before it fails.
        pub max_rejects: u64, default = 0
        /// Lets a write add columns to its table, and widen those that are too narrow.
        pub evolve_schema: bool, default = false
        /// Lets INSERT OVERWRITE empty a table.
        pub allow_empty_overwrite: bool, default = false
        /// Keeps what `pramen rollback` needs to undo a run.
        pub rollback: bool, default = false
        /// The model of a call that names none.
        pub model: Option<String>, default = None
        /// The attached database that holds the ledger; by default it is a file in the state
        /// folder.
        pub ledger: Option<String>, default = None
        /// Asks again where the ledger holds a failure.
        pub retry_failed: bool, default = false
        /// The most requests to models in one invocation.
        pub max_calls: Option<u64>, default = None
        /// The most tokens in one invocation.
        pub max_tokens: Option<u64>, default = None
        /// The most dollars in one invocation.
        pub max_cost_usd: Option<f64>, default = None
        /// The URLs of workers, with commas between them.
        pub workers: Option<String>, default = None
    }
}

impl Settings {
    /// Ours among `options`. A context that pramen is not installed in has the defaults.
    pub(crate) fn of(options: &ConfigOptions) -> Self {
        options
            .extensions
            .get::<Self>()
            .cloned()
            .unwrap_or_default()
    }

    pub(crate) fn has_workers(&self) -> bool {
        self.workers
            .as_ref()
            .is_some_and(|list| !list.trim().is_empty())
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "pramen";
}

/// Each setting's name, value and description; ours first.
pub(crate) fn entries(options: &ConfigOptions) -> Vec<[String; 3]> {
    let own = options
        .extensions
        .get::<Settings>()
        .into_iter()
        .flat_map(Settings::entries)
        .map(|entry| ("pramen.", entry));
    let others = options
        .entries()
        .into_iter()
        .filter(|entry| entry.key.starts_with("datafusion."))
        .map(|entry| ("", entry));
    own.chain(others)
        .map(|(prefix, entry)| {
            [
                format!("{prefix}{}", entry.key),
                entry.value.unwrap_or_default(),
                entry.description.trim().to_owned(),
            ]
        })
        .collect()
}

/// Sets one of ours, or one of DataFusion's.
pub(crate) fn set(options: &mut ConfigOptions, name: &str, value: &str) -> Result<()> {
    let names: Vec<String> = Settings::default()
        .entries()
        .into_iter()
        .map(|entry| entry.key)
        .collect();
    if name
        .strip_prefix("pramen.")
        .is_some_and(|own| !names.iter().any(|known| known == own))
    {
        return Err(
            Error::invalid(format!("there is no setting {}", shown(name)))
                .with_help(format!("the settings are {}", names.join(", ")))
                .about(name, names.iter().map(|own| format!("pramen.{own}"))),
        );
    }
    // The prompt goes on after a refusal, so a wrong value must leave the options as they were.
    let mut changed = options.clone();
    changed.set(name, value).map_err(|error| {
        Error::invalid(format!(
            "cannot set {name} to {}: {}",
            shown(value),
            error.find_root().message()
        ))
    })?;
    check(&changed)?;
    *options = changed;
    Ok(())
}

/// Refuses values that have the right type, but are out of range.
fn check(options: &ConfigOptions) -> Result<()> {
    match options.extensions.get::<Settings>() {
        Some(Settings {
            connections: Some(0 | 65..),
            ..
        }) => Err(Error::invalid("pramen.connections must be from 1 to 64")),
        Some(Settings {
            max_cost_usd: Some(cap),
            ..
        }) if !(0.0..f64::INFINITY).contains(cap) => Err(Error::invalid(
            "pramen.max_cost_usd must be a number, 0 or more",
        )),
        #[cfg(feature = "cluster")]
        Some(Settings {
            workers: Some(list),
            ..
        }) => crate::cluster::parse_workers(list).map(drop),
        #[cfg(not(feature = "cluster"))]
        Some(settings) if settings.has_workers() => Err(Error::invalid(
            "this pramen is built without the feature `cluster`",
        )),
        _ => Ok(()),
    }
}
