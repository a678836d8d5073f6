//! One layer of the encoder: attention, and then a feed-forward block. The result of each is added
//! to the states, which are then normalised.

use std::ops::Range;

use super::attention::{Attention, AttentionBuffers};
use super::linear::{Linear, load_layer_norm};
use super::position_bias::PositionBias;
use crate::architecture::{Architecture, Family};
use crate::error::Result;
use crate::math::{Activation, LayerNorm, Matrix};
use crate::weights::Weights;

#[derive(Default)]
pub(super) struct LayerBuffers {
    attention: AttentionBuffers,
    intermediate: Matrix,
    update: Matrix,
}

pub(super) struct Layer {
    attention: Attention,
    attention_norm: LayerNorm,
    intermediate: Linear,
    activation: Activation,
    output: Linear,
    output_norm: LayerNorm,
}

impl Layer {
    pub(super) fn load(
        weights: &Weights,
        architecture: &Architecture,
        index: usize,
    ) -> Result<Self> {
        let layer = format!("encoder.layer.{index}");
        let norm = |parent| load_layer_norm(weights, architecture, &format!("{layer}.{parent}"));
        let dense = |parent, inputs, outputs| {
            Linear::load(weights, &format!("{layer}.{parent}.dense"), inputs, outputs)
        };
        let hidden_size = architecture.hidden_size;
        let intermediate_size = architecture.intermediate_size;
        Ok(Self {
            attention: Attention::load(weights, architecture, &layer)?,
            attention_norm: match architecture.family {
                Family::MpNet => norm("attention")?,
                _ => norm("attention.output")?,
            },
            intermediate: dense("intermediate", hidden_size, intermediate_size)?,
            activation: architecture.activation,
            output: dense("output", intermediate_size, hidden_size)?,
            output_norm: norm("output")?,
        })
    }

    /// Updates `states`, of whose rows `windows` are ranges.
    pub(super) fn apply(
        &self,
        states: &mut Matrix,
        windows: &[Range<usize>],
        bias: Option<&PositionBias>,
        buffers: &mut LayerBuffers,
    ) {
        let LayerBuffers {
            attention,
            intermediate,
            update,
        } = buffers;
        self.attention
            .apply(states, windows, bias, attention, update);
        self.attention_norm.add_and_apply(states, update);

        self.intermediate.apply(states, intermediate);
        self.activation.apply(intermediate);
        self.output.apply(intermediate, update);
        self.output_norm.add_and_apply(states, update);
    }
}
