//! Searching within segments.

mod call;
mod clouds;
mod features;
mod threads;

use nearwarp_kernels::segmented::{Batch, CountResults, DivideByExample, Found, ListEdges, ResultSpec};
use nearwarp_simt::Global;
use nearwarp_simt::warp::LANES;

use self::call::SegmentedCall;
use crate::backend::gpu::plan::covering_grid;
use crate::backend::gpu::{Gpu, counts_to_offsets};
use crate::base::{MAX_ROWS, Result, at_most};
use crate::device::{Buffer, Device, Work};
use crate::ops::{ResultRows, SegmentOps, SegmentResults, SegmentSampling, SegmentSearch};

impl SegmentOps for Gpu {
    fn divide_by_example(&self, batches: &[Buffer<u64>], limit: u64, work: &mut Work) -> Result<Vec<Buffer<u64>>> {
        let last = batches.len() - 1;
        let len = DivideByExample::offset_count(batches[0].len(), batches[last].len());
        at_most("twice the number of queries", len, MAX_ROWS)?;
        let offsets = batches.iter().map(|_| work.device.allocate(len)).collect::<Result<Vec<_>>>()?;
        let [points, mut queries] = [0, last].map(|side| Batch {
            examples: work.view(&batches[side]),
            rows: batches[side].len() as u32,
            offsets: work.view(&offsets[side]),
        });
        if last == 0 {
            queries.offsets = Global::ABSENT;
        }
        let division = DivideByExample { points, queries, limit, len: len as u32 };
        // SAFETY: the offsets have the length that the kernel asks for, and it takes any grid.
        unsafe { work.launch(division, work.device.hardware().strided_grid(len)) }?;
        Ok(offsets)
    }

    fn segment_top_k(&self, search: &SegmentSearch, work: &mut Work) -> Result<SegmentResults> {
        let call = SegmentedCall::new(search, false, work)?;
        let found = allocate_results(&call, call.shape.queries * search.k, work.device)?;
        let ids = work.view(&found.ids);
        let values = work.view(&found.distances);
        // SAFETY: the results have a row of k for each query.
        unsafe { call.queue(ResultSpec { ids, values, ..call.result_spec(f64::INFINITY) }, None, work) }?;
        let fewest_points = call.check_status(work)?;
        Ok(SegmentResults { is_full: fewest_points >= (search.k + usize::from(search.excludes_self)) as u64, ..found })
    }

    /// A first pass counts each query's results, and a second writes them.
    fn segment_within(
        &self,
        search: &SegmentSearch,
        max_cost: f64,
        work: &mut Work,
    ) -> Result<(SegmentResults, Buffer<u64>)> {
        let call = SegmentedCall::new(search, true, work)?;
        let offsets = work.device.allocate(call.shape.queries + 1)?;
        work.fill(&offsets, 0)?;
        let spec = ResultSpec { offsets: work.view(&offsets), ..call.result_spec(max_cost) };
        // SAFETY: each query has an offset.
        unsafe { call.queue(ResultSpec { counts: true, ..spec }, None, work) }?;
        call.check_status(work)?;
        let total = counts_to_offsets(&offsets, work)? as usize;
        let found = allocate_results(&call, total, work.device)?;
        let heaps = work.device.allocate(total.saturating_mul(2 * call.shape.value_bytes))?;
        let ids = work.view(&found.ids);
        let values = work.view(&found.distances);
        // SAFETY: the results and the heaps have room for what the offsets count.
        unsafe { call.queue(ResultSpec { ids, values, ..spec }, Some(&heaps), work) }?;
        Ok((found, offsets))
    }

    fn segment_first_within(&self, search: &SegmentSearch, max_cost: f64, work: &mut Work) -> Result<SegmentResults> {
        let call = SegmentedCall::new(search, true, work)?;
        let found = allocate_results(&call, call.shape.queries * search.k, work.device)?;
        let ids = work.view(&found.ids);
        let values = work.view(&found.distances);
        // SAFETY: the results have a row of k for each query.
        unsafe { call.queue_first_in_ball(ResultSpec { ids, values, ..call.result_spec(max_cost) }, work) }?;
        call.check_status(work)?;
        Ok(found)
    }

    fn segment_farthest(
        &self,
        search: &SegmentSearch,
        sampling: &SegmentSampling,
        work: &mut Work,
    ) -> Result<Buffer<u64>> {
        let call = SegmentedCall::new(search, false, work)?;
        let ids = call.queue_farthest(sampling, work)?;
        call.check_status(work)?;
        Ok(ids)
    }

    unsafe fn list_edges(
        &self,
        device: &Device,
        ids: &Buffer<u64>,
        rows: ResultRows,
        index_bytes: usize,
        points_first: bool,
    ) -> Result<Buffer<u8>> {
        let (queries, k, offsets) = match rows {
            ResultRows::Padded { queries, k } => (queries, k, Some(device.allocate(queries + 1)?)),
            ResultRows::Full { queries, k } => (queries, k, None),
            ResultRows::Offsets(offsets) => (offsets.len() - 1, 0, Some(offsets.clone())),
        };
        device.blocking(|work| {
            let starts = work.view_if(offsets.as_ref());
            let found = Found { ids: work.view(ids), queries: queries as u32, k: k as u32, offsets: starts };
            let mut len = ids.len();
            if let (ResultRows::Padded { .. }, Some(offsets)) = (rows, &offsets) {
                // SAFETY: each query has a row of k ids, and an offset to take its count.
                unsafe { work.launch(CountResults(found), device.hardware().strided_grid(queries)) }?;
                len = counts_to_offsets(offsets, work)? as usize;
            }
            let edges = device.allocate::<u8>(2 * len * index_bytes)?;
            let both = work.view(&edges);
            let list = |is_second: bool| both.skip(usize::from(is_second) * len * index_bytes).cast();
            let listing = ListEdges {
                found,
                queries: list(points_first),
                points: list(!points_first),
                is_wide: index_bytes == 8,
            };
            // SAFETY: each query has a warp, and both lists have room for every result.
            unsafe { work.launch(listing, covering_grid(queries * LANES as usize, 256)) }?;
            Ok(edges)
        })
    }
}

fn allocate_results(call: &SegmentedCall, len: usize, device: &Device) -> Result<SegmentResults> {
    let ids = device.allocate(len)?;
    Ok(SegmentResults { ids, distances: device.allocate(len * call.shape.value_bytes)?, is_full: false })
}
