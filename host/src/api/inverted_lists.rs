//! Looking at an IVF index's lists, adding to them, and managing their memory.

use crate::base::Result;
use crate::data::{Matrix, MatrixView, Tags};
use crate::index::ivf::Ivf;
use crate::index::{AnyIndex, Guarded};
use crate::store::Catalog;

/// The lists of an IVF index. They are numbered from 0, and keep their rows in the order that they came,
/// except that the last ones fill the places of those that are removed.
#[derive(Clone, Copy)]
pub struct InvertedLists<'a>(pub(super) &'a Guarded<Ivf>);

impl InvertedLists<'_> {
    /// The number of lists.
    pub fn count(&self) -> usize {
        self.0.snapshot().state.file.lists()
    }

    /// Each list's centroid.
    pub fn centroids(&self) -> Result<Matrix> {
        self.0.snapshot().state.model.centroids().to_host()
    }

    /// The number of rows in a list.
    pub fn len(&self, list: usize) -> Result<usize> {
        let ivf = &self.0.snapshot().state;
        ivf.check_list(list)?;
        Ok(ivf.file.store.directory.len(list))
    }

    /// How uneven the lists are: the mean length of a row's own list, over the mean length of a list. It is 1 for even
    /// lists, and a search takes about this many times as long as it would then. Retraining lowers it.
    pub fn imbalance(&self) -> f64 {
        let store = &self.0.snapshot().state.file.store;
        let directory = &store.directory;
        let rows = store.rows.len as f64;
        let squares: f64 = (0..directory.lists()).map(|list| (directory.len(list) as f64).powi(2)).sum();
        if rows == 0.0 { 1.0 } else { squares * directory.lists() as f64 / (rows * rows) }
    }

    /// The ids of a list's rows.
    pub fn ids(&self, list: usize) -> Result<Vec<u64>> {
        let ivf = &self.0.snapshot().state;
        ivf.file.store.ids_in(&ivf.slots_of_list(list)?)
    }

    /// A list's rows. For IVF-PQ these are its codes, as bytes that are filled from the lowest bit up.
    pub fn rows(&self, list: usize) -> Result<Matrix> {
        let ivf = &self.0.snapshot().state;
        ivf.payload_in(&ivf.slots_of_list(list)?)
    }

    /// Adds rows to the end of a list, whichever centroid is nearest to them. It is otherwise like the index's `add`. A
    /// search finds such a row only if it probes that list.
    pub fn add<'b>(&self, list: usize, rows: impl Into<MatrixView<'b>>, ids: Option<&[u64]>) -> Result<()> {
        self.0.snapshot().state.check_list(list)?;
        self.0.insert_by(rows.into(), &Tags::of_ids(ids), false, |ivf, change| {
            ivf.changed_into(change, Some(list as u32))
        })
    }

    /// Makes room for this many rows in all, however they fall into lists.
    pub fn reserve(&self, rows: usize) -> Result<()> {
        self.0.reserve(rows)
    }

    /// Gives up spare room: all of it if `exact`, and else what is beyond an eighth of the rows. Returns the bytes of
    /// device memory that were freed. The lists are copied, so for a moment this takes their size again.
    pub fn reclaim(&self, exact: bool) -> Result<usize> {
        self.0.change(|index| {
            let old = &index.state.file.store;
            old.rows.check_changeable()?;
            let store = old.reclaimed(exact)?;
            let freed = old.device_bytes().saturating_sub(store.device_bytes());
            index.state = index.state.with_store(store);
            Ok(freed)
        })
    }

    /// Drops every row and frees their memory. The training is kept, and ids count from 0 again.
    pub fn reset(&self) -> Result<()> {
        self.0.change(|index| {
            let old = &index.state.file.store;
            old.rows.check_changeable()?;
            index.state = index.state.with_store(old.emptied()?);
            index.meta.next_id = 0;
            index.meta.catalog = Catalog::default();
            index.meta.calibrations.outdate();
            Ok(())
        })
    }
}

impl std::fmt::Debug for InvertedLists<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("InvertedLists").field("count", &self.count()).finish_non_exhaustive()
    }
}
