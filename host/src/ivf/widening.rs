//! How far a filter widens a search of lists, and when its rows are scanned instead.

use std::sync::Arc;

use super::Ivf;
use crate::index::{Engine, Selection, made};
use crate::{IdSet, Result, SearchParams};

/// An exact search gets through this many rows in the time that a probed one takes.
const SCANNED_PER_PROBED: usize = 4;

impl Ivf {
    /// The lists that hold any of the selected rows, and how many rows they hold in all.
    pub(super) fn lists_holding<'a>(&self, selection: &'a Selection) -> Result<&'a (Arc<Selection>, usize)> {
        made(&selection.lists, || {
            let by_list: Vec<u32> = self.device().read(&selection.by_list)?;
            let lists = || (0..by_list.len()).filter(|list| by_list[*list] > 0);
            let numbers = IdSet::list(lists().map(|list| list as u64));
            let holding = self.device().blocking(|work| Selection::of_rows(by_list.len(), &numbers, work))?;
            Ok((Arc::new(holding), lists().map(|list| self.store.directory.len(list)).sum()))
        })
    }

    /// Under a filter, enough more that they hold as many of the allowed rows.
    pub(super) fn probes(&self, k: usize, params: &SearchParams) -> Result<usize> {
        let probes = params.n_probes.unwrap_or_else(|| self.default_probes(k)).min(self.store.directory.lists());
        let Some(selection) = params.narrowing(self.len()) else { return Ok(probes) };
        let (lists, rows) = self.lists_holding(selection)?;
        Ok((probes * rows).div_ceil(selection.len().max(1)).min(lists.len()).max(1))
    }

    /// Whether an exact search of the selected rows is quicker than so many probes.
    pub(super) fn is_scanned(&self, selection: &Selection, probes: usize) -> bool {
        self.quantizer.is_none()
            && selection.len() <= SCANNED_PER_PROBED * probes * self.len() / self.store.directory.lists()
    }
}
