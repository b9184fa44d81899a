//! Carrying out the methods that evaluate prepared rows, with a thread or a warp for each query.

use nearwarp_kernels::NONE;
use nearwarp_kernels::segmented::{
    BoundSegments, BoxLevel, Direct, FindHomes, Heaps, Keys, LEAF_POINTS, MakeKeys, Normalize, Prepare, ResultSpec,
    Search, Spatial, Status, Thresholded, Tiled, Tree, WarpScan,
};
use nearwarp_kernels::sort::DIGIT_BITS;
use nearwarp_simt::Global;
use nearwarp_simt::warp::LANES;

use super::call::{SegmentedCall, offsets_view, source_view};
use crate::backend::gpu::plan::{DirectScan, SideSpace, SortSpace, ThreadsPlan, covering_grid};
use crate::backend::gpu::{Sorted, Sorter, kernel_metric};
use crate::base::Result;
use crate::data::DeviceSegments;
use crate::device::{Buffer, RowSet, Work};

/// The passes that sort one 32-bit half of a key. Their number is even, so the result always lands in the same half of
/// the sorter.
const PASSES: u32 = u32::BITS / DIGIT_BITS;

/// The arguments of kernels that read the prepared rows.
pub(super) struct Prepared {
    pub search: Search,
    /// This is present if the rows were sorted.
    pub spatial: Option<Spatial>,
    pub unsorted_points: Global<u8>,
}

impl SideSpace {
    /// The rows as a search reads them.
    fn rows(&self, scratch: Global<u8>) -> Global<u8> {
        self.sort.as_ref().map_or(self.prepared, |sort| sort.sorted).of(scratch)
    }
}

impl SortSpace {
    fn keys(&self, scratch: Global<u8>) -> Keys {
        Keys { high: self.words[0].of(scratch), low: self.words[1].of(scratch) }
    }

    fn order(&self, scratch: Global<u8>) -> Global<u32> {
        self.words[4].of(scratch)
    }
}

