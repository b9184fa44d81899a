//! Exact search, over all of some rows or over those that a filter passes.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Mutex;

use super::packing::Packer;
use super::pass::{Evaluator, Judge, Pass, Sink, rows_before, scan};
use super::queries::Query;
use super::results::{Least, Output, Ranked};
use super::shortlist::{PREFETCHED, Shortlist};
use super::simd::{STRIP_ROWS, Strip};
use super::slots::Ids;
use super::vectors::Vectors;
use crate::base::{Method, Metric, NO_SLOT, Result, get_or_make, lock};
use crate::data::{DeviceMatrix, DeviceNeighbors, MISSING, rank_of};
use crate::device::{Processor, Work};
use crate::ops::{ExactOps, ExactRows, Refinement, Request, Selectable};
use crate::store::{Selection, Tiles};

/// A task has up to this many queries, so that they stay in the cache while the rows go by.
const MAX_TASK_QUERIES: usize = 192;
/// With fewer than this many, a task waits for its rows. So the rows are divided among the threads instead.
pub const MIN_TASK_QUERIES: usize = 32;
/// A scan takes this many rows for all a task's queries before it goes on.
const SCANNED_ROWS: usize = 256;
/// A row is evaluated in the time that this many packed ones are scored, and is packed in that of this many evaluations.
const SCAN_SLOWNESS: usize = 4;
const SCANS_PER_PACKING: usize = 4;

/// How a search reaches its rows.
#[derive(Clone, Copy, Debug)]
enum Way {
    /// Every row is evaluated.
    Scan,
    /// The rows' packed copy rules most of them out, and a mask those that the filter does not pass.
    AllTiles,
    /// The rows that the filter passes get a packed copy of their own, which is cached.
    OwnTiles,
}

impl Way {
    /// Every way gives the same results. A change of the index makes a new selection, so one is not packed until it has
    /// had queries enough to pay for that.
    fn of(rows: ExactRows, method: Option<Method>, queries: usize) -> Self {
        let slots = rows.slots.count();
        let is_new = |selection: &Selection| method.is_none() && selection.served() + queries <= SCANS_PER_PACKING;
        match (rows.tiles, rows.selection) {
            _ if rows.normalization.metric == Metric::Hamming || method == Some(Method::Scan) => Self::Scan,
            (None, None) => Self::Scan,
            (Some(_), None) => Self::AllTiles,
            (Some(_), Some(selection)) if 2 * selection.len() >= slots => Self::AllTiles,
            (_, Some(selection)) if !is_new(selection) => Self::OwnTiles,
            (Some(_), Some(selection)) if SCAN_SLOWNESS * selection.len() >= slots => Self::AllTiles,
            (_, Some(_)) => Self::Scan,
        }
    }
}

/// A search of some rows for a batch of queries.
pub struct ExactSearch<'a> {
    pub processor: &'a Processor,
    pub rows: ExactRows<'a>,
    pub queries: &'a [Query],
    pub judge: &'a Judge<'a>,
    pub method: Option<Method>,
    /// For a self-join, how many of the rows each query meets. It never falls from one query to the next.
    pub met_rows: Option<&'a [usize]>,
    /// If present, takes the place of the tiles' mask of rows. The rows are packed in their own order.
    pub mask: Option<&'a [u32]>,
}

