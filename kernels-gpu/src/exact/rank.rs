//! The f32 half of an exact search: evaluating rows for one query, and writing the best k.

use nearwarp_simt::{Global, block, kernel, warp};

use super::LEFT_TO_SCAN;
use crate::NONE;
use crate::metric::{Metric, TEAM, cost_loading, differing_bits};
use crate::rows::{Format, Rows, SlotRows};
use crate::score::TILE_ROWS;
use crate::score::pack::is_allowed;
use crate::select::{Key, Results, Shortlist, ShortlistSpace};

/// The ids of the rows, in one of three forms. If all three are absent, a row's id is its number.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Ids {
    pub wide: Global<u64>,
    pub narrow: Global<u32>,
    /// The id of each tile's first row. The tile's other rows have the ids that follow it.
    pub by_tile: Global<u64>,
}

impl Ids {
    pub const ROW_NUMBERS: Self = Self { wide: Global::ABSENT, narrow: Global::ABSENT, by_tile: Global::ABSENT };

    pub fn of(&self, row: u32) -> u64 {
        match () {
            () if self.wide.is_present() => self.wide.get(row),
            () if self.narrow.is_present() => self.narrow.get(row).into(),
            () if self.by_tile.is_present() => self.by_tile.get(row / TILE_ROWS) + u64::from(row % TILE_ROWS),
            () => row.into(),
        }
    }
}

/// Evaluates the items `item_at(0..len)` and offers them to the shortlist, leaving out any that is [`NONE`]. A team of
/// lanes works out each `cost`. Every lane of the warp makes that call, so it must accept [`NONE`].
pub fn offer_items(
    list: &mut Shortlist,
    len: u32,
    item_at: impl Fn(u32) -> u32,
    cost: impl Fn(u32) -> f32,
    id: impl Fn(u32) -> u64,
) {
    let teams = block::threads() / TEAM;
    let team = block::thread() / TEAM;
    let member = block::thread() % TEAM;
    let mut left = len;
    // A team evaluates up to eight items, and each of its lanes keeps one result.
    while left > 0 {
        let start = len - left;
        let batch = left.min(block::threads());
        let my_place = member * teams + team;
        let my_item = if my_place < batch { item_at(start + my_place) } else { NONE };
        let mut my_cost = 0.0;
        for iteration in 0..batch.div_ceil(teams.max(1)) {
            let cost = cost(warp::shuffle(my_item, warp::lane() - member + iteration));
            my_cost = if iteration == member { cost } else { my_cost };
        }
        list.offer((my_item != NONE).into(), |_| Key::new(my_cost, id(my_item)));
        left -= batch;
    }
}

/// The start and the length of one of `parts` nearly equal parts of `0..len`.
pub fn share_of(len: u32, part: u32, parts: u32) -> (u32, u32) {
    let least = len / parts.max(1);
    let longer = len % parts.max(1);
    (part * least + part.min(longer), least + u32::from(part < longer))
}

/// What every kernel that ranks rows in f32 needs: the rows, the prepared queries, and where the results go.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Ranking {
    pub rows: SlotRows,
    pub row_count: u32,
    pub metric: Metric,
    /// Whether rows and queries are packed bits, whose cost is their Hamming distance.
    pub counts_bits: bool,
    /// One over each row's length. It is present only for cosine.
    pub inverse_norms: Global<f32>,
    pub ids: Ids,
    pub queries: Global<[f32; 4]>,
    pub query_count: u32,
    pub query_quads: u32,
    /// Query `q` never gets row `q + own_row`, which keeps a row out of its own neighbours.
    pub own_row: i64,
    pub space: ShortlistSpace,
    pub results: Results,
    pub query_status: Global<u32>,
    /// For each query, how many slices of its scan are done. One more word holds the length of `fallback_queries`.
    pub counters: Global<u32>,
    /// The queries that are left to the scan.
    pub fallback_queries: Global<u32>,
}

impl Ranking {
    /// A value of `own_row` that excludes nothing.
    pub const NO_OWN_ROW: i64 = i64::MIN;

    /// The prepared queries as a matrix.
    pub fn query_rows(&self) -> Rows {
        Rows {
            bytes: self.queries.cast(),
            dim: 4 * u64::from(self.query_quads),
            stride: 16 * u64::from(self.query_quads),
            format: if self.counts_bits { Format::U8 } else { Format::F32 },
            in_quads: true,
        }
    }

    /// The cost of a row, as [`offer_items`] asks for it.
    pub fn cost(&self, query: u32, row: u32) -> f32 {
        if self.counts_bits { self.differing_bits(query, row) } else { self.cost_loading::<4>(query, row) }
    }

    fn differing_bits(&self, query: u32, row: u32) -> f32 {
        let (row, quads) = if row == NONE { (0, 0) } else { (row, self.rows.quads()) };
        differing_bits(self.query_rows().row(query.into()), quads, self.rows.row(row))
    }

