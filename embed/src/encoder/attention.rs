//! Multi-head self-attention, in which each token draws on the others of its window.

use std::ops::Range;

use super::linear::Linear;
use super::position_bias::PositionBias;
use crate::architecture::{Architecture, Family};
use crate::error::Result;
use crate::math::{Matrix, PackedMatrix, multiply, softmax};
use crate::weights::Weights;

/// How many queries are scored at a time. Their scores stay in the cache, and memory does not grow
/// with the square of the window's size.
const QUERY_BLOCK: usize = 48;

#[derive(Default)]
pub(super) struct AttentionBuffers {
    queries: Matrix,
    keys: Matrix,
    values: Matrix,
    packed_keys: PackedMatrix,
    packed_values: PackedMatrix,
    scores: Matrix,
    /// One head's result for one block of queries.
    head_context: Matrix,
    /// All heads' results, side by side.
    context: Matrix,
}

pub(super) struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    heads: usize,
    head_size: usize,
}

impl Attention {
    /// `layer` is what the names of the layer's tensors start with.
    pub(super) fn load(
        weights: &Weights,
        architecture: &Architecture,
        layer: &str,
    ) -> Result<Self> {
        let size = architecture.hidden_size;
        let linear = |name| Linear::load(weights, &format!("{layer}.attention.{name}"), size, size);
        let [query, key, value, output] = match architecture.family {
            Family::MpNet => ["attn.q", "attn.k", "attn.v", "attn.o"],
            _ => ["self.query", "self.key", "self.value", "output.dense"],
        };
        Ok(Self {
            query: linear(query)?,
            key: linear(key)?,
            value: linear(value)?,
            output: linear(output)?,
            heads: architecture.heads,
            head_size: size / architecture.heads,
        })
    }

    /// Sets `update` to what is to be added to `states`. `windows` are ranges of their rows.
    pub(super) fn apply(
        &self,
        states: &Matrix,
        windows: &[Range<usize>],
        bias: Option<&PositionBias>,
        buffers: &mut AttentionBuffers,
        update: &mut Matrix,
    ) {
        self.query.apply(states, &mut buffers.queries);
        self.key.apply(states, &mut buffers.keys);
        self.value.apply(states, &mut buffers.values);
        let tokens = states.view().rows;
        buffers.context.resize(tokens, self.heads * self.head_size);
        for window in windows {
            for head in 0..self.heads {
                self.attend(window, head, bias, buffers);
            }
        }
        self.output.apply(&buffers.context, update);
    }

    /// Fills in the part of the context that belongs to one window and one head.
    fn attend(
        &self,
        window: &Range<usize>,
        head: usize,
        bias: Option<&PositionBias>,
        buffers: &mut AttentionBuffers,
    ) {
        let columns = head * self.head_size..(head + 1) * self.head_size;
        let [queries, keys, values] =
            [&buffers.queries, &buffers.keys, &buffers.values].map(|all| {
                let rows = all.view().slice_rows(window.clone());
                rows.slice_columns(columns.clone())
            });
        buffers.packed_keys.pack_transposed(keys);
        buffers.packed_values.pack(values);

        let scale = 1.0 / (self.head_size as f32).sqrt();
        let scores = &mut buffers.scores;
        let head_context = &mut buffers.head_context;
        for first in (0..queries.rows).step_by(QUERY_BLOCK) {
            let block = queries.slice_rows(first..queries.rows.min(first + QUERY_BLOCK));
            multiply(block, &buffers.packed_keys, None, scores);
            softmax(scores, scale, |row| Some(bias?.row(head, first + row)));
            multiply(scores.view(), &buffers.packed_values, None, head_context);
            for (row, result) in head_context.view().iter_rows().enumerate() {
                let context = buffers.context.row_mut(window.start + first + row);
                context[columns.clone()].copy_from_slice(result);
            }
        }
    }
}
