//! The compact copy of the rows that a search walks on. Each row is centred, rotated, and rounded to 8 or 4 bits with
//! one scale for all dimensions.
//!
//! The rotation is a Hadamard transform with random signs, within groups of dimensions. It keeps distances, and spreads
//! a few large values over their group, so that one scale suits them all.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel, math, unroll};

use crate::rows::Rows;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScalarQuantizer {
    /// The point that is subtracted from each row, padded with zeros to the length of a coded row.
    pub centre: Global<[f32; 4]>,
    /// The factor that brings rotated values into the range of a signed byte.
    pub scale: f32,
    /// The length of a coded row, in cells of 16 bytes. It is 0 if the rows are not coded.
    pub cells: u32,
    /// Whether each value keeps only the high four bits of its byte.
    pub is_4_bit: bool,
}

impl ScalarQuantizer {
    /// The number of quads in a coded row, padding included.
    pub const fn quads(&self) -> u32 {
        self.cells * if self.is_4_bit { 8 } else { 4 }
    }

    /// How many quads are rotated together. The transform is not normalised, so it lengthens a vector by twice the
    /// square root of this number.
    pub const fn rotated_quads(&self) -> u32 {
        1 << (self.quads() | LANES).trailing_zeros()
    }

    /// Rotates one quad of a vector, after centring and scaling it if `is_centred`. The whole warp calls, with
    /// consecutive quads that start at a multiple of 32.
    pub fn rotate(&self, mut values: [f32; 4], is_centred: bool, quad: u32) -> [f32; 4] {
        let signs = (quad + 1).wrapping_mul(0x9e37_79b1);
        let signs = (signs ^ signs >> 15).wrapping_mul(0x85eb_ca6b);
        let centre = if is_centred && quad < self.quads() { self.centre.get(quad) } else { [0.0; 4] };
        let scale = if is_centred { self.scale } else { 1.0 };
        unroll!(at in 4 => {
            values[at] = (values[at] - centre[at]) * if signs << at >> 31 == 1 { -scale } else { scale };
        });
        let [a, b, c, d] = values;
        let mut values = [(a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)];
        let mut flip = 1;
        while flip < self.rotated_quads() {
            let sign = if quad & flip == 0 { 1.0 } else { -1.0 };
            unroll!(at in 4 => {
                values[at] = math::fma(sign, values[at], f32::from_bits(warp::shuffle_xor(values[at].to_bits(), flip)));
            });
            flip *= 2;
        }
        values
    }

    /// Rounds four values to signed bytes, packed into one word.
    pub fn round(values: [f32; 4]) -> u32 {
        u32::from_le_bytes(values.map(|value| math::round(value) as i8 as u8))
    }

    /// Unpacks eight 4-bit codes into two words of bytes. Each byte is the middle of the range that its code stands
    /// for.
    pub fn widen(halves: u32) -> [u32; 2] {
        [halves, halves << 4].map(|word| word & HIGH_HALVES | 0x0808_0808)
    }
}

const HIGH_HALVES: u32 = 0xf0f0_f0f0;

/// Writes each row's codes. A warp owns a row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Encode {
    pub rows: Rows,
    pub count: u32,
    /// One over each row's length. It is present only for cosine.
    pub inverse_norms: Global<f32>,
    pub quantizer: ScalarQuantizer,
    pub codes: Global<u32>,
}

kernel!(graph_encode<A>(Encode), threads: 256, blocks: 4, run: encode);

fn encode(Encode { rows, count, inverse_norms, quantizer, codes }: Encode) {
    let row = block::grid_team::<LANES>();
    if row >= count {
        return;
    }
    let factor = if inverse_norms.is_present() { inverse_norms.get(row) } else { 1.0 };
    let codes = codes.row(row, 4 * quantizer.cells);
    for iteration in 0..quantizer.quads().div_ceil(LANES) {
        let quad = iteration * LANES + warp::lane();
        let values = rows.row(row.into()).quad(quad.into()).map(|value| value * factor);
        let bytes = ScalarQuantizer::round(quantizer.rotate(values, true, quad));
        let halves = bytes & HIGH_HALVES | (warp::shuffle_xor(bytes, 1) & HIGH_HALVES) >> 4;
        if quad < quantizer.quads() && !(quantizer.is_4_bit && quad % 2 == 1) {
            codes.set(quad >> u32::from(quantizer.is_4_bit), if quantizer.is_4_bit { halves } else { bytes });
        }
    }
}
