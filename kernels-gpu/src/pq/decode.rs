//! Decoding codes for the score tile. A decoded row's f16 tile is made anew for each search.

use nearwarp_simt::math::to_f16;
use nearwarp_simt::matrix::Cell;
use nearwarp_simt::{Global, block, kernel, unroll};

use super::Coded;
use crate::metric::Metric;
use crate::score::TILE_ROWS;
use crate::score::pack::{Normalization, within_f16};

/// Dimensions that a block decodes.
pub const SLICE_DIMS: u32 = 32;

/// Decodes a range of pages into f16 tiles, skipping those that no query probes. Each block takes one slice of the
/// dimensions, and holds its codewords in shared memory unless each list has its own. A thread owns one row of each
/// page. Write bandwidth bounds it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Decode {
    pub coded: Coded,
    pub normalization: Normalization,
    pub inverse_norms: Global<f32>,
    /// By list, how many queries probe it.
    pub members: Global<u32>,
    pub first_page: u32,
    pub end_page: u32,
    pub tiles: Global<Cell>,
}

kernel!(pq_decode<A>(Decode), threads: TILE_ROWS, blocks: 4, run: decode);

fn decode(args: Decode) {
    let books = args.coded.books;
    let slices = args.normalization.padded_dim().div_ceil(SLICE_DIMS).max(1);
    let first_dim = block::index() % slices * SLICE_DIMS;
    let held = block::shared().cast::<f32>();
    if !books.per_list {
        let from = books.by_dim.skip(first_dim << books.bits);
        block::for_each(SLICE_DIMS.min(books.dim() - first_dim) << books.bits, |at| held.set(at, from.get(at)));
        block::sync();
    }
    let mut page = args.first_page + block::index() / slices;
    while page < args.end_page {
        let list = args.coded.lists.list_of(page * TILE_ROWS);
        if args.members.get(list) > 0 {
            match books.per_list {
                true => args.slice(page, list, first_dim, |_, within, code| {
                    books.by_dim.row(list * books.len + within, 1u32 << books.bits).get(code)
                }),
                false => {
                    args.slice(page, list, first_dim, |dim, _, code| held.get((dim - first_dim) << books.bits | code))
                }
            }
        }
        page += block::count() / slices;
    }
}

impl Decode {
    /// Decodes this thread's row of a page, for one slice of the dimensions. `codeword` gives a value for a dimension,
    /// that dimension's position within its subspace, and a code.
    fn slice(&self, page: u32, list: u32, first_dim: u32, codeword: impl Fn(u32, u32, u32) -> f32) {
        let books = self.coded.books;
        let normalization = self.normalization;
        let slot = page * TILE_ROWS + block::thread();
        let to_unit = if normalization.metric == Metric::Cosine { self.inverse_norms.get(slot) } else { 1.0 };
        let codes = self.coded.codes_of(slot);
        let cells = normalization.cells_of(self.tiles, TILE_ROWS, slot - self.first_page * TILE_ROWS);
        let mut subspace = first_dim / books.len.max(1);
        let mut within = first_dim % books.len.max(1);
        let mut code = books.code(codes, subspace);
        for slab in first_dim / 8..(first_dim + SLICE_DIMS).min(normalization.padded_dim()) / 8 {
            let origin = [0, 1].map(|half| books.origin(list).cast::<[f32; 4]>().get(2 * slab + half));
            let centre = [0, 1].map(|half| {
                if normalization.centre.is_present() { normalization.centre.get(2 * slab + half) } else { [0.0; 4] }
            });
            let mut cell = [0; 4];
            unroll!(at in 8 => {
                if subspace < books.subspaces {
                    let value = origin[at / 4][at % 4] + codeword(8 * slab + at as u32, within, code);
                    let normalized = (value * to_unit - centre[at / 4][at % 4]) * normalization.scale;
                    cell[at / 2] |= u32::from(to_f16(within_f16(normalized))) << (at % 2 * 16);
                    within += 1;
                    if within == books.len {
                        (subspace, within) = (subspace + 1, 0);
                        code = books.code(codes, subspace.min(books.subspaces - 1));
                    }
                }
            });
            cells.set(slab * TILE_ROWS, cell);
        }
    }
}