impl ExactSearch<'_> {
    /// Offers each query's sink every row that may be within its limit.
    pub fn run(&self, sinks: &[Mutex<impl Sink>]) -> Result<()> {
        let way = Way::of(self.rows, self.method, self.queries.len());
        self.rows.selection.inspect(|selection| selection.serve(self.queries.len()));
        match (way, self.rows.tiles, self.rows.selection) {
            (Way::AllTiles, Some(tiles), selection) => self.pass_tiles(tiles, selection, sinks),
            (Way::OwnTiles, _, Some(selection)) => self.pass_tiles(self.tiles_of(selection)?, None, sinks),
            _ => self.scan_rows(sinks),
        }
        Ok(())
    }

    /// The packed copy of the selected rows. It is made on first use, and counts toward the device's cache.
    fn tiles_of<'s>(&self, selection: &'s Selection) -> Result<&'s Tiles> {
        get_or_make(&selection.tiles, || {
            let tiles = self.processor.pack_selection(self.rows.matrix, selection, self.rows.normalization)?;
            self.rows.matrix.device().cache().charge(tiles.bytes());
            Ok(tiles)
        })
    }

    /// Calls `body` with ranges of the queries and of `units` units of rows, which together cover every pair. A unit has
    /// `unit_rows` rows, and takes about `unit_nanos` for one query.
    fn for_each_task(
        &self,
        units: usize,
        (unit_rows, unit_nanos): (usize, usize),
        body: impl Fn(Range<usize>, Range<usize>) + Sync,
    ) {
        let threads = self.processor.threads;
        let queries = self.queries.len();
        let most_groups = queries.div_ceil(MIN_TASK_QUERIES).max(1);
        let groups = queries.div_ceil(MAX_TASK_QUERIES).next_multiple_of(threads).clamp(1, most_groups);
        let group_queries = queries.div_ceil(groups).next_multiple_of(8).max(1);
        let groups = queries.div_ceil(group_queries);
        // Reading a strip takes as long as multiplying it by several queries.
        let group_nanos = units * unit_nanos * queries.min(group_queries).max(8);
        let parts = if groups >= threads { 1 } else { (2 * threads).div_ceil(groups.max(1)).clamp(1, units.max(1)) };
        self.processor.for_ranges(groups * parts, group_nanos / parts, |tasks| {
            for group in tasks.start / parts..tasks.end.div_ceil(parts) {
                let own = group * group_queries..queries.min((group + 1) * group_queries);
                let units = self.met_rows.map_or(units, |met| units.min(met[own.end - 1].div_ceil(unit_rows)));
                let [first, end] = [tasks.start, tasks.end].map(|task| task.saturating_sub(group * parts).min(parts));
                body(own, units * first / parts..units * end / parts);
            }
        });
    }

    fn pass_tiles(&self, tiles: &Tiles, selection: Option<&Selection>, sinks: &[Mutex<impl Sink>]) {
        let processor = self.processor;
        let packer = Packer::new(processor, self.rows.normalization);
        let values = processor.memory(tiles.values.as_ref().expect("the CPU packs all rows but bits"));
        let row_of_slot = processor.memory(&tiles.row_of_slot);
        let live = self.mask.or(tiles.live.as_ref().map(|live| processor.memory(live).all()));
        let passed = selection.map(|selection| processor.memory(&selection.mask));
        self.for_each_task(tiles.count.div_ceil(STRIP_ROWS), (STRIP_ROWS, 2 + packer.quads / 3), |queries, strips| {
            let mut pass = Pass::of(processor.instructions, queries, self.queries, sinks);
            for strip in strips {
                let allowed = rows_before(tiles.count, strip) & live.map_or(u32::MAX, |live| live[strip]);
                let row_at = |place| {
                    Some(row_of_slot.get(strip * STRIP_ROWS + place))
                        .filter(|row| passed.is_none_or(|mask| mask.has(*row)))
                };
                let bounds = |score, query: &_, row| packer.cost_bounds(score, query, row);
                pass.take((Strip::at(values, strip, packer.quads), allowed), row_at, bounds);
            }
        });
    }

    fn scan_rows(&self, sinks: &[Mutex<impl Sink>]) {
        let chosen = self.rows.selection.map(|selection| self.processor.memory(&selection.chosen).all());
        let live = self.mask.or(self.rows.slots.live().map(|live| self.processor.memory(live).all()));
        let count = chosen.map_or(self.rows.slots.count(), <[u32]>::len);
        let unit_nanos = SCANNED_ROWS * (4 + self.rows.matrix.row_bytes() / 32);
        self.for_each_task(count.div_ceil(SCANNED_ROWS), (SCANNED_ROWS, unit_nanos), |queries, units| {
            for unit in units {
                let places = unit * SCANNED_ROWS..count.min((unit + 1) * SCANNED_ROWS);
                let is_live = |row: &usize| live.is_none_or(|live| live[row / 32] >> (row % 32) & 1 == 1);
                let rows = match chosen {
                    Some(chosen) => chosen[places].to_vec(),
                    None => places.filter(is_live).map(|row| row as u32).collect(),
                };
                for query in queries.clone() {
                    scan(rows.iter().copied(), |row| (self.judge.costs)(query, row), &sinks[query]);
                }
            }
        });
    }
}

