//! What the two phases do with a strip's scores: set a first threshold, and collect the rows that reach it.

use nearwarp_simt::unroll;
use nearwarp_simt::warp::{self, LANES};

use super::pass::{CodeTileSpace, GroupScores};
use super::tasks::CodeTask;
use super::{CodePass, MAX_TASK_QUERIES, QUERY_GRAIN, STRIP_ROWS};
use crate::exact::Candidates;

/// A record in a warp's queue has a lane's eight scores, and then their two thresholds, first place and first row.
const RECORD_CELLS: u32 = 3;
pub(super) const QUEUE_CELLS: u32 = RECORD_CELLS * LANES;
/// The seeds that a strip gives each query.
pub const SEEDS_PER_STRIP: u32 = 4;

pub trait CodeEpilogue: Copy {
    /// The most queries in a task, whose sums must share the registers with this epilogue.
    const MOST_QUERIES: u32;

    /// A word to keep for a query while the task runs. One lane calls.
    fn begin(candidates: &Candidates, task: &CodeTask, query: u32, takes_part: bool) -> u32;

    /// Takes a strip's scores for the queries at `place` and after it. Rows that may not be returned score NaN. The
    /// whole warp calls, and `queued` is the length of its queue.
    fn take<S>(
        pass: &CodePass<S, Self>,
        task: &CodeTask,
        queued: &mut u32,
        strip_and_place: (u32, u32),
        scores: &GroupScores,
        thresholds: [f32; 2],
    );

    /// The whole warp calls, after its last strip.
    fn end<S>(_pass: &CodePass<S, Self>, _task: &CodeTask, _queued: u32) {}
}

/// The best of a lane's four rows, for each of its two queries.
#[inline(always)]
fn best_of(scores: &GroupScores) -> [f32; 2] {
    [0, 1].map(|side| scores[0][side].max(scores[1][side]).max(scores[2][side].max(scores[3][side])))
}

/// Appends the best score of each eight rows, as [`crate::exact::Seed`] does.
#[derive(Clone, Copy)]
pub struct SeedCodes;

impl CodeEpilogue for SeedCodes {
    const MOST_QUERIES: u32 = MAX_TASK_QUERIES - QUERY_GRAIN;

    /// The word is the position of the task's first seed in the query's list.
    fn begin(candidates: &Candidates, task: &CodeTask, query: u32, takes_part: bool) -> u32 {
        if takes_part {
            candidates.counts.atomic_add(query, task.strips * SEEDS_PER_STRIP)
        } else {
            candidates.capacity
        }
    }

    #[inline(always)]
    fn take<S>(
        pass: &CodePass<S, Self>,
        _: &CodeTask,
        _: &mut u32,
        (strip, place): (u32, u32),
        scores: &GroupScores,
        _: [f32; 2],
    ) {
        let [first, second] = best_of(scores);
        // Two lanes with the same queries and neighbouring rows each take one of the queries.
        let side = warp::lane() / 4 % 2;
        let (kept, given) = if side == 0 { (first, second) } else { (second, first) };
        let best = kept.max(f32::from_bits(warp::shuffle_xor(given.to_bits(), 4)));
        let [query, first_seed] = CodeTileSpace::members().get(place + side);
        let at = first_seed + strip * SEEDS_PER_STRIP + warp::lane() / 8;
        let Candidates { entries, capacity, .. } = pass.candidates;
        if at < capacity {
            entries.row(query, capacity).set(at, [best.max(f32::NEG_INFINITY).to_bits(), 0]);
        }
    }
}

/// Appends every row that reaches its query's threshold.
///
/// An append needs a round trip to a global counter. So a lane with a hit puts its scores in its warp's queue,
/// and the warp empties a full queue in one go.
#[derive(Clone, Copy)]
pub struct CollectCodes;

impl CodeEpilogue for CollectCodes {
    const MOST_QUERIES: u32 = MAX_TASK_QUERIES;

    fn begin(_: &Candidates, _: &CodeTask, _: u32, _: bool) -> u32 {
        0
    }

    #[inline(always)]
    fn take<S>(
        pass: &CodePass<S, Self>,
        task: &CodeTask,
        queued: &mut u32,
        (strip, place): (u32, u32),
        scores: &GroupScores,
        thresholds: [f32; 2],
    ) {
        let [first, second] = best_of(scores);
        let is_hit = (first >= thresholds[0]) | (second >= thresholds[1]);
        let lanes_hit = warp::ballot(is_hit);
        if lanes_hit == 0 {
            return;
        }
        if *queued + lanes_hit.count_ones() > LANES {
            Self::end(pass, task, *queued);
            *queued = 0;
        }
        if is_hit {
            let record = CodeTileSpace::queue().row(*queued + warp::rank_in(lanes_hit), RECORD_CELLS);
            unroll!(side in [0 1] => { record.set(side, scores.map(|row| row[side].to_bits())) });
            record.set(
                2,
                [thresholds[0].to_bits(), thresholds[1].to_bits(), place, strip * STRIP_ROWS + warp::lane() / 4],
            );
        }
        *queued += lanes_hit.count_ones();
    }

    /// Moves the hits in the queue to the queries' lists. Each lane takes one record.
    #[inline(always)]
    fn end<S>(pass: &CodePass<S, Self>, task: &CodeTask, queued: u32) {
        let Candidates { entries, capacity, counts, .. } = pass.candidates;
        warp::sync();
        if warp::lane() < queued {
            let record = CodeTileSpace::queue().row(warp::lane(), RECORD_CELLS);
            let [.., place, row] = record.get(2);
            let values = record.cast::<f32>();
            let first_slot = pass.tasks.slot(task, row);
            let mut hits = 0u32;
            unroll!(side in [0 1] => {
                let scores = record.cast::<[f32; 4]>().get(side);
                let threshold = values.get(8 + side);
                unroll!(at in 4 => { hits |= u32::from(scores[at] >= threshold) << (4 * side + at) });
            });
            while hits != 0 {
                let at = hits.trailing_zeros();
                let [query, _] = CodeTileSpace::members().get(place + at / 4);
                let position = counts.atomic_add(query, 1);
                if position < capacity {
                    entries.row(query, capacity).set(position, [values.get(at).to_bits(), first_slot + at % 4 * 8]);
                }
                hits &= hits - 1;
            }
        }
        warp::sync();
    }
}
