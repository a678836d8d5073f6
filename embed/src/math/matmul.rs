//! The matrix product, on one thread.
//!
//! The right-hand matrix is packed beforehand into *panels*: strips of a few SIMD vectors' width,
//! each contiguous in memory. The result is computed in *tiles* of [`TILE_ROWS`] rows by one
//! panel's width, which stay in registers. Each cell is its bias plus its products, added in order
//! of depth, wherever its tile lies.
//!
//! `rten-gemm` is as fast, but it spreads each product over rayon's global thread pool.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::matrix::{AlignedBuffer, LINE, Matrix, View};

const TILE_ROWS: usize = 6;
/// The rows and the depth of a block of the left-hand matrix. A block and the matching part of a
/// panel fit in the L2 cache together.
const BLOCK_ROWS: usize = 32 * TILE_ROWS;
const BLOCK_DEPTH: usize = 384;

/// Finds how many columns a panel has on this CPU.
struct PanelWidth;

impl SimdOp for PanelWidth {
    type Output = usize;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> usize {
        // A tile takes 24 of the 32 registers of AVX-512 and Neon, and 12 of the 16 of AVX2.
        match isa.f32().len() {
            LINE => 4 * LINE,
            _ => LINE,
        }
    }
}

/// The right-hand side of a product, in panels. The last is padded with zeros to a cache line.
pub(crate) struct PackedMatrix {
    buffer: AlignedBuffer,
    panel_width: usize,
    depth: usize,
    columns: usize,
}

impl Default for PackedMatrix {
    fn default() -> Self {
        Self {
            buffer: AlignedBuffer::default(),
            panel_width: PanelWidth.dispatch(),
            depth: 0,
            columns: 0,
        }
    }
}

impl PackedMatrix {
    /// Becomes a copy of `source`.
    pub(crate) fn pack(&mut self, source: View<'_>) {
        for (columns, panel) in self.reset(source.rows, source.columns) {
            let width = columns.len().next_multiple_of(LINE);
            for (packed, row) in panel.chunks_exact_mut(width).zip(source.iter_rows()) {
                packed[..columns.len()].copy_from_slice(&row[columns.clone()]);
            }
        }
    }

    /// Becomes the transpose of `source`.
    pub(crate) fn pack_transposed(&mut self, source: View<'_>) {
        for (columns, panel) in self.reset(source.columns, source.rows) {
            let width = columns.len().next_multiple_of(LINE);
            // One cache line of each source row at a time, so that the writes stay in L1.
            for (part, depths) in panel
                .chunks_mut(LINE * width)
                .zip(blocks(source.columns, LINE))
            {
                let lines = source.slice_rows(columns.clone()).slice_columns(depths);
                for (column, line) in lines.iter_rows().enumerate() {
                    for (packed, value) in part.chunks_exact_mut(width).zip(line) {
                        packed[column] = *value;
                    }
                }
            }
        }
    }

    /// Takes a new shape, and returns each panel's columns and the storage to fill in.
    fn reset(
        &mut self,
        depth: usize,
        columns: usize,
    ) -> impl Iterator<Item = (Range<usize>, &mut [f32])> {
        self.depth = depth;
        self.columns = columns;
        self.buffer.resize(depth * columns.next_multiple_of(LINE));
        let values = self.buffer.values_mut();
        let full_panels = columns / self.panel_width;
        let panel_len = depth * self.panel_width;
        values[full_panels * panel_len..].fill(0.0);
        blocks(columns, self.panel_width).zip(values.chunks_mut(panel_len))
    }
}

/// `0..len` in ranges of `size`, of which the last may be shorter.
#[inline(always)]
fn blocks(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = (0..len).step_by(size);
    starts.map(move |start| start..len.min(start + size))
}

/// Sets `output` to `left × right`, plus `bias` in every row.
pub(crate) fn multiply(
    left: View<'_>,
    right: &PackedMatrix,
    bias: Option<&[f32]>,
    output: &mut Matrix,
) {
    let product = Product {
        left,
        right,
        bias,
        output,
    };
    product.dispatch();
}

struct Product<'a> {
    left: View<'a>,
    right: &'a PackedMatrix,
    bias: Option<&'a [f32]>,
    output: &'a mut Matrix,
}

impl SimdOp for Product<'_> {
    type Output = ();

    // Whatever uses `isa` must be inlined into the dispatcher, which enables the instructions.
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self {
            left,
            right,
            bias,
            output,
        } = self;
        output.resize(left.rows, right.columns);
        let stride = output.stride();
        let output = output.padded_mut();
        for rows in blocks(left.rows, BLOCK_ROWS) {
            for depths in blocks(right.depth, BLOCK_DEPTH) {
                for columns in blocks(right.columns, right.panel_width) {
                    let width = columns.len().next_multiple_of(LINE);
                    let panel = &right.buffer.values()[columns.start * right.depth..];
                    let mut initial = [0.0; 4 * LINE];
                    if let Some(bias) = bias {
                        initial[..columns.len()].copy_from_slice(&bias[columns.clone()]);
                    }
                    let block = Block {
                        left: left.slice_rows(rows.clone()).slice_columns(depths.clone()),
                        panel: &panel[depths.start * width..depths.end * width],
                        initial: (depths.start == 0).then_some(&initial),
                        output: &mut output[rows.start * stride + columns.start..],
                        stride,
                    };
                    match width / isa.f32().len() {
                        1 => block.compute::<I, 1>(isa),
                        2 => block.compute::<I, 2>(isa),
                        3 => block.compute::<I, 3>(isa),
                        _ => block.compute::<I, 4>(isa),
                    }
                }
            }
        }
    }
}

