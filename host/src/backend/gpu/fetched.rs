//! Ranking rows that are in a file. No kernel can read them there, so the host fetches those that a search needs. All
//! of this waits.

use bytemuck::Pod;
use nearwarp_kernels::exact::{LEFT_TO_SCAN, Rerank};
use nearwarp_kernels::ivf::{Lists, Refine};
use nearwarp_simt::Global;

use super::Gpu;
use super::ranking::QueryBatch;
use super::views::{ids_view, kernel_metric, results_view, rows_view};
use crate::backend::gpu::plan::{CandidatesPlan, ScratchLayout, ShortlistPlan};
use crate::base::{IdStorage, Metric, NO_SLOT, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors, MISSING, Neighbors};
use crate::device::{Buffer, RowSet, Work};
use crate::ops::{ExactOps, ExactRows, Request, RowOps, SearchSettings};
use crate::store::{Selection, SlotLayout, SlotMatrix, TileOrder, Tiles};

/// The slots that each query must rank, or `None` for one that is left to a scan.
pub type Candidates = Vec<Option<Vec<u32>>>;

/// Ends a first pass whose ranking would have had these arguments, and reads its candidates. `tiles` says which row is
/// in each slot, unless that is the row with the slot's number.
pub fn read_candidates(
    batch: &QueryBatch,
    plan: &CandidatesPlan,
    rerank: Rerank,
    tiles: Option<&Tiles>,
    work: &mut Work,
) -> Result<Candidates> {
    // SAFETY: the first pass has just used this grid for the same kernel.
    unsafe { work.launch(rerank.tighten, plan.tighten) }?;
    let scratch = work.last_scratch();
    let counts = work.read(&batch.plan.counts.part_of(&scratch).slice(0..batch.plan.batch))?;
    let kept = |count: &u32| Some(*count as usize).filter(|count| *count <= plan.capacity);
    let width = counts.iter().filter_map(kept).max().unwrap_or(0);
    let entries = work.device.allocate::<[u32; 2]>(counts.len() * width)?;
    let all_entries = RowSet::new(&plan.entries.part_of(&scratch), plan.capacity);
    // SAFETY: each query has at least `width` entries on both sides.
    unsafe { work.copy_rows(&all_entries, &RowSet::new(&entries, width), counts.len(), 8 * width) }?;
    let entries = work.read(&entries)?;
    let own_entries = |query: usize| &entries[query * width..][..kept(&counts[query]).unwrap_or(0)];
    let mut slots = Vec::from_iter((0..counts.len()).flat_map(own_entries).map(|[_, slot]| *slot));
    if let Some(tiles) = tiles {
        // SAFETY: the candidates are slots of these tiles.
        slots = unsafe { read_at(&tiles.row_of_slot, &slots, work) }?;
    }
    let mut slots = slots.into_iter();
    Ok(counts.iter().map(|count| kept(count).map(|count| slots.by_ref().take(count).collect())).collect())
}

/// The ranking of some queries, whose statuses have been written.
pub struct FetchedRanking<'a> {
    pub matrix: &'a SlotMatrix,
    pub slots: SlotLayout<'a>,
    pub metric: Metric,
    pub queries: DeviceMatrix,
    pub output: DeviceNeighbors,
}

impl<'a> FetchedRanking<'a> {
    /// The ranking of the first `count` queries.
    pub fn of_exact(rows: ExactRows<'a>, queries: &DeviceMatrix, output: &DeviceNeighbors, count: usize) -> Self {
        let metric = rows.normalization.metric;
        let queries = queries.slice(0..count);
        Self { matrix: rows.matrix, slots: rows.slots, metric, queries, output: output.slice(0..count) }
    }

