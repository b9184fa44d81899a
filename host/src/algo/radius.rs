//! Driving a search by radius. Queries go in batches, and those with too many candidates go again with more room.

use rayon::prelude::*;

use super::filtering::resolve_filters;
use super::search::Searchable;
use crate::backend::ops_of;
use crate::base::{Error, Metric, Result, parallel};
use crate::data::DeviceMatrix;
use crate::device::Work;
use crate::ops::{FoundPair, MaxCosts, OwnRows, PairSink, RadiusBatch, RadiusJob, Request, RowGroups};

/// The candidates that a query has room for at first, unless the scratch holds more for each.
const MIN_CAPACITY: usize = 1024;
const CAPACITY_GROWTH: usize = 16;
/// A candidate takes this much scratch, with the room to list it.
const CANDIDATE_BYTES: usize = 32;
/// A group gets a pass of its own if it has this many of a batch's crowded queries.
const MIN_GROUP_QUERIES: usize = 128;
const DEFAULT_RESULT_LIMIT: usize = 4 << 30;

/// The most that a row within a radius may cost.
pub fn max_cost_of(radius: f32, metric: Metric) -> Result<f32> {
    if radius.is_nan() {
        return Err(Error::invalid("radius", "is NaN"));
    }
    Ok(if metric.largest_first() { -radius } else { radius })
}

/// The pairs that have been found so far. Once they are too many, they are only counted.
pub struct FoundPairs {
    pub pairs: Vec<FoundPair>,
    /// The number of pairs for each query's number, and their sum.
    pub counts: Vec<u32>,
    pub total: usize,
    limit: usize,
    /// How many pairs the limit has room for.
    pub room: usize,
    /// Whether the pairs have ever been too many.
    pub is_overfull: bool,
}

impl FoundPairs {
    /// The results may take `limit` bytes, at `pair_bytes` for each.
    pub fn new(queries: usize, limit: Option<usize>, pair_bytes: usize) -> Self {
        let limit = limit.unwrap_or(DEFAULT_RESULT_LIMIT);
        Self {
            pairs: Vec::new(),
            counts: vec![0; queries],
            total: 0,
            limit,
            room: limit / pair_bytes,
            is_overfull: false,
        }
    }

    /// For a search that is only to count, or whose sink lists nothing.
    pub fn counting(queries: usize) -> Self {
        Self::new(queries, Some(0), 1)
    }

    fn room_left(&self) -> usize {
        if self.is_overfull { 0 } else { self.room - self.total }
    }

    /// Adds some counts of pairs by their queries' numbers, and the pairs themselves.
    pub fn add(&mut self, counts: impl Iterator<Item = (u32, u32)>, pairs: impl IntoIterator<Item = FoundPair>) {
        for (number, count) in counts {
            self.counts[number as usize] += count;
            self.total += count as usize;
        }
        self.is_overfull |= self.total > self.room;
        if self.is_overfull { self.pairs = Vec::new() } else { self.pairs.extend(pairs) }
    }

    /// Forgets the pairs of some queries that will be searched again, and will then have at least as many.
    pub fn forget(&mut self, numbers: &[u32]) {
        for number in numbers {
            self.total -= std::mem::take(&mut self.counts[*number as usize]) as usize;
        }
        self.pairs.retain(|pair| self.counts[pair.query() as usize] > 0);
    }

    /// The error for results that do not fit. `size` says how many they are.
    pub fn refuse(&self, size: &str) -> Error {
        let Self { limit, room, .. } = self;
        Error::invalid("radius", format!("holds {size}, and result_limit, {limit} bytes, has room for {room}"))
    }

    pub fn into_sorted<K: Ord>(mut self, key: impl Fn(&FoundPair) -> K + Send + Sync) -> Vec<FoundPair> {
        parallel::install(|| self.pairs.par_sort_unstable_by_key(key));
        self.pairs
    }
}

/// Rows that can be searched by radius in one pass.
pub trait RadiusSearchable: Searchable {
    /// As [`crate::ops::RadiusOps::rows_within`]. The request's filters are resolved.
    fn batch_within(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        job: RadiusJob,
        work: &mut Work,
    ) -> Result<RadiusBatch>;
}

/// A search by radius of any number of queries.
#[derive(Clone, Copy)]
pub struct RadiusSearch<'a> {
    pub index: &'a dyn RadiusSearchable,
    pub max_costs: MaxCosts<'a>,
    pub own_rows: Option<OwnRows>,
    /// If this is absent, the pairs are listed.
    pub sink: Option<PairSink<'a>>,
    /// It is called after every pass, and may end the search with an error.
    pub on_pass: &'a dyn Fn(&FoundPairs) -> Result<()>,
}

