//! Searching within segments. Rows of a few dimensions go through a tree, and others through strips. Rows of f64 cannot be
//! packed, so they always take the tree.

mod clouds;
mod strips;
mod tree;

use std::collections::BTreeSet;
use std::ops::Range;

use super::simd::Float;
use crate::base::{Metric, NO_SLOT, Result};
use crate::data::{DeviceSegments, MISSING, Resident};
use crate::device::{Buffer, Device, Processor, Work};
use crate::ops::{ResultRows, SegmentOps, SegmentResults, SegmentSampling, SegmentSearch};

/// Up to this dimension, a tree rules out more points than strips do in the same time.
const MAX_TREE_DIM: usize = 4;

/// A search whose offsets and values have been checked.
struct Call<'a> {
    processor: &'a Processor,
    search: &'a SegmentSearch<'a>,
    queries: &'a DeviceSegments,
    point_offsets: Vec<usize>,
    query_offsets: Vec<usize>,
    max_cost: f64,
}

/// The results of some consecutive queries: how many each has, and then each result's point and cost.
#[derive(Default)]
struct Found {
    counts: Vec<usize>,
    results: Vec<(u32, f64)>,
}

impl Found {
    fn push(&mut self, results: impl ExactSizeIterator<Item = (u32, f64)>) {
        self.counts.push(results.len());
        self.results.extend(results);
    }
}

impl Call<'_> {
    fn points_of(&self, segment: usize) -> Range<usize> {
        self.point_offsets[segment]..self.point_offsets[segment + 1]
    }

    /// The point that a query must not get, or `NO_SLOT`.
    fn left_out(&self, query: usize) -> u32 {
        if self.search.excludes_self { query as u32 } else { NO_SLOT }
    }

    /// Calls `search` with each segment and consecutive queries of it. A pair takes about `pair_nanos`.
    fn for_each_run(&self, pair_nanos: f64, search: impl Fn(usize, Range<usize>, &mut Found) + Sync) -> Vec<Found> {
        let mean_points = self.search.points.count / self.search.points.segments().max(1);
        let query_nanos = 100 * self.search.k.min(mean_points) + (pair_nanos * mean_points as f64) as usize;
        self.processor.map(self.queries.count, query_nanos, |mut queries| {
            let mut found = Found::default();
            while !queries.is_empty() {
                let segment = self.query_offsets.partition_point(|offset| *offset <= queries.start) - 1;
                let end = queries.end.min(self.query_offsets[segment + 1]);
                search(segment, queries.start..end, &mut found);
                queries.start = end;
            }
            found
        })
    }
}

impl Processor {
    fn checked_offsets(&self, side: &DeviceSegments, work: &mut Work) -> Result<Vec<usize>> {
        let bytes = self.memory(&side.offsets);
        let offsets = match side.offset_bytes {
            8 => bytes.cast::<i64>().all().to_vec(),
            _ => bytes.cast::<i32>().all().iter().map(|offset| i64::from(*offset)).collect(),
        };
        let is_wrong = |at: &usize| {
            let is_last = *at == side.segments();
            offsets[*at] < offsets[at.saturating_sub(1)]
                || *at == 0 && offsets[0] != 0
                || is_last && offsets[*at] != side.count as i64
        };
        match (0..offsets.len()).find(is_wrong) {
            Some(position) => Err(side.bad_offset(position, work)?),
            None => Ok(offsets.into_iter().map(|offset| offset as usize).collect()),
        }
    }

    fn check_side(&self, side: &DeviceSegments) -> Result<()> {
        let limit = side.limit();
        let is_within = |value: f64| value.abs() <= limit;
        let position = match &side.rows {
            Resident::Doubles(values) => self.memory(values).all().iter().position(|value| !is_within(*value)),
            Resident::Matrix(rows) => {
                let refused =
                    self.first_refused(rows, |_, values| values.iter().position(|value| !is_within((*value).into())));
                refused.map(|(row, column)| row * side.dim + column)
            }
        };
        position.map_or(Ok(()), |position| Err(side.bad_value(position)))
    }

    fn checked_call<'a>(&'a self, search: &'a SegmentSearch, max_cost: f64, work: &mut Work) -> Result<Call<'a>> {
        let queries = search.queries.unwrap_or(search.points);
        let point_offsets = self.checked_offsets(search.points, work)?;
        let query_offsets = self.checked_offsets(queries, work)?;
        self.check_side(search.points)?;
        search.queries.map(|queries| self.check_side(queries)).transpose()?;
        Ok(Call { processor: self, search, queries, point_offsets, query_offsets, max_cost })
    }

    /// Up to k results for each query, of those that cost at most `max_cost`.
    fn search_segments(&self, search: &SegmentSearch, max_cost: f64, work: &mut Work) -> Result<Vec<Found>> {
        let call = self.checked_call(search, max_cost, work)?;
        match (search.points.matrix(), call.queries.matrix()) {
            (Some(points), Some(queries)) if search.metric != Metric::L2 || points.dim() > MAX_TREE_DIM => {
                call.by_strips(points, queries)
            }
            (Some(_), _) => Ok(call.by_trees::<f32>()),
            _ => Ok(call.by_trees::<f64>()),
        }
    }

