//! A segmented search as an exact one: all the points are packed, and each query passes the strips of its own segment.

use super::{Call, Found};
use crate::backend::cpu::packing::{Packer, Rounded};
use crate::backend::cpu::pass::{Evaluator, Judge, Pass, rows_before};
use crate::backend::cpu::queries::Query;
use crate::backend::cpu::shortlist::Shortlist;
use crate::backend::cpu::simd::{STRIP_ROWS, Strip};
use crate::backend::cpu::slots::Ids;
use crate::backend::cpu::vectors::Vectors;
use crate::base::{Result, lock};
use crate::data::DeviceMatrix;
use crate::ops::RowOps;
use crate::store::TileOrder;

/// This many queries go by their segment's points together.
const GROUP_QUERIES: usize = 64;

impl Call<'_> {
    pub(super) fn by_strips(&self, points: &DeviceMatrix, queries: &DeviceMatrix) -> Result<Vec<Found>> {
        let processor = self.processor;
        let metric = self.search.metric;
        let normalization = processor.fit_normalization(points.device(), points.view(), metric)?;
        let tiles = processor.pack("points", points, &normalization, TileOrder::Kept)?;
        let packer = Packer::new(processor, &normalization);
        let strips = processor.memory(tiles.values.as_ref().expect("new tiles have values"));
        let inverse_norms = tiles.inverse_norms.as_ref().map(|norms| processor.memory(norms));
        let rows = Vectors::new(processor, points);
        let evaluator = Evaluator { instructions: processor.instructions, metric, rows, inverse_norms };
        let vectors = Vectors::new(processor, queries);
        Ok(self.for_each_run(0.1 + packer.quads as f64 / 100.0, |segment, numbers, found| {
            let own = self.points_of(segment);
            let rounded = &mut Rounded::default();
            for first in numbers.clone().step_by(GROUP_QUERIES) {
                let group = first..numbers.end.min(first + GROUP_QUERIES);
                let mut queries = Vec::from_iter(group.map(|number| Query::new(&vectors.get(number), metric)));
                queries.iter_mut().for_each(|query| query.pack(&packer, rounded));
                let costs = &|query: usize, point| evaluator.cost(&queries[query].values, point);
                let judge = &Judge { costs, rows: None, ids: Ids::RowNumbers };
                let shortlists = Shortlist::for_each_of(&queries, judge, self.search.k);
                for (number, mut shortlist) in (first..).zip(shortlists.iter().map(lock)) {
                    shortlist.left_out = self.left_out(number);
                    shortlist.limit = shortlist.limit.min(self.max_cost as f32);
                }
                let mut pass = Pass::of(processor.instructions, 0..queries.len(), &queries, &shortlists);
                for strip in own.start / STRIP_ROWS..own.end.div_ceil(STRIP_ROWS) {
                    let allowed = rows_before(own.end, strip) & !rows_before(own.start, strip);
                    let point_at = |place| Some((strip * STRIP_ROWS + place) as u32);
                    let bounds = |score, query: &_, point| packer.cost_bounds(score, query, point);
                    pass.take((Strip::at(strips, strip, packer.quads), allowed), point_at, bounds);
                }
                for shortlist in &shortlists {
                    found.push(lock(shortlist).finish().into_iter().map(|result| (result.row(), result.cost().into())));
                }
            }
        }))
    }
}
