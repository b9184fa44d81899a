//! Bounding boxes over the sorted points: of each leaf, of each run of leaves, and so on up to one root.
//!
//! It is one tree for all segments. A box that spans two is only looser than it need be.

use nearwarp_simt::{Global, block, kernel, unroll, warp};

use super::real::{Entry, Real};
use super::scan::add_squares;
use crate::NONE;

pub const LEAF_POINTS: u32 = 32;
pub const FANOUT: u32 = 8;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tree {
    pub point_count: u32,
    /// Each sorted point's number.
    pub order: Global<u32>,
    /// The level of the root, with leaves at 0.
    pub top: u32,
    /// The room for boxes: a power of two, at least twice the number of leaves. Level `l` starts at `slots - slots /
    /// 2^l`.
    pub slots: u32,
    /// Each box's least corner and its greatest.
    pub corners: Global<u8>,
    /// The lowest number among each box's points. It lets a query pass over ties, such as thousands of equal points.
    pub lowest: Global<u32>,
}

impl Tree {
    /// What stands in for the tree of points that were not sorted.
    pub const ABSENT: Self = Self {
        point_count: 0,
        order: Global::ABSENT,
        top: 0,
        slots: 0,
        corners: Global::ABSENT,
        lowest: Global::ABSENT,
    };

    /// The logarithm of the points in a box.
    const fn span_bits(level: u32) -> u32 {
        LEAF_POINTS.ilog2() + level * FANOUT.ilog2()
    }

    pub const fn boxes(&self, level: u32) -> u32 {
        (self.point_count as u64).div_ceil(1 << Self::span_bits(level)) as u32
    }

    fn slot(&self, level: u32, index: u32) -> u32 {
        self.slots - (self.slots >> level) + index
    }

    fn corners<T: Real>(&self, slot: u32) -> [[T; 4]; 2] {
        [0, 1].map(|corner| T::quad(self.corners.cast().row(slot, 8), corner))
    }

    /// The cost of a box's nearest spot. Rounding never reverses an order, so none of its points costs less.
    pub(super) fn least_cost<T: Real>(&self, level: u32, index: u32, query: [T; 4]) -> T {
        let mut spot = query;
        let [least, most] = self.corners::<T>(self.slot(level, index));
        unroll!(at in 4 => { spot[at] = spot[at].within(least[at], most[at]) });
        add_squares(query, spot, T::of(0.0))
    }

    pub(super) fn walk(&self) -> Walk {
        Walk { level: self.top, index: 0 }
    }
}

/// A warp's place in its pass through the tree, depth first. It enters a box if any lane needs it.
pub(super) struct Walk {
    level: u32,
    index: u32,
}

impl Walk {
    /// Moves on to the next leaf that any lane needs, and returns this lane's run of points in it. A lane needs the
    /// points of its `range` that it has not scanned as `near` ones, if they could come before `worst`.
    pub fn next_leaf<T: Real>(
        &mut self,
        tree: &Tree,
        query: [T; 4],
        (range, near): ([u32; 2], [u32; 2]),
        worst: Entry<T>,
    ) -> Option<[u32; 2]> {
        while self.level < tree.top || self.index == 0 {
            let level = self.level;
            let index = self.index;
            let [from, to] = [index, index + 1].map(|edge| {
                (u64::from(edge) << Tree::span_bits(level)).max(range[0].into()).min(range[1].into()) as u32
            });
            let mut is_needed = from < to && (from < near[0] || to > near[1]);
            if is_needed {
                let cost = tree.least_cost(level, index, query);
                is_needed = Entry { cost, point: tree.lowest.get(tree.slot(level, index)) }.is_before(worst);
            }
            let is_entered = warp::ballot(is_needed) != 0;
            if is_entered && level > 0 {
                (self.level, self.index) = (level - 1, index * FANOUT);
                continue;
            }
            self.index += 1;
            while self.index.is_multiple_of(FANOUT) {
                (self.level, self.index) = (self.level + 1, self.index / FANOUT);
            }
            if is_entered {
                return Some([from, if is_needed { to } else { from }]);
            }
        }
        None
    }
}

/// Works out one level's boxes, from the points or from the level below. A thread owns a box.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BoxLevel {
    pub tree: Tree,
    pub level: u32,
    pub points: Global<u8>,
    pub is_f64: bool,
}

kernel!(spatial_boxes<A>(BoxLevel), threads: 256, blocks: 4, run: |args: BoxLevel| {
    if args.is_f64 { args.run::<f64>() } else { args.run::<f32>() }
});

impl BoxLevel {
    fn run<T: Real>(self) {
        let Self { tree, level, .. } = self;
        let [below, above] = [f64::NEG_INFINITY, f64::INFINITY].map(T::of);
        let (children, end) =
            if level == 0 { (LEAF_POINTS, tree.point_count) } else { (FANOUT, tree.boxes(level - 1)) };
        block::for_each_in_grid(tree.boxes(level).into(), |index| {
            let first = index as u32 * children;
            let mut corners = [[above; 4], [below; 4]];
            let mut lowest = NONE;
            for child in first..first + children.min(end - first) {
                let ([least, most], number) = match level {
                    0 => ([T::quad(self.points.cast(), child); 2], tree.order.get(child)),
                    _ => (tree.corners(tree.slot(level - 1, child)), tree.lowest.get(tree.slot(level - 1, child))),
                };
                unroll!(at in 4 => {
                    corners[0][at] = corners[0][at].within(below, least[at]);
                    corners[1][at] = corners[1][at].within(most[at], above);
                });
                lowest = lowest.min(number);
            }
            let slot = tree.slot(level, index as u32);
            unroll!(corner in [0 1] => {
                T::set_quad(tree.corners.cast().row(slot, 8), corner as u32, corners[corner])
            });
            tree.lowest.set(slot, lowest);
        })
    }
}
