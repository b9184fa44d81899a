//! Tensor-core instructions. Sums are plain f32; a GPU's differ from them within the bound that the kernels allow for.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::Violation;
use super::meeting::{Meeting, Scope, meet};
use super::primitives::check_bounds;
use super::shared_memory::SharedMemory;
use crate::matrix::{Accumulators, COLUMNS, GROUP_ROWS, MAX_STEPS, Operand, column_of, row_of};

const WIDTH: usize = COLUMNS as usize;

fn read_slab<const ROWS: usize>(
    memory: &mut SharedMemory,
    reader: usize,
    operand: Operand,
    slab: u32,
    first_row: usize,
) -> Result<[[f32; 8]; ROWS], Violation> {
    let at = operand.cells.skip(slab * operand.slab_rows).skip(first_row).address;
    let mut halves = [[f16::ZERO; 8]; ROWS];
    let bytes = memory.read(reader, at as usize, 16 * ROWS)?;
    for (half, pair) in halves.as_flattened_mut().iter_mut().zip(bytes.as_chunks().0) {
        *half = f16::from_le_bytes(*pair);
    }
    let mut values = [[0.0; 8]; ROWS];
    halves.as_flattened().convert_to_f32_slice(values.as_flattened_mut());
    Ok(values)
}

/// `wgmma`, one warp at a time: no warp's results depend on another's.
#[track_caller]
pub fn multiply_group(sums: &mut Accumulators, left: Operand, right: Operand, steps: u32) {
    check_bounds((steps - 1).into(), MAX_STEPS.into());
    for (operand, rows) in [(left, GROUP_ROWS), (right, COLUMNS)] {
        check_bounds(((2 * steps - 1) * operand.slab_rows + rows - 1).into(), operand.cells.bytes / 16);
    }
    let product = |warp: &mut Meeting, memory: &mut SharedMemory| {
        let reader = warp.members.start;
        let mut product = [[0f32; WIDTH]; 16];
        for slab in 0..2 * steps {
            let a = read_slab::<16>(memory, reader, left, slab, reader % 128 / 2)?;
            let b = read_slab::<WIDTH>(memory, reader, right, slab, 0)?;
            for dim in 0..8 {
                let across = b.map(|row| row[dim]);
                for (sums, row) in product.iter_mut().zip(&a) {
                    sums.iter_mut().zip(&across).for_each(|(sum, b)| *sum += row[dim] * b);
                }
            }
        }
        warp.results.extend(product.as_flattened().iter().map(|sum| sum.to_bits()));
        Ok(())
    };
    meet(Scope::Warp, [0; 6], product, |product, lane| add_fragment(sums, product, WIDTH, lane))
}

fn add_fragment(sums: &mut [f32], product: &[u32], width: usize, lane: usize) {
    for (element, sum) in (0..).zip(sums) {
        let row = row_of(lane as u32, element);
        let column = column_of(lane as u32, element);
        *sum += f32::from_bits(product[row as usize * width + column as usize]);
    }
}

/// `ldmatrix.x4`: lane `l` gets word `l % 4` of row `l / 4` of each matrix.
#[track_caller]
pub fn load_matrices(row: u32) -> [u32; 4] {
    let read_rows = |warp: &mut Meeting, memory: &mut SharedMemory| {
        for (reader, post) in warp.members.clone().zip(&warp.posts) {
            let words = memory.read(reader, post[0] as usize, 16)?.as_chunks().0;
            warp.results.extend(words.iter().map(|word| u32::from_le_bytes(*word)));
        }
        Ok(())
    };
    meet(Scope::Warp, [row; 6], read_rows, |words, lane| std::array::from_fn(|matrix| words[32 * matrix + lane]))
}

/// `mma.m16n8k16`.
#[track_caller]
pub fn multiply_warp(mut sums: [f32; 4], a: [u32; 4], b: [u32; 2]) -> [f32; 4] {
    let product = |warp: &mut Meeting, _: &mut SharedMemory| {
        // Rows 0..16 are the left operand's, and 16..24 the right's.
        let mut halves = [[f16::ZERO; 16]; 24];
        for (lane, post) in warp.posts.iter().enumerate() {
            for (word, (row, dim)) in post.iter().zip([(0, 0), (8, 0), (0, 8), (8, 8), (16, 0), (16, 8)]) {
                let pair = [*word as u16, (*word >> 16) as u16].map(f16::from_bits);
                halves[row + lane / 4][dim + lane % 4 * 2..][..2].copy_from_slice(&pair);
            }
        }
        let mut rows = [[0f32; 16]; 24];
        halves.as_flattened().convert_to_f32_slice(rows.as_flattened_mut());
        let across: [[f32; 8]; 16] = std::array::from_fn(|dim| std::array::from_fn(|column| rows[16 + column][dim]));
        for row in &rows[..16] {
            let mut product = [0f32; 8];
            for (a, across) in row.iter().zip(&across) {
                product.iter_mut().zip(across).for_each(|(sum, b)| *sum += a * b);
            }
            warp.results.extend(product.map(f32::to_bits));
        }
        Ok(())
    };
    let post = [a[0], a[1], a[2], a[3], b[0], b[1]];
    meet(Scope::Warp, post, product, |product, lane| add_fragment(&mut sums, product, 8, lane));
    sums
}
