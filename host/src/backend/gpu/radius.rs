//! Carrying out a search by radius in one pass.

use nearwarp_kernels::exact::Ids;
use nearwarp_kernels::join::{
    Grouping, KeepNearest, Listing, MaskGroup, Nearest, PART_CANDIDATES, Radii, SetRadii, Verify,
};
use nearwarp_kernels::union_find::{DisjointSets, FindSets};
use nearwarp_simt::Global;
use nearwarp_simt::emulator::Grid;

use super::exact::{exact_shape, prepare_exact, tiles_and_mask};
use super::lists::ListSearch;
use super::plan::{ExactPlan, ExactShape, ScratchLayout, ShortlistPlan, warp_grid};
use super::sweep::queue_first_pass;
use super::{Gpu, QueryBatch, results_view};
use crate::base::{Metric, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Buffer, Work};
use crate::ops::{
    ExactRows, FoundPair, InvertedFile, MaxCosts, NearestLists, OwnRows, PairSink, Probing, RadiusBatch, RadiusJob,
    RadiusOps, Request, RowGroups,
};
use crate::store::Tiles;

impl RadiusOps for Gpu {
    fn rows_within(
        &self,
        rows: ExactRows,
        request: &Request,
        queries: &DeviceMatrix,
        job: RadiusJob,
        work: &mut Work,
    ) -> Result<RadiusBatch> {
        let mut shape = ExactShape { radius_capacity: Some(job.capacity), ..exact_shape(rows, request) };
        if let Some(OwnRows { first_row, .. }) = job.own_rows {
            // No query meets a row that comes after the last of them.
            shape.rows = shape.rows.min(job.numbers[queries.rows() - 1] as usize + 1 - first_row);
        }
        if shape.rows == 0 {
            return Ok(RadiusBatch { taken: queries.rows(), ..RadiusBatch::default() });
        }
        let plan = ExactPlan::new(shape, work.device.hardware());
        let first_pass = plan.first_pass.as_ref().expect("a search by radius has a first pass");
        let status = status_of(queries, plan.ranking.batch, work)?;
        let (tiles, mask) = tiles_and_mask(rows)?;
        let rows = ExactRows { inverse_norms: rows.inverse_norms.or(tiles.inverse_norms.as_ref()), ..rows };
        let tiles = without_skipped_group(tiles, job, work)?;
        // SAFETY: the plan was just made for these rows and queries.
        let batch = unsafe { prepare_exact(rows, &plan, None, queries, &status, work) }?;
        let pass = RadiusPass::begin(batch, job, rows.slots.count(), work)?;
        let (rerank, _) = queue_first_pass(rows.matrix, &tiles, &batch, &plan, first_pass, work.view_if(mask), work)?;
        // SAFETY: the first pass has just listed slots of these tiles.
        unsafe { pass.end(rerank.row_of_slot, &status, |verify, grid, work| work.launch(verify, grid), work) }
    }

    fn lists_within(
        &self,
        (file, probing): (&InvertedFile, Probing),
        request: &Request,
        queries: &DeviceMatrix,
        job: RadiusJob,
        work: &mut Work,
    ) -> Result<RadiusBatch> {
        ListSearch::new(file, probing, request).within(queries, job, work)
    }

    fn find_sets(&self, parents: &Buffer<u32>, rows: Option<&[u32]>, work: &mut Work) -> Result<Vec<u32>> {
        assert!(rows.iter().copied().flatten().all(|row| (*row as usize) < parents.len()));
        let len = rows.map_or(parents.len(), <[u32]>::len);
        let items = rows.map(|rows| work.upload_new(rows)).transpose()?;
        let roots = work.device.allocate(len)?;
        let finding = FindSets {
            sets: DisjointSets { parents: work.view(parents) },
            items: work.view_if(items.as_ref()),
            len: len as u32,
            roots: work.view(&roots),
        };
        // SAFETY: the rows were checked, a parent is always a lower row, and the kernel takes any grid.
        unsafe { work.launch(finding, work.device.hardware().strided_grid(len)) }?;
        work.read(&roots)
    }

    unsafe fn keep_nearest(
        &self,
        lists: &NearestLists,
        (ids, places): (&Buffer<u64>, &Buffer<u32>),
        metric: Metric,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<()> {
        let mut layout = ScratchLayout::default();
        let plan = ShortlistPlan::new(&mut layout, lists.counts.len(), 64, output.k(), 128);
        let keeping = KeepNearest {
            nearest: nearest_view(lists, work),
            ids: Ids { wide: work.view(ids), ..Ids::ROW_NUMBERS },
            space: plan.space(work.scratch(layout.bytes)?),
            results: results_view(output, metric.largest_first(), work),
            places: work.view(places),
        };
        // SAFETY: each list has a block and a shortlist, and the caller vouches for the rest.
        unsafe { work.launch(keeping, plan.grid) }
    }
}

fn nearest_view(lists: &NearestLists, work: &mut Work) -> Nearest {
    Nearest { entries: work.view(&lists.entries), capacity: lists.capacity as u32, counts: work.view(&lists.counts) }
}

fn grouping_view(groups: &RowGroups, work: &mut Work) -> Grouping {
    Grouping { sets: DisjointSets { parents: work.view(&groups.parents) }, has_earlier: work.view(&groups.has_earlier) }
}

/// An output for the first `count` queries, of which only their status is wanted.
pub fn status_of(queries: &DeviceMatrix, count: usize, work: &mut Work) -> Result<DeviceNeighbors> {
    let mut status = DeviceNeighbors::new(work.device, count, 1)?;
    status.claim(work.device, count, 1, Some(queries.dim()))?;
    Ok(status)
}

/// The tiles, with biases that rule out any group that the job passes over.
fn without_skipped_group(tiles: &Tiles, job: RadiusJob, work: &mut Work) -> Result<Tiles> {
    let (Some(OwnRows { first_row, skipped_group: Some(member) }), PairSink::Group(groups)) = (job.own_rows, job.sink)
    else {
        return Ok(tiles.clone());
    };
    assert!((first_row + tiles.count).max(member as usize + 1) <= groups.parents.len());
    let upper_biases = work.device.allocate(tiles.slots())?;
    let masking = MaskGroup {
        from: work.view(&tiles.upper_biases),
        to: work.view(&upper_biases),
        slots: tiles.slots() as u32,
        first_row: first_row as u32,
        sets: grouping_view(groups, work).sets,
        member,
    };
    // SAFETY: the groups were checked to cover the rows, and the kernel takes any grid.
    unsafe { work.launch(masking, work.device.hardware().strided_grid(tiles.slots())) }?;
    Ok(Tiles { upper_biases, ..tiles.clone() })
}

/// What comes before and after the collecting of one batch's candidates.
pub struct RadiusPass<'a> {
    batch: QueryBatch<'a>,
    job: RadiusJob<'a>,
    radii: Radii,
}

