//! How far a search goes: how many lists it probes, how many results it re-ranks, and what a filter does to that.

use std::sync::Arc;

use super::Ivf;
use crate::algo::PackedRows;
use crate::algo::Searchable;
use crate::base::{KeptRows, MAX_K, Result, get_or_make};
use crate::data::IdSet;
use crate::ops::{Probing, Request};
use crate::store::Selection;

/// By default a query probes this many times the square root of the number of lists.
const PROBES_PER_ROOT: f64 = 2.5;
/// More neighbours lie in more lists. Above this k, the probes grow with this power of it.
const USUAL_K: f64 = 10.0;
const WIDENING_POWER: f64 = 0.25;
/// So do the neighbours among rows of unequal length.
const UNEQUAL_WIDENING: f64 = 2.0;
/// It probes more if it takes that for the lists to hold this many rows in all, and this many for each result.
const MIN_PROBED_ROWS: usize = 4096;
const PROBED_ROWS_PER_RESULT: usize = 32;
/// An exact search gets through this many rows in the time that a search of lists takes for one.
const SCANNED_PER_PROBED: usize = 4;

impl Ivf {
    pub(super) fn probing<'a>(&'a self, request: &'a Request) -> Result<Probing<'a>> {
        let refined = self.refined_count(request);
        let probes = self.asked_probes(request);
        // A user's `n_probes` means the lists of the nearest centroids, as it does in other libraries.
        let is_free = request.settings.n_probes.is_none() || request.settings.has_own_effort;
        let weighted = self.weighted_centroids().filter(|_| is_free);
        let centroids = weighted.unwrap_or(&self.centroids);
        let has_lengths = weighted.is_some();
        let Some(selection) = request.narrowing(self.file.len()) else {
            return Ok(Probing { centroids: centroids.exact(None), has_lengths, probes, refined });
        };
        // Under a filter, only lists with allowed rows are probed, and enough of them to hold as many allowed rows.
        let (lists, their_rows) = self.lists_holding(selection)?;
        let probes = (probes * their_rows).div_ceil(selection.len().max(1)).min(lists.len()).max(1);
        Ok(Probing { centroids: centroids.exact(Some(lists)), has_lengths, probes, refined })
    }

    fn weighted_centroids(&self) -> Option<&PackedRows> {
        self.lengths.as_ref()?.weighted.as_ref()
    }

    /// How many lists a query probes if there is no filter.
    pub(super) fn asked_probes(&self, request: &Request) -> usize {
        request.settings.n_probes.unwrap_or_else(|| self.default_probes(request.planned_k)).min(self.file.lists())
    }

    /// The lists that hold any of the selected rows, and how many rows those lists hold in all.
    fn lists_holding<'a>(&self, selection: &'a Selection) -> Result<&'a (Arc<Selection>, usize)> {
        get_or_make(&selection.lists, || {
            let by_list = self.file.device().read(&selection.by_list)?;
            let lists = || (0..by_list.len()).filter(|list| by_list[*list] > 0);
            let numbers = IdSet::list(lists().map(|list| list as u64));
            let holding = self.ops().select_slots(self.centroids.rows(), &numbers, false, None)?;
            Ok((Arc::new(holding), lists().map(|list| self.file.store.directory.len(list)).sum()))
        })
    }

    /// Whether an exact search of the selected rows is quicker than this many probes, and gives the same distances.
    pub(super) fn is_scanned(&self, selection: &Selection, probes: usize) -> bool {
        let probed_in_the_time = SCANNED_PER_PROBED * probes * self.file.len() / self.file.lists();
        self.file.encoding.is_exact() && selection.len() <= probed_in_the_time
    }

    /// How many estimates are re-ranked for each query, or 0 if none are.
    pub(super) fn refined_count(&self, request: &Request) -> usize {
        let asked = request.settings.refine_ratio;
        let ratio = asked.unwrap_or_else(|| self.default_refine_ratio());
        // Faiss ranks its candidates exactly even with a factor of 1, where a caller's 1 asks for the estimates.
        let is_imported = asked.is_none() && self.defaults.refine_ratio.is_some();
        if self.file.encoding.is_exact() || !(ratio > 1.0 || is_imported) {
            return 0;
        }
        ((request.planned_k as f64 * ratio).ceil() as usize).min(self.file.len()).clamp(1, MAX_K)
    }

    pub(super) fn default_refine_ratio(&self) -> f64 {
        match self.file.kept_rows() {
            KeptRows::None => 1.0,
            _ => self.defaults.refine_ratio.unwrap_or_else(|| self.file.encoding.usual_refine_ratio()),
        }
    }

    pub fn default_probes(&self, k: usize) -> usize {
        self.defaults.n_probes.unwrap_or_else(|| self.automatic_probes(k))
    }

    pub(super) fn automatic_probes(&self, k: usize) -> usize {
        let lists = self.file.lists();
        let len = self.file.len();
        let wanted_rows = MIN_PROBED_ROWS.max(PROBED_ROWS_PER_RESULT.saturating_mul(k)).min(len).max(1);
        let widening = (k as f64 / USUAL_K).max(1.0).powf(WIDENING_POWER);
        let for_lengths = if self.weighted_centroids().is_some() { UNEQUAL_WIDENING } else { 1.0 };
        let by_lists = (PROBES_PER_ROOT * (lists as f64).sqrt() * widening * for_lengths).ceil() as usize;
        let by_rows = (wanted_rows * lists).div_ceil(len.max(1));
        by_lists.max(by_rows).min(lists)
    }
}
