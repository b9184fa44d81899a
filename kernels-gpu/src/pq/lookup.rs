//! Scoring codes in the code tile. Each block holds the codewords in shared memory as f16, and a lane looks up its
//! part of a row there, so no decoded row is ever stored. The lookups bound it.

use nearwarp_simt::math::{fma, from_f16, to_f16};
use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::{Global, Shared, block, kernel, unroll, warp};

use super::Coded;
use crate::code_tile::{
    CodeEpilogue, CodePass, CodeScorer, CollectCodes, LANE_ROWS, QueryTerms, STEP_WORDS, SeedCodes,
};
use crate::metric::Metric;
use crate::score::pack::{F16_MAX, Normalization, within_f16};

/// How a normalized row is split for the code tile. It is its origin in f32 plus its codewords in f16. Under cosine
/// both are multiplied by the factor that gives the row unit length. The origin has had any centre subtracted, and the
/// factor must not apply to that, so a third part adds the centre back `factor - 1` times.
#[derive(Clone, Copy)]
pub(super) struct Split(pub Normalization);

impl Split {
    pub fn centre(&self, dim: u32) -> f32 {
        if self.0.centre.is_present() { self.0.centre.cast().get(dim) } else { 0.0 }
    }

    /// The centre as the third part has it. Only cosine has that part.
    pub fn scaled_centre(&self, dim: u32) -> f32 {
        if self.0.metric == Metric::Cosine { self.centre(dim) * self.0.scale } else { 0.0 }
    }

    /// Each part is kept within the range of f16, so that no score can overflow. The row's slack covers what is lost.
    pub fn origin(&self, dim: u32, value: f32) -> f32 {
        within_f16((value - self.centre(dim)) * self.0.scale)
    }

    pub fn codeword(&self, value: f32) -> u16 {
        to_f16(within_f16(value * self.0.scale))
    }

    pub fn row_factor(&self, inverse_norm: impl FnOnce() -> f32) -> f32 {
        if self.0.metric == Metric::Cosine { inverse_norm().min(F16_MAX) } else { 1.0 }
    }
}

/// The table of codewords. A *word* is two dimensions of a subspace, and a subspace of odd length is padded with a
/// zero. The table is indexed by a row's word, and then by code.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct TableLayout {
    pub steps: u32,
    subspace_words: u32,
    /// 2^31 over `subspace_words`, rounded up. Multiplying by it is far quicker than dividing.
    reciprocal: u32,
    bits: u32,
}

impl TableLayout {
    pub const fn new(subspaces: u32, subspace_dim: u32, bits: u32) -> Self {
        let subspace_words = subspace_dim.div_ceil(2);
        let steps = (subspaces * subspace_words).div_ceil(STEP_WORDS);
        Self { steps, subspace_words, reciprocal: (1u32 << 31).div_ceil(subspace_words), bits }
    }

    const fn entries(&self) -> u32 {
        (self.steps * STEP_WORDS) << self.bits
    }

    pub const fn bytes(&self) -> u32 {
        4 * self.entries()
    }

    /// The subspace that a word belongs to. For the padding of the last step, it is past the last.
    fn subspace_of(&self, word: u32) -> u32 {
        ((u64::from(2 * word) * u64::from(self.reciprocal)) >> 32) as u32
    }
}

/// The codes of an index whose subspaces each have a codebook, and a batch of queries.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Lookup {
    pub coded: Coded,
    pub normalization: Normalization,
    /// The normalized queries in f16, each padded to whole steps of its normalization.
    pub queries: Global<u16>,
    /// The lower biases when seeding, and the upper ones when collecting.
    pub biases: Global<f32>,
    pub inverse_norms: Global<f32>,
    pub layout: TableLayout,
    /// Where the table starts in shared memory, in bytes.
    pub table_start: u32,
}

kernel!(
    lookup_seed<A>(CodePass<Lookup, SeedCodes>),
    threads: crate::code_tile::MAX_THREADS, blocks: crate::code_tile::RESIDENT_BLOCKS, run: sweep
);

kernel!(
    lookup_collect<A>(CodePass<Lookup, CollectCodes>),
    threads: crate::code_tile::MAX_THREADS, blocks: crate::code_tile::RESIDENT_BLOCKS, run: sweep
);

/// The barrier that follows the first task's queries also covers the table.
#[inline(always)]
fn sweep<E: CodeEpilogue>(pass: CodePass<Lookup, E>) {
    pass.scorer.fill_table();
    pass.sweep()
}

impl Lookup {
    fn table(&self) -> Shared<u32> {
        block::shared().skip(self.table_start).cast()
    }

    /// The dimension of one half of a word, unless that half is padding.
    fn dim_of(&self, word: u32, half: u32) -> Option<u32> {
        let books = &self.coded.books;
        let subspace = self.layout.subspace_of(word);
        let within = 2 * (word - subspace * self.layout.subspace_words) + half;
        (subspace < books.subspaces && within < books.len).then_some(subspace * books.len + within)
    }

