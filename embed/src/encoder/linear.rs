//! The two kinds of learnt transformation from which the encoder is built, and their loading.

use crate::architecture::Architecture;
use crate::error::Result;
use crate::math::{LayerNorm, Matrix, PackedMatrix, View, multiply};
use crate::weights::Weights;

/// A fully connected layer: `input × weightᵀ + bias`.
pub(super) struct Linear {
    weight: PackedMatrix,
    bias: Vec<f32>,
}

impl Linear {
    pub(super) fn load(
        weights: &Weights,
        name: &str,
        inputs: usize,
        outputs: usize,
    ) -> Result<Self> {
        let stored = weights.floats(&format!("{name}.weight"), &[outputs, inputs])?;
        let mut weight = PackedMatrix::default();
        weight.pack_transposed(View::new(&stored, inputs));
        Ok(Self {
            weight,
            bias: weights.floats(&format!("{name}.bias"), &[outputs])?,
        })
    }

    pub(super) fn apply(&self, input: &Matrix, output: &mut Matrix) {
        multiply(input.view(), &self.weight, Some(&self.bias), output);
    }
}

/// The layer norm of the module called `parent`.
pub(super) fn load_layer_norm(
    weights: &Weights,
    architecture: &Architecture,
    parent: &str,
) -> Result<LayerNorm> {
    let shape = [architecture.hidden_size];
    Ok(LayerNorm {
        weight: weights.floats(&format!("{parent}.LayerNorm.weight"), &shape)?,
        bias: weights.floats(&format!("{parent}.LayerNorm.bias"), &shape)?,
        epsilon: architecture.layer_norm_epsilon,
    })
}
