//! MPNet's relative position bias: a learnt term in each attention score, which depends on the
//! head and on how far the key is from the query. All layers share it.

use crate::architecture::{Architecture, DISTANCE_BUCKETS};
use crate::error::Result;
use crate::weights::Weights;

/// The least distance in each bucket of one direction. From 8 on they grow geometrically towards
/// 128. They are listed because 16, 32 and 64 lie exactly on boundaries, where rounding a
/// logarithm could put them on either side.
const BUCKET_STARTS: [usize; DISTANCE_BUCKETS / 2] =
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91];

pub(super) struct PositionBias {
    /// For each head, the bias of a key at each offset from `-max_distance` to `max_distance`.
    by_offset: Vec<Vec<f32>>,
    max_distance: usize,
}

impl PositionBias {
    pub(super) fn load(weights: &Weights, architecture: &Architecture) -> Result<Self> {
        let heads = architecture.heads;
        let name = "encoder.relative_attention_bias.weight";
        let table = weights.floats(name, &[DISTANCE_BUCKETS, heads])?;
        let max_distance = architecture.max_tokens();
        let biases_of = |head: usize| {
            let buckets = (0..=2 * max_distance).map(|key| bucket(max_distance, key));
            buckets.map(|bucket| table[bucket * heads + head]).collect()
        };
        Ok(Self {
            by_offset: (0..heads).map(biases_of).collect(),
            max_distance,
        })
    }

    /// The biases of a window's keys, from its first on, for the query at this index.
    #[inline]
    pub(super) fn row(&self, head: usize, query: usize) -> &[f32] {
        &self.by_offset[head][self.max_distance - query..]
    }
}

/// The first half of the buckets is for keys up to the query, and the second for those after it.
fn bucket(query: usize, key: usize) -> usize {
    let distance = query.abs_diff(key);
    let bucket = BUCKET_STARTS.partition_point(|&start| start <= distance) - 1;
    if key > query {
        bucket + BUCKET_STARTS.len()
    } else {
        bucket
    }
}