    fn fill_table(&self) {
        let books = &self.coded.books;
        block::for_each(self.layout.entries(), |entry| {
            let code = entry & ((1 << books.bits) - 1);
            let rounded = |dim: u32| Split(self.normalization).codeword(books.by_dim.get(dim << books.bits | code));
            let [low, high] = [0, 1].map(|half| self.dim_of(entry >> books.bits, half).map_or(0, rounded));
            self.table().set(entry, u32::from(low) | u32::from(high) << 16);
        });
    }

    /// Where the codes for the two words of a pair start, in bits from the start of a row. Padding repeats the last
    /// code, and the table has zeros for it.
    fn first_bits(&self, step: u32, pair: u32) -> [u32; 2] {
        let books = &self.coded.books;
        let first_word = step * STEP_WORDS + 2 * pair;
        [0, 1].map(|at| self.layout.subspace_of(first_word + at).min(books.subspaces - 1) * books.bits)
    }

    /// How many bits of an aligned word lie before a slot's codes.
    fn lead_bits(&self, slot: u32) -> u32 {
        slot % 4 * self.coded.books.code_bytes() % 4 * 8
    }
}

impl CodeScorer for Lookup {
    const FORMAT: TileFormat = TileFormat::F16;
    /// The aligned word in which the pair's codes start, and the next if they reach into it.
    type Words = [u32; 2];

    fn steps(&self) -> u32 {
        self.layout.steps
    }

    /// The query is the same for every list. Its sums start from its product with the list's origin, and its one term
    /// is its product with the centre.
    #[inline(always)]
    fn prepare<const LANES: u32>(&self, query: u32, list: u32, write: impl Fn(u32, u32)) -> QueryTerms {
        let values = self.queries.row(query, self.normalization.padded_dim());
        let origin = self.coded.books.origin(list);
        let split = Split(self.normalization);
        let mut of_origin = 0.0;
        let mut of_centre = 0.0;
        warp::for_each::<LANES>(self.layout.steps * STEP_WORDS, |word| {
            let load = |dim: u32| (values.get(dim), split.origin(dim, origin.get(dim)), split.scaled_centre(dim));
            let halves = [0, 1].map(|half| self.dim_of(word, half).map_or((0, 0.0, 0.0), load));
            unroll!(half in [0 1] => {
                let (value, origin, centre) = halves[half];
                of_origin = fma(from_f16(value), origin, of_origin);
                of_centre = fma(from_f16(value), centre, of_centre);
            });
            write(word, u32::from(halves[0].0) | u32::from(halves[1].0) << 16);
        });
        let start = warp::team_sum::<LANES>(of_origin).to_bits();
        QueryTerms { start, terms: [warp::team_sum::<LANES>(of_centre), 0.0, 0.0] }
    }

    #[inline(always)]
    fn prefetch(&self, slot: u32) {
        self.coded.codes_of(slot).prefetch(0);
        self.biases.prefetch(slot);
    }

    #[inline(always)]
    fn load(&self, slot: u32, step: u32, pair: u32) -> [[u32; 2]; 4] {
        let books = &self.coded.books;
        let [first, second] = self.first_bits(step, pair).map(|bit| self.lead_bits(slot) + bit);
        let reaches_next = (second + books.bits - 1) / 32 > first / 32;
        let words = self.coded.codes.cast::<u32>().skip(u64::from(slot) * u64::from(books.code_bytes()) / 4);
        // The lane's rows are a whole number of words apart.
        LANE_ROWS.map(|row| {
            let words = words.skip(first / 32).skip(row / 4 * books.code_bytes());
            [words.get(0), if reaches_next { words.get(1) } else { 0 }]
        })
    }

    #[inline(always)]
    fn unpack(&self, [low, high]: [u32; 2], slot: u32, step: u32, pair: u32) -> [u32; 2] {
        let bits = self.coded.books.bits;
        let [first, second] = self.first_bits(step, pair);
        let codes = ((u64::from(high) << 32 | u64::from(low)) >> ((self.lead_bits(slot) + first) % 32)) as u32;
        let look_up = |at: u32, codes: u32| {
            let word = step * STEP_WORDS + 2 * pair + at;
            self.table().get((word << bits) + (codes & ((1 << bits) - 1)))
        };
        [look_up(0, codes), look_up(1, codes >> (second - first))]
    }

    #[inline(always)]
    fn factors(&self, slot: u32) -> [f32; 2] {
        [Split(self.normalization).row_factor(|| self.inverse_norms.get(slot)), self.biases.get(slot)]
    }

    #[inline(always)]
    fn score(sum: u32, [factor, bias]: [f32; 2], [of_centre, ..]: [f32; 3]) -> f32 {
        fma(factor, f32::from_bits(sum), fma(factor - 1.0, of_centre, bias))
    }
}
