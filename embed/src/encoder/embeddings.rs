//! A token's first state: the sum of the learnt vectors of its id, its position and its type.

use super::Batch;
use super::linear::load_layer_norm;
use crate::architecture::{Architecture, Family};
use crate::error::Result;
use crate::math::{LayerNorm, Matrix};
use crate::weights::{Tensor, Weights};

/// The tables stay in the file's format: they are large, and few of their rows are ever read.
pub(super) struct Embeddings {
    words: Tensor,
    positions: Tensor,
    /// MPNet has no token types. For the others, a single text is all of type 0.
    token_types: Option<Tensor>,
    norm: LayerNorm,
    padding_id: Option<u32>,
    hidden_size: usize,
}

impl Embeddings {
    pub(super) fn load(weights: &Weights, architecture: &Architecture) -> Result<Self> {
        let hidden_size = architecture.hidden_size;
        let table = |kind: &str, rows: usize| {
            let name = format!("embeddings.{kind}_embeddings.weight");
            weights.tensor(&name, &[rows, hidden_size])
        };
        Ok(Self {
            words: table("word", architecture.vocabulary_size)?,
            positions: table("position", architecture.positions)?,
            token_types: match architecture.family {
                Family::MpNet => None,
                _ => Some(table("token_type", architecture.token_types)?),
            },
            norm: load_layer_norm(weights, architecture, "embeddings")?,
            padding_id: architecture.padding_id,
            hidden_size,
        })
    }

    /// Gives `states` a row for each token. The tables have every id and position: the tokenizer's
    /// ids and the size of a window were checked against the architecture.
    pub(super) fn apply(&self, batch: &Batch, states: &mut Matrix) {
        states.resize(batch.tokens(), self.hidden_size);
        for window in &batch.windows {
            let mut next_position = self.padding_id.map_or(0, |id| id as usize + 1);
            for row in window.clone() {
                let id = batch.ids[row];
                // A text may spell out the padding token, whose position is its own id.
                let position = if Some(id) == self.padding_id {
                    id as usize
                } else {
                    next_position += 1;
                    next_position - 1
                };
                let state = states.row_mut(row);
                state.fill(0.0);
                self.words.add_row_to(id as usize, state);
                if let Some(token_types) = &self.token_types {
                    token_types.add_row_to(0, state);
                }
                self.positions.add_row_to(position, state);
                self.norm.apply(state);
            }
        }
    }
}
