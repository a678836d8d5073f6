//! Which vectors of pramen's first release are still right, and so can be reused from a ledger.
//!
//! That release ran BERT only. It read `tokenizer.json` and no settings for it, used no prompt,
//! pooled by the flag `pooling_mode_cls_token` or else by the mean, and always normalised. It took
//! whole words until it had a window's worth of tokens, and dropped the rest of the text. The last
//! few of those tokens, for which the special tokens left no room, went into a further window.

use crate::architecture::Family;
use crate::config::Config;
use crate::error::Result;
use crate::pooling::Mode;
use crate::tokenizer::chunks;

/// The most tokens in a window of the first release, whatever the model said.
const MAX_WINDOW_SIZE: usize = 256;

impl Config {
    /// Whether the first release gave `text` the vector that it gets now, but for rounding.
    ///
    /// This tokenises the start of the text twice, and does not run the encoder.
    pub fn matches_first_release(&self, text: &str) -> bool {
        let has_same_form = self.architecture.family == Family::Bert
            && self.normalizes()
            && self.dimensions() == self.architecture.hidden_size
            && (self.pooling.includes_prompt || self.prompt().is_empty());
        if !has_same_form {
            return false;
        }
        let Ok(old_windows) = self.first_release_windows(text) else {
            return false;
        };
        let has_same_pooling = match self.pooling.modes[0] {
            Mode::Cls => self.pooling.has_cls_flag,
            Mode::Mean => !self.pooling.has_cls_flag,
            // For one window this is a multiple of the mean, and normalising removes the factor.
            Mode::MeanSqrtLen => !self.pooling.has_cls_flag && old_windows.len() == 1,
            Mode::Max | Mode::WeightedMean | Mode::LastToken => false,
        };
        // The first release normalised the first mode's vector alone.
        has_same_pooling
            && self.pooling.modes.len() == 1
            && self.windows.split(text).eq(old_windows.into_iter().map(Ok))
    }

    fn first_release_windows(&self, text: &str) -> Result<Vec<Vec<u32>>> {
        let tokenizer = &self.windows.tokenizer;
        let size = MAX_WINDOW_SIZE.min(self.architecture.positions);
        let mut ids = Vec::new();
        for chunk in chunks(text) {
            if ids.len() >= size {
                break;
            }
            let limit = size - ids.len();
            ids.extend(tokenizer.encode_words(&tokenizer.stored_splitter, chunk, limit)?);
        }
        let window = |ids: &[u32]| [&tokenizer.opening, ids, &tokenizer.closing].concat();
        if ids.is_empty() {
            return Ok(vec![window(&[])]);
        }
        let room = size.saturating_sub(tokenizer.opening.len() + tokenizer.closing.len());
        Ok(ids.chunks(room.max(1)).map(window).collect())
    }
}
