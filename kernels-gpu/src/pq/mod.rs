//! Product quantisation. A row is rotated, and its list's *origin*, the rotated centroid, is subtracted. Each subspace
//! of that residual is replaced by the number of its nearest codeword. The *decoded* row is the origin plus those
//! codewords, in f32.
//!
//! A search of many queries scores the codes in f16, to rule rows out. Where the codebooks fit in shared memory it
//! takes [the code tile](crate::code_tile), and else it decodes pages to tiles and runs as IVF-Flat's does. A search of
//! few builds a table for each list. All three rank by one f32 estimate, so they agree bit for bit.

mod bounds;
mod decode;
mod encode;
mod estimate;
mod lookup;
mod scan;

pub use bounds::BoundCodes;
pub use decode::{Decode, SLICE_DIMS};
pub use encode::{CodewordSums, Encode, MoveCodewords, Residuals, StoreCodes};
pub use estimate::{RerankCodes, ScoreListedCodes, VerifyCodes};
pub use lookup::{Lookup, TableLayout};
use nearwarp_simt::Global;
pub use scan::ScanCodes;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Codebooks {
    /// The codewords, indexed by codebook, then code, then dimension.
    pub by_code: Global<f32>,
    /// The same values, indexed by codebook, then dimension, then code.
    pub by_dim: Global<f32>,
    /// Each list's rotated centroid, padded to a multiple of 16 dimensions.
    pub origins: Global<f32>,
    pub origin_stride: u32,
    pub subspaces: u32,
    /// Dimensions in a subspace.
    pub len: u32,
    pub bits: u32,
    /// Whether each list has its own codebook. If not, each subspace has one.
    pub per_list: bool,
}

impl Codebooks {
    pub fn dim(&self) -> u32 {
        self.subspaces * self.len
    }

    /// Bytes in a row of codes, which are packed from the lowest bit up.
    pub fn code_bytes(&self) -> u32 {
        (self.subspaces * self.bits).div_ceil(8)
    }

    fn book(&self, list: u32, subspace: u32) -> u32 {
        if self.per_list { list } else { subspace }
    }

    fn origin(&self, list: u32) -> Global<f32> {
        self.origins.row(list, self.origin_stride)
    }

    fn codeword(&self, list: u32, subspace: u32, code: u32) -> Global<f32> {
        self.by_code.row(self.book(list, subspace) << self.bits | code, self.len)
    }

    fn code(&self, codes: Global<u8>, subspace: u32) -> u32 {
        let byte = subspace * self.bits / 8;
        let shift = subspace * self.bits % 8;
        let next = if shift + self.bits > 8 { u32::from(codes.get(byte + 1)) << 8 } else { 0 };
        (u32::from(codes.get(byte)) | next) >> shift & ((1 << self.bits) - 1)
    }
}

/// The codes in the lists.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Coded {
    pub books: Codebooks,
    pub lists: crate::ivf::Lists,
    /// The packed codes of each slot.
    pub codes: Global<u8>,
}

impl Coded {
    fn codes_of(&self, slot: u32) -> Global<u8> {
        self.codes.row(slot, self.books.code_bytes())
    }
}
