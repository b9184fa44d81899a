//! Checking a batch of queries, and putting each in the forms that a search reads.

use super::metric::{scale_under, scaled};
use super::packing::{Packer, Rounded};
use super::simd::QueryTerms;
use super::vectors::{Vectors, first_beyond};
use crate::base::{Metric, largest_value};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::Processor;

/// The status of a query whose values are valid. That of any other is its first bad column.
pub const ACCEPTED: u32 = nearwarp_kernels::exact::ACCEPTED;

#[derive(Default)]
pub struct Query {
    pub is_accepted: bool,
    /// The values as the f32 evaluation takes them. They are zeros if the query was refused.
    pub values: Vec<f32>,
    pub quads: Vec<[i8; 4]>,
    pub terms: QueryTerms,
}

impl Query {
    /// A query whose values have been checked, and that is not yet packed.
    pub fn new(values: &[f32], metric: Metric) -> Self {
        Self { is_accepted: true, values: scaled(values, scale_under(metric, values)), ..Self::default() }
    }

    pub fn refused(dim: usize) -> Self {
        Self { values: vec![0.0; dim], ..Self::default() }
    }

    /// Checks one of a batch's queries. Also returns its status.
    pub fn checked(processor: &Processor, values: &[f32], metric: Metric) -> (Self, u32) {
        let limit = largest_value(values.len());
        match processor.instructions.run(
            #[inline(always)]
            || first_beyond(values, limit),
        ) {
            None => (Self::new(values, metric), ACCEPTED),
            Some(column) => (Self::refused(values.len()), column as u32),
        }
    }

    pub fn pack(&mut self, packer: &Packer, rounded: &mut Rounded) {
        self.terms = packer.pack_query(&self.values, rounded);
        self.quads = rounded.quads(packer.quads).to_vec();
    }
}

impl Processor {
    /// Checks and packs each query, and writes its status to its row of `output`.
    pub(super) fn accept(&self, queries: &DeviceMatrix, packer: &Packer, output: &DeviceNeighbors) -> Vec<Query> {
        let vectors = Vectors::new(self, queries);
        let statuses = self.memory(&output.query_status);
        self.collect_with(queries.rows(), 100 + queries.dim(), |rounded, number| {
            let (mut query, status) = Query::checked(self, &vectors.get(number), packer.metric);
            // SAFETY: each query has a status of its own.
            unsafe { statuses.set(number, status) };
            query.pack(packer, rounded);
            query
        })
    }
}
