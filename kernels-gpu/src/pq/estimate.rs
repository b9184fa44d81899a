//! The one f32 estimate: the distance from a rotated query to a decoded row.
//!
//! Each subspace gives a term, summed in order. Lane `l` of a team adds the terms `l, l + 8, ..`, and the eight sums
//! are added as a tree. A term comes from a table or from its codeword, with the same bits.

use nearwarp_simt::math::fma;
use nearwarp_simt::{Global, Word, kernel, warp};

use super::{Codebooks, Coded};
use crate::NONE;
use crate::exact::{Ranking, Rerank};
use crate::join::{Listing, Verify, by_teams};
use crate::listed::ScoreListed;
use crate::metric::{Metric, TEAM};

fn term(books: &Codebooks, ranking: &Ranking, query: u32, list: u32, subspace: u32, code: u32) -> f32 {
    let query = ranking.queries.row(query, ranking.query_quads).cast::<f32>();
    let [query, origin] = [query, books.origin(list)].map(|values| values.skip(subspace * books.len));
    let parts = [query, origin, books.codeword(list, subspace, code)];
    match books.len % 4 {
        0 => sum::<[f32; 4], 4>(parts, books.len, ranking.metric, |word| word),
        2 => sum::<[f32; 2], 2>(parts, books.len, ranking.metric, |word| word),
        _ => sum::<f32, 1>(parts, books.len, ranking.metric, |word| [word]),
    }
}

/// One subspace's term, from the query's, the origin's and the codeword's values. It loads `N` dimensions at a time.
fn sum<W: Word, const N: usize>(
    parts: [Global<f32>; 3],
    len: u32,
    metric: Metric,
    split: impl Fn(W) -> [f32; N],
) -> f32 {
    (0..len / N as u32).fold(0.0, |sum, word| {
        let [query, origin, codeword] = parts.map(|values| split(values.cast().get(word)));
        (0..N).fold(sum, |sum, at| add_dimension(metric, query[at], origin[at] + codeword[at], sum))
    })
}

/// Adds one dimension of a query and of a decoded row to a subspace's term.
#[inline(always)]
pub(super) fn add_dimension(metric: Metric, query: f32, decoded: f32, term: f32) -> f32 {
    if metric == Metric::L2 { fma(query - decoded, query - decoded, term) } else { fma(query, decoded, term) }
}

/// The estimated cost of a slot of this list. A team calls, and passes [`NONE`] if it has no slot but must join the
/// warp's shuffles.
#[inline(always)]
pub(super) fn estimate_in_list(coded: &Coded, ranking: &Ranking, query: u32, list: u32, slot: u32) -> f32 {
    let (slot, subspaces) = if slot == NONE { (0, 0) } else { (slot, coded.books.subspaces) };
    let books = &coded.books;
    let term_of = |subspace| term(books, ranking, query, list, subspace, books.code(coded.codes_of(slot), subspace));
    let mut subspace = warp::lane() % TEAM;
    let mut part = 0.0;
    while subspace + TEAM < subspaces {
        let [first, second] = [term_of(subspace), term_of(subspace + TEAM)];
        (subspace, part) = (subspace + 2 * TEAM, part + first + second);
    }
    let sum = warp::team_sum::<TEAM>(if subspace < subspaces { part + term_of(subspace) } else { part });
    cost_of_sum(ranking, slot, sum)
}

/// The estimated cost of a slot whose terms have this sum.
#[inline(always)]
pub(super) fn cost_of_sum(ranking: &Ranking, slot: u32, sum: f32) -> f32 {
    match ranking.metric {
        Metric::L2 => sum,
        Metric::InnerProduct => -sum,
        Metric::Cosine => (1.0 - sum * ranking.inverse_norms.get(slot)).clamp(0.0, 2.0),
    }
}

/// [`estimate_in_list`] for a slot of any list.
#[inline(always)]
fn estimate(coded: &Coded, ranking: &Ranking, query: u32, slot: u32) -> f32 {
    let list = if slot == NONE { 0 } else { coded.lists.list_of(slot) };
    estimate_in_list(coded, ranking, query, list, slot)
}

/// [`Rerank`] for candidates that are codes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RerankCodes {
    pub rerank: Rerank,
    pub coded: Coded,
    /// A query with more candidates is left to the scan, whose table makes it far quicker for each row.
    pub most_candidates: u32,
}

kernel!(pq_rerank<A>(RerankCodes), threads: 512, blocks: 1, run: |RerankCodes { rerank, coded, most_candidates }: RerankCodes| {
    rerank.rank_up_to(most_candidates, |query, slot| estimate(&coded, &rerank.ranking, query, slot))
});

/// [`Verify`] for candidates that are codes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct VerifyCodes {
    pub verify: Verify<Listing>,
    pub coded: Coded,
}

kernel!(pq_within<A>(VerifyCodes), threads: 128, blocks: 4, run: |VerifyCodes { verify, coded }: VerifyCodes| {
    verify.run_with(|query, slot, _| by_teams(slot, |slot| estimate(&coded, &verify.ranking, query, slot)))
});

/// [`ScoreListed`] for ids whose rows are codes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScoreListedCodes {
    pub listed: ScoreListed,
    pub coded: Coded,
}

kernel!(listed_codes<A>(ScoreListedCodes), threads: 128, blocks: 4, run: |ScoreListedCodes { listed, coded }: ScoreListedCodes| {
    listed.score(|slot| move |query| estimate(&coded, &listed.ranking, query, slot))
});