impl<'a> RadiusPass<'a> {
    /// Queues the setting of the thresholds. The rows that are searched have this many slots.
    pub fn begin(batch: QueryBatch<'a>, job: RadiusJob<'a>, slots: usize, work: &mut Work) -> Result<Self> {
        let numbers = &job.numbers[..batch.plan.batch];
        let end_row = job.own_rows.map_or(0, |own| own.first_row + slots);
        let end = numbers.iter().map(|number| *number as usize + 1).fold(end_row, usize::max);
        match job.sink {
            PairSink::List { .. } => (),
            PairSink::Group(groups) => assert!(job.own_rows.is_some() && end <= groups.parents.len()),
            PairSink::Nearest(lists) => assert!(job.own_rows.is_some() && end <= lists.counts.len()),
        }
        let numbers = work.upload_new(numbers)?;
        let mut radii = Radii { numbers: work.view(&numbers), by_number: Global::ABSENT, common: 0.0 };
        match job.max_costs {
            MaxCosts::Common(cost) => radii.common = cost,
            MaxCosts::ByNumber(costs) => radii.by_number = work.view(&costs.slice(0..end)),
        }
        let setting = SetRadii { ranking: batch.ranking, candidates: batch.candidates, radii };
        // SAFETY: each query has a warp, a number and a limit.
        unsafe { work.launch(setting, warp_grid(batch.plan.batch)) }?;
        Ok(Self { batch, job, radii })
    }

    /// Evaluates the candidates, and waits. `list` launches the evaluation if its pairs are to be listed.
    ///
    /// # Safety
    /// The candidates have been collected, `row_of_slot` is that of their tiles, and the batch's scratch is the
    /// stream's last.
    pub unsafe fn end(
        self,
        row_of_slot: Global<u32>,
        status: &DeviceNeighbors,
        list: impl FnOnce(Verify<Listing>, Grid, &mut Work) -> Result<()>,
        work: &mut Work,
    ) -> Result<RadiusBatch> {
        let QueryBatch { plan, ranking, candidates, .. } = self.batch;
        let counts = work.read(&plan.counts.part_of(&work.last_scratch()).slice(0..plan.batch))?;
        status.check_queries(work)?;
        let fits = |count: &&u32| **count <= candidates.capacity;
        let crowded = (0..).zip(&counts).filter(|(_, count)| !fits(count)).map(|(query, _)| query).collect();
        let mut outcome = RadiusBatch { taken: plan.batch, crowded, ..RadiusBatch::default() };

        let longest = counts.iter().fold(1, |longest, count| candidates.capacity.min(*count).max(longest));
        let parts = longest.div_ceil(PART_CANDIDATES);
        let grid = warp_grid(plan.batch * parts as usize);
        let first_row = self.job.own_rows.map_or(0, |own| own.first_row as u32);
        macro_rules! verify {
            ($sink:expr) => {
                Verify { ranking, candidates, row_of_slot, first_row, radii: self.radii, parts, sink: $sink }
            };
        }
        match self.job.sink {
            PairSink::Group(groups) => {
                let verify = verify!(grouping_view(groups, work));
                // SAFETY: each part of each list has a warp, and `begin` checked that the sink covers the rows.
                unsafe { work.launch(verify, grid) }?
            }
            PairSink::Nearest(lists) => {
                let verify = verify!(nearest_view(lists, work));
                // SAFETY: as above.
                unsafe { work.launch(verify, grid) }?
            }
            PairSink::List { room } => {
                let most: usize = counts.iter().filter(fits).map(|count| *count as usize).sum();
                let pairs = work.device.allocate::<[u32; 4]>(if room > 0 { most } else { 0 })?;
                let found = work.upload_new(&vec![0u32; plan.batch + 1])?;
                let listed = work.view_if(Some(&pairs).filter(|pairs| !pairs.is_empty()));
                let is_self_join = self.job.own_rows.is_some();
                list(verify!(Listing { is_self_join, pairs: listed, counts: work.view(&found) }), grid, work)?;
                outcome.counts = work.read(&found.slice(0..plan.batch))?;
                let len = outcome.counts.iter().map(|count| *count as usize).sum();
                if len <= room {
                    outcome.pairs = work.read(&pairs.slice(0..len))?.into_iter().map(FoundPair).collect();
                }
            }
        }
        Ok(outcome)
    }
}
