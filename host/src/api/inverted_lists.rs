//! Looking at an IVF index's lists, and managing their memory.

use crate::base::Result;
use crate::data::Matrix;
use crate::index::Guarded;
use crate::index::ivf::Ivf;

/// The lists of an IVF index. They are numbered from 0, and keep their rows in the order that they came,
/// except that the last ones fill the places of those that are removed.
#[derive(Clone, Copy)]
pub struct InvertedLists<'a>(pub(super) &'a Guarded<Ivf>);

impl InvertedLists<'_> {
    /// The number of lists.
    pub fn count(&self) -> usize {
        self.0.read().state.file.lists()
    }

    /// Each list's centroid.
    pub fn centroids(&self) -> Result<Matrix> {
        self.0.read().state.model.centroids().to_host()
    }

    /// The number of rows in a list.
    pub fn len(&self, list: usize) -> Result<usize> {
        let ivf = &self.0.read().state;
        ivf.check_list(list)?;
        Ok(ivf.file.store.directory.len(list))
    }

    /// How uneven the lists are: the mean length of a row's own list, over the mean length of a list. It is 1 for even
    /// lists, and a search takes about this many times as long as it would then. Retraining lowers it.
    pub fn imbalance(&self) -> f64 {
        let directory = &self.0.read().state.file.store.directory;
        let rows = directory.rows as f64;
        let squares: f64 = (0..directory.lists()).map(|list| (directory.len(list) as f64).powi(2)).sum();
        if rows == 0.0 { 1.0 } else { squares * directory.lists() as f64 / (rows * rows) }
    }

    /// The ids of a list's rows.
    pub fn ids(&self, list: usize) -> Result<Vec<u64>> {
        let ivf = &self.0.read().state;
        ivf.file.store.ids_in(&ivf.slots_of_list(list)?)
    }

    /// A list's rows. For IVF-PQ these are its codes, as bytes that are filled from the lowest bit up.
    pub fn rows(&self, list: usize) -> Result<Matrix> {
        let ivf = &self.0.read().state;
        ivf.payload_in(&ivf.slots_of_list(list)?)
    }

    /// Makes room for this many rows in all, so that adding them moves none.
    pub fn reserve(&self, rows: usize) -> Result<()> {
        self.0.write()?.state.file.store.reserve(rows)
    }

    /// Gives up spare room: all of it if `exact`, and else what is beyond an eighth of the rows. Returns the bytes of
    /// device memory that were freed. The lists are copied, so for a moment this takes their size again.
    pub fn reclaim(&self, exact: bool) -> Result<usize> {
        let mut index = self.0.write()?;
        let freed = index.state.file.store.reclaim(exact)?;
        index.meta.advance_version();
        Ok(freed)
    }

    /// Drops every row and frees their memory. The training is kept, and ids count from 0 again.
    pub fn reset(&self) -> Result<()> {
        let mut index = self.0.write()?;
        index.state.file.store.reset()?;
        index.meta.next_id = 0;
        index.meta.advance_version();
        Ok(())
    }
}

impl std::fmt::Debug for InvertedLists<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("InvertedLists").field("count", &self.count()).finish_non_exhaustive()
    }
}
