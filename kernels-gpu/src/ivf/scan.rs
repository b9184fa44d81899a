//! Searching lists one query at a time, in f32: scanning the probed lists, and re-ranking candidates by their original
//! rows.

use nearwarp_simt::{Global, block, kernel, warp};

use super::{Lists, Probes};
use crate::NONE;
use crate::exact::{Ids, Scan, offer_items, share_of};
use crate::metric::{Metric, TEAM, cost, differing_bits, inverse_norm};
use crate::rows::Rows;
use crate::score::pack::is_allowed;
use crate::select::{MISSING, Results, Shortlist, ShortlistSpace};

/// [`Scan`] over the lists that each query probes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScanLists {
    pub scan: Scan,
    pub lists: Lists,
    pub probes: Probes,
}

kernel!(ivf_scan<A>(ScanLists), threads: 256, blocks: 3, run: |args: ScanLists| {
    args.rank_by_teams(|query, _| move |slot| args.scan.ranking.cost_loading::<4>(query, slot))
});

/// Consecutive rows of a list.
pub struct ListPart {
    pub list: u32,
    /// Where the list's pages start in their table.
    start: u32,
    first: u32,
    pub len: u32,
}

impl ScanLists {
    /// Cuts the probed lists into parts, and has the whole block call `offer(shortlist, query, part)` for its own.
    pub fn for_each_part(self, offer: impl Fn(&mut Shortlist, u32, ListPart)) {
        let Self { scan, lists, probes } = self;
        scan.for_each_slice(|shortlist, query, slice, slices| {
            let parts = (slices / probes.per_query.max(1)).max(1);
            let mut unit = slice;
            while unit < parts * probes.per_query {
                if let Some((list, [start, len])) = probes.get(&lists, query, unit / parts) {
                    let (first, len) = share_of(len, unit % parts, parts);
                    offer(shortlist, query, ListPart { list, start, first, len });
                }
                unit += slices;
            }
        })
    }

    /// The slot of one of a part's rows, if that may be returned.
    pub fn allowed_slot(&self, part: &ListPart, at: u32) -> Option<u32> {
        Some(self.lists.slot(part.start, part.first + at)).filter(|slot| is_allowed(self.scan.mask, *slot))
    }

    /// Scans the probed lists. Before each part of a list, the whole block calls `evaluator(query, list)`, which
    /// returns the function with which a team gets a slot's cost.
    pub fn rank_by_teams<C: Fn(u32) -> f32>(self, evaluator: impl Fn(u32, u32) -> C) {
        self.for_each_part(|shortlist, query, part| {
            let slot_at = |at| self.allowed_slot(&part, at).unwrap_or(NONE);
            self.scan.ranking.offer_rows(shortlist, query, part.len, slot_at, evaluator(query, part.list));
        })
    }
}

/// Evaluates each query's candidates exactly, and writes the best. A block owns a query.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Refine {
    pub queries: Rows,
    pub metric: Metric,
    /// As in [`crate::exact::Ranking`].
    pub counts_bits: bool,
    /// The candidates' positions in the lists, or with no lists, their slots. There are `per_query` for each query.
    pub candidates: Global<u64>,
    pub per_query: u32,
    pub lists: Lists,
    pub rows: Rows,
    /// Whether `rows` holds a row for each candidate. If not, it holds a row for each slot.
    pub gathered: bool,
    /// If present, a candidate that each query must not get.
    pub left_out: Global<u32>,
    pub ids: Ids,
    pub space: ShortlistSpace,
    pub results: Results,
}

kernel!(ivf_refine<A>(Refine), threads: 256, blocks: 3, run: refine);

fn refine(args: Refine) {
    let query = args.queries.row(block::index().into());
    let quads = args.rows.quads();
    let is_cosine = args.metric == Metric::Cosine;
    let factor = if is_cosine { inverse_norm::<{ warp::LANES }>(query, quads) } else { 1.0 };
    let first = block::index() * args.per_query;
    let slot_of = |candidate: u32| {
        let position = args.candidates.get(candidate);
        if args.lists.count == 0 {
            return position as u32;
        }
        args.lists.slot(args.lists.heads.get(position >> 32)[0], position as u32)
    };
    let left_out = if args.left_out.is_present() { args.left_out.get(block::index()).into() } else { MISSING };
    let row_at = |at| match first + at {
        candidate if [MISSING, left_out].contains(&args.candidates.get(candidate)) => NONE,
        candidate if args.gathered => candidate,
        candidate => slot_of(candidate),
    };
    let cost_of = |row: u32| {
        let (row, quads) = if row == NONE { (args.rows.row(0), 0) } else { (args.rows.row(row.into()), quads) };
        if args.counts_bits {
            return differing_bits(query, quads, row);
        }
        let scale = if is_cosine { inverse_norm::<TEAM>(row, quads) } else { 1.0 };
        cost(args.metric, |quad| query.quad(quad.into()).map(|value| value * factor), quads, row, scale)
    };
    let mut list = Shortlist::new(args.space);
    offer_items(&mut list, args.per_query, row_at, cost_of, |row| {
        args.ids.of(if args.gathered { slot_of(row) } else { row })
    });
    list.write(args.results, block::index().into());
}