impl RadiusSearch<'_> {
    /// How many queries to give [`Self::run`] at a time.
    pub fn most_queries(&self, request: &Request) -> usize {
        (request.scratch_limit(self.index.rows().device) / (CANDIDATE_BYTES * MIN_CAPACITY)).max(1)
    }

    /// Searches for some queries, which have these numbers. Those of a self-join are ascending. A bad value is reported
    /// by its query's number.
    pub fn run(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        numbers: &[u32],
        found: &mut FoundPairs,
    ) -> Result<()> {
        let mut first = 0;
        while first < queries.rows() {
            let part = resolve_filters(self.index.rows(), &request.part(first..queries.rows()))?;
            let range = first..first + part.queries;
            let capacity = (MIN_CAPACITY * self.most_queries(request) / part.queries).max(MIN_CAPACITY);
            let capacity = capacity.min(MIN_CAPACITY * CAPACITY_GROWTH);
            self.run_with_room(&part, &queries.slice(range.clone()), &numbers[range], capacity, found)?;
            first += part.queries;
        }
        Ok(())
    }

    /// The queries share one filter, which has been resolved.
    fn run_with_room(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        numbers: &[u32],
        capacity: usize,
        found: &mut FoundPairs,
    ) -> Result<()> {
        let most_queries = (MIN_CAPACITY * self.most_queries(request) / capacity).max(1);
        let mut first = 0;
        while first < queries.rows() {
            let range = first..queries.rows().min(first + most_queries);
            let part = Request { queries: range.len(), ..request.clone() };
            let numbers = &numbers[range.clone()];
            let queries = queries.slice(range);
            let sink = self.sink.unwrap_or(PairSink::List { room: found.room_left() });
            let job = RadiusJob { numbers, max_costs: self.max_costs, capacity, own_rows: self.own_rows, sink };
            let batch = queries.device().blocking(|work| self.index.batch_within(&part, &queries, job, work));
            let batch = batch.map_err(|error| error.about("queries", |row| numbers[row] as usize))?;
            found.add(numbers.iter().copied().zip(batch.counts), batch.pairs);
            (self.on_pass)(found)?;
            for (skipped_group, positions) in self.sort_out(batch.crowded, numbers)? {
                let own_rows = self.own_rows.map(|own| OwnRows { skipped_group, ..own });
                // Passing over a group may be enough the first time, and only more room is sure to be.
                let is_first_skip = skipped_group.is_some() && self.skipped_group().is_none();
                let capacity = if is_first_skip { capacity } else { capacity * CAPACITY_GROWTH };
                let numbers = Vec::from_iter(positions.iter().map(|position| numbers[*position as usize]));
                Self { own_rows, ..*self }.run_with_room(
                    request,
                    &queries.gather(&positions)?,
                    &numbers,
                    capacity,
                    found,
                )?;
            }
            first += batch.taken;
        }
        Ok(())
    }

    fn skipped_group(&self) -> Option<u32> {
        self.own_rows?.skipped_group
    }

    /// Divides a batch's crowded queries into those that can pass over the same group, and the others.
    fn sort_out(&self, crowded: Vec<u32>, numbers: &[u32]) -> Result<Vec<(Option<u32>, Vec<u32>)>> {
        let mut sets = match self.sink {
            Some(PairSink::Group(groups)) if crowded.len() >= MIN_GROUP_QUERIES && self.skipped_group().is_none() => {
                self.by_large_group(groups, &crowded, numbers)?
            }
            _ => vec![(self.skipped_group(), crowded)],
        };
        sets.retain(|(_, positions)| !positions.is_empty());
        Ok(sets)
    }

    /// A row that is known to follow a near one has no more to learn from its own group. Without this, a million equal
    /// rows would each list all the others.
    fn by_large_group(
        &self,
        groups: &RowGroups,
        crowded: &[u32],
        numbers: &[u32],
    ) -> Result<Vec<(Option<u32>, Vec<u32>)>> {
        let device = self.index.rows().device;
        let rows = Vec::from_iter(crowded.iter().map(|position| numbers[*position as usize]));
        let roots = device.blocking(|work| ops_of(device).find_sets(&groups.parents, Some(&rows), work))?;
        let first_row = rows[0] as usize;
        let has_earlier = device.read(&groups.has_earlier.slice(first_row..rows[rows.len() - 1] as usize + 1))?;
        let group_of = |at: usize| (has_earlier[rows[at] as usize - first_row] == 1).then_some(roots[at]);
        let mut by_group = Vec::from_iter((0..crowded.len()).map(|at| (group_of(at), crowded[at])));
        by_group.sort_unstable();

        let mut sets = Vec::new();
        let mut others = Vec::new();
        for members in by_group.chunk_by(|a, b| a.0 == b.0) {
            let positions = members.iter().map(|(_, position)| *position);
            match members[0].0 {
                Some(group) if members.len() >= MIN_GROUP_QUERIES => sets.push((Some(group), positions.collect())),
                _ => others.extend(positions),
            }
        }
        others.sort_unstable();
        sets.push((None, others));
        Ok(sets)
    }
}