    /// The f32 evaluation, for rows that are not bits.
    pub fn cost_loading<const LOADS: usize>(&self, query: u32, row: u32) -> f32 {
        let (row, quads) = if row == NONE { (0, 0) } else { (row, self.rows.quads()) };
        let scale = if self.metric == Metric::Cosine { self.inverse_norms.get(row) } else { 1.0 };
        let values = self.queries.row(query, self.query_quads);
        cost_loading::<LOADS>(self.metric, |quad| values.get(quad), quads, self.rows.row(row), scale)
    }

    pub fn offer_rows(
        &self,
        list: &mut Shortlist,
        query: u32,
        len: u32,
        row_at: impl Fn(u32) -> u32,
        cost: impl Fn(u32) -> f32,
    ) {
        let others = |at| Some(row_at(at)).filter(|row| !self.is_own_row(query, *row)).unwrap_or(NONE);
        offer_items(list, len, others, cost, |row| self.ids.of(row))
    }

    pub(super) fn is_own_row(&self, query: u32, row: u32) -> bool {
        i64::from(row) - i64::from(query) == self.own_row
    }

    /// The place of a query's last result.
    pub(super) fn last_result(&self, query: u32) -> u64 {
        (u64::from(query) + 1) * u64::from(self.results.width) - 1
    }

    /// Passes a query on to [`Scan`]. One thread calls.
    pub fn leave_to_scan(&self, query: u32) {
        self.fallback_queries.set(self.counters.atomic_add(self.query_count, 1), query);
        self.query_status.set(query, self.query_status.get(query).min(LEFT_TO_SCAN));
    }
}

/// Evaluates every row for some queries. Bandwidth bounds it, since no two queries share a read.
///
/// Only the device knows how many queries are left over. When they are fewer than the blocks, each is cut into slices,
/// and the block that ends a query's last slice merges them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scan {
    pub ranking: Ranking,
    /// Whether to scan for every query, and not only for the fallback queries.
    pub all: bool,
    /// If present, the rows to scan, and `row_count` is their number. A scan of inverted lists never has this.
    pub chosen: Global<u32>,
    /// If present, a bit for each slot that may be returned.
    pub mask: Global<u32>,
    pub max_slices: u32,
    /// The results of slices, with a row for each block.
    pub partial: Results,
}

// Choosing the kind of cost outside the loops spares a register.
kernel!(exact_scan<A>(Scan), threads: 256, blocks: 3, run: |args: Scan| match args.ranking.counts_bits {
    true => args.scan_rows(|query, row| args.ranking.differing_bits(query, row)),
    false => args.scan_rows(|query, row| args.ranking.cost_loading::<4>(query, row)),
});

/// The row at a position of a scan, or [`NONE`] if the mask rules it out.
fn scanned_row(chosen: Global<u32>, mask: Global<u32>, at: u32) -> u32 {
    let row = if chosen.is_present() { chosen.get(at) } else { at };
    if is_allowed(mask, row) { row } else { NONE }
}

impl Scan {
    #[inline(always)]
    fn scan_rows(self, cost: impl Fn(u32, u32) -> f32) {
        self.for_each_slice(|list, query, slice, slices| {
            let (first, len) = share_of(self.ranking.row_count, slice, slices);
            let row_at = |at| scanned_row(self.chosen, self.mask, first + at);
            self.ranking.offer_rows(list, query, len, row_at, |row| cost(query, row));
        })
    }

    /// `offer(list, query, slice, slices)` offers that slice of the query's rows.
    pub fn for_each_slice(self, offer: impl Fn(&mut Shortlist, u32, u32, u32)) {
        let ranking = self.ranking;
        let queries = if self.all { ranking.query_count } else { ranking.counters.get(ranking.query_count) };
        let slices = (block::count() / queries.max(1)).min(self.max_slices).max(1);
        let mut task = block::index();
        while task < queries * slices {
            let place = task / slices;
            let slice = task % slices;
            let query = if self.all { place } else { ranking.fallback_queries.get(place) };
            let mut list = Shortlist::new(ranking.space);
            if ranking.query_status.get(query) >= LEFT_TO_SCAN {
                offer(&mut list, query, slice, slices);
            }
            let (mut results, mut row) = if slices > 1 { (self.partial, task) } else { (ranking.results, query) };
            loop {
                list.write(results, row.into());
                if !results.partial || !is_last_slice(ranking.counters.skip(query), slices) {
                    break;
                }
                list.clear();
                merge(&mut list, self.partial, place * slices, slices);
                (results, row) = (ranking.results, query);
            }
            task += block::count();
        }
    }
}

/// Counts this slice as done, and returns whether it was the query's last. The fences order every slice's results
/// before the count, and the count before the reads of the merge.
fn is_last_slice(done: Global<u32>, slices: u32) -> bool {
    block::fence_device();
    block::sync();
    let is_last = block::sync_any(block::thread() == 0 && done.atomic_add(0, 1) == slices - 1);
    block::fence_device();
    is_last
}

fn merge(list: &mut Shortlist, partial: Results, first_row: u32, rows: u32) {
    let mut at = u64::from(first_row) * u64::from(partial.width);
    let end = at + u64::from(rows) * u64::from(partial.width);
    while at < end {
        let mine = at + u64::from(block::thread());
        list.offer((mine < end).into(), |_| Key::new(partial.values.get(mine), partial.ids.get(mine)));
        at += u64::from(block::threads());
    }
}
