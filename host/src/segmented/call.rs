//! What every segmented search does around its method: checking the arguments, planning, and reading the status.

use nearwarp_kernels::segmented::{CheckOffsets, FindRanges, Goal, Status};
use nearwarp_simt::Global;

use super::segments::{Names, Side};
use super::{Offset, Real, SegmentedMethod, SegmentedParams, Segments};
use crate::device::{Buffer, Work};
use crate::plan::{SegmentedPlan, SegmentedShape};
use crate::{Error, Result};

const POINTS: Names = Names { rows: "points", offsets: "point offsets" };
const QUERIES: Names = Names { rows: "queries", offsets: "query offsets" };

pub struct Call {
    pub shape: SegmentedShape,
    pub points: Side,
    pub queries: Side,
    /// Each query's range of points.
    pub ranges: Buffer,
    status: Buffer,
    method: SegmentedMethod,
}

impl Call {
    /// Queues the check of the offsets, and the finding of the ranges.
    pub fn new<T: Real, I: Offset>(
        points: &Segments<T, I>,
        queries: &Segments<T, I>,
        (k, is_radius): (usize, bool),
        params: &SegmentedParams,
        work: &mut Work,
    ) -> Result<Self> {
        let ([segments, query_segments], hardware) =
            ([points.checked_count(POINTS)?, queries.checked_count(QUERIES)?], work.device.hardware());
        let ((point_count, dim), (query_count, query_dim)) = (points.shape(), queries.shape());
        if query_segments != segments {
            let problem = format!("end at position {query_segments}, and the point offsets at position {segments}");
            return Err(Error::invalid(QUERIES.offsets, problem));
        }
        if query_dim != dim {
            return Err(Error::invalid(QUERIES.rows, format!("have dimension {query_dim}, and the points have {dim}")));
        }
        let shape = SegmentedShape {
            points: point_count,
            queries: query_count,
            segments,
            dim,
            value_bytes: size_of::<T>(),
            metric: params.metric,
            k,
            is_radius,
            excludes_self: params.exclude_self,
            is_self: std::ptr::eq(points, queries),
            scratch_limit: hardware.scratch_limit(params.scratch_limit),
        };
        params.method.map_or(Ok(()), |method| shape.check(method, hardware))?;
        let points = points.on_device(POINTS, work)?;
        let queries = if shape.is_self { points.clone() } else { queries.on_device(QUERIES, work)? };
        let words = work.outer_scratch(8 * (Status::WORDS + query_count))?;
        let [status, ranges] =
            [0..Status::WORDS, Status::WORDS..Status::WORDS + query_count].map(|part| words.part::<u64>(part));
        work.fill(&status, u32::MAX)?;
        let checked =
            CheckOffsets { points: points.offsets(work), queries: queries.offsets(work), status: work.view(&status) };
        let finding = FindRanges { checked, ranges: work.view(&ranges) };
        // SAFETY: both sides have as many offsets, each query has a range, and the kernels take any grid.
        unsafe {
            work.launch(checked, hardware.strided_grid(segments + 1))?;
            work.launch(finding, hardware.strided_grid(query_count))?;
        }
        let pairs = || Ok(work.read::<u64>(&status)?[Status::PAIRS].wrapping_add(1));
        let method = params.method.map_or_else(|| shape.choose(pairs, hardware), Ok)?;
        Ok(Self { shape, points, queries, ranges, status, method })
    }

    /// A goal that has nowhere to write yet.
    pub fn goal(&self, most_cost: f64) -> Goal {
        Goal {
            k: self.shape.k as u32,
            most_cost,
            excludes_self: self.shape.excludes_self,
            offsets: Global::ABSENT,
            counts: false,
            ids: Global::ABSENT,
            values: Global::ABSENT,
            negated: self.shape.metric.largest_first(),
        }
    }

    /// Queues the search. With `heaps`, it is the second pass of a radius, and the first left its rows in the scratch.
    ///
    /// # Safety
    /// The goal's views have room for its results, and `heaps` has an entry for each.
    pub unsafe fn queue(&self, goal: Goal, heaps: Option<&Buffer>, work: &mut Work) -> Result<()> {
        let SegmentedShape { points, queries, segments, k, .. } = self.shape;
        // With no segments, any row is an error, which the status will tell.
        if queries == 0 || segments == 0 || k == 0 {
            return Ok(());
        }
        // SAFETY: passed on to the caller. The plan is made for this call.
        unsafe {
            match SegmentedPlan::new(
                &self.shape,
                if points == 0 { SegmentedMethod::Direct } else { self.method },
                work.device.hardware(),
            ) {
                SegmentedPlan::Threads(plan) => self.queue_threads(&plan, goal, heaps, work),
                SegmentedPlan::Features(plan) => self.queue_features(&plan, goal, work),
            }
        }
    }

    pub fn status_word(&self, word: usize) -> Buffer {
        self.status.part::<u64>(word..word + 1)
    }

    /// Waits, and reports the first wrong offset or value.
    pub fn verdict(&self, work: &mut Work) -> Result<()> {
        let status: Vec<u64> = work.read(&self.status)?;
        let Some(word) = status[..Status::PAIRS].iter().position(|position| *position != u64::MAX) else {
            return Ok(());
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
