//! Where a row's levels and factors are in its code.
//!
//! A code is words: `bits` for each *step* of 32 dimensions, and then the row's two factors. A step has a *plane* for
//! each power of two in `bits`, the widest first, which holds that many of each level's bits, the highest first. In a
//! plane of width `w`, byte `j` of word `g w / 8` has the bits of dimension `4 g + j`, from bit `g w % 8` up. So a
//! shift and a mask turn a word into four bytes, which is what tensor cores and `dp4a` take.

use nearwarp_simt::{Global, unroll, warp};

use crate::metric::TEAM;

const STEP_DIMS: u32 = 32;
const FACTOR_WORDS: u32 = 2;
/// A 1 in each byte.
pub(super) const BYTES: u32 = 0x0101_0101;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct CodeLayout {
    pub steps: u32,
    pub bits: u32,
}

impl CodeLayout {
    pub const fn quads(&self) -> u32 {
        self.steps * STEP_DIMS / 4
    }

    /// The words that hold levels. The factors follow them.
    pub const fn level_words(&self) -> u32 {
        self.steps * self.bits
    }

    pub const fn words(&self) -> u32 {
        self.level_words() + FACTOR_WORDS
    }

    /// The first word, within a step, of the plane of this width.
    const fn plane_start(&self, width: u32) -> u32 {
        self.bits & !(2 * width - 1)
    }

    /// Writes a step, if `writes`. A team calls, and each lane gives the levels of its own quad, as bytes.
    pub(super) fn store(&self, step: Global<u32>, levels: u32, writes: bool) {
        let quad = warp::lane() % TEAM;
        unroll!(width in [8 4 2 1] => {
            let width = width as u32;
            if self.bits & width != 0 {
                let own = (levels >> (self.bits & (width - 1)) & (BYTES * ((1 << width) - 1))) << (quad * width % 8);
                // The lanes that share a word have different bits of it, so their sum is the word.
                let word = match width {
                    8 => own,
                    4 => warp::team_count::<2>(own),
                    2 => warp::team_count::<4>(own),
                    _ => warp::team_count::<8>(own),
                };
                if writes && (quad * width).is_multiple_of(8) {
                    step.set(self.plane_start(width) + quad * width / 8, word);
                }
            }
        });
    }

    /// The words of a step that hold one of its four *pairs* of quads.
    #[inline(always)]
    pub(super) fn load(&self, step: Global<u32>, pair: u32) -> [u32; 3] {
        if self.bits == 8 {
            let [first, second] = step.cast::<[u32; 2]>().get(pair);
            return [first, second, 0];
        }
        let word_of = |width: u32| match self.bits & width {
            0 => 0,
            _ => step.get(self.plane_start(width) + pair * width / 4),
        };
        [word_of(4), word_of(2), word_of(1)]
    }

    /// The levels of a pair of quads as signed bytes, from its words. They are less [`Self::byte_offset`].
    #[inline(always)]
    pub(super) fn unpack(&self, words: [u32; 3], pair: u32) -> [u32; 2] {
        let plane = |word: u32, width: u32, quad: u32| word >> (quad * width % 8) & (BYTES * ((1 << width) - 1));
        match self.bits {
            8 => [words[0] ^ (0x80 * BYTES), words[1] ^ (0x80 * BYTES)],
            _ => [2 * pair, 2 * pair + 1].map(|quad| {
                plane(words[0], 4, quad) << (self.bits & 3)
                    | plane(words[1], 2, quad) << (self.bits & 1)
                    | plane(words[2], 1, quad)
            }),
        }
    }

    /// What is taken off a level to make it fit a signed byte.
    pub(super) fn byte_offset(&self) -> i32 {
        if self.bits == 8 { 128 } else { 0 }
    }
}
