//! The kernels of a search: the two passes of the code tile, the choice among their candidates, and the scan.

use core::cell::Cell;

use nearwarp_simt::math::dot_bytes;
use nearwarp_simt::{Shared, block, kernel, unroll, warp};

use super::Estimator;
use crate::code_tile::{CodeEpilogue, CodePass, CodeScorer, CollectCodes, QueryTerms, SeedCodes, is_prepared_by_warp};
use crate::exact::{Candidates, Ranking};
use crate::ivf::{Lists, ScanLists};
use crate::join::{Listing, Verify};
use crate::listed::ScoreListed;
use crate::metric::TEAM;
use crate::select::Shortlist;

/// A pass of the code tile over codes of `BITS` bits. Unpacking is far quicker when it knows its width.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OfBits<const BITS: u32, E>(pub CodePass<Estimator, E>);

impl<const BITS: u32, E: CodeEpilogue> OfBits<BITS, E> {
    #[inline(always)]
    fn sweep(mut self) {
        self.0.scorer.quantizer.layout.bits = BITS;
        self.0.sweep()
    }
}

/// Seven bits have three planes, which take more registers than the usual number of blocks leaves.
#[cfg(target_arch = "nvptx64")]
const fn resident(bits: u32) -> u32 {
    if bits == 7 { 1 } else { crate::code_tile::RESIDENT_BLOCKS }
}

/// Each width is a family of its own, so that the driver compiles only the one that an index has.
macro_rules! passes {
    ($($bits:expr => $seed:ident $collect:ident,)*) => {$(
        kernel!(
            $seed<A>(OfBits<$bits, SeedCodes>), threads: crate::code_tile::MAX_THREADS, blocks: resident($bits),
            run: OfBits::sweep
        );
        kernel!(
            $collect<A>(OfBits<$bits, CollectCodes>), threads: crate::code_tile::MAX_THREADS, blocks: resident($bits),
            run: OfBits::sweep
        );
    )*};
}

passes! {
    1 => levels1_seed levels1_collect,
    2 => levels2_seed levels2_collect,
    3 => levels3_seed levels3_collect,
    4 => levels4_seed levels4_collect,
    5 => levels5_seed levels5_collect,
    6 => levels6_seed levels6_collect,
    7 => levels7_seed levels7_collect,
    8 => levels8_seed levels8_collect,
}

/// Writes the best of each query's candidates, whose scores are their estimates already. A block owns a query.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KeepEstimates {
    pub estimator: Estimator,
    pub ranking: Ranking,
    pub candidates: Candidates,
}

kernel!(rabitq_best<A>(KeepEstimates), threads: 512, blocks: 2, run: keep_estimates);

fn keep_estimates(KeepEstimates { estimator, ranking, candidates }: KeepEstimates) {
    let query = block::index();
    let count = candidates.counts.get(query);
    if count > candidates.capacity {
        if block::thread() == 0 {
            ranking.leave_to_scan(query);
        }
        return;
    }
    let entries = candidates.entries.row(query, candidates.capacity);
    let mut list = Shortlist::new(ranking.space);
    let estimate = |at| {
        let [score, slot] = entries.get(at);
        Some((estimator.cost(f32::from_bits(score)), slot))
    };
    list.offer_all(count, estimate, |slot| ranking.ids.of(slot));
    list.write(ranking.results, query.into());
}

/// [`Verify`] for these codes, whose candidates' scores are their estimates already.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct VerifyLevels {
    pub verify: Verify<Listing>,
    pub estimator: Estimator,
}

kernel!(rabitq_within<A>(VerifyLevels), threads: 128, blocks: 6, run: |VerifyLevels { verify, estimator }: VerifyLevels| {
    verify.run_with(|_, _, score| estimator.cost(score))
});

/// [`ScanLists`] for these codes. A thread takes one row at a time.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScanLevels {
    pub scan: ScanLists,
    pub estimator: Estimator,
    /// Where the query's terms and then its bytes are in shared memory, in bytes.
    pub query_start: u32,
}

kernel!(rabitq_scan<A>(ScanLevels), threads: 256, blocks: 3, run: scan);

