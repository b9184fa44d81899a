//! Finding each point's nearest centroid. Points are packed once, as queries, and the centroids are the strips.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Mutex;

use crate::backend::cpu::metric::{cost, inverse_norm, scaled};
use crate::backend::cpu::packing::{Packer, Rounded};
use crate::backend::cpu::pass::{Judge, Pass, rows_before};
use crate::backend::cpu::shortlist::Shortlist;
use crate::backend::cpu::simd::{QueryTerms, STRIP_ROWS, Strip};
use crate::backend::cpu::slots::Ids;
use crate::backend::cpu::vectors::Vectors;
use crate::base::{Metric, Result, lock};
use crate::data::DeviceMatrix;
use crate::device::{Buffer, Processor};
use crate::ops::RowOps;
use crate::store::{Centroids, Normalization, PAGE_ROWS, PointLayout, PointPiece};

/// This many points go by the centroids together.
pub const TILE_POINTS: usize = 96;

/// The f32 evaluation of a piece's points at the centroids.
pub struct PointCosts<'a> {
    processor: &'a Processor,
    metric: Metric,
    points: Vectors<'a>,
    centroids: Vectors<'a>,
    /// One over each length, if the metric is cosine. Centroids that have none are of unit length.
    point_scales: Option<&'a Buffer<f32>>,
    centroid_scales: Option<&'a Buffer<f32>>,
}

impl<'a> PointCosts<'a> {
    pub fn new(processor: &'a Processor, piece: &'a PointPiece, centroids: &'a Centroids, metric: Metric) -> Self {
        let is_scaled = metric == Metric::Cosine;
        Self {
            processor,
            metric,
            points: Vectors::new(processor, &piece.rows),
            centroids: Vectors::new(processor, &centroids.matrix),
            point_scales: piece.inverse_norms.as_ref().filter(|_| is_scaled),
            centroid_scales: centroids.tiles.inverse_norms.as_ref().filter(|_| is_scaled),
        }
    }

    /// A point as the evaluation takes it.
    pub fn point(&self, point: usize) -> Cow<'a, [f32]> {
        let values = self.points.get(point);
        match self.point_scales {
            Some(scales) => scaled(&values, self.processor.memory(scales).get(point)).into(),
            None => values,
        }
    }

    pub fn at(&self, point: &[f32], centroid: u32) -> f32 {
        let scale = self.processor.factor_at(self.centroid_scales, centroid as usize);
        cost(self.processor.instructions, self.metric, point, &self.centroids.get(centroid as usize), scale)
    }

    pub fn of(&self, point: usize, centroid: u32) -> f32 {
        self.at(&self.point(point), centroid)
    }
}

impl Processor {
    /// As [`crate::ops::ClusterOps::pack_points`]. The piece's tiles hold each point's bytes, and its slacks their terms.
    pub(super) fn pack_piece(
        &self,
        normalization: &Normalization,
        layout: PointLayout,
        first: usize,
        rows: DeviceMatrix,
        weights: Option<&Buffer<f32>>,
    ) -> Result<PointPiece> {
        let device = rows.device();
        let count = rows.rows();
        self.check_values("rows", &rows, None).map_err(|error| error.in_part_from(first))?;
        let packer = Packer::new(self, normalization);
        let bytes = device.allocate::<[i8; 4]>(count * packer.quads)?;
        let terms = device.allocate::<QueryTerms>(count)?;
        let inverse_norms = (packer.metric != Metric::L2).then(|| device.allocate(count)).transpose()?;
        let vectors = Vectors::new(self, &rows);
        let pack = |points: Range<usize>| {
            let rounded = &mut Rounded::default();
            let mut largest = 0;
            for point in points {
                let mut values = vectors.get(point);
                let magnitudes = values.iter().map(|value| value.abs().to_bits());
                largest = self.instructions.run(
                    #[inline(always)]
                    || magnitudes.fold(largest, u32::max),
                );
                if let Some(norms) = &inverse_norms {
                    let scale = inverse_norm(&values);
                    // SAFETY: the buffer is new, and each point has a place of its own.
                    unsafe { self.memory(norms).set(point, scale) };
                    if packer.metric == Metric::Cosine {
                        values = scaled(&values, scale).into();
                    }
                }
                // SAFETY: as above.
                unsafe {
                    self.memory(&terms).set(point, packer.pack_query(&values, rounded));
                    self.memory(&bytes).row_mut(point, packer.quads).copy_from_slice(rounded.quads(packer.quads));
                }
            }
            largest
        };
        let largest = f32::from_bits(self.map(count, 50 + rows.dim() / 2, pack).into_iter().max().unwrap_or(0));
        let range = first..first + count;
        let weights = weights.map(|weights| weights.slice(range.clone()));
        let (tiles, slacks) = (bytes.cast(), terms.cast());
        Ok(PointPiece { layout, range, rows, tiles, slacks, squares: None, inverse_norms, weights, largest })
    }

