//! Each query's candidates: the rows that the first pass could not rule out, and the threshold that they reached.

use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::{Global, block, kernel};

use crate::score::pack::Biases;
use crate::select::{Workspace, cost_of, rank_of};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Candidates {
    /// There are `capacity` entries for each query. An entry is the bits of an f32 score, and a slot.
    pub entries: Global<[u32; 2]>,
    /// A multiple of 32, so that a tile's seeds fit whole or not at all.
    pub capacity: u32,
    /// The number of each query's candidates. A count above `capacity` means that the list overflowed. The first
    /// pass then does no more for the query.
    pub counts: Global<u32>,
    /// A row whose upper score is below this cannot be among the best. Once a query needs no rows, it is infinite.
    pub thresholds: Global<f32>,
    /// The error bound of each query's scores, as [`crate::score::bound`] works it out. It is absent if they have none.
    pub slacks: Global<f32>,
    /// Each query's [conversion](crate::score::pack::Normalization::conversion) of costs to scores.
    pub conversions: Global<f64>,
    /// Present if queries may be shrunk. It has each one's [shrinkage](crate::score::pack::Mapping::shrinkage).
    pub shrinkages: Global<u32>,
}

/// This share of its terms covers the rounding of a cost, and that of turning it into a score.
const CONVERSION_ERROR: f64 = 1.0 / 4096.0;

impl Candidates {
    /// The upper score that every row reaches if it costs no more than this.
    pub fn threshold_of(&self, query: u32, cost: f32) -> f32 {
        let conversion = self.conversions.row(query, 2u32);
        let offset = conversion.get(0);
        let term = conversion.get(1) * f64::from(cost);
        let doubt = f64::from(self.slacks.get(query)) + CONVERSION_ERROR * (offset.abs() + term.abs());
        ((offset - term - doubt) as f32).max(f32::MIN)
    }

    pub(super) fn shrinkage(&self, query: u32) -> u32 {
        if self.shrinkages.is_present() { self.shrinkages.get(query) } else { 0 }
    }

    /// Takes a query that has its results out of any later pass.
    pub(super) fn settle(&self, query: u32) {
        self.thresholds.set(query, f32::INFINITY);
    }
}

/// Raises each query's threshold to the k-th best lower score, and drops the candidates below it. A block owns a query.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tighten {
    pub candidates: Candidates,
    pub biases: Biases,
    pub format: TileFormat,
    pub k: u32,
    /// Whether the entries are the lower scores that [`super::Seed`] wrote. Those only set the threshold and are then
    /// dropped, so it does not matter if some did not fit.
    pub seeds: bool,
}

kernel!(exact_tighten<A>(Tighten), threads: 512, blocks: 4, run: |args: Tighten| _ = args.apply(block::index()));

impl Tighten {
    /// Returns how many candidates are left, or `None` if the query's list overflowed.
    pub(super) fn apply(&self, query: u32) -> Option<u32> {
        let Candidates { entries, capacity, counts, thresholds, slacks, .. } = self.candidates;
        let entries = entries.row(query, capacity);
        let count = counts.get(query);
        let mut threshold = thresholds.get(query);
        let slack = if slacks.is_present() { slacks.get(query) } else { 0.0 };
        let count = if self.seeds && threshold < f32::INFINITY { count.min(capacity) } else { count };
        if count > capacity {
            return None;
        }
        let workspace = Workspace::claim();
        if count >= self.k {
            let lower_rank = |at| {
                let [score, slot] = entries.get(at);
                let width = if self.seeds { 0.0 } else { self.biases.width(self.format, slot) };
                rank_of(width - f32::from_bits(score))
            };
            // A cut goes over the list several times, and the biases are scattered. So if the list has room, the lower
            // scores are noted behind it. Each thread reads only those that it wrote.
            let notes = entries.skip(count).cast::<u32>();
            let is_noted = !self.seeds && count <= 2 * (capacity - count);
            if is_noted {
                block::for_each(count, |at| notes.set(at, lower_rank(at)));
            }
            let word = |at| Some(if is_noted { notes.get(at) } else { lower_rank(at) });
            let cut = workspace.cut(count, self.k, self.k / 32, word);
            threshold = threshold.max(-cost_of(cut.bound) - 2.0 * slack);
        }
        let passing = |at| Some(entries.get(at)).filter(|[score, _]| f32::from_bits(*score) >= threshold);
        let kept = workspace.retain(if self.seeds { 0 } else { count }, passing, |at, entry| entries.set(at, entry));
        if block::thread() == 0 {
            thresholds.set(query, threshold);
            counts.set(query, kept);
        }
        Some(kept)
    }
}