impl ScanLevels {
    /// The shared memory that a query of this many steps takes.
    pub const fn query_bytes(steps: u32) -> u32 {
        16 + 32 * steps
    }

    fn terms(&self) -> Shared<[f32; 4]> {
        block::shared().skip(self.query_start).cast()
    }

    fn bytes(&self) -> Shared<u32> {
        self.terms().skip(1).cast()
    }

    /// Puts a query's residual for a list in shared memory. The whole block calls.
    fn prepare(&self, query: u32, list: u32) {
        block::sync();
        if warp::index() == 0 {
            let prepared = if is_prepared_by_warp(self.estimator.steps()) {
                self.prepare_by::<{ warp::LANES }>(query, list)
            } else {
                self.prepare_by::<TEAM>(query, list)
            };
            let [constant, weight, gain] = prepared.terms;
            if warp::lane() == 0 {
                self.terms().set(0, [constant, weight, gain, f32::from_bits(prepared.start)]);
            }
        }
        block::sync();
    }

    /// The first team of `LANES` lanes writes the query's bytes, and any others in its warp only keep it company.
    #[inline(always)]
    fn prepare_by<const LANES: u32>(&self, query: u32, list: u32) -> QueryTerms {
        self.estimator.prepare_holding::<LANES, 0>(query, list, |word, value| {
            if warp::lane() < LANES {
                self.bytes().set(word, value);
            }
        })
    }

    fn score(&self, slot: u32) -> f32 {
        let estimator = &self.estimator;
        let layout = estimator.quantizer.layout;
        let [constant, weight, gain, start] = self.terms().get(0);
        let mut sum = start.to_bits() as i32;
        for step in 0..estimator.steps() {
            let words = [0, 1, 2, 3].map(|pair| layout.load(estimator.code(slot).skip(step * layout.bits), pair));
            unroll!(pair in 4 => {
                let levels = layout.unpack(words[pair], pair as u32);
                let bytes = self.bytes().cast::<[u32; 2]>().get(4 * step + pair as u32);
                sum = dot_bytes(levels[1], bytes[1], dot_bytes(levels[0], bytes[0], sum));
            });
        }
        Estimator::score(sum as u32, estimator.factors(slot), [constant, weight, gain])
    }
}

fn scan(args: ScanLevels) {
    args.scan.for_each_part(|shortlist, query, part| {
        args.prepare(query, part.list);
        let estimate = |at| args.scan.allowed_slot(&part, at).map(|slot| (args.estimator.cost(args.score(slot)), slot));
        shortlist.offer_all(part.len, estimate, |slot| args.scan.scan.ranking.ids.of(slot));
    })
}

/// [`ScoreListed`] for these codes. Neighbouring rows are seldom in one list, so a team rounds the query's residual for
/// each row, and multiplies as it goes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScoreListedLevels {
    pub listed: ScoreListed,
    pub lists: Lists,
    pub estimator: Estimator,
}

kernel!(listed_levels<A>(ScoreListedLevels), threads: 128, blocks: 4, run: |args: ScoreListedLevels| {
    args.listed.score(|slot| {
        let list = args.lists.list_of(slot);
        move |query| args.estimate(query, list, slot)
    })
});

impl ScoreListedLevels {
    #[inline(always)]
    fn estimate(&self, query: u32, list: u32, slot: u32) -> f32 {
        let estimator = &self.estimator;
        let layout = estimator.quantizer.layout;
        let own_sum = Cell::new(0);
        let prepared = estimator.prepare_holding::<TEAM, 0>(query, list, |quad, bytes| {
            // A step has four pairs of quads.
            let pair = quad % 8 / 2;
            let levels = layout.unpack(layout.load(estimator.code(slot).skip(quad / 8 * layout.bits), pair), pair);
            own_sum.set(dot_bytes(if quad % 2 == 0 { levels[0] } else { levels[1] }, bytes, own_sum.get()));
        });
        let sum = prepared.start.wrapping_add(warp::team_count::<TEAM>(own_sum.get() as u32));
        estimator.cost(Estimator::score(sum, estimator.factors(slot), prepared.terms))
    }
}
