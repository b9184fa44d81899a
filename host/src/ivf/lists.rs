//! The public face of the list store.

use super::Ivf;
use crate::device::Guarded;
use crate::index::Engine;
use crate::matrix::Layout;
use crate::planes::Plane;
use crate::{ElementType, Error, Matrix, Result};

/// The lists of an IVF index. They are numbered from 0, and keep their rows in the order that they came,
/// except that the last ones fill the places of those that are removed.
#[derive(Clone, Copy)]
pub struct InvertedLists<'a>(pub(super) &'a Guarded<Ivf>);

impl InvertedLists<'_> {
    /// The number of lists.
    pub fn count(&self) -> usize {
        self.0.read().store.directory.lists()
    }

    /// Each list's centroid.
    pub fn centroids(&self) -> Result<Matrix> {
        self.0.read().model.centroids().to_host()
    }

    /// The number of rows in a list.
    pub fn len(&self, list: usize) -> Result<usize> {
        let ivf = self.0.read();
        ivf.check_list(list).map(|()| ivf.store.directory.len(list))
    }

    /// How uneven the lists are: the mean length of a row's own list, over the mean length of a list. It is 1 for even
    /// lists, and a search takes about this many times as long as it would then. Retraining lowers it.
    pub fn imbalance(&self) -> f64 {
        let ivf = self.0.read();
        let (directory, rows) = (&ivf.store.directory, ivf.len() as f64);
        let squares: f64 = (0..directory.lists()).map(|list| (directory.len(list) as f64).powi(2)).sum();
        if rows == 0.0 { 1.0 } else { squares * directory.lists() as f64 / (rows * rows) }
    }

    /// The ids of a list's rows.
    pub fn ids(&self, list: usize) -> Result<Vec<u64>> {
        let ivf = self.0.read();
        ivf.check_list(list).and_then(|()| ivf.store.ids_of(list))
    }

    /// A list's rows. For IVF-PQ these are its codes, as bytes that are filled from the lowest bit up.
    pub fn rows(&self, list: usize) -> Result<Matrix> {
        self.0.read().payload_of(list)
    }

    /// Makes room for this many rows in all, so that adding them moves none.
    pub fn reserve(&self, rows: usize) -> Result<()> {
        self.0.changing()?.store.reserve(rows)
    }

    /// Gives up spare room: all of it if `exact`, and else what is beyond an eighth of the rows. Returns the bytes of
    /// device memory that were freed. The lists are copied, so for a moment this takes their size again.
    pub fn reclaim(&self, exact: bool) -> Result<usize> {
        self.0.changing()?.store.reclaim(exact)
    }

    /// Drops every row and frees their memory. The training is kept, and ids count from 0 again.
    pub fn reset(&self) -> Result<()> {
        let mut ivf = self.0.changing()?;
        ivf.store.reset().map(|()| ivf.roster.next_id = 0)
    }
}

impl std::fmt::Debug for InvertedLists<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("InvertedLists").field("count", &self.count()).finish_non_exhaustive()
    }
}

impl Ivf {
    fn check_list(&self, list: usize) -> Result<()> {
        match self.store.directory.lists() {
            lists if list >= lists => {
                Err(Error::invalid("list", format!("is {list}, and there are {lists}, numbered from 0")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn payload_of(&self, list: usize) -> Result<Matrix> {
        self.check_list(list)?;
        let slots = Vec::from_iter(self.store.directory.slots_of(list));
        let (plane, dim, element) = match &self.quantizer {
            Some(quantizer) => (Plane::Codes, quantizer.geometry.code_bytes(), ElementType::U8),
            None => (Plane::Rows, self.dim(), self.storage),
        };
        Ok(Matrix::from_bytes(self.store.planes.read(plane, &slots)?, Layout::dense(slots.len(), dim, element)))
    }
}
