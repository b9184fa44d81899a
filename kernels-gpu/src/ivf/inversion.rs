//! Turning each query's lists into each list's queries, its *members*.
//!
//! [`Invert`] counts, [`ReserveMembers`] makes room, and [`Invert`] fills it. Each does so for two phases: one that
//! seeds thresholds from a query's nearest lists, and one that collects from all of them. The order of members depends
//! on scheduling, and no result depends on that order.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use super::{Lists, Probes};
use crate::exact::share_of;

/// For each list and phase, the queries that probe it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Inversion {
    /// For each list in the seeding phase, and then for each in the collecting phase, the number of its members.
    pub counts: Global<u32>,
    /// In the same order, where each list's next member goes. After filling, that is where its members end.
    pub cursors: Global<u32>,
    pub members: Global<u32>,
    /// How much of `members` has been reserved.
    pub len: Global<u32>,
}

/// Counts each list's members, or with `fills`, writes them. A warp owns a query.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Invert {
    pub lists: Lists,
    pub probes: Probes,
    pub queries: u32,
    /// A query seeds from its lists until they hold this many rows.
    pub seed_rows: u32,
    /// Under a filter, the number of rows in each list that it passes.
    pub allowed: Global<u32>,
    pub inversion: Inversion,
    pub fills: bool,
}

kernel!(ivf_invert<A>(Invert), threads: 128, blocks: 8, run: |args: Invert| {
    let Inversion { counts, cursors, members, .. } = args.inversion;
    let query = block::grid_team::<LANES>();
    if query < args.queries {
        args.for_each_key(query, |key| match args.fills {
            true => members.set(cursors.atomic_add(key, 1), query),
            false => _ = counts.atomic_add(key, 1),
        });
    }
});

impl Invert {
    /// Calls `join` with the place in the counts of each list that a query is a member of, in each phase.
    fn for_each_key(&self, query: u32, join: impl Fn(u32)) {
        let Self { lists, probes, seed_rows, allowed, .. } = *self;
        let mut rows = 0;
        for iteration in 0..probes.per_query.div_ceil(LANES) {
            let probe = iteration * LANES + warp::lane();
            let found = if probe < probes.per_query { probes.get(&lists, query, probe) } else { None };
            let len = found.map_or(0, |(list, [_, len])| if allowed.is_present() { allowed.get(list) } else { len });
            let through = rows + warp::running_sum(len);
            rows = warp::shuffle(through, LANES - 1);
            if let Some((list, _)) = found {
                join(lists.count + list);
                if through - len < seed_rows {
                    join(list);
                }
            }
        }
    }
}

/// [`Invert`] for queries that are so many that they would queue up at the counters. A block takes a run of them, and
/// first adds them up in shared memory, which has a word for each list and phase.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct InvertByBlock(pub Invert);

kernel!(ivf_invert_by_block<A>(InvertByBlock), threads: 1024, blocks: 1, run: invert_by_block);

fn invert_by_block(InvertByBlock(args): InvertByBlock) {
    let Inversion { counts, cursors, members, .. } = args.inversion;
    let keys = 2 * args.lists.count;
    let tally = block::shared().cast::<u32>().take(keys);
    let (first, len) = share_of(args.queries, block::index(), block::count());
    let tally_members = |fills: bool| {
        let mut query = first + warp::index();
        while query < first + len {
            args.for_each_key(query, |key| {
                let place = tally.atomic_add(key, 1);
                if fills {
                    members.set(place, query);
                }
            });
            query += block::threads() / LANES;
        }
    };
    block::for_each(keys, |key| tally.set(key, 0));
    block::sync();
    tally_members(false);
    block::sync();
    let totals = if args.fills { cursors } else { counts };
    block::for_each(keys, |key| {
        let count = tally.get(key);
        if count > 0 {
            tally.set(key, totals.atomic_add(key, count));
        }
    });
    block::sync();
    if args.fills {
        tally_members(true);
    }
}

/// Gives each list and phase its range of `members`. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ReserveMembers {
    pub inversion: Inversion,
    pub lists: u32,
}

kernel!(
    ivf_reserve<A>(ReserveMembers), threads: 256, blocks: 4,
    run: |ReserveMembers { inversion, lists }: ReserveMembers| {
        block::for_each_in_grid(2 * u64::from(lists), |key| {
            let count = inversion.counts.get(key);
            if count > 0 {
                inversion.cursors.set(key, inversion.len.atomic_add(0, count));
            }
        })
    }
);
