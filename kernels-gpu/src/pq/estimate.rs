//! The one f32 estimate: the distance from a rotated query to a decoded row.
//!
//! Each subspace gives a term, summed in order. Lane `l` of a team adds the terms `l, l + 8, ..`, and the eight sums
//! are added as a tree. A term comes from a table or from its codeword, with the same bits.

use nearwarp_simt::math::fma;
use nearwarp_simt::{Global, Word, block, kernel, warp};

use super::{Codebooks, Coded};
use crate::NONE;
use crate::exact::{Ranking, Rerank};
use crate::ivf::ScanLists;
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
        (0..N).fold(sum, |sum, at| {
            let q = query[at];
            let x = origin[at] + codeword[at];
            if metric == Metric::L2 { fma(q - x, q - x, sum) } else { fma(q, x, sum) }
        })
    })
}

/// The estimated cost of a slot. A team calls, and passes [`NONE`] if it has no slot but must join the warp's shuffles.
/// `term` gives the term for a subspace and a code.
fn estimate(coded: &Coded, ranking: &Ranking, slot: u32, term: impl Fn(u32, u32) -> f32) -> f32 {
    let (slot, subspaces) = if slot == NONE { (0, 0) } else { (slot, coded.books.subspaces) };
    let term_of = |subspace| term(subspace, coded.books.code(coded.codes_of(slot), subspace));
    let mut subspace = warp::lane() % TEAM;
    let mut part = 0.0;
    while subspace + TEAM < subspaces {
        let [first, second] = [term_of(subspace), term_of(subspace + TEAM)];
        (subspace, part) = (subspace + 2 * TEAM, part + first + second);
    }
    let sum = warp::team_sum::<TEAM>(if subspace < subspaces { part + term_of(subspace) } else { part });
    match ranking.metric {
        Metric::L2 => sum,
        Metric::InnerProduct => -sum,
        Metric::Cosine => (1.0 - sum * ranking.inverse_norms.get(slot)).clamp(0.0, 2.0),
    }
}

/// [`estimate`], with each term worked out from its codeword.
#[inline(always)]
fn direct_estimate(coded: &Coded, ranking: &Ranking, query: u32, slot: u32) -> f32 {
    let list = if slot == NONE { 0 } else { coded.lists.list_of(slot) };
    estimate(coded, ranking, slot, |subspace, code| term(&coded.books, ranking, query, list, subspace, code))
}

/// [`Rerank`] for candidates that are codes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RerankCodes {
    pub rerank: Rerank,
    pub coded: Coded,
}

kernel!(pq_rerank<A>(RerankCodes), threads: 512, blocks: 1, run: |RerankCodes { rerank, coded }: RerankCodes| {
    rerank.rank(|query, slot| direct_estimate(&coded, &rerank.ranking, query, slot))
});

/// [`Verify`] for candidates that are codes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct VerifyCodes {
    pub verify: Verify<Listing>,
    pub coded: Coded,
}

kernel!(pq_within<A>(VerifyCodes), threads: 128, blocks: 4, run: |VerifyCodes { verify, coded }: VerifyCodes| {
    verify.run_with(|query, slot, _| by_teams(slot, |slot| direct_estimate(&coded, &verify.ranking, query, slot)))
});

/// [`ScoreListed`] for ids whose rows are codes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScoreListedCodes {
    pub listed: ScoreListed,
    pub coded: Coded,
}

kernel!(listed_codes<A>(ScoreListedCodes), threads: 128, blocks: 4, run: |ScoreListedCodes { listed, coded }: ScoreListedCodes| {
    listed.score(|slot| move |query| direct_estimate(&coded, &listed.ranking, query, slot))
});

/// [`ScanLists`] for lists of codes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScanCodes {
    pub scan: ScanLists,
    pub coded: Coded,
    /// Where the table of terms starts in shared memory, in bytes; 0 if there is none.
    pub table_start: u32,
}

kernel!(pq_scan<A>(ScanCodes), threads: 512, blocks: 1, run: scan);

fn scan(ScanCodes { scan, coded, table_start }: ScanCodes) {
    let books = &coded.books;
    let ranking = &scan.scan.ranking;
    let table = block::shared().skip(table_start).cast::<f32>();
    scan.rank_by_teams(|query, list| {
        let direct = move |subspace, code| term(books, ranking, query, list, subspace, code);
        if table_start > 0 {
            block::sync();
            block::for_each(books.subspaces << books.bits, |at| {
                table.set(at, direct(at >> books.bits, at & ((1 << books.bits) - 1)))
            });
            block::sync();
        }
        move |slot| match table_start {
            0 => estimate(&coded, ranking, slot, direct),
            _ => estimate(&coded, ranking, slot, |subspace, code| table.get(subspace << books.bits | code)),
        }
    })
}
