//! The three uses of the pairs within a radius: listing them, grouping their rows, and finding each row's nearest.

use nearwarp_simt::{Global, block, kernel, warp};

use super::verify::{Pair, Sink, Verify};
use crate::exact::Ids;
use crate::select::{Results, Shortlist, ShortlistSpace, rank_of};
use crate::union_find::DisjointSets;

/// Lists the pairs, in any order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Listing {
    pub is_self_join: bool,
    /// Each pair is its query's number, the rank of its cost, and the two halves of its row's id. There is room for
    /// every candidate, and those are fewer than 2^32. If this is absent, the pairs are only counted.
    pub pairs: Global<[u32; 4]>,
    /// The number of pairs that each query has, and then the number that are listed. These must start at 0.
    pub counts: Global<u32>,
}

impl Sink for Listing {
    fn wants(&self, query: u32, row: u32) -> bool {
        !self.is_self_join || row < query
    }

    #[inline(always)]
    fn take(&self, verify: &Verify<Self>, place: u32, pair: Option<Pair>) {
        let lanes = warp::ballot(pair.is_some());
        let mut first = 0;
        if warp::lane() == 0 && lanes != 0 {
            self.counts.atomic_add(place, lanes.count_ones());
            first = self.counts.atomic_add(verify.ranking.query_count, lanes.count_ones());
        }
        let at = warp::shuffle(first, 0) + warp::rank_in(lanes);
        if let Some(Pair { query, row, cost }) = pair.filter(|_| self.pairs.is_present()) {
            let id = verify.ranking.ids.of(row);
            self.pairs.set(at, [query, rank_of(cost), id as u32, (id >> 32) as u32]);
        }
    }
}

kernel!(join_list<A>(Verify<Listing>), threads: 128, blocks: 6, run: Verify::run);

/// Unites the two rows of each pair of a self-join, and marks the later one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Grouping {
    pub sets: DisjointSets,
    /// For each row, 1 if an earlier row is within the radius. These must start at 0.
    pub has_earlier: Global<u32>,
}

impl Sink for Grouping {
    const IS_IDEMPOTENT: bool = true;

    fn wants(&self, query: u32, row: u32) -> bool {
        row != query && (self.has_earlier.poll(query.max(row)) == 0 || self.sets.root(query) != self.sets.root(row))
    }

    #[inline(always)]
    fn take(&self, _: &Verify<Self>, _: u32, pair: Option<Pair>) {
        if let Some(Pair { query, row, .. }) = pair {
            self.has_earlier.publish(query.max(row), 1);
            self.sets.unite(query, row);
        }
        // The next candidates are spared if these have joined their rows already.
        warp::sync();
    }
}

kernel!(join_group<A>(Verify<Grouping>), threads: 128, blocks: 6, run: Verify::run);

/// Copies the biases of rows that are in their own order, taking out those of one group. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MaskGroup {
    pub from: Global<f32>,
    pub to: Global<f32>,
    pub slots: u32,
    pub first_row: u32,
    pub sets: DisjointSets,
    /// Any row of the group.
    pub member: u32,
}

kernel!(join_mask<A>(MaskGroup), threads: 256, blocks: 8, run: |args: MaskGroup| {
    let root = args.sets.root(args.member);
    block::for_each_in_grid(args.slots.into(), |slot| {
        // A slot that holds no row is out already.
        let bias = args.from.get(slot);
        let is_out = bias == f32::NEG_INFINITY || args.sets.root(args.first_row + slot as u32) == root;
        args.to.set(slot, if is_out { f32::NEG_INFINITY } else { bias });
    })
});

/// Offers each pair of a self-join to both its rows. Each row has its own radius, and they must be in ascending order,
/// so that a pair within the earlier row's is also within the later one's.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Nearest {
    /// There are `capacity` entries for each row. An entry is the bits of a cost, and another row.
    pub entries: Global<[u32; 2]>,
    pub capacity: u32,
    /// How many rows each was offered. These must start at 0.
    pub counts: Global<u32>,
}

impl Nearest {
    fn offer(&self, to: u32, other: u32, cost: f32) {
        let at = self.counts.atomic_add(to, 1);
        if at < self.capacity {
            self.entries.row(to, self.capacity).set(at, [cost.to_bits(), other]);
        }
    }
}

impl Sink for Nearest {
    fn wants(&self, query: u32, row: u32) -> bool {
        row < query
    }

    #[inline(always)]
    fn take(&self, verify: &Verify<Self>, _: u32, pair: Option<Pair>) {
        let Some(Pair { query, row, cost }) = pair else { return };
        self.offer(query, row, cost);
        if cost <= verify.radii.max_cost(row) {
            self.offer(row, query, cost);
        }
    }
}

kernel!(join_nearest<A>(Verify<Nearest>), threads: 128, blocks: 6, run: Verify::run);

/// Writes the best of the rows that each was offered. A block owns a row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KeepNearest {
    pub nearest: Nearest,
    pub ids: Ids,
    pub space: ShortlistSpace,
    pub results: Results,
    /// Where each row's results go.
    pub places: Global<u32>,
}

kernel!(join_best<A>(KeepNearest), threads: 128, blocks: 8, run: |args: KeepNearest| {
    let Nearest { entries, capacity, counts } = args.nearest;
    let row = block::index();
    let mut list = Shortlist::new(args.space);
    let entry = |at| Some(entries.row(row, capacity).get(at)).map(|[cost, other]| (f32::from_bits(cost), other));
    list.offer_all(counts.get(row).min(capacity), entry, |other| args.ids.of(other));
    list.write(args.results, args.places.get(row).into());
});
