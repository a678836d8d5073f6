//! A loaded model. It gathers the windows of texts into batches, and each text's windows into its
//! vector.

use std::fmt;
use std::path::Path;

use crate::config::Config;
use crate::encoder::{Batch, Buffers, Encoder};
use crate::error::{Error, Result};
use crate::folder::WEIGHTS_FILE;
use crate::weights::Weights;

/// A batch is encoded once it has this many tokens. Each batch reads all the weights from memory,
/// so a smaller one is slower; a larger one no longer fits in the cache.
const BATCH_TOKENS: usize = 512;
/// What a shorter vector's length is taken to be, so that a zero vector is not divided by zero.
const MIN_LENGTH: f64 = 1e-12;

/// The vector of one text.
#[derive(Clone, Debug, PartialEq)]
pub struct Embedding {
    pub vector: Vec<f32>,
    /// How many tokens the encoder read, counting each window's special tokens and prompt.
    pub tokens: u64,
}

/// A model that is ready to embed texts. Many threads can use one at the same time.
pub struct Embedder {
    config: Config,
    encoder: Encoder,
}

impl Embedder {
    /// Reads the `weights`, a safetensors file, and checks them against `config`.
    pub fn load(config: Config, weights: &Path) -> Result<Self> {
        let encoder = Encoder::load(&Weights::open(weights)?, &config.architecture)?;
        Ok(Self { config, encoder })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The vector of each text, computed on the calling thread.
    ///
    /// A text is never cut. One that is longer than a window gets the mean of its windows' vectors,
    /// weighted by their tokens. No bit of a vector depends on the other texts of the call.
    pub fn embed(&self, texts: &[&str]) -> Result<Vec<Embedding>> {
        let mut pass = Pass {
            embedder: self,
            batch: Batch::default(),
            owners: Vec::new(),
            buffers: Buffers::default(),
            sums: vec![WindowSum::default(); texts.len()],
        };
        for (index, text) in texts.iter().enumerate() {
            for window in self.config.windows.split(text) {
                pass.push(index, &window?);
            }
        }
        pass.flush();
        let sums = pass.sums.into_iter();
        sums.map(|sum| sum.finish(&self.config)).collect()
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedder")
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}

/// The state of one call of [`Embedder::embed`].
struct Pass<'a> {
    embedder: &'a Embedder,
    batch: Batch,
    /// For each window of the batch, the index of its text.
    owners: Vec<usize>,
    buffers: Buffers,
    /// For each text, the sum of its windows that have been encoded.
    sums: Vec<WindowSum>,
}

impl Pass<'_> {
    fn push(&mut self, text_index: usize, window: &[u32]) {
        self.batch.push(window);
        self.owners.push(text_index);
        if self.batch.tokens() >= BATCH_TOKENS {
            self.flush();
        }
    }

    /// Encodes the batch, and empties it.
    fn flush(&mut self) {
        let Embedder { config, encoder } = self.embedder;
        let windows = encoder.encode(&self.batch, &mut self.buffers);
        for (states, owner) in windows.zip(self.owners.drain(..)) {
            let vector = config.pooling.pool(states, config.windows.prompt_len());
            self.sums[owner].add(&vector, states.rows);
        }
        self.batch.clear();
    }
}

/// The sum of a text's windows' vectors, each multiplied by its tokens. It is kept in `f64`
/// because a text may have millions of tokens.
#[derive(Clone, Default)]
struct WindowSum {
    values: Vec<f64>,
    tokens: u64,
}

impl WindowSum {
    fn add(&mut self, vector: &[f32], tokens: usize) {
        self.values.resize(vector.len(), 0.0);
        for (sum, value) in self.values.iter_mut().zip(vector) {
            *sum += f64::from(*value) * tokens as f64;
        }
        self.tokens += tokens as u64;
    }

    fn finish(self, config: &Config) -> Result<Embedding> {
        let length = self.values.iter().map(|sum| sum * sum).sum::<f64>().sqrt();
        if !length.is_finite() {
            let reason = "the weights give a vector that is not finite";
            return Err(Error::invalid(WEIGHTS_FILE, reason));
        }
        let divisor = if config.normalizes() {
            length.max(MIN_LENGTH)
        } else {
            self.tokens as f64
        };
        let kept = self.values.iter().take(config.dimensions());
        Ok(Embedding {
            vector: kept.map(|sum| (sum / divisor) as f32).collect(),
            tokens: self.tokens,
        })
    }
}
