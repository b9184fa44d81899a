//! Farthest-point sampling, and the first points in a ball.

use std::cmp::Reverse;

use super::tree::{LEAF_POINTS, Node, Tree, cost};
use super::{Call, Found};
use crate::backend::cpu::simd::Float;
use crate::base::Metric;
use crate::data::MISSING;
use crate::ops::SegmentSampling;

/// The bits of a point's squared distance to the nearest sample, which sort as it does, and the point. Of equal gaps,
/// that of the lower point is the greater.
type Gap = (u64, Reverse<u32>);

/// The gaps of one segment's points. A node whose box is no nearer to a new sample than its widest gap keeps them all.
struct Gaps<T> {
    tree: Tree<T>,
    /// In the tree's order.
    of_points: Vec<Gap>,
    /// The widest in each node.
    of_nodes: Vec<Gap>,
    /// The nodes that the last sample may have changed, with parents before their children.
    changed: Vec<usize>,
    spot: Vec<T>,
}

impl<T: Float> Gaps<T> {
    fn new(tree: Tree<T>, dim: usize) -> Self {
        let endless = |point| (f64::INFINITY.to_bits(), Reverse(point));
        let of_points = tree.points.iter().copied().map(endless).collect();
        let of_nodes = vec![endless(0); tree.nodes.len()];
        Self { tree, of_points, of_nodes, changed: Vec::new(), spot: vec![T::of(0.0); dim] }
    }

    /// Narrows the gaps by a new sample, and returns the point that then has the widest.
    #[inline(always)]
    fn add(&mut self, sample: &[T]) -> u32 {
        self.changed.clear();
        self.changed.push(0);
        let mut next = 0;
        while let Some(&node) = self.changed.get(next) {
            let first = self.tree.nodes[node].children;
            for child in (first..first + 2).filter(|_| first > 0) {
                if self.tree.least_cost(child, sample, &mut self.spot).to_bits() < self.of_nodes[child].0 {
                    self.changed.push(child);
                }
            }
            next += 1;
        }
        for &node in self.changed.iter().rev() {
            let Node { places, children } = &self.tree.nodes[node];
            if *children > 0 {
                self.of_nodes[node] = self.of_nodes[*children].max(self.of_nodes[children + 1]);
                continue;
            }
            let mut widest = (0, Reverse(u32::MAX));
            for place in places.clone() {
                let gap = &mut self.of_points[place];
                gap.0 = gap.0.min(cost(Metric::L2, sample, self.tree.values_at(place)).to_bits());
                widest = widest.max(*gap);
            }
            self.of_nodes[node] = widest;
        }
        self.of_nodes[0].1.0
    }
}

impl Call<'_> {
    pub(super) fn farthest<T: Float>(&self, sampling: &SegmentSampling) -> Vec<u64> {
        let dim = self.search.points.dim;
        let segments = self.search.points.segments();
        let points = self.values_of::<T>(self.search.points);
        let offsets = self.processor.memory(&sampling.offsets).all();
        let draws = sampling.draws.as_ref().map(|draws| self.processor.memory(draws).all());
        let places_of = |segment: usize| offsets[segment] as usize..sampling.count.min(offsets[segment + 1] as usize);
        let samples_of = |segment: usize| {
            let own = self.points_of(segment);
            if own.is_empty() {
                return Vec::new();
            }
            let mut sample = own.start + draws.map_or(0, |draws| draws[own.start] as usize % own.len());
            let mut gaps = Gaps::new(Tree::new(&points, dim, own, LEAF_POINTS), dim);
            Vec::from_iter(places_of(segment).map(|_| {
                let taken = sample;
                sample = self.processor.instructions.run(
                    #[inline(always)]
                    || gaps.add(&points[taken * dim..][..dim]),
                ) as usize;
                taken as u64
            }))
        };
        let all_samples = self.processor.collect(segments, 100 * points.len() / segments.max(1), samples_of);
        let mut ids = vec![MISSING; sampling.count];
        for (segment, samples) in all_samples.into_iter().enumerate() {
            places_of(segment).zip(samples).for_each(|(place, sample)| ids[place] = sample);
        }
        ids
    }

    pub(super) fn first_in_ball<T: Float>(&self) -> Vec<Found> {
        let dim = self.search.points.dim;
        let points = self.values_of::<T>(self.search.points);
        let queries = self.values_of::<T>(self.queries);
        self.for_each_run(dim as f64, |segment, numbers, found| {
            let mut inside = Vec::new();
            for query in numbers.map(|number| &queries[number * dim..][..dim]) {
                self.processor.instructions.run(
                    #[inline(always)]
                    || {
                        for point in self.points_of(segment) {
                            if inside.len() == self.search.k {
                                break;
                            }
                            let cost = cost(Metric::L2, query, &points[point * dim..][..dim]);
                            if cost <= self.max_cost {
                                inside.push((point as u32, cost));
                            }
                        }
                    },
                );
                found.push(inside.drain(..));
            }
        })
    }
}
