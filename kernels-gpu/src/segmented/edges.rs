//! Results as a list of pairs of a query and a point.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use crate::select::MISSING;

/// The results of a search.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Found {
    pub ids: Global<u64>,
    pub queries: u32,
    /// The length of a padded row, or 0 if `offsets` says where rows start.
    pub k: u32,
    /// Where each query's pairs start, and where they all end. It is absent if no row has padding.
    pub offsets: Global<u64>,
}

/// Counts the results in each padded row, and writes that to the row's entry of `offsets`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CountResults(pub Found);

kernel!(segments_count<A>(CountResults), threads: 256, blocks: 8, run: |CountResults(found): CountResults| {
    block::for_each_in_grid(found.queries.into(), |query| {
        let ids = found.ids.row(query, found.k);
        let mut count = found.k;
        while count > 0 && ids.get(count - 1) == MISSING {
            count -= 1;
        }
        found.offsets.set(query, count.into());
    })
});

/// Writes each result as a pair of a query and a point. A warp owns a query.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ListEdges {
    pub found: Found,
    /// The two lists have 64-bit entries if `is_wide`, and else 32-bit entries.
    pub queries: Global<u32>,
    pub points: Global<u32>,
    pub is_wide: bool,
}

kernel!(
    segments_edges<A>(ListEdges), threads: 256, blocks: 8,
    run: |ListEdges { found, queries, points, is_wide }: ListEdges| {
        let query = block::grid_team::<LANES>();
        if query >= found.queries {
            return;
        }
        let start_of = |query: u32| {
            if found.offsets.is_present() { found.offsets.get(query) } else { u64::from(query) * u64::from(found.k) }
        };
        let first = start_of(query);
        let end = start_of(query + 1);
        let ids = if found.k == 0 { found.ids.skip(first) } else { found.ids.row(query, found.k) };
        let put = |list: Global<u32>, at: u64, value: u64| if is_wide { list.cast().set(at, value) } else { list.set(at, value as u32) };
        warp::for_each::<LANES>((end - first) as u32, |at| {
            put(queries, first + u64::from(at), query.into());
            put(points, first + u64::from(at), ids.get(at));
        });
    }
);
