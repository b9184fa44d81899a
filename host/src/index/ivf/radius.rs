//! Searching an IVF index by radius in one pass.
//!
//! No bound ties an estimate to the true distance, so a radius cannot say which codes to re-rank. An index that would
//! re-rank passes over all its kept rows instead, which for a batch is also quicker.

use super::Ivf;
use super::state::Way;
use crate::algo::{RadiusSearchable, Searchable, with_packed_copy};
use crate::base::{IdStorage, KeptRows, Result};
use crate::data::DeviceMatrix;
use crate::device::Work;
use crate::ops::{ExactRows, MAX_RADIUS_CODE_DIM, RadiusBatch, RadiusJob, Request};

/// The rows must be packed again after each change, so a batch of fewer queries re-ranks instead.
const MIN_PACKING_QUERIES: usize = 32;
/// A query that may have more results than this passes over the rows in a batch of any size.
const MAX_RERANKED_K: usize = 512;

impl Ivf {
    /// How many lists one pass probes, if one would serve the request. It is 0 for a pass over all the rows.
    pub(super) fn reach_of_one_pass(&self, request: &Request) -> Option<usize> {
        let file = &self.file;
        if file.len() == 0 {
            return None;
        }
        if self.refined_count(request) > 0 {
            return self.passes_over_kept_rows(request).then_some(0);
        }
        let is_scored_in_place = match file.encoding.is_exact() {
            true => file.kept_rows() != KeptRows::File,
            false => file.normalization.dim <= MAX_RADIUS_CODE_DIM,
        };
        is_scored_in_place.then(|| self.asked_probes(request))
    }

    /// Whether an exact pass takes the place of re-ranking. It does not if the user has chosen how many lists to probe.
    fn passes_over_kept_rows(&self, request: &Request) -> bool {
        // Queries with filters of their own would each need another packed copy.
        let is_large_batch = request.settings.query_filters.is_none() && request.queries >= MIN_PACKING_QUERIES;
        let pays = is_large_batch || request.k > MAX_RERANKED_K;
        let can_be_packed = self.file.store.rows.matrix().is_some_and(|rows| rows.can_be_packed(self.file.len()));
        pays && can_be_packed && request.settings.n_probes.is_none()
    }
}

impl RadiusSearchable for Ivf {
    fn batch_within(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        job: RadiusJob,
        work: &mut Work,
    ) -> Result<RadiusBatch> {
        let store = &self.file.store.rows;
        let mut batch = match store.matrix().filter(|_| self.refined_count(request) > 0) {
            Some(matrix) => {
                let request = &with_packed_copy(self.rows(), request, &self.pass_all)?;
                let search = |rows: ExactRows| self.ops().rows_within(rows, request, queries, job, work);
                self.with_exact_rows(&matrix, request.selection.as_deref(), search)
            }
            None => self.search_by(request, |way| match way {
                Way::Lists(probing) => self.ops().lists_within((&self.file, probing), request, queries, job, work),
                Way::Exact(rows) => self.ops().rows_within(rows, request, queries, job, work),
            }),
        }?;
        if store.format.id_storage == IdStorage::Host {
            let id_at = self.id_at_position();
            batch.pairs.iter_mut().for_each(|pair| *pair = pair.with_id(id_at(pair.id())));
        }
        Ok(batch)
    }
}
