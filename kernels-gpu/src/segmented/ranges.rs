//! Checking the offsets, and finding each query's range of points in them.

use nearwarp_simt::{Global, block, kernel, warp};

/// The layout of the words in which a call's kernels report. They start as all ones, and each of the first four is
/// lowered to the position of the first bad offset or value.
pub struct Status;

impl Status {
    pub const BAD_POINT_OFFSET: usize = 0;
    pub const BAD_QUERY_OFFSET: usize = 1;
    pub const BAD_POINT: usize = 2;
    pub const BAD_QUERY: usize = 3;
    /// This is lowered to the fewest points that any query has.
    pub const FEWEST_POINTS: usize = 4;
    /// The number of pairs of a query and a point in the same segment is added to this word.
    pub const PAIRS: usize = 5;
    pub const WORDS: usize = 6;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Offsets {
    /// The offsets, one more than there are segments. They have 64 bits if `is_wide`, and else 32.
    pub values: Global<u32>,
    pub is_wide: bool,
    pub segments: u32,
    pub rows: u32,
}

impl Offsets {
    pub(super) fn get(&self, at: u32) -> i64 {
        if self.is_wide { self.values.cast::<u64>().get(at) as i64 } else { (self.values.get(at) as i32).into() }
    }

    /// The segment that holds a row. The result is a valid segment number even if the offsets are wrong.
    pub(super) fn segment_of(&self, row: u32) -> u32 {
        let mut first = 0u32;
        let mut end = self.segments;
        while end - first > 1 {
            let middle = first.midpoint(end);
            (first, end) = if self.get(middle) <= row.into() { (middle, end) } else { (first, middle) };
        }
        first
    }

    /// The length of the segment that ends at offset `at`, or `None` if that offset breaks a rule.
    fn len_before(&self, at: u32) -> Option<u64> {
        let start = self.get(at.saturating_sub(1));
        let end = self.get(at);
        let is_right = start <= end && (at > 0 || end == 0) && (at < self.segments || end == self.rows.into());
        is_right.then(|| end.wrapping_sub(start) as u64)
    }
}

/// Checks both sides' offsets, and counts the pairs to be searched. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CheckOffsets {
    pub points: Offsets,
    pub queries: Offsets,
    pub status: Global<u64>,
}

impl CheckOffsets {
    /// A segment's range of points, once the check has run. If any offset is wrong, every range is empty, so no later
    /// kernel reads a point.
    pub(super) fn points_of(&self, segment: u32) -> [u32; 2] {
        let are_right =
            self.status.get(Status::BAD_POINT_OFFSET) & self.status.get(Status::BAD_QUERY_OFFSET) == u64::MAX;
        if are_right { [self.points.get(segment) as u32, self.points.get(segment + 1) as u32] } else { [0; 2] }
    }
}

kernel!(
    segments_check<A>(CheckOffsets), threads: 256, blocks: 4,
    run: |CheckOffsets { points, queries, status }: CheckOffsets| {
        let mut pairs = 0.0;
        let mut fewest_points = u64::MAX;
        block::for_each_in_grid(u64::from(points.segments) + 1, |at| {
            let checked = |offsets: Offsets, word: usize| {
                offsets.len_before(at as u32).unwrap_or_else(|| {
                    status.atomic_min(word, at);
                    0
                })
            };
            let own_points = checked(points, Status::BAD_POINT_OFFSET);
            let own_queries = checked(queries, Status::BAD_QUERY_OFFSET);
            pairs += own_points as f64 * own_queries as f64;
            if own_queries > 0 {
                fewest_points = fewest_points.min(own_points);
            }
        });
        let pairs = warp::team_sum_f64::<32>(pairs);
        let fewest_points = warp::min_u64(fewest_points);
        if warp::lane() == 0 && fewest_points != u64::MAX {
            status.atomic_min(Status::FEWEST_POINTS, fewest_points);
            status.atomic_add(Status::PAIRS, pairs as u64);
        }
    }
);

/// Finds each query's range of points.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FindRanges {
    pub checked: CheckOffsets,
    /// Receives each query's first point, and the end of its points.
    pub ranges: Global<[u32; 2]>,
}

kernel!(segments_ranges<A>(FindRanges), threads: 256, blocks: 8, run: |FindRanges { checked, ranges }: FindRanges| {
    block::for_each_in_grid(checked.queries.rows.into(), |query| {
        ranges.set(query, checked.points_of(checked.queries.segment_of(query as u32)));
    })
});
