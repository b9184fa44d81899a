//! Dropping candidates by the f32 costs of the likeliest.
//!
//! A threshold that comes from a cost is only half as far below the k-th score as one that comes from a lower score.
//! With the wide bound of int8, that spares most of the rows that would be read to rank the candidates.

use nearwarp_simt::{block, kernel};

use super::Rerank;
use crate::NONE;
use crate::metric::TEAM;
use crate::select::{Workspace, cost_of, rank_of};

/// With fewer candidates than this for each result, evaluating some of them twice does not pay.
const MIN_CANDIDATES_PER_RESULT: u32 = 3;

/// Evaluates the k candidates with the best scores, and drops those that cannot beat the worst of them. It takes the
/// arguments and the grid of the ranking that follows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sift(pub Rerank);

kernel!(exact_sift<A>(Sift), threads: 512, blocks: 2, run: sift);

fn sift(Sift(args): Sift) {
    let query = block::index();
    let candidates = args.tighten.candidates;
    let k = args.tighten.k;
    // The first pass of a shrunk query has scores that stand for no cost.
    if candidates.shrinkage(query) != 0 {
        return;
    }
    let pays = |count: &u32| *count >= MIN_CANDIDATES_PER_RESULT * k && count + k <= candidates.capacity;
    let Some(count) = args.tighten.apply(query).filter(pays) else { return };
    let entries = args.entries(query);
    let workspace = Workspace::claim();
    let rank_at = |at| rank_of(-f32::from_bits(entries.get(at)[0]));
    let cut = workspace.cut(count, k, 0, |at| Some(rank_at(at)));
    let likeliest = entries.skip(count);
    let keep = |at, entry| {
        if at < k {
            likeliest.set(at, entry)
        }
    };
    workspace.retain(count, |at| (rank_at(at) <= cut.bound).then(|| entries.get(at)), keep);

    let teams = block::threads() / TEAM;
    let mut worst = 0;
    for iteration in 0..k.div_ceil(teams.max(1)) {
        let at = iteration * teams + block::thread() / TEAM;
        let cost = args.ranking.cost(query, if at < k { args.row_of(likeliest.get(at)) } else { NONE });
        worst = worst.max(if at < k { rank_of(cost) } else { 0 });
    }
    let (_, worst) = workspace.range(block::threads(), &|_| Some(worst));

    let threshold = candidates.threshold_of(query, cost_of(worst));
    let passing = |at| Some(entries.get(at)).filter(|[score, _]| f32::from_bits(*score) >= threshold);
    let kept = workspace.retain(count, passing, |at, entry| entries.set(at, entry));
    if block::thread() == 0 {
        candidates.counts.set(query, kept);
    }
}
