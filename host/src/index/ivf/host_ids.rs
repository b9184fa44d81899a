//! Searching an index whose ids are in host memory.
//!
//! The device knows only the rows' positions, and breaks ties by those. To break them by id, a search fetches one
//! result more than it needs, and fetches still more for each query whose last two results tie.

use super::Ivf;
use crate::algo::{OnProgress, search_to_host};
use crate::base::{MAX_K, Result};
use crate::data::{MISSING, MatrixView, Neighbors};
use crate::ops::Request;
use crate::store::Column;

/// Each round fetches this many times as many results for the queries that are still tied.
const GROWTH: usize = 8;
/// The most results of one search of such queries.
const MAX_PIECE_RESULTS: usize = 1 << 23;

impl Ivf {
    /// As [`IndexState::search`].
    pub(super) fn search_with_host_ids(
        &self,
        request: &Request,
        queries: MatrixView,
        on_progress: OnProgress,
    ) -> Result<Neighbors> {
        let k = request.k;
        let max_width = self.file.len().min(MAX_K).max(k);
        let mut width = if k == 0 { 0 } else { k.saturating_add(1).min(max_width) };
        let found = search_to_host(self, &Request { k: width, ..request.clone() }, queries, on_progress)?;
        let (mut best, mut tied) = self.best_by_id(found, k)?;
        while !tied.is_empty() && width < max_width {
            width = width.saturating_mul(GROWTH).min(max_width);
            for piece in std::mem::take(&mut tied).chunks((MAX_PIECE_RESULTS / width).max(1)) {
                let asked = queries.gather(piece)?;
                let settings = request.settings.for_queries(piece);
                let wider = Request { settings: &settings, queries: piece.len(), k: width, ..request.clone() };
                let found = search_to_host(self, &wider, asked.view(), &|_| on_progress(queries.rows()))?;
                let (wider, still_tied) = self.best_by_id(found, k)?;
                piece.iter().enumerate().for_each(|(row, query)| best.copy_row(*query as usize, &wider, row));
                tied.extend(still_tied.into_iter().map(|row| piece[row as usize]));
            }
        }
        Ok(best)
    }

    /// The best `k` of results that hold positions, with their ids. Also returns the rows in which the last result ties
    /// with the k-th, since a row with a lower id may then be missing.
    fn best_by_id(&self, mut found: Neighbors, k: usize) -> Result<(Neighbors, Vec<u32>)> {
        let width = found.k();
        let is_tied = |row: &usize| {
            let last = (row + 1) * width - 1;
            found.ids()[last] != MISSING && found.distances()[last] == found.distances()[row * width + k - 1]
        };
        let tied = Vec::from_iter((0..found.rows()).filter(|_| k > 0).filter(is_tied).map(|row| row as u32));
        found.map_ids(self.id_at_position());
        Ok((found.best(k, self.file.metric().largest_first())?, tied))
    }

    /// Gives the id of the row at a position that a search returned.
    pub(super) fn id_at_position(&self) -> impl Fn(u64) -> u64 + Sync {
        let store = &self.file.store;
        let ids = store.rows.columns.of::<u64>(Column::Ids);
        // SAFETY: the column is on the host, and no change writes to a slot that holds a row of this version.
        move |position| unsafe { ids.read_on_host(store.directory.slot(position) as usize) }
    }
}
