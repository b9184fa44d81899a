//! Tensor-core instructions. Sums are plain f32; a GPU's differ from them within the bound that the kernels allow for.
//! One instruction's products of bytes come to less than 2^24, so f32 holds those sums exactly.

use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::Violation;
use super::meeting::{Meeting, Scope, meet};
use super::primitives::check_bounds;
use super::shared_memory::SharedMemory;
use crate::matrix::{Accumulators, COLUMNS, GROUP_ROWS, MAX_STEPS, Operand, TileFormat, column_of, row_of};

const WIDTH: usize = COLUMNS as usize;

fn decode(format: TileFormat, is_unsigned: bool, bytes: &[u8]) -> Vec<f32> {
    match format {
        TileFormat::F16 => {
            Vec::from_iter(bytes.as_chunks().0.iter().map(|pair| f16::from_le_bytes(*pair))).to_f32_vec()
        }
        TileFormat::Int8 if is_unsigned => bytes.iter().copied().map(f32::from).collect(),
        TileFormat::Int8 => bytes.iter().map(|byte| f32::from(*byte as i8)).collect(),
        TileFormat::Bits => bytes.iter().flat_map(|byte| (0..8).map(move |bit| f32::from(byte >> bit & 1))).collect(),
    }
}

/// The values of some rows of a slab, row after row.
fn read_slab(
    (format, memory, reader): (TileFormat, &mut SharedMemory, usize),
    operand: Operand,
    slab: u32,
    rows: Range<usize>,
) -> Result<Vec<f32>, Violation> {
    let at = operand.cells.skip(slab * operand.slab_rows).skip(rows.start).address;
    Ok(decode(format, operand.is_unsigned, memory.read(reader, at as usize, 16 * rows.len())?))
}

/// Adds the product of 16 rows with `COLUMNS` others, all of one length, to `product`.
fn add_product<const COLUMNS: usize>(product: &mut [[f32; COLUMNS]; 16], left: &[f32], right: &[f32]) {
    let dims = left.len() / 16;
    for dim in 0..dims {
        let across: [f32; COLUMNS] = std::array::from_fn(|column| right[column * dims + dim]);
        for (sums, row) in product.iter_mut().zip(left.chunks(dims)) {
            sums.iter_mut().zip(&across).for_each(|(sum, b)| *sum += row[dim] * b);
        }
    }
}

/// `wgmma`, one warp at a time: no warp's results depend on another's.
#[track_caller]
pub fn multiply_group(format: TileFormat, sums: &mut Accumulators, left: Operand, right: Operand, steps: u32) {
    check_bounds((steps - 1).into(), MAX_STEPS.into());
    for (operand, rows) in [(left, GROUP_ROWS), (right, COLUMNS)] {
        check_bounds(((2 * steps - 1) * operand.slab_rows + rows - 1).into(), operand.cells.bytes / 16);
    }
    let product = |warp: &mut Meeting, memory: &mut SharedMemory| {
        let reader = warp.members.start;
        let mut product = [[0f32; WIDTH]; 16];
        for slab in 0..2 * steps {
            let first_row = reader % 128 / 2;
            let a = read_slab((format, memory, reader), left, slab, first_row..first_row + 16)?;
            let b = read_slab((format, memory, reader), right, slab, 0..WIDTH)?;
            add_product(&mut product, &a, &b);
        }
        warp.results.extend(product.as_flattened().iter().map(|sum| sum.to_bits()));
        Ok(())
    };
    meet(Scope::Warp, [0; 6], product, |product, lane| add_fragment(format, sums, product, WIDTH, lane))
}

fn add_fragment(format: TileFormat, sums: &mut [f32], product: &[u32], width: usize, lane: usize) {
    for (element, sum) in (0..).zip(sums) {
        let row = row_of(lane as u32, element);
        let column = column_of(lane as u32, element);
        let term = f32::from_bits(product[row as usize * width + column as usize]);
        *sum = match format {
            TileFormat::F16 => *sum + term,
            TileFormat::Int8 | TileFormat::Bits => f32::from_bits(sum.to_bits().wrapping_add_signed(term as i32)),
        };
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

/// `mma.m16n8k16` for f16, `mma.m16n8k32` for int8 and `mma.m16n8k256` for bits. All take 32 bytes of each row.
#[track_caller]
pub fn multiply_warp(format: TileFormat, is_unsigned: bool, mut sums: [f32; 4], a: [u32; 4], b: [u32; 2]) -> [f32; 4] {
    let product = |warp: &mut Meeting, _: &mut SharedMemory| {
        // Rows 0..16 are the left operand's, and 16..24 the right's.
        let mut bytes = [[0u8; 32]; 24];
        for (lane, post) in warp.posts.iter().enumerate() {
            for (word, (row, start)) in post.iter().zip([(0, 0), (8, 0), (0, 16), (8, 16), (16, 0), (16, 16)]) {
                bytes[row + lane / 4][start + lane % 4 * 4..][..4].copy_from_slice(&word.to_le_bytes());
            }
        }
        let values = decode(format, is_unsigned, bytes.as_flattened());
        let (left, right) = values.split_at(values.len() / bytes.len() * 16);
        let mut product = [[0f32; 8]; 16];
        add_product(&mut product, left, right);
        warp.results.extend(product.as_flattened().iter().map(|sum| sum.to_bits()));
        Ok(())
    };
    let post = [a[0], a[1], a[2], a[3], b[0], b[1]];
    meet(Scope::Warp, post, product, |product, lane| add_fragment(format, &mut sums, product, 8, lane));
    sums
}
