//! Turning batch vectors, which give each row's example, into offsets.
//!
//! The host does not know how many examples there are, so each query gets two segments. Those of an example's last query
//! hold the example, and then the points that come before the next query's example. Those of its other queries are empty.

use nearwarp_simt::{Global, block, kernel};

/// One side's batch vector.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Batch {
    pub examples: Global<u64>,
    pub rows: u32,
    /// Receives the offsets. Where a row's example is out of order or past the limit, the offset of its number is -1.
    pub offsets: Global<u64>,
}

impl Batch {
    fn rows_before(&self, example: u64) -> u32 {
        let mut first = 0u32;
        let mut end = self.rows;
        while first < end {
            let middle = first.midpoint(end);
            (first, end) = if self.examples.get(middle) < example { (middle + 1, end) } else { (first, middle) };
        }
        first
    }

    fn is_wrong(&self, row: u32, limit: u64) -> bool {
        row < self.rows && !(self.examples.get(row.saturating_sub(1))..limit).contains(&self.examples.get(row))
    }
}

/// Writes both sides' offsets. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DivideByExample {
    pub points: Batch,
    pub queries: Batch,
    /// Every example is below this.
    pub limit: u64,
    /// The length of each list of offsets, as [`Self::offset_count`] gives it.
    pub len: u32,
}

impl DivideByExample {
    /// There is an offset for each point too, so that each point can be checked. Those at the end give empty segments.
    pub fn offset_count(points: usize, queries: usize) -> usize {
        points.max(2 * queries + 2)
    }

    /// The rows before an offset are those whose examples are below this.
    fn edge(&self, at: u32) -> u64 {
        let Batch { examples, rows, .. } = self.queries;
        let Some(query) = at.checked_sub(1).map(|before| before / 2) else { return 0 };
        if query >= rows {
            return u64::MAX;
        }
        let example = examples.get(query);
        let is_last = query + 1 == rows || examples.get(query + 1) != example;
        example.wrapping_add(u64::from(is_last && at.is_multiple_of(2)))
    }
}

kernel!(segments_examples<A>(DivideByExample), threads: 256, blocks: 8, run: |args: DivideByExample| {
    block::for_each_in_grid(args.len.into(), |at| {
        let edge = args.edge(at as u32);
        let write = |side: Batch| {
            let offset = if side.is_wrong(at as u32, args.limit) { u64::MAX } else { side.rows_before(edge).into() };
            side.offsets.set(at, offset);
        };
        write(args.points);
        if args.queries.offsets.is_present() {
            write(args.queries);
        }
    })
});