impl Processor {
    pub(super) fn evaluator<'a>(&self, rows: ExactRows<'a>) -> Evaluator<'a> {
        Evaluator {
            instructions: self.instructions,
            metric: rows.normalization.metric,
            rows: Vectors::of_slots(self, rows.matrix),
            inverse_norms: rows.inverse_norms.map(|norms| self.memory(norms)),
        }
    }

    /// Checks some queries, writes their status, and calls `body` with their search of the rows.
    pub(super) fn with_search<T>(
        &self,
        (rows, method): (ExactRows, Option<Method>),
        queries: &DeviceMatrix,
        status: &DeviceNeighbors,
        body: impl FnOnce(ExactSearch) -> Result<T>,
    ) -> Result<T> {
        let accepted = &self.accept(queries, &Packer::new(self, rows.normalization), status);
        let evaluator = self.evaluator(rows);
        let costs = &evaluator.for_batch(accepted, Vectors::new(self, queries));
        let judge = &Judge { costs, rows: Some(evaluator.rows), ids: Ids::of_results(self, rows.slots) };
        body(ExactSearch { processor: self, rows, queries: accepted, judge, method, met_rows: None, mask: None })
    }

    /// Evaluates what is left in each query's shortlist, and writes its results.
    pub(super) fn write_shortlists(&self, shortlists: &[Mutex<Shortlist>], dim: usize, output: Output, k: usize) {
        self.for_each(shortlists.len(), k * (150 + dim / 4), |query| {
            // SAFETY: each query has a row of its own.
            unsafe { output.write(query, &lock(&shortlists[query]).finish()) }
        });
    }
}

/// How many of a request's queries fit in its scratch, if each has a shortlist of `k` among this many rows.
pub fn batch_len(request: &Request, queries: &DeviceMatrix, k: usize, rows: usize) -> usize {
    /// A larger batch spends more on faults of fresh memory than it saves.
    const MAX_BATCH_BYTES: usize = 128 << 20;
    let query_bytes = 5 * queries.dim() + Shortlist::bytes(k, rows);
    (request.scratch_limit(queries.device()).min(MAX_BATCH_BYTES) / query_bytes).clamp(1, request.queries)
}

impl ExactOps for Processor {
    fn top_k(
        &self,
        rows: ExactRows,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        _: &mut Work,
    ) -> Result<usize> {
        let count = batch_len(request, queries, request.k, rows.slots.count());
        self.with_search((rows, request.settings.method), &queries.slice(0..count), output, |search| {
            let shortlists = Shortlist::for_each_of(search.queries, search.judge, request.k);
            for (own_row, shortlist) in request.own_row.into_iter().flat_map(|first| (first..).zip(&shortlists)) {
                lock(shortlist).left_out = own_row.try_into().unwrap_or(NO_SLOT);
            }
            search.run(&shortlists)?;
            let output = Output::new(self, output, rows.normalization.metric.largest_first());
            self.write_shortlists(&shortlists, queries.dim(), output, request.k);
            Ok(count)
        })
    }

    fn describe_top_k(&self, rows: ExactRows, request: &Request) -> Box<dyn Debug> {
        Box::new(Way::of(rows, request.settings.method, request.queries))
    }

    unsafe fn refine(
        &self,
        Refinement { candidates, rows, metric, ids, left_out }: Refinement,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        _: &mut Work,
    ) -> Result<()> {
        let evaluator =
            Evaluator { instructions: self.instructions, metric, rows: Vectors::new(self, rows), inverse_norms: None };
        let vectors = Vectors::new(self, queries);
        let ids = ids.map_or(Ids::RowNumbers, |ids| Ids::Wide(self.memory(ids)));
        let results = Output::new(self, output, metric.largest_first());
        self.for_each(queries.rows(), candidates.k() * (50 + queries.dim() / 4), |number| {
            let query = Query::new(&vectors.get(number), metric);
            let left_out = left_out.map_or(MISSING, |rows| self.memory(rows).get(number).into());
            let found = self.memory(&candidates.ids).row(number, candidates.k());
            let rows =
                Vec::from_iter(found.iter().filter(|row| ![MISSING, left_out].contains(row)).map(|row| *row as u32));
            // SAFETY: each query has a row of its own.
            unsafe { results.write(number, &rank_rows(&evaluator, &query.values, &rows, ids, output.k())) }
        });
        Ok(())
    }

    fn select_k(&self, input: Selectable, output: &DeviceNeighbors, _: &mut Work) -> Result<()> {
        self.select(input, output);
        Ok(())
    }
}

/// The best `k` of a few rows, by the f32 evaluation.
pub fn rank_rows(evaluator: &Evaluator, query: &[f32], rows: &[u32], ids: Ids, k: usize) -> Vec<Ranked> {
    let mut best = Least::<Ranked>::new(k);
    rows.iter().take(PREFETCHED).for_each(|row| evaluator.rows.prefetch(*row as usize));
    for (at, row) in rows.iter().enumerate() {
        rows.get(at + PREFETCHED).inspect(|later| evaluator.rows.prefetch(**later as usize));
        let cost = evaluator.cost(query, *row);
        // Reading an id is one more miss of the cache, which most rows can be spared.
        if best.bound().is_none_or(|worst| rank_of(cost) <= worst.rank()) {
            best.offer(Ranked::new(cost, ids.of(*row), *row));
        }
    }
    best.take_sorted()
}
