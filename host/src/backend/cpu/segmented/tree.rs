//! A segmented search through a k-d tree of each segment, in either precision.
//!
//! Rounding never reverses an order, so evaluating the nearest place in a box gives a cost that no point in it is below.
//! Only distances can be bounded so. Under the other metrics a tree is one leaf.

use std::ops::Range;

use nearwarp_kernels::metric::cosine_noise;

use super::{Call, Found};
use crate::backend::cpu::metric::{scale_under, square_in_f64};
use crate::backend::cpu::results::Least;
use crate::backend::cpu::simd::{Float, team_sum};
use crate::backend::cpu::vectors::Vectors;
use crate::base::Metric;
use crate::data::{DeviceSegments, Resident};

pub const LEAF_POINTS: usize = 16;

/// An integer that sorts as a cost does. Applied to that integer's bits, it gives the cost's bits back.
#[inline(always)]
fn sortable(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

#[inline(always)]
pub fn cost<T: Float>(metric: Metric, query: &[T], point: &[T]) -> f64 {
    let one = T::of(1.0);
    match metric {
        Metric::InnerProduct => -team_sum::<T, false>(query, point, one).into(),
        Metric::Cosine => {
            let gap: f64 = (one - team_sum::<T, false>(query, point, one)).into();
            let is_noise = gap <= f64::from(cosine_noise(query.len().div_ceil(4) as u32)) * T::ROUNDING;
            if is_noise { (T::of(0.5) * team_sum::<T, true>(query, point, one)).into() } else { gap.min(2.0) }
        }
        _ => team_sum::<T, true>(query, point, one).into(),
    }
}

pub struct Node {
    /// Its points' places in the tree's order.
    pub places: Range<usize>,
    /// The first of its two children, or 0 if it is a leaf.
    pub children: usize,
}

pub struct Tree<T> {
    dim: usize,
    pub nodes: Vec<Node>,
    /// For each node, its points' least value in each dimension, and then their greatest.
    boxes: Vec<T>,
    /// The points' numbers and their values, in the tree's order.
    pub points: Vec<u32>,
    values: Vec<T>,
}

impl<T: Float> Tree<T> {
    /// Halves nodes across their widest dimension, until none has more than `leaf_points`.
    pub fn new(all: &[T], dim: usize, own: Range<usize>, leaf_points: usize) -> Self {
        let mut points = Vec::from_iter(own.map(|point| point as u32));
        let row = |point: &u32| &all[*point as usize * dim..][..dim];
        let mut nodes = vec![Node { places: 0..points.len(), children: 0 }];
        let mut boxes = Vec::new();
        while boxes.len() < 2 * dim * nodes.len() {
            let node = boxes.len() / (2 * dim);
            let places = nodes[node].places.clone();
            let mut least = vec![f64::INFINITY; dim];
            let mut greatest = vec![f64::NEG_INFINITY; dim];
            for (at, value) in points[places.clone()].iter().flat_map(|point| row(point).iter().enumerate()) {
                least[at] = least[at].min((*value).into());
                greatest[at] = greatest[at].max((*value).into());
            }
            boxes.extend(least.iter().chain(&greatest).map(|value| T::of(*value)));
            if places.len() > leaf_points {
                let width = |at: &usize| greatest[*at] - least[*at];
                let widest = (0..dim).max_by(|a, b| width(a).total_cmp(&width(b))).expect("there is a dimension");
                let key = |point: &u32| sortable(row(point)[widest].into().to_bits() as i64);
                points[places.clone()].select_nth_unstable_by_key(places.len() / 2, key);
                let middle = places.start + places.len() / 2;
                nodes[node].children = nodes.len();
                nodes.extend([places.start..middle, middle..places.end].map(|places| Node { places, children: 0 }));
            }
        }
        Self { dim, nodes, boxes, values: points.iter().flat_map(row).copied().collect(), points }
    }

    /// The values of the point at a place in the tree's order.
    #[inline(always)]
    pub fn values_at(&self, place: usize) -> &[T] {
        &self.values[place * self.dim..][..self.dim]
    }

    /// No point of a node costs less than this. `nearest` is scratch of the query's length.
    #[inline(always)]
    pub fn least_cost(&self, node: usize, query: &[T], nearest: &mut [T]) -> f64 {
        let (least, greatest) = self.boxes[2 * self.dim * node..][..2 * self.dim].split_at(self.dim);
        for (at, own) in nearest.iter_mut().enumerate() {
            let above_least = if query[at] < least[at] { least[at] } else { query[at] };
            *own = if above_least > greatest[at] { greatest[at] } else { above_least };
        }
        cost(Metric::L2, query, nearest)
    }

    /// The nearest points to a query, as the sortable cost and the number of each.
    #[inline(always)]
    fn search(&self, call: &Call, query: &[T], left_out: u32) -> Vec<(i64, u32)> {
        let mut best = Least::<(i64, u32)>::new(call.search.k);
        let mut limit = call.max_cost;
        let mut nearest = query.to_vec();
        let mut waiting = vec![(f64::NEG_INFINITY, 0)];
        while let Some((least_cost, node)) = waiting.pop() {
            let Node { places, children } = &self.nodes[node];
            if least_cost > limit {
                continue;
            }
            if *children > 0 {
                let first = (self.least_cost(*children, query, &mut nearest), *children);
                let second = (self.least_cost(children + 1, query, &mut nearest), children + 1);
                waiting.extend(if first.0 <= second.0 { [second, first] } else { [first, second] });
                continue;
            }
            for place in places.clone() {
                let cost = cost(call.search.metric, query, self.values_at(place)) + 0.0;
                if cost <= limit && self.points[place] != left_out {
                    best.offer((sortable(cost.to_bits() as i64), self.points[place]));
                    limit = best.bound().map_or(limit, |(worst, _)| f64::from_bits(sortable(worst) as u64));
                }
            }
        }
        best.take_sorted()
    }
}

impl Call<'_> {
    /// A side's values as the evaluation takes them, row after row.
    pub(super) fn values_of<T: Float>(&self, side: &DeviceSegments) -> Vec<T> {
        let metric = self.search.metric;
        let mut values = Vec::with_capacity(side.count * side.dim);
        match &side.rows {
            Resident::Matrix(rows) => {
                let vectors = Vectors::new(self.processor, rows);
                for row in (0..side.count).map(|row| vectors.get(row)) {
                    let scale = scale_under(metric, &row);
                    values.extend(row.iter().map(|value| T::of((value * scale).into())));
                }
            }
            Resident::Doubles(doubles) => {
                for row in self.processor.memory(doubles).all().chunks(side.dim) {
                    let square = if metric == Metric::Cosine { square_in_f64(row) } else { 1.0 };
                    let scale = if square >= f64::MIN_POSITIVE { 1.0 / square.sqrt() } else { 0.0 };
                    values.extend(row.iter().map(|value| T::of(value * scale)));
                }
            }
        }
        values
    }

    pub(super) fn by_trees<T: Float>(&self) -> Vec<Found> {
        let DeviceSegments { dim, count, .. } = *self.search.points;
        let segments = self.search.points.segments();
        let points = self.values_of::<T>(self.search.points);
        let own_queries = self.search.queries.map(|queries| self.values_of::<T>(queries));
        let queries = own_queries.as_ref().unwrap_or(&points);
        let leaf_points = if self.search.metric == Metric::L2 { LEAF_POINTS } else { usize::MAX };
        let build = |segment| Tree::new(&points, dim, self.points_of(segment), leaf_points);
        let trees = self.processor.collect(segments, 50 * dim * count / segments.max(1), build);
        self.for_each_run(1.0, |segment, numbers, found| {
            for number in numbers {
                let query = &queries[number * dim..][..dim];
                let best = self.processor.instructions.run(
                    #[inline(always)]
                    || trees[segment].search(self, query, self.left_out(number)),
                );
                found.push(best.into_iter().map(|(cost, point)| (point, f64::from_bits(sortable(cost) as u64))));
            }
        })
    }
}
