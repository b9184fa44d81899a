//! Farthest-point sampling. A block owns a segment, and takes its samples one after another.
//!
//! Each point has a *gap*, which is its squared distance to the nearest sample so far, and each leaf of 32 points knows
//! its widest. A thread owns some leaves. It passes over one whose box is no nearer to the new sample than that gap, and
//! has its warp update any other. Shared memory holds each warp's widest gap, in two sets that take turns, so one barrier
//! for each sample is enough. The time from one barrier to the next bounds the speed.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use super::ranges::CheckOffsets;
use super::real::{Entry, Real};
use super::scan::squared_distance;
use super::tree::{LEAF_POINTS, Tree};
use crate::NONE;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct SampleFarthest {
    /// The points' offsets, which have been checked.
    pub checked: CheckOffsets,
    /// The prepared points, and then the same in the order of the tree.
    pub points: Global<u8>,
    pub sorted: Global<u8>,
    pub quads: u32,
    pub is_f64: bool,
    /// If its order is absent, the points were not sorted, and no leaf is passed over.
    pub tree: Tree,
    /// Where each segment's samples start among the ids, and where they all end.
    pub sample_offsets: Global<u64>,
    /// If present, the entry of a segment's first point says where in the segment its first sample is.
    pub draws: Global<u64>,
    /// A gap for each point.
    pub gaps: Global<u8>,
    /// An entry for each leaf and each segment, since segments may share a leaf.
    pub widest: Global<u8>,
    pub ids: Global<u64>,
    pub id_count: u64,
}

impl SampleFarthest {
    pub const MAX_THREADS: u32 = 512;
    pub const SHARED_BYTES: u32 = 2 * LANES * size_of::<<f64 as Real>::Packed>() as u32;
}

kernel!(cloud_farthest<A>(SampleFarthest), threads: SampleFarthest::MAX_THREADS, blocks: 1, run: |args: SampleFarthest| {
    match (args.is_f64, args.quads) {
        (true, _) => args.run::<f64>(),
        // With a constant, the compiler drops the code for long rows.
        (false, 1) => SampleFarthest { quads: 1, ..args }.run::<f32>(),
        (false, _) => args.run::<f32>(),
    }
});

/// What every point's gap is at least as wide as.
fn no_gap<T: Real>() -> Entry<T> {
    Entry { cost: T::of(0.0), point: NONE }
}

/// Of equal gaps, that of the lower point counts as the wider.
fn wider<T: Real>(a: Entry<T>, b: Entry<T>) -> Entry<T> {
    if (a.cost > b.cost) | (a.cost == b.cost) & (a.point < b.point) { a } else { b }
}

fn widest_in_warp<T: Real>(own: Entry<T>) -> Entry<T> {
    let cost = own.cost.greatest_in_warp();
    Entry { cost, point: warp::min(if own.cost == cost { own.point } else { NONE }) }
}

/// A sample that has just been taken from a range of points.
#[derive(Clone, Copy)]
struct Taken<T> {
    range: [u32; 2],
    values: Global<T>,
    first_quad: [T; 4],
    /// Whether it is the segment's first, so that no gap has been written yet.
    is_first: bool,
}

impl SampleFarthest {
    fn run<T: Real>(self) {
        let segment = block::index();
        let range @ [start, end] = self.checked.points_of(segment);
        let first_id = self.sample_offsets.get(segment);
        let end_id = self.sample_offsets.get(segment + 1).min(self.id_count);
        if start == end {
            return;
        }
        let draw = if self.draws.is_present() { self.draws.get(start) } else { 0 };
        let mut sample = start + (draw % u64::from(end - start)) as u32;
        for id in first_id..end_id {
            if block::thread() == 0 {
                self.ids.set(id, sample.into());
            }
            let values = self.points.cast().row(sample, 4 * self.quads);
            let taken = Taken::<T> { range, values, first_quad: T::quad(values, 0), is_first: id == first_id };
            let of_warp = widest_in_warp(self.update_leaves(segment, taken));
            let of_warps = block::shared().cast::<T::Packed>().row(id % 2, LANES);
            if warp::lane() == 0 {
                of_warps.set(block::thread() / LANES, T::pack(of_warp));
            }
            block::sync();
            let is_warp = warp::lane() < block::threads() / LANES;
            sample = widest_in_warp(if is_warp { T::unpack(of_warps.get(warp::lane())) } else { no_gap() }).point;
        }
    }

    /// Brings this thread's leaves up to date, and returns their widest gap. The whole warp calls.
    fn update_leaves<T: Real>(&self, segment: u32, taken: Taken<T>) -> Entry<T> {
        let widest = self.widest.cast::<T::Packed>().skip(segment);
        let end_leaf = taken.range[1].div_ceil(LEAF_POINTS);
        // A sample changes neighbouring leaves, so those go to different warps.
        let warps = block::threads() / LANES;
        let mut first_leaf = taken.range[0] / LEAF_POINTS + warp::index();
        let mut of_thread = no_gap();
        while first_leaf < end_leaf {
            let leaf = first_leaf + warp::lane() * warps;
            let mut of_leaf = no_gap();
            let mut may_change = leaf < end_leaf;
            if may_change && !taken.is_first {
                of_leaf = T::unpack(widest.get(leaf));
                may_change =
                    !self.tree.order.is_present() || self.tree.least_cost(0, leaf, taken.first_quad) < of_leaf.cost;
            }
            let mut waiting = warp::ballot(may_change);
            while waiting != 0 {
                let owner = waiting.trailing_zeros();
                let updated = self.update_leaf(first_leaf + owner * warps, taken);
                if warp::lane() == owner {
                    of_leaf = updated;
                    widest.set(leaf, T::pack(updated));
                }
                waiting &= waiting - 1;
            }
            of_thread = wider(of_thread, of_leaf);
            first_leaf += block::threads();
        }
        of_thread
    }

    /// Narrows the gaps of a leaf's points, and returns the widest. A lane owns a point.
    fn update_leaf<T: Real>(&self, leaf: u32, taken: Taken<T>) -> Entry<T> {
        let place = leaf * LEAF_POINTS + warp::lane();
        let mut own = no_gap();
        if (taken.range[0]..taken.range[1]).contains(&place) {
            let gaps = self.gaps.cast::<T>();
            let values = self.sorted.cast().row(place, 4 * self.quads);
            let sample_quad = |quad| if quad == 0 { taken.first_quad } else { T::quad(taken.values, quad) };
            let cost = squared_distance(self.quads, |quad| [sample_quad(quad), T::quad(values, quad)]);
            let gap = if taken.is_first { T::of(f64::INFINITY) } else { gaps.get(place) };
            own.cost = if cost < gap { cost } else { gap };
            own.point = if self.tree.order.is_present() { self.tree.order.get(place) } else { place };
            gaps.set(place, own.cost);
        }
        widest_in_warp(own)
    }
}
