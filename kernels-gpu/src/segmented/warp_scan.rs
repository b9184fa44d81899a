//! The direct method with a warp for each query, for f32 in up to four dimensions under `l2`.
//!
//! The lanes keep the costs of a run of points in registers. The first run gives a bound, and only the few points
//! within it are sorted. Instruction issue bounds it.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel, unroll};

use super::real::Real;
use super::scan::flat_cost;
use super::search::Search;
use super::warp_list::WarpList;
use crate::select::{cost_of, rank_of};

/// The costs that a lane holds.
const SLOTS: u32 = 32;
const RUN: u32 = SLOTS * LANES;
/// Each lane has this many groups of points. The nearest points of all the groups give the bound.
const GROUPS: usize = 4;
/// The bound is sought down to this far below the farthest of those points, in the bits of a cost: 16 octaves.
const BOUND_SPAN: u32 = 16 << 23;
const MAX_HALVINGS: u32 = 12;
/// A bound that lets in this many groups more than are wanted is near enough.
const SPARE_GROUPS: u32 = 3;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct WarpScan {
    pub search: Search,
    pub dim: u32,
}

kernel!(spatial_warps<A>(WarpScan), threads: WarpScan::THREADS, blocks: 6, run: |args: WarpScan| {
    if args.dim <= 3 { args.run::<3>() } else { args.run::<4>() }
});

impl WarpScan {
    pub const THREADS: u32 = 128;
    /// The points that are evaluated at once. Up to this many are read past a segment's end, and ignored.
    pub const STEP: u32 = GROUPS as u32 * LANES;
    /// With more results than this, too many of the best would share a group.
    pub const MAX_K: u32 = Self::STEP * 3 / 4;

    fn run<const DIMS: usize>(self) {
        let Search { points, queries, query_count, ranges, spec, .. } = self.search;
        let number = block::grid_team::<LANES>();
        if number >= query_count {
            return;
        }
        let points = points.cast::<f32>();
        let query = f32::quad(queries.cast(), number);
        let [start, end] = ranges.get(number);
        let mut list = WarpList::new(spec.k);
        let mut bound = f32::INFINITY;
        let mut worst = u64::MAX;
        for run in 0..(end - start).div_ceil(RUN) {
            let first = start + run * RUN;
            let costs = costs_of_run::<DIMS>(query, points.skip(4 * u64::from(first)), end - first);
            if run == 0 {
                bound = bound_of(&costs, spec.k + u32::from(spec.excludes_self));
            }
            let mut hits = within(&costs, bound);
            while warp::ballot(hits != 0) != 0 {
                let point = if hits == 0 { first } else { first + hits.trailing_zeros() * LANES + warp::lane() };
                // A register cannot be chosen by a variable, so the cost is worked out again.
                let key = WarpList::key(rank_of(flat_cost::<DIMS>(query, f32::quad(points, point))), point);
                list.push(hits != 0 && key < worst && !(spec.excludes_self && point == number), key);
                hits &= hits.wrapping_sub(1);
                if !list.has_room_for_push() {
                    list.sort();
                    worst = list.worst();
                    bound = cost_of((worst >> 32) as u32);
                }
            }
        }
        list.sort();
        list.write(spec.ids.row(number, spec.k), spec.values.cast().row(number, spec.k), false);
    }
}

/// This lane's costs among the first `len` points. A slot that has no point gets NaN, which is within no bound.
fn costs_of_run<const DIMS: usize>(query: [f32; 4], points: Global<f32>, len: u32) -> [f32; SLOTS as usize] {
    let own = points.skip(4 * warp::lane());
    let mut costs = [f32::NAN; SLOTS as usize];
    unroll!(step in 8 => {
        if step as u32 * WarpScan::STEP < len {
            unroll!(group in 4 => {
                let slot = GROUPS * step + group;
                let cost = flat_cost::<DIMS>(query, f32::quad(own, slot as u32 * LANES));
                costs[slot] = if slot as u32 * LANES + warp::lane() < len { cost } else { f32::NAN };
            });
        }
    });
    costs
}

/// A bit for each cost that is at most `bound`.
fn within(costs: &[f32; SLOTS as usize], bound: f32) -> u32 {
    let mut hits = 0;
    unroll!(step in 8 => { unroll!(group in 4 => {
        if costs[GROUPS * step + group] <= bound {
            hits |= 1 << (GROUPS * step + group);
        }
    }); });
    hits
}

/// A cost that at least `wanted` of the warp's costs do not exceed. No cost is negative, so their bits sort as they do.
fn bound_of(costs: &[f32; SLOTS as usize], wanted: u32) -> f32 {
    let mut nearest = [f32::INFINITY; GROUPS];
    unroll!(step in 8 => { unroll!(group in 4 => {
        nearest[group] = nearest[group].min(costs[GROUPS * step + group]);
    }); });
    let nearest = nearest.map(f32::to_bits);
    let reaching = |bound: u32| nearest.map(|cost| warp::ballot(cost <= bound).count_ones()).iter().sum::<u32>();
    let finite = nearest.map(|cost| if cost < f32::INFINITY.to_bits() { cost } else { 0 });
    let mut high = warp::max(finite.into_iter().fold(0, u32::max));
    let mut low = high.saturating_sub(BOUND_SPAN);
    if reaching(high) < wanted {
        return f32::INFINITY;
    }
    for _ in 0..MAX_HALVINGS {
        let middle = low.midpoint(high);
        let count = reaching(middle);
        (low, high) = if count >= wanted { (low, middle) } else { (middle, high) };
        if (wanted..=wanted + SPARE_GROUPS).contains(&count) {
            break;
        }
    }
    f32::from_bits(high)
}
