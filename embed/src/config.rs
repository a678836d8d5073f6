//! Everything about a model but its weights, gathered from its small files.

use std::fmt;
use std::path::PathBuf;

use crate::architecture::Architecture;
use crate::error::Result;
use crate::folder::Folder;
use crate::modules::{TransformerSettings, read_normalizes};
use crate::pooling::Pooling;
use crate::prompts::ModelSettings;
use crate::tokenizer::{Tokenizer, TokenizerSettings};
use crate::windows::Windows;

/// The configuration and the tokenizer of a model that can be run.
pub struct Config {
    pub(crate) architecture: Architecture,
    pub(crate) windows: Windows,
    pub(crate) pooling: Pooling,
    normalizes: bool,
    dimensions: usize,
}

impl Config {
    /// Reads a model's configuration and tokenizer, and refuses what cannot be run.
    ///
    /// `folder_lookup` gives the path of one of [`REQUIRED_FILES`](crate::REQUIRED_FILES) or
    /// [`OPTIONAL_FILES`](crate::OPTIONAL_FILES), or `None` if the model lacks it. `config.json` is
    /// asked for first, and decides alone whether the architecture is refused.
    ///
    /// `prompt_name` picks one of the model's prompts in place of its default one.
    pub fn read(
        folder_lookup: &dyn Fn(&str) -> Option<PathBuf>,
        prompt_name: Option<&str>,
    ) -> Result<Self> {
        let folder = Folder {
            lookup: folder_lookup,
        };
        let architecture = Architecture::read(folder)?;
        let model = ModelSettings::read(folder)?;
        let normalizes = read_normalizes(folder)?;
        let pooling = Pooling::read(folder)?;
        let transformer = TransformerSettings::read(folder)?;
        let prompt = model.prompt(prompt_name)?;

        let settings = TokenizerSettings::read(folder)?;
        let lowercase = transformer.do_lower_case.unwrap_or(false);
        let tokenizer = Tokenizer::read(folder, &architecture, &settings, lowercase)?;
        let tokenizer_limit = settings.model_max_length.map(|limit| limit as usize);
        let stated_size = transformer.max_seq_length.or(tokenizer_limit);
        let window_size = architecture
            .max_tokens()
            .min(stated_size.unwrap_or(usize::MAX));

        let pooled_dimensions = pooling.modes.len() * architecture.hidden_size;
        let max_dimensions = model.truncate_dim.map_or(usize::MAX, usize::from);
        Ok(Self {
            architecture,
            windows: Windows::new(tokenizer, prompt, window_size)?,
            pooling,
            normalizes,
            dimensions: pooled_dimensions.min(max_dimensions),
        })
    }

    /// How many numbers a vector has.
    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// The most tokens in a window, counting the special tokens and the prompt.
    pub fn window_size(&self) -> usize {
        self.windows.size
    }

    /// What is put before every text. It is empty for most models.
    pub fn prompt(&self) -> &str {
        &self.windows.prompt
    }

    /// Whether vectors are scaled to a length of one. A model that also cuts its vectors short
    /// does that afterwards, which leaves them shorter than one.
    pub fn normalizes(&self) -> bool {
        self.normalizes
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("architecture", &self.architecture)
            .field("window_size", &self.window_size())
            .field("prompt", &self.prompt())
            .field("pooling", &self.pooling)
            .field("normalizes", &self.normalizes)
            .field("dimensions", &self.dimensions)
            .finish_non_exhaustive()
    }
}