    /// The number of each point's nearest centroid, or of the lowest of several. A point's `guess`, such as its last
    /// label, changes no result, but a good one rules most centroids out from the start.
    pub(super) fn nearest_centroids(&self, piece: &PointPiece, centroids: &Centroids, guesses: &[u32]) -> Vec<u32> {
        let packer = Packer::new(self, &centroids.normalization);
        let point_costs = PointCosts::new(self, piece, centroids, centroids.metric());
        let judge =
            Judge { costs: &|point, centroid| point_costs.of(point, centroid), rows: None, ids: Ids::RowNumbers };
        let bytes = self.memory(&piece.tiles).cast::<[i8; 4]>();
        let terms = self.memory(&piece.slacks).cast::<QueryTerms>();
        let strips = self.memory(centroids.tiles.values.as_ref().expect("centroids are packed"));
        let count = piece.range.len();
        let is_compared = |centroid: &u32| centroids.batch.is_none() && (*centroid as usize) < centroids.len();
        let label_tiles = |tiles: Range<usize>| {
            let shortlists =
                Vec::from_iter((0..TILE_POINTS.min(count)).map(|_| Mutex::new(Shortlist::new(&judge, 0, 1, true))));
            let mut labels = Vec::with_capacity(tiles.len() * TILE_POINTS);
            for tile in tiles {
                let members = (tile * TILE_POINTS..count.min((tile + 1) * TILE_POINTS)).zip(&shortlists);
                for (point, shortlist) in members.clone() {
                    let mut shortlist = lock(shortlist);
                    shortlist.restart(point);
                    if let Some(guess) = guesses.get(point).copied().filter(is_compared) {
                        shortlist.keep(guess, point_costs.of(point, guess));
                        shortlist.left_out = guess;
                    }
                }
                let packed = |(point, shortlist)| (bytes.row(point, packer.quads), terms.get(point), shortlist);
                let mut pass = Pass::new(self.instructions, members.clone().map(packed));
                for (strip, allowed) in self.strips_for(centroids, piece.range.start / TILE_POINTS + tile) {
                    let row_at = |place| Some((strip * STRIP_ROWS + place) as u32);
                    let bounds = |score, point: &_, centroid| packer.cost_bounds(score, point, centroid);
                    pass.take((Strip::at(strips, strip, packer.quads), allowed), row_at, bounds);
                }
                labels
                    .extend(members.map(|(_, shortlist)| lock(shortlist).nearest_row().expect("there is a centroid")));
            }
            labels
        };
        let tile_nanos = TILE_POINTS * (100 + centroids.len() * packer.quads / 100);
        self.map(count.div_ceil(TILE_POINTS), tile_nanos, label_tiles).concat()
    }

    /// The strips of centroids that one of all the tiles of points is compared with, and the centroids of each that count.
    fn strips_for(&self, centroids: &Centroids, tile: usize) -> impl Iterator<Item = (usize, u32)> {
        let strips = match &centroids.batch {
            Some(batch) => self.memory(&batch.ranges).get(tile).map(|page| page as usize * PAGE_ROWS / STRIP_ROWS),
            None => [0, centroids.len().div_ceil(STRIP_ROWS)],
        };
        (strips[0]..strips[1]).map(|strip| match &centroids.batch {
            Some(batch) => (strip, self.memory(&batch.live).get(strip)),
            None => (strip, rows_before(centroids.len(), strip)),
        })
    }
}
