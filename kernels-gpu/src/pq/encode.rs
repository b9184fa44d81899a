//! Finding codes, and training every codebook at once. Residuals and codes are kept by dimension and then by row, so
//! that a warp's lanes, which take neighbouring rows, read neighbouring words and the same codewords.

use nearwarp_simt::math::fma;
use nearwarp_simt::{Global, block, kernel, unroll};

use super::{Codebooks, Coded};

/// Subtracts its list's origin from each rotated row. A thread owns eight dimensions of a row, which are one 32-byte
/// sector of memory.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Residuals {
    pub books: Codebooks,
    /// The rotated rows, with the same stride as the origins.
    pub rotated: Global<f32>,
    pub labels: Global<u32>,
    pub count: u32,
    pub residuals: Global<f32>,
}

kernel!(
    pq_residuals<A>(Residuals), threads: 256, blocks: 6,
    run: |Residuals { books, rotated, labels, count, residuals }: Residuals| {
        let sectors = books.dim().div_ceil(8).max(1);
        let thread = block::grid_team::<1>();
        let row = thread / 32 / sectors * 32 + thread % 32;
        let sector = thread / 32 % sectors;
        if row < count {
            let [values, origin] = [rotated.row(row, books.origin_stride), books.origin(labels.get(row))]
                .map(|values| [0, 1].map(|half| values.cast::<[f32; 4]>().get(2 * sector + half)));
            unroll!(at in 8 => {
                if 8 * sector + (at as u32) < books.dim() {
                    residuals.row(8 * sector + at as u32, count).set(row, values[at / 4][at % 4] - origin[at / 4][at % 4]);
                }
            });
        }
    }
);

/// What the subvectors nearest to each codeword add up to. The sums are in fixed point, so their order does not matter.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CodewordSums {
    /// The sums, laid out as [`Codebooks::by_dim`] is.
    pub sums: Global<u64>,
    /// The number of subvectors, by codebook and code.
    pub counts: Global<u32>,
    /// The fixed-point number that stands for 1.
    pub units: f64,
}

impl CodewordSums {
    pub const ABSENT: Self = Self { sums: Global::ABSENT, counts: Global::ABSENT, units: 0.0 };
    /// The most units that one value adds, so that 2^31 of them fit.
    pub const MAX_UNITS: f64 = (1u64 << 32) as f64;
}

/// Finds the nearest codeword of each subvector. A thread owns two subvectors that share a codebook, which halves the
/// loads of codewords. Arithmetic bounds it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Encode {
    pub books: Codebooks,
    pub residuals: Global<f32>,
    pub labels: Global<u32>,
    pub count: u32,
    pub codes: Global<u8>,
    /// In training, each subvector is added to these sums, and `codes` is not written.
    pub totals: CodewordSums,
}

impl Encode {
    /// How many threads share the rows, and how many the subspaces.
    pub fn threads(&self) -> [u32; 2] {
        let rows = self.count;
        let subspaces = self.books.subspaces;
        if self.books.per_list { [rows, subspaces.div_ceil(2)] } else { [rows.div_ceil(2), subspaces] }
    }
}

kernel!(pq_encode<A>(Encode), threads: 128, blocks: 6, run: encode);

fn encode(args: Encode) {
    let Encode { books, residuals, count, totals, .. } = args;
    let [across, down] = args.threads();
    let row = block::grid_team::<1>() % across.max(1);
    let subspace = block::grid_team::<1>() / across.max(1);
    if subspace >= down {
        return;
    }
    let other = if books.per_list { (row, subspace + down) } else { (row + across, subspace) };
    let has_other = other.0 < count && other.1 < books.subspaces;
    let items = [(row, subspace), if has_other { other } else { (row, subspace) }];
    let value = |item: usize, dim: u32| residuals.get((items[item].1 * books.len + dim) * count + items[item].0);
    let book = books.book(if books.per_list { args.labels.get(row) } else { 0 }, subspace);
    let codewords = books.by_dim.row(book, books.len << books.bits).cast::<[f32; 4]>();

    let mut best = [(f32::INFINITY, 0); 2];
    for sixteen in 0..1u32 << (books.bits - 4) {
        let mut distances = [[0f32; 16]; 2];
        for dim in 0..books.len {
            let values = [value(0, dim), value(1, dim)];
            let quads = [0, 1, 2, 3].map(|quad| codewords.skip((dim << books.bits) / 4 + 4 * sixteen).get(quad));
            unroll!(item in [0 1] => { unroll!(at in 16 => {
                let difference = values[item] - quads[at / 4][at % 4];
                distances[item][at] = fma(difference, difference, distances[item][at]);
            }); });
        }
        // With the code in place of a distance's last four bits, one comparison keeps both.
        unroll!(item in [0 1] => {
            let mut least = u32::MAX;
            unroll!(at in 16 => { least = least.min(distances[item][at].to_bits() & !15 | at as u32) });
            if f32::from_bits(least & !15) < best[item].0 {
                best[item] = (f32::from_bits(least & !15), 16 * sixteen + least % 16);
            }
        });
    }
    unroll!(item in [0 1] => {
        let code = best[item].1;
        let (row, subspace) = items[item];
        if !totals.sums.is_present() {
            args.codes.set(subspace * count + row, code as u8);
        } else if item == 0 || has_other {
            totals.counts.atomic_add(book << books.bits | code, 1);
            for dim in 0..books.len {
                let units = (f64::from(value(item, dim)) * totals.units).clamp(-CodewordSums::MAX_UNITS, CodewordSums::MAX_UNITS);
                totals.sums.row(book, books.len << books.bits).atomic_add(dim << books.bits | code, units as i64 as u64);
            }
        }
    });
}

/// Moves each codeword to the mean of its subvectors, if it has any, and updates both layouts. A thread owns one value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MoveCodewords {
    pub books: Codebooks,
    pub values: u64,
    pub totals: CodewordSums,
}

kernel!(
    pq_move<A>(MoveCodewords), threads: 256, blocks: 4,
    run: |MoveCodewords { books, values, totals }: MoveCodewords| {
        block::for_each_in_grid(values, |at| {
            let line = at >> books.bits;
            let len = u64::from(books.len.max(1));
            let codeword = (line / len) << books.bits | at & ((1 << books.bits) - 1);
            let count = totals.counts.get(codeword);
            if count > 0 {
                books.by_dim.set(at, (totals.sums.get(at) as i64 as f64 / f64::from(count) / totals.units) as f32);
            }
            books.by_code.set(codeword * len + line % len, books.by_dim.get(at));
        })
    }
);

/// Packs codes into their slots. A thread owns eight codes of a row, which are whole bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct StoreCodes {
    pub coded: Coded,
    pub codes: Global<u8>,
    pub slots: Global<u32>,
    pub count: u32,
}

kernel!(pq_store<A>(StoreCodes), threads: 256, blocks: 6, run: |StoreCodes { coded, codes, slots, count }: StoreCodes| {
    let books = coded.books;
    let thread = block::grid_team::<1>();
    let eights = books.subspaces.div_ceil(8).max(1);
    let row = thread / eights;
    let eight = thread % eights;
    if row < count {
        let to = coded.codes_of(slots.get(row));
        let mut bits = 0u64;
        unroll!(at in 8 => {
            if 8 * eight + (at as u32) < books.subspaces {
                bits |= u64::from(codes.get((8 * eight + at as u32) * count + row)) << (at as u32 * books.bits);
            }
        });
        for byte in eight * books.bits..books.code_bytes().min((eight + 1) * books.bits) {
            to.set(byte, bits as u8);
            bits >>= 8;
        }
    }
});