    /// Writes the best of each query's candidates, and returns the queries that are left to a scan.
    pub fn rank(&self, candidates: &Candidates, work: &mut Work) -> Result<Vec<usize>> {
        let width = candidates.iter().flatten().map(Vec::len).max().unwrap_or(0).max(1);
        let piece_queries = (self.matrix.piece_rows() / width).max(1);
        for (number, piece) in candidates.chunks(piece_queries).enumerate() {
            let padded = |own: &'_ Option<Vec<u32>>| {
                Vec::from_iter(own.iter().flatten().copied().chain(std::iter::repeat(NO_SLOT)).take(width))
            };
            self.rank_piece(number * piece_queries, &Vec::from_iter(piece.iter().flat_map(padded)), width, work)?;
        }
        Ok((0..candidates.len()).filter(|query| candidates[*query].is_none()).collect())
    }

    /// Ranks `width` slots for each of the queries from `first` on.
    fn rank_piece(&self, first: usize, slots: &[u32], width: usize, work: &mut Work) -> Result<()> {
        let queries = first..first + slots.len() / width;
        let rows = self.matrix.gather(slots)?;
        let widened = |slot: &u32| if *slot == NO_SLOT { MISSING } else { u64::from(*slot) };
        let candidates = work.upload_new(&Vec::from_iter(slots.iter().map(widened)))?;
        let mut layout = ScratchLayout::default();
        let plan = ShortlistPlan::new(&mut layout, queries.len(), 128, self.output.k().min(width), 256);
        let refine = Refine {
            queries: rows_view(&self.queries.slice(queries.clone()), work),
            metric: kernel_metric(self.metric),
            counts_bits: self.metric == Metric::Hamming,
            candidates: work.view(&candidates),
            per_query: width as u32,
            lists: Lists::NONE,
            rows: rows_view(&rows, work),
            gathered: true,
            left_out: Global::ABSENT,
            ids: ids_view(self.slots, work),
            space: plan.space(work.scratch(layout.bytes)?),
            results: results_view(&self.output.slice(queries), self.metric.largest_first(), work),
        };
        // SAFETY: each candidate has a row, and the plan gave each query a block and a shortlist.
        unsafe { work.launch(refine, plan.grid) }?;
        work.wait_and_release()
    }

    /// Scans the selected rows for some queries, or with no selection, every slot.
    pub fn scan_allowed(&self, selection: Option<&Selection>, queries: &[usize], work: &mut Work) -> Result<()> {
        match selection {
            _ if queries.is_empty() => Ok(()),
            Some(selection) => self.scan(work.read(&selection.chosen)?.into_iter(), queries, work),
            // An index in a file has never been changed, so it has no holes.
            None => self.scan(0..self.slots.count() as u32, queries, work),
        }
    }

    /// Writes the best rows of some slots for some queries. The rows pass through the device once for all of them.
    pub fn scan(&self, mut slots: impl Iterator<Item = u32>, queries: &[usize], work: &mut Work) -> Result<()> {
        let statuses = work.read(&self.output.query_status)?;
        let queries =
            Vec::from_iter(queries.iter().filter(|query| statuses[**query] >= LEFT_TO_SCAN).map(|at| *at as u32));
        let asked = self.queries.gather(&queries)?;
        let k = self.output.k();
        let largest_first = self.metric.largest_first();
        let mut best = Neighbors::missing(queries.len(), k, largest_first)?;
        loop {
            let piece = Vec::from_iter(slots.by_ref().take(self.matrix.piece_rows()));
            if piece.is_empty() {
                break;
            }
            best.merge(&self.search_piece(&piece, &asked, work)?, largest_first);
        }
        let found = DeviceNeighbors::upload(work.device, &best)?;
        let queries = work.upload_new(&queries)?;
        let ids = RowSet::new(&self.output.ids, k).at(&queries);
        let distances = RowSet::new(&self.output.distances, k).at(&queries);
        // SAFETY: the output has a row of k for each of these queries.
        unsafe {
            work.copy_rows(&RowSet::new(&found.ids, k), &ids, best.rows(), 8 * k)?;
            work.copy_rows(&RowSet::new(&found.distances, k), &distances, best.rows(), 4 * k)
        }
    }

    /// An exact search of the rows in some slots.
    fn search_piece(&self, slots: &[u32], queries: &DeviceMatrix, work: &mut Work) -> Result<Neighbors> {
        let device = work.device;
        let matrix = self.matrix.gather(slots)?;
        let ids = device.upload(&self.result_ids(slots, work)?)?;
        let normalization = Gpu.fit_normalization(device, matrix.view(), self.metric)?;
        let tiles = RowOps::pack(&Gpu, "the index's file", &matrix, &normalization, TileOrder::Scattered)?;
        let rows = ExactRows {
            matrix: &matrix.into(),
            slots: SlotLayout::Dense { count: slots.len(), ids: Some(&ids), live: None },
            inverse_norms: tiles.inverse_norms.as_ref(),
            normalization: &normalization,
            tiles: Some(&tiles),
            selection: None,
        };
        let count = queries.rows();
        let found = DeviceNeighbors::new(device, count, self.output.k())?;
        let settings = SearchSettings::default();
        let mut first = 0;
        while first < count {
            let request = Request::new(&settings, count - first, found.k());
            first += Gpu.top_k(rows, &request, &queries.slice(first..count), &found.slice(first..count), work)?;
        }
        let found = Neighbors::from_parts(work.read(&found.ids)?, work.read(&found.distances)?, count, found.k());
        work.wait_and_release().map(|()| found)
    }

    /// The ids that results carry for some slots, as [`ids_view`] gives them.
    fn result_ids(&self, slots: &[u32], work: &mut Work) -> Result<Vec<u64>> {
        match self.slots {
            SlotLayout::Lists(store) if store.rows.format.id_storage == IdStorage::Host => {
                Ok(slots.iter().map(|slot| store.position_of(*slot)).collect())
            }
            SlotLayout::Lists(store) => store.ids_in(slots),
            SlotLayout::Dense { ids: None, .. } => Ok(slots.iter().copied().map(u64::from).collect()),
            // SAFETY: the rows of these slots were just fetched, so they have ids.
            SlotLayout::Dense { ids: Some(ids), .. } => unsafe { read_at(ids, slots, work) },
        }
    }
}

/// Copies the values at some places of a buffer to the host.
///
/// # Safety
/// The places are within the buffer.
unsafe fn read_at<T: Pod>(values: &Buffer<T>, places: &[u32], work: &mut Work) -> Result<Vec<T>> {
    let gathered = work.device.allocate(places.len())?;
    let from = RowSet::new(values, 1).at(&work.upload_new(places)?);
    // SAFETY: the copy has room for each place, and the caller vouches for those.
    unsafe { work.copy_rows(&from, &RowSet::new(&gathered, 1), places.len(), size_of::<T>()) }?;
    work.read(&gathered)
}
