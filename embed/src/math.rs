//! The arithmetic of the encoder, in `f32`, with the widest SIMD instructions that the CPU has.
//!
//! Every operation computes a row of its result from the same row of its input, in a fixed order.
//! That is why a text's vector does not depend on the texts that share its matrices.

mod matmul;
mod matrix;
mod rowwise;

pub(crate) use matmul::{PackedMatrix, multiply};
pub(crate) use matrix::{Matrix, View};
pub(crate) use rowwise::{Activation, LayerNorm, softmax};
