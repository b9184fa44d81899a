//! Choosing the lists that each query probes.

use std::ops::Range;

use crate::backend::cpu::exact::MIN_TASK_QUERIES;
use crate::backend::cpu::grouping::Groups;
use crate::backend::cpu::shortlist::Shortlist;
use crate::backend::cpu::vectors::Vectors;
use crate::base::{ElementType, Result, largest_value, lock};
use crate::data::{DeviceMatrix, DeviceNeighbors, Layout};
use crate::device::Processor;
use crate::ops::Probing;

/// The queries that probe each list. A query that was refused is in neither part.
#[derive(Default)]
pub struct Probes {
    /// Each query under its nearest list, or under one that is almost as near.
    pub nearest: Groups,
    /// Each query under the rest of its lists.
    pub others: Groups,
}

/// The lists that one task chose. Each entry is a list and a query.
struct Chosen {
    nearest: Vec<(u32, u32)>,
    others: Vec<(u32, u32)>,
}

/// A vector's length, as `LANES` lanes of a GPU add it up. Lists are then ranked alike on both.
pub fn length_of<const LANES: usize>(values: &[f32]) -> f32 {
    let mut lanes = [0.0; LANES];
    for (quad, values) in values.chunks(4).enumerate() {
        lanes[quad % LANES] += values.iter().map(|value| value * value).sum::<f32>();
    }
    for half in (0..LANES.ilog2()).rev().map(|power| 1 << power) {
        (0..half).for_each(|lane| lanes[lane] += lanes[lane + half]);
    }
    lanes[0].sqrt()
}

impl Processor {
    /// Checks some queries, writes their status, and chooses their lists. A query that is refused gets none.
    ///
    /// The steps are short, so a task takes its queries through all of them. What they allocate then stays in one
    /// thread's cache, and no thread waits between the steps.
    pub(super) fn probe(&self, probing: Probing, queries: &DeviceMatrix, status: &DeviceNeighbors) -> Result<Probes> {
        let lists = probing.centroids.slots.count();
        let query_nanos = 100 * probing.probes + lists * queries.dim() / 128;
        let parts = self.map(queries.rows().div_ceil(MIN_TASK_QUERIES), MIN_TASK_QUERIES * query_nanos, |groups| {
            let own = groups.start * MIN_TASK_QUERIES..queries.rows().min(groups.end * MIN_TASK_QUERIES);
            self.choose_lists(probing, queries, status, own)
        });
        let parts = parts.into_iter().collect::<Result<Vec<Chosen>>>()?;
        Ok(Probes {
            nearest: Groups::new(parts.iter().flat_map(|part| &part.nearest).copied(), lists),
            others: Groups::new(parts.iter().flat_map(|part| &part.others).copied(), lists),
        })
    }

    fn choose_lists(
        &self,
        probing: Probing,
        queries: &DeviceMatrix,
        status: &DeviceNeighbors,
        own: Range<usize>,
    ) -> Result<Chosen> {
        let mut queries = queries.slice(own.clone());
        if probing.has_lengths {
            queries = self.with_lengths(&queries, probing.centroids.matrix.dim())?;
        }
        self.with_search((probing.centroids, None), &queries, &status.slice(own.clone()), |search| {
            let shortlists = Shortlist::for_each_of(search.queries, search.judge, probing.probes);
            search.run(&shortlists)?;
            let mut nearest = Vec::with_capacity(own.len());
            let mut others = Vec::with_capacity(own.len() * probing.probes);
            for (query, shortlist) in own.zip(&shortlists) {
                let mut entries = lock(shortlist).best_rows().into_iter().map(|list| (list, query as u32));
                nearest.extend(entries.next());
                others.extend(entries);
            }
            Ok(Chosen { nearest, others })
        })
    }

    /// A copy of the queries that has their lengths, as [`Probing::has_lengths`] asks.
    fn with_lengths(&self, queries: &DeviceMatrix, dim: usize) -> Result<DeviceMatrix> {
        let extended = queries.device().allocate::<f32>(queries.rows() * dim)?;
        let vectors = Vectors::new(self, queries);
        self.for_each(queries.rows(), dim, |query| {
            let values = vectors.get(query);
            // SAFETY: the buffer is new, and each query has a row of its own.
            let row = unsafe { self.memory(&extended).row_mut(query, dim) };
            row[..values.len()].copy_from_slice(&values);
            // The only values to be refused are the query's own.
            row[dim - 4] = length_of::<32>(&values).min(largest_value(dim));
        });
        Ok(DeviceMatrix::assemble(queries.device(), extended, Layout::dense(queries.rows(), dim, ElementType::F32)))
    }
}