impl SegmentedCall<'_> {
    /// # Safety
    /// As for [`Self::queue`], and the plan was made for this call.
    pub(super) unsafe fn queue_threads(
        &self,
        plan: &ThreadsPlan,
        spec: ResultSpec,
        heaps: Option<&Buffer<u8>>,
        work: &mut Work,
    ) -> Result<()> {
        // SAFETY: the plan laid out the scratch and the shared memory for these rows, and a range is within the points.
        unsafe {
            let Prepared { search, spatial, .. } = self.queue_preparation(plan, spec, heaps, work)?;
            // Every check of the input has been queued by now. Waiting for those before the search is launched lets a caller
            // that lent its stream go on while the search runs.
            self.check_status(work)?;
            if let Some(spatial) = spatial {
                return work.launch(spatial, plan.grid);
            }
            let tile_offset = plan.tile.0 as u32;
            let tile_points = plan.tile.1 as u32;
            let dim = self.shape.dim as u32;
            match plan.direct {
                None => work.launch(Tiled { search, tile_offset, tile_points }, plan.grid),
                Some(DirectScan::General) => work.launch(Direct::<false> { search }, plan.grid),
                Some(DirectScan::Flat) => work.launch(Direct::<true> { search }, plan.grid),
                Some(DirectScan::Thresholded) => work.launch(Thresholded { search, dim }, plan.grid),
                Some(DirectScan::Warps) => work.launch(WarpScan { search, dim }, plan.grid),
            }
        }
    }

    /// Queues the copying and any sorting of the rows, unless `heaps` says that a first pass has done that.
    ///
    /// # Safety
    /// The plan was made for this call.
    pub(super) unsafe fn queue_preparation(
        &self,
        plan: &ThreadsPlan,
        spec: ResultSpec,
        heaps: Option<&Buffer<u8>>,
        work: &mut Work,
    ) -> Result<Prepared> {
        let buffer = work.scratch_buffer(plan.scratch.bytes)?;
        let scratch = work.view(&buffer);
        let query_space = plan.queries.as_ref().unwrap_or(&plan.points);
        let search = Search {
            points: plan.points.rows(scratch),
            queries: query_space.rows(scratch),
            query_count: self.shape.queries as u32,
            quads: self.shape.quads() as u32,
            is_f64: self.shape.value_bytes == 8,
            metric: kernel_metric(self.shape.metric),
            ranges: work.view(&self.ranges),
            spec,
            heaps: Heaps {
                len: plan.heap_len as u32,
                spill: heaps.map_or(plan.spill.of(scratch), |heaps| work.view(heaps)),
            },
        };
        let unsorted = Prepared { search, spatial: None, unsorted_points: plan.points.prepared.of(scratch) };
        if heaps.is_none() {
            // SAFETY: the plan laid out the scratch for these rows.
            unsafe {
                self.prepare(false, &plan.points, scratch, work)?;
                plan.queries.as_ref().map_or(Ok(()), |space| self.prepare(true, space, scratch, work))?;
            }
        }
        let Some((point_sort, query_sort)) = plan.points.sort.as_ref().zip(query_space.sort.as_ref()) else {
            return Ok(unsorted);
        };
        let tree = Tree {
            point_count: self.shape.points as u32,
            order: point_sort.order(scratch),
            top: plan.tree.0,
            slots: plan.tree.1 as u32,
            corners: plan.corners.of(scratch),
            lowest: plan.lowest.of(scratch),
        };
        let reach = plan.heap_len.div_ceil(LEAF_POINTS as usize) as u32;
        let spatial =
            Spatial { search, tree, query_order: query_sort.order(scratch), homes: plan.homes.of(scratch), reach };
        if heaps.is_none() {
            // SAFETY: both sides were just prepared in this scratch.
            unsafe { self.build_tree(plan, &spatial, [point_sort, query_sort], &buffer, work) }?;
        }
        Ok(Prepared { spatial: Some(spatial), ..unsorted })
    }

    /// Queues the check of one side's rows, and their copy into the layout that a search reads.
    ///
    /// # Safety
    /// The plan laid out `space` in this scratch, for that side.
    unsafe fn prepare(&self, are_queries: bool, space: &SideSpace, scratch: Global<u8>, work: &mut Work) -> Result<()> {
        let (side, word) =
            if are_queries { (&self.queries, Status::BAD_QUERY) } else { (&self.points, Status::BAD_POINT) };
        let source = source_view(side, work);
        let inverse_norms = space.inverse_norms.of(scratch);
        let prepare = Prepare {
            source,
            inverse_norms,
            interleaved: if are_queries { LANES } else { 1 },
            to: space.prepared.of(scratch),
            limit: side.limit(),
            first_bad: work.view(&self.status_word(word)),
        };
        // SAFETY: each row has a warp for its norm, and the caller vouches for the room.
        unsafe {
            if inverse_norms.is_present() {
                work.launch(Normalize { source, inverse_norms }, covering_grid(side.count * LANES as usize, 256))?;
            }
            work.launch(prepare, work.device.hardware().strided_grid(side.count * self.shape.quads()))
        }
    }

    /// Sorts both sides, and fills in the tree and the queries' homes.
    ///
    /// # Safety
    /// Both sides were prepared in this scratch, which the plan laid out.
    unsafe fn build_tree(
        &self,
        plan: &ThreadsPlan,
        spatial: &Spatial,
        [point_sort, query_sort]: [&SortSpace; 2],
        buffer: &Buffer<u8>,
        work: &mut Work,
    ) -> Result<()> {
        let Spatial { search, tree, query_order, homes, .. } = *spatial;
        let scratch = work.view(buffer);
        let hardware = work.device.hardware();
        let bounded = |side: &DeviceSegments, space: &SideSpace, work: &mut Work| BoundSegments {
            rows: space.prepared.of(scratch),
            is_f64: search.is_f64,
            dim: self.shape.dim as u32,
            offsets: offsets_view(side, work),
            bounds: plan.bounds.of(scratch),
        };
        let of_points = bounded(self.points, &plan.points, work);
        // SAFETY: each point has a thread for its bounds, the other kernels take any grid, and the caller vouches for
        // the rest.
        unsafe {
            work.fill(&plan.bounds.part_of(buffer), NONE)?;
            work.launch(of_points, covering_grid(self.shape.points, 256))?;
            self.sort(of_points, &plan.points, point_sort, buffer, work)?;
            for level in 0..=tree.top {
                let boxing = BoxLevel { tree, level, points: search.points, is_f64: search.is_f64 };
                work.launch(boxing, hardware.strided_grid(tree.boxes(level) as usize))?;
            }
            let Some(space) = &plan.queries else { return Ok(()) };
            self.sort(bounded(self.queries, space, work), space, query_sort, buffer, work)?;
            let finding = FindHomes {
                point_keys: point_sort.keys(scratch),
                point_order: tree.order,
                query_keys: query_sort.keys(scratch),
                query_order,
                query_count: search.query_count,
                ranges: search.ranges,
                homes,
            };
            work.launch(finding, hardware.strided_grid(self.shape.queries))
        }
    }

    /// Sorts one side's rows along the curve, by the low half of each key and then by the high half.
    ///
    /// # Safety
    /// The rows are those of the space, and the segments' bounds have been found.
    unsafe fn sort(
        &self,
        bounded: BoundSegments,
        space: &SideSpace,
        sort: &SortSpace,
        buffer: &Buffer<u8>,
        work: &mut Work,
    ) -> Result<()> {
        let count = bounded.offsets.rows as usize;
        let row_bytes = 4 * self.shape.value_bytes;
        let keys = sort.keys(work.view(buffer));
        let [high, low, gathered, keys_a, order_a, keys_b, order_b] = sort.words.map(|region| region.part_of(buffer));
        let halves = vec![Sorted { keys: keys_a, order: order_a }, Sorted { keys: keys_b, order: order_b }];
        let sides = [self.checked.points, self.checked.queries];
        let mut sorter = Sorter { counts: sort.counts.part_of(buffer), halves };
        // SAFETY: each row has a key, and a sort's order is a permutation of the rows.
        unsafe {
            work.launch(MakeKeys { bounded, sides, keys }, work.device.hardware().strided_grid(count))?;
            let by_low = sorter.sort(&low, None, PASSES, work)?.order;
            work.copy_rows(&RowSet::new(&high, 1).at(&by_low), &RowSet::new(&gathered, 1), count, 4)?;
            let order = sorter.sort(&gathered, Some(&by_low), PASSES, work)?.order;
            let [from, to] = [space.prepared, sort.sorted].map(|rows| RowSet::new(&rows.part_of(buffer), row_bytes));
            work.copy_rows(&from.at(&order), &to, count, row_bytes)
        }
    }
}
