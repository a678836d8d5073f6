//! The names of a model's files, and the reading of the small ones.

use std::path::PathBuf;

use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

pub(crate) const ARCHITECTURE_FILE: &str = "config.json";
pub(crate) const TOKENIZER_FILE: &str = "tokenizer.json";
pub(crate) const TOKENIZER_SETTINGS_FILE: &str = "tokenizer_config.json";
pub(crate) const MODULES_FILE: &str = "modules.json";
pub(crate) const POOLING_FILE: &str = "1_Pooling/config.json";
pub(crate) const NORMALIZE_FILE: &str = "2_Normalize/config.json";
pub(crate) const PROMPTS_FILE: &str = "config_sentence_transformers.json";
/// The names that the settings of the `Transformer` module have had. The first that exists counts.
pub(crate) const TRANSFORMER_FILES: [&str; 3] = [
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_xlm-roberta_config.json",
];

/// The file that [`Embedder::load`](crate::Embedder::load) reads.
pub const WEIGHTS_FILE: &str = "model.safetensors";

/// The files without which [`Config::read`](crate::Config::read) fails.
pub const REQUIRED_FILES: &[&str] = &[ARCHITECTURE_FILE, POOLING_FILE, TOKENIZER_FILE];

/// The files that [`Config::read`](crate::Config::read) reads if the model has them. They change
/// the vectors, so a file that exists must not be left out.
pub const OPTIONAL_FILES: &[&str] = &[
    MODULES_FILE,
    NORMALIZE_FILE,
    PROMPTS_FILE,
    TOKENIZER_SETTINGS_FILE,
    TRANSFORMER_FILES[0],
    TRANSFORMER_FILES[1],
    TRANSFORMER_FILES[2],
];

/// A model's files, wherever the caller keeps them.
#[derive(Clone, Copy)]
pub(crate) struct Folder<'a> {
    pub(crate) lookup: &'a dyn Fn(&str) -> Option<PathBuf>,
}

impl Folder<'_> {
    pub(crate) fn bytes(self, file: &'static str) -> Result<Vec<u8>> {
        let path = (self.lookup)(file).ok_or(Error::MissingFile { file })?;
        std::fs::read(&path).map_err(|error| {
            Error::invalid(file, format!("cannot read {}: {error}", path.display()))
        })
    }

    pub(crate) fn json<T: DeserializeOwned>(self, file: &'static str) -> Result<T> {
        serde_json::from_slice(&self.bytes(file)?).map_err(|error| Error::invalid(file, error))
    }

    pub(crate) fn optional_json<T: DeserializeOwned>(
        self,
        file: &'static str,
    ) -> Result<Option<T>> {
        match self.json(file) {
            Err(Error::MissingFile { .. }) => Ok(None),
            other => other.map(Some),
        }
    }
}
