//! Searching within segments.

mod call;
mod clouds;
mod features;
mod threads;

use nearwarp_kernels::segmented::{CountResults, Found, ListEdges, ResultSpec};
use nearwarp_simt::warp::LANES;

use self::call::SegmentedCall;
use crate::backend::gpu::plan::covering_grid;
use crate::backend::gpu::{Gpu, counts_to_offsets};
use crate::base::Result;
use crate::device::{Buffer, Device, Work};
use crate::ops::{ResultRows, SegmentOps, SegmentResults, SegmentSampling, SegmentSearch};

impl SegmentOps for Gpu {
    fn segment_top_k(&self, search: &SegmentSearch, work: &mut Work) -> Result<SegmentResults> {
        let call = SegmentedCall::new(search, false, work)?;
        let found = allocate_results(&call, call.shape.queries * search.k, work.device)?;
        let ids = work.view(&found.ids);
        let values = work.view(&found.distances);
        // SAFETY: the results have a row of k for each query.
        unsafe { call.queue(ResultSpec { ids, values, ..call.result_spec(f64::INFINITY) }, None, work) }?;
        call.check_status(work)?;
        Ok(found)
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
    ) -> Result<[Buffer<u8>; 2]> {
        let (offsets, k) = match rows {
            ResultRows::Padded { queries, k } => (device.allocate(queries + 1)?, k),
            ResultRows::Offsets(offsets) => (offsets.clone(), 0),
        };
        let queries = offsets.len() - 1;
        device.blocking(|work| {
            let found =
                Found { ids: work.view(ids), queries: queries as u32, k: k as u32, offsets: work.view(&offsets) };
            let mut len = ids.len();
            if let ResultRows::Padded { .. } = rows {
                // SAFETY: each query has a row of k ids, and an offset to take its count.
                unsafe { work.launch(CountResults(found), device.hardware().strided_grid(queries)) }?;
                len = counts_to_offsets(&offsets, work)? as usize;
            }
            let edges = [device.allocate::<u8>(len * index_bytes)?, device.allocate(len * index_bytes)?];
            let listing = ListEdges {
                found,
                queries: work.view(&edges[0]).cast(),
                points: work.view(&edges[1]).cast(),
                is_wide: index_bytes == 8,
            };
            // SAFETY: each query has a warp, and both lists have room for what the offsets count.
            unsafe { work.launch(listing, covering_grid(queries * LANES as usize, 256)) }?;
            Ok(edges)
        })
    }
}

fn allocate_results(call: &SegmentedCall, len: usize, device: &Device) -> Result<SegmentResults> {
    Ok(SegmentResults { ids: device.allocate(len)?, distances: device.allocate(len * call.shape.value_bytes)? })
}