    /// Writes each query's results, padded to a row of `width` if that is given.
    fn write_found<T: Float>(
        &self,
        search: &SegmentSearch,
        found: &[Found],
        width: Option<usize>,
        device: &Device,
    ) -> Result<SegmentResults> {
        let len_of = |part: &Found| width.map_or(part.results.len(), |width| width * part.counts.len());
        let len = found.iter().map(len_of).sum();
        let (ids, distances) = (device.allocate::<u64>(len)?, device.allocate::<T>(len)?);
        let sign = if search.metric.largest_first() { -1.0 } else { 1.0 };
        self.for_each(found.len(), 2 * len / found.len().max(1), |number| {
            let mut at = found[..number].iter().map(len_of).sum();
            let mut results = found[number].results.iter().map(|(point, cost)| (u64::from(*point), *cost));
            for count in &found[number].counts {
                let padding = std::iter::repeat_n((MISSING, f64::INFINITY), width.map_or(0, |width| width - count));
                for (id, cost) in results.by_ref().take(*count).chain(padding) {
                    // SAFETY: the buffers are new, and each part has a range of its own.
                    unsafe {
                        self.memory(&ids).set(at, id);
                        self.memory(&distances).set(at, T::of(sign * cost + 0.0));
                    }
                    at += 1;
                }
            }
        });
        Ok(SegmentResults { ids, distances: distances.cast(), is_full: false })
    }

    fn write_results(
        &self,
        search: &SegmentSearch,
        found: &[Found],
        width: Option<usize>,
        device: &Device,
    ) -> Result<SegmentResults> {
        match search.points.rows {
            Resident::Matrix(_) => self.write_found::<f32>(search, found, width, device),
            Resident::Doubles(_) => self.write_found::<f64>(search, found, width, device),
        }
    }
}

impl SegmentOps for Processor {
    fn divide_by_example(&self, batches: &[Buffer<u64>], limit: u64, work: &mut Work) -> Result<Vec<Buffer<u64>>> {
        let batches = Vec::from_iter(batches.iter().map(|batch| self.memory(batch).all()));
        let runs = batches.iter().flat_map(|batch| batch.chunk_by(u64::eq));
        let edges = BTreeSet::from_iter(runs.map(|run| run[0]).chain([limit]));
        let offsets_of = |batch: &[u64]| {
            let is_right = batch.is_sorted() && batch.last().is_none_or(|last| *last < limit);
            let rows_before = |edge: &u64| batch.partition_point(|example| example < edge) as u64;
            Vec::from_iter(edges.iter().map(|edge| if is_right { rows_before(edge) } else { u64::MAX }))
        };
        batches.iter().map(|batch| work.upload_new(&offsets_of(batch))).collect()
    }

    fn segment_top_k(&self, search: &SegmentSearch, work: &mut Work) -> Result<SegmentResults> {
        let found = self.search_segments(search, f64::INFINITY, work)?;
        self.write_results(search, &found, Some(search.k), work.device)
    }

    fn segment_within(
        &self,
        search: &SegmentSearch,
        max_cost: f64,
        work: &mut Work,
    ) -> Result<(SegmentResults, Buffer<u64>)> {
        let found = self.search_segments(search, max_cost, work)?;
        let ends = found.iter().flat_map(|part| &part.counts).scan(0, |end, count| {
            *end += *count as u64;
            Some(*end)
        });
        let offsets = work.upload_new(&Vec::from_iter([0].into_iter().chain(ends)))?;
        Ok((self.write_results(search, &found, None, work.device)?, offsets))
    }

    fn segment_first_within(&self, search: &SegmentSearch, max_cost: f64, work: &mut Work) -> Result<SegmentResults> {
        let call = self.checked_call(search, max_cost, work)?;
        let found = match search.points.rows {
            Resident::Matrix(_) => call.first_in_ball::<f32>(),
            Resident::Doubles(_) => call.first_in_ball::<f64>(),
        };
        self.write_results(search, &found, Some(search.k), work.device)
    }

    fn segment_farthest(
        &self,
        search: &SegmentSearch,
        sampling: &SegmentSampling,
        work: &mut Work,
    ) -> Result<Buffer<u64>> {
        let call = self.checked_call(search, f64::INFINITY, work)?;
        work.upload_new(&match search.points.rows {
            Resident::Matrix(_) => call.farthest::<f32>(sampling),
            Resident::Doubles(_) => call.farthest::<f64>(sampling),
        })
    }

    unsafe fn list_edges(
        &self,
        device: &Device,
        ids: &Buffer<u64>,
        rows: ResultRows,
        index_bytes: usize,
        points_first: bool,
    ) -> Result<Buffer<u8>> {
        let ids = self.memory(ids).all();
        let rows = match rows {
            ResultRows::Padded { queries, k } | ResultRows::Full { queries, k } => {
                Vec::from_iter((0..queries).map(|query| &ids[query * k..][..k]))
            }
            ResultRows::Offsets(offsets) => self
                .memory(offsets)
                .all()
                .array_windows()
                .map(|[start, end]| &ids[*start as usize..*end as usize])
                .collect(),
        };
        let edges = (0..)
            .zip(rows)
            .flat_map(|(query, row)| row.iter().filter(|id| **id != MISSING).map(move |id| (query, *id)));
        let (queries, points): (Vec<u64>, Vec<u64>) = edges.unzip();
        let numbers = if points_first { [points, queries] } else { [queries, points] }.concat();
        match index_bytes {
            8 => device.upload(&numbers).map(|buffer| buffer.cast()),
            _ => device
                .upload(&Vec::from_iter(numbers.into_iter().map(|number| number as u32)))
                .map(|buffer| buffer.cast()),
        }
    }
}
