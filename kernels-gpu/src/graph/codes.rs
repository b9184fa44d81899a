//! The compact copy of the rows that a search walks on: centred, turned, and rounded to 8 or 4 bits at one scale.
//!
//! The turn is a Hadamard transform with random signs, within groups of dimensions. It keeps distances, and spreads a
//! few large values over their group, so that one scale suits them all.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel, math, unroll};

use crate::rows::Rows;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Coder {
    /// Padded with zeros to whole cells.
    pub centre: Global<[f32; 4]>,
    /// Brings turned values into the range of a signed byte.
    pub scale: f32,
    /// Of 16 bytes, in a coded row. With none, the rows are not coded.
    pub cells: u32,
    /// Whether a value keeps only the high half of its byte.
    pub is_halved: bool,
}

impl Coder {
    /// Groups of four dimensions, padding included.
    pub const fn quads(&self) -> u32 {
        self.cells * if self.is_halved { 8 } else { 4 }
    }

    /// How many groups of four are turned together. That lengthens a vector by twice the root of this.
    pub const fn turned_quads(&self) -> u32 {
        1 << (self.quads() | LANES).trailing_zeros()
    }

    /// Turns a vector, which may first be centred and scaled. The whole warp calls, with consecutive quads from a
    /// multiple of 32.
    pub fn turn(&self, mut values: [f32; 4], is_placed: bool, quad: u32) -> [f32; 4] {
        let signs = (quad + 1).wrapping_mul(0x9e37_79b1);
        let signs = (signs ^ signs >> 15).wrapping_mul(0x85eb_ca6b);
        let centre = if is_placed && quad < self.quads() { self.centre.get(quad) } else { [0.0; 4] };
        let scale = if is_placed { self.scale } else { 1.0 };
        unroll!(at in 4 => {
            values[at] = (values[at] - centre[at]) * if signs << at >> 31 == 1 { -scale } else { scale };
        });
        let [a, b, c, d] = values;
        let (mut values, mut flip) = ([(a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)], 1);
        while flip < self.turned_quads() {
            let sign = if quad & flip == 0 { 1.0 } else { -1.0 };
            unroll!(at in 4 => {
                values[at] = math::fma(sign, values[at], f32::from_bits(warp::shuffle_xor(values[at].to_bits(), flip)));
            });
            flip *= 2;
        }
        values
    }

    /// The nearest signed bytes.
    pub fn round(values: [f32; 4]) -> u32 {
        u32::from_le_bytes(values.map(|value| math::round(value) as i8 as u8))
    }

    /// The two words of bytes that a word of halves stands for. Each is in the middle of its range.
    pub fn widen(halves: u32) -> [u32; 2] {
        [halves, halves << 4].map(|word| word & HIGH_HALVES | 0x0808_0808)
    }
}

const HIGH_HALVES: u32 = 0xf0f0_f0f0;

/// A warp owns a row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Encode {
    pub rows: Rows,
    pub count: u32,
    /// For cosine only.
    pub inverse_norms: Global<f32>,
    pub coder: Coder,
    pub codes: Global<u32>,
}

kernel!(graph_encode<A>(Encode), threads: 256, blocks: 4, run: encode);

fn encode(Encode { rows, count, inverse_norms, coder, codes }: Encode) {
    let row = block::grid_team::<LANES>();
    if row >= count {
        return;
    }
    let (factor, codes) =
        (if inverse_norms.is_present() { inverse_norms.get(row) } else { 1.0 }, codes.row(row, 4 * coder.cells));
    for turn in 0..coder.quads().div_ceil(LANES) {
        let quad = turn * LANES + warp::lane();
        let values = rows.row(row.into()).quad(quad.into()).map(|value| value * factor);
        let bytes = Coder::round(coder.turn(values, true, quad));
        let halves = bytes & HIGH_HALVES | (warp::shuffle_xor(bytes, 1) & HIGH_HALVES) >> 4;
        if quad < coder.quads() && !(coder.is_halved && quad % 2 == 1) {
            codes.set(quad >> u32::from(coder.is_halved), if coder.is_halved { halves } else { bytes });
        }
    }
}
