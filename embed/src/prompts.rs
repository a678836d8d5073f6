//! `config_sentence_transformers.json`: the prompts, and the length to which vectors are cut.
//!
//! A *prompt* is a prefix, such as `query: `, that a model was trained to find before a text.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::folder::{Folder, PROMPTS_FILE as FILE};

#[derive(Default, Deserialize)]
pub(crate) struct ModelSettings {
    model_type: Option<String>,
    prompts: Option<BTreeMap<String, Option<String>>>,
    default_prompt_name: Option<String>,
    pub(crate) truncate_dim: Option<NonZeroUsize>,
}

impl ModelSettings {
    pub(crate) fn read(folder: Folder<'_>) -> Result<Self> {
        let settings: Self = folder.optional_json(FILE)?.unwrap_or_default();
        if let Some(kind) = &settings.model_type
            && kind != "SentenceTransformer"
        {
            let feature = format!("the kind of model `{kind}`");
            return Err(Error::unsupported(FILE, feature, "`SentenceTransformer`"));
        }
        Ok(settings)
    }

    /// The text of the prompt called `name`, or else of the default one. It may be empty.
    pub(crate) fn prompt(&self, name: Option<&str>) -> Result<&str> {
        let Some(name) = name.or(self.default_prompt_name.as_deref()) else {
            return Ok("");
        };
        match self.prompts.as_ref().and_then(|prompts| prompts.get(name)) {
            Some(text) => Ok(text.as_deref().unwrap_or_default()),
            None => Err(Error::UnknownPrompt {
                name: name.to_owned(),
                known: self
                    .prompts
                    .iter()
                    .flat_map(BTreeMap::keys)
                    .cloned()
                    .collect(),
            }),
        }
    }
}
