//! The transformer encoder, which gives each token of a window a state.
//!
//! The tokens of all the windows of a batch are the rows of one matrix, with no padding between
//! them. Only attention looks beyond a row, and it stays inside the row's window.

mod attention;
mod embeddings;
mod layer;
mod linear;
mod position_bias;

use std::ops::Range;

use crate::architecture::{Architecture, Family};
use crate::error::Result;
use crate::math::{Matrix, View};
use crate::weights::Weights;
use embeddings::Embeddings;
use layer::{Layer, LayerBuffers};
use position_bias::PositionBias;

/// Windows that are encoded together.
#[derive(Default)]
pub(crate) struct Batch {
    /// The tokens of all the windows, end to end.
    ids: Vec<u32>,
    /// Where each window lies in `ids`, and so in the rows of the states.
    windows: Vec<Range<usize>>,
}

impl Batch {
    /// Adds a window, which is not empty.
    pub(crate) fn push(&mut self, window: &[u32]) {
        let start = self.ids.len();
        self.ids.extend(window);
        self.windows.push(start..self.ids.len());
    }

    pub(crate) fn tokens(&self) -> usize {
        self.ids.len()
    }

    pub(crate) fn clear(&mut self) {
        self.ids.clear();
        self.windows.clear();
    }
}

/// The memory that a pass works in. It is reused from batch to batch.
#[derive(Default)]
pub(crate) struct Buffers {
    states: Matrix,
    layer: LayerBuffers,
}

pub(crate) struct Encoder {
    embeddings: Embeddings,
    layers: Vec<Layer>,
    position_bias: Option<PositionBias>,
}

impl Encoder {
    pub(crate) fn load(weights: &Weights, architecture: &Architecture) -> Result<Self> {
        let embeddings = Embeddings::load(weights, architecture)?;
        let mut layers = Vec::new();
        for index in 0..architecture.layers {
            layers.push(Layer::load(weights, architecture, index)?);
        }
        let position_bias = match architecture.family {
            Family::MpNet => Some(PositionBias::load(weights, architecture)?),
            Family::Bert | Family::Roberta | Family::XlmRoberta => None,
        };
        Ok(Self {
            embeddings,
            layers,
            position_bias,
        })
    }

    /// The states of each window, with a row for each of its tokens.
    pub(crate) fn encode<'a>(
        &self,
        batch: &'a Batch,
        buffers: &'a mut Buffers,
    ) -> impl Iterator<Item = View<'a>> {
        let states = &mut buffers.states;
        self.embeddings.apply(batch, states);
        for layer in &self.layers {
            let bias = self.position_bias.as_ref();
            layer.apply(states, &batch.windows, bias, &mut buffers.layer);
        }
        let states = buffers.states.view();
        let windows = batch.windows.iter();
        windows.map(move |rows| states.slice_rows(rows.clone()))
    }
}