/// The product of a block of the left-hand matrix and the matching part of one panel.
struct Block<'a> {
    left: View<'a>,
    panel: &'a [f32],
    /// What every row's sums start from. Without it, they go on from what `output` holds.
    initial: Option<&'a [f32; 4 * LINE]>,
    output: &'a mut [f32],
    stride: usize,
}

impl Block<'_> {
    /// `VECTORS` is the panel's width in SIMD vectors.
    #[inline(always)]
    #[expect(
        clippy::needless_range_loop,
        reason = "loops of constant length are unrolled"
    )]
    fn compute<I: Isa, const VECTORS: usize>(self, isa: I) {
        let ops = isa.f32();
        let lanes = ops.len();
        let width = VECTORS * lanes;
        for rows in blocks(self.left.rows, TILE_ROWS) {
            let mut left: [&[f32]; TILE_ROWS] = [&[]; TILE_ROWS];
            let mut sums = [[ops.zero(); VECTORS]; TILE_ROWS];
            for i in 0..TILE_ROWS {
                // A tile that overhangs the last row repeats that row, and does not store it again.
                let row = (rows.start + i).min(rows.end - 1);
                left[i] = self.left.row(row);
                let initial = match self.initial {
                    Some(initial) => &initial[..width],
                    None => &self.output[row * self.stride..][..width],
                };
                for j in 0..VECTORS {
                    sums[i][j] = ops.load(&initial[j * lanes..]);
                }
            }

            for (depth, packed) in (0..self.left.columns).zip(self.panel.chunks_exact(width)) {
                let mut right = [ops.zero(); VECTORS];
                for j in 0..VECTORS {
                    right[j] = ops.load(&packed[j * lanes..]);
                }
                for i in 0..TILE_ROWS {
                    let factor = ops.splat(left[i][depth]);
                    for j in 0..VECTORS {
                        sums[i][j] = ops.mul_add(factor, right[j], sums[i][j]);
                    }
                }
            }

            for i in 0..TILE_ROWS {
                if i < rows.len() {
                    let output = &mut self.output[(rows.start + i) * self.stride..][..width];
                    for j in 0..VECTORS {
                        ops.store(sums[i][j], &mut output[j * lanes..]);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rten_simd::isa::GenericIsa;

    use super::*;

    /// Small whole numbers, whose products and sums are exact in any order.
    fn numbers(len: usize, seed: usize) -> Vec<f32> {
        let number = |index: usize| ((index * index + seed * index) % 13) as f32 - 6.0;
        (0..len).map(number).collect()
    }

    /// Compares products with their definition, for shapes on each side of every block size.
    fn check_products(isa: impl Isa) {
        let mut packed = PackedMatrix {
            panel_width: PanelWidth.eval(isa),
            ..PackedMatrix::default()
        };
        let mut output = Matrix::default();
        let shapes = [
            (BLOCK_ROWS + 7, BLOCK_DEPTH + 5, 70),
            (1, 1, 1),
            (5, 17, 32),
            (6, 2 * BLOCK_DEPTH, 47),
            (13, 26, 128),
        ];
        for (rows, depth, columns) in shapes {
            let left = numbers(rows * depth, 1);
            let right = numbers(depth * columns, 2);
            let bias = numbers(columns, 3);
            for is_transposed in [false, true] {
                if is_transposed {
                    packed.pack_transposed(View::new(&right, depth));
                } else {
                    packed.pack(View::new(&right, columns));
                }
                let product = Product {
                    left: View::new(&left, depth),
                    right: &packed,
                    bias: Some(&bias),
                    output: &mut output,
                };
                product.eval(isa);
                for row in 0..rows {
                    for column in 0..columns {
                        let term = |k: usize| match is_transposed {
                            true => left[row * depth + k] * right[column * depth + k],
                            false => left[row * depth + k] * right[k * columns + column],
                        };
                        let expected = bias[column] + (0..depth).map(term).sum::<f32>();
                        assert_eq!(output.view().row(row)[column], expected);
                    }
                }
            }
        }
    }

    #[test]
    fn products_are_exact_with_every_instruction_set_of_this_cpu() {
        check_products(GenericIsa::new());
        #[cfg(target_arch = "x86_64")]
        {
            if let Some(isa) = rten_simd::isa::Avx2Isa::new() {
                check_products(isa);
            }
            if let Some(isa) = rten_simd::isa::Avx512Isa::new() {
                check_products(isa);
            }
        }
        #[cfg(target_arch = "aarch64")]
        if let Some(isa) = rten_simd::isa::ArmNeonIsa::new() {
            check_products(isa);
        }
    }
}
