//! What every segmented search does around its method: checking the offsets, planning, and reading the status.

use std::cell::Cell;

use nearwarp_kernels::rows::{Format, Rows};
use nearwarp_kernels::segmented::{CheckOffsets, FindRanges, Offsets, ResultSpec, Source, Status};
use nearwarp_simt::Global;

use crate::backend::gpu::plan::{SegmentedPlan, SegmentedShape};
use crate::backend::gpu::rows_view;
use crate::base::{Result, SegmentedMethod};
use crate::data::{DeviceSegments, Resident};
use crate::device::{Buffer, Work};
use crate::ops::SegmentSearch;

pub struct SegmentedCall<'a> {
    pub shape: SegmentedShape,
    pub points: &'a DeviceSegments,
    pub queries: &'a DeviceSegments,
    /// Each query's range of points.
    pub ranges: Buffer<[u32; 2]>,
    /// The words in which the kernels report, as [`Status`] lays them out.
    status: Buffer<u64>,
    /// What [`Self::check_status`] returns, once the status need not be read.
    fewest_points: Cell<Option<u64>>,
    /// The arguments of the check of the offsets.
    pub checked: CheckOffsets,
    pub method: SegmentedMethod,
}

pub fn source_view(side: &DeviceSegments, work: &mut Work) -> Source {
    let rows = match &side.rows {
        Resident::Matrix(matrix) => rows_view(matrix, work),
        Resident::Doubles(values) => {
            let bytes = work.view(values).cast();
            Rows { bytes, dim: side.dim as u64, stride: 0, format: Format::F32, in_quads: false }
        }
    };
    Source { rows, is_f64: side.matrix().is_none(), count: side.count as u32 }
}

pub fn offsets_view(side: &DeviceSegments, work: &mut Work) -> Offsets {
    Offsets {
        values: work.view(&side.offsets).cast(),
        is_wide: side.offset_bytes == 8,
        segments: side.segments() as u32,
        rows: side.count as u32,
    }
}

impl<'a> SegmentedCall<'a> {
    /// Queues the check of the offsets and the finding of each query's range, and chooses the method.
    pub fn new(search: &SegmentSearch<'a>, is_radius: bool, work: &mut Work) -> Result<Self> {
        let hardware = work.device.hardware();
        let points = search.points;
        let queries = search.queries.unwrap_or(points);
        assert!(queries.segments() == points.segments() && queries.dim == points.dim);
        let mut shape = SegmentedShape {
            points: points.count,
            queries: queries.count,
            segments: points.segments(),
            dim: points.dim,
            value_bytes: points.value_bytes(),
            metric: search.metric,
            k: search.k,
            is_radius,
            excludes_self: search.excludes_self,
            is_self: search.queries.is_none(),
            scratch_limit: hardware.scratch_limit(search.scratch_limit),
            pairs: search.assumed_pairs,
        };
        search.method.map_or(Ok(()), |method| shape.check(method, hardware))?;
        let words = work.outer_scratch(8 * (Status::WORDS + queries.count))?.cast::<u64>();
        let status = words.slice(0..Status::WORDS);
        let ranges = words.slice(Status::WORDS..words.len()).cast();
        work.fill(&status, u32::MAX)?;
        let checked = CheckOffsets {
            points: offsets_view(points, work),
            queries: offsets_view(queries, work),
            status: work.view(&status),
        };
        let finding = FindRanges { checked, ranges: work.view(&ranges) };
        // SAFETY: both sides have as many offsets, each query has a range, and the kernels take any grid.
        unsafe {
            work.launch(checked, hardware.strided_grid(shape.segments + 1))?;
            work.launch(finding, hardware.strided_grid(queries.count))?;
        }
        // The count was added to a word of all ones.
        let mut pairs = || Ok(work.read(&status)?[Status::PAIRS].wrapping_add(1));
        // Most segments of a batch vector are empty, so their number says nothing of their sizes.
        if points.is_by_example && shape.pairs.is_none() {
            shape.pairs = Some(shape.uncounted_pairs().map_or_else(&mut pairs, Ok)?);
        }
        let method = search.method.map_or_else(|| shape.choose(pairs, hardware), Ok)?;
        Ok(Self {
            shape,
            points,
            queries,
            ranges,
            status,
            fewest_points: Cell::new(search.assumed_pairs.map(|_| 0)),
            checked,
            method,
        })
    }

    /// What the search must find, with nowhere to write it yet.
    pub fn result_spec(&self, max_cost: f64) -> ResultSpec {
        ResultSpec {
            k: self.shape.k as u32,
            max_cost,
            excludes_self: self.shape.excludes_self,
            offsets: Global::ABSENT,
            counts: false,
            ids: Global::ABSENT,
            values: Global::ABSENT,
            negated: self.shape.metric.largest_first(),
        }
    }

    /// Queues the search. `heaps` is given for the second pass of a search by radius, which reuses the rows that the
    /// first pass prepared in the scratch.
    ///
    /// # Safety
    /// The views of `spec` have room for its results, and `heaps` has an entry for each result.
    pub unsafe fn queue(&self, spec: ResultSpec, heaps: Option<&Buffer<u8>>, work: &mut Work) -> Result<()> {
        if self.has_no_work() {
            return Ok(());
        }
        let method = if self.shape.points == 0 { SegmentedMethod::Direct } else { self.method };
        // SAFETY: the plan is made for this call, and the caller vouches for the rest.
        unsafe {
            match SegmentedPlan::new(&self.shape, method, work.device.hardware()) {
                SegmentedPlan::Threads(plan) => self.queue_threads(&plan, spec, heaps, work),
                SegmentedPlan::Features(plan) => self.queue_features(&plan, spec, work),
            }
        }
    }

    /// With no segments, any row is an error, which the status will tell.
    pub fn has_no_work(&self) -> bool {
        self.shape.queries == 0 || self.shape.segments == 0 || self.shape.k == 0
    }

    pub fn status_word(&self, word: usize) -> Buffer<u64> {
        self.status.slice(word..word + 1)
    }

    /// Waits, and returns an error for the first wrong offset or value, or else a number of points that every query has.
    /// A call that assumes its pairs does not wait, and returns 0. The status is read only once, so all the kernels that
    /// check the input must have been queued.
    pub fn check_status(&self, work: &mut Work) -> Result<u64> {
        if let Some(fewest_points) = self.fewest_points.get() {
            return Ok(fewest_points);
        }
        let status = work.read(&self.status)?;
        let Some(word) = status[..=Status::BAD_QUERY].iter().position(|position| *position != u64::MAX) else {
            self.fewest_points.set(Some(status[Status::FEWEST_POINTS]));
            return Ok(status[Status::FEWEST_POINTS]);
        };
        let position = status[word] as usize;
        Err(match word {
            Status::BAD_POINT_OFFSET => self.points.bad_offset(position, work)?,
            Status::BAD_QUERY_OFFSET => self.queries.bad_offset(position, work)?,
            Status::BAD_POINT => self.points.bad_value(position),
            _ => self.queries.bad_value(position),
        })
    }
}
