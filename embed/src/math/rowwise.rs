//! The operations that change each row of a matrix in place: activations, softmax and layer norm.

use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::{ApproxGelu, Gelu, Normalize, NormalizeOptions, Softmax, Sum, SumSquareSub};

use super::matrix::Matrix;

/// Adds `terms` to `sums`, element by element.
#[inline]
fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}

/// The function between the two products of a feed-forward block.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Activation {
    Gelu,
    /// GELU, approximated with `tanh`.
    GeluTanh,
    Relu,
}

impl Activation {
    pub(crate) fn apply(self, matrix: &mut Matrix) {
        let values = matrix.padded_mut();
        match self {
            Self::Gelu => Gelu {}.map_mut(values),
            Self::GeluTanh => ApproxGelu {}.map_mut(values),
            Self::Relu => {
                for value in values {
                    *value = value.max(0.0);
                }
            }
        }
    }
}

/// Replaces each row with the softmax of `row * scale + bias(index of the row)`.
pub(crate) fn softmax<'a>(
    matrix: &mut Matrix,
    scale: f32,
    bias: impl Fn(usize) -> Option<&'a [f32]>,
) {
    let operation = ScaledSoftmax {
        matrix,
        scale,
        bias,
    };
    operation.dispatch();
}

struct ScaledSoftmax<'a, F> {
    matrix: &'a mut Matrix,
    scale: f32,
    bias: F,
}

impl<'b, F: Fn(usize) -> Option<&'b [f32]>> SimdOp for ScaledSoftmax<'_, F> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        for (index, row) in self.matrix.rows_mut().enumerate() {
            for score in row.iter_mut() {
                *score *= self.scale;
            }
            if let Some(bias) = (self.bias)(index) {
                add(row, bias);
            }
            Softmax::new_mut(row).eval(isa);
        }
    }
}

/// Gives a row a mean of zero and a variance of one, and then scales and shifts each element.
pub(crate) struct LayerNorm {
    pub(crate) weight: Vec<f32>,
    pub(crate) bias: Vec<f32>,
    pub(crate) epsilon: f32,
}

impl LayerNorm {
    pub(crate) fn apply(&self, row: &mut [f32]) {
        let len = row.len() as f32;
        let mean = Sum::new(row).dispatch() / len;
        let variance = SumSquareSub::new(row, mean).dispatch() / len;
        let options = NormalizeOptions {
            pre_scale_bias: mean,
            scale: 1.0 / (variance + self.epsilon).sqrt(),
            element_scale: Some(&self.weight),
            bias: 0.0,
            element_bias: Some(&self.bias),
        };
        Normalize::new_mut(row, options).dispatch();
    }

    /// Adds `update` to `states`, which is the residual connection, and normalises each row.
    pub(crate) fn add_and_apply(&self, states: &mut Matrix, update: &Matrix) {
        for (row, update) in states.rows_mut().zip(update.view().iter_rows()) {
            add(row, update);
            self.apply(row);
        }
    }
}
