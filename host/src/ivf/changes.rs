//! Removing rows from an IVF index, fetching them, and training it again.

use std::collections::BTreeMap;

use super::training::Source;
use super::{IdStorage, Ivf, IvfFlatParams, IvfPqParams, KeptRows};
use crate::ids::NewIds;
use crate::index::{Change, Engine};
use crate::matrix::{Layout, OwnedMatrix};
use crate::planes::Plane;
use crate::progress::Reporter;
use crate::{Error, Matrix, Result};

impl Ivf {
    /// New rows go in first, since that can be taken back and a removal cannot.
    pub(super) fn change(&mut self, change: Change, argument: &'static str, progress: &Reporter) -> Result<()> {
        if !change.removed.is_empty() {
            self.needs_ids()?;
        }
        let mut journal = self.store.directory.journal();
        let added = change.added.map_or(Ok(()), |(rows, ids)| self.add(argument, rows, ids, &mut journal, progress));
        match added.and_then(|()| self.remove(change.removed)) {
            Ok(()) => Ok(()),
            Err(error) => self.store.roll_back(journal).and(Err(error)),
        }
    }

    fn needs_ids(&self) -> Result<()> {
        if self.store.id_storage == IdStorage::None {
            return Err(Error::invalid("id_storage", "is `None`, so rows cannot move: their positions are their ids"));
        }
        Ok(())
    }

    /// Each list's last rows move into its holes. Nothing changes until all the memory for that has been had.
    fn remove(&mut self, slots: &[u32]) -> Result<()> {
        if slots.is_empty() {
            return Ok(());
        }
        let (device, removal) = (self.device().clone(), self.store.directory.plan_removal(slots));
        let moves = [device.upload(&removal.movers)?, device.upload(&removal.holes)?];
        device.blocking(|work| {
            // SAFETY: the directory chose slots that hold rows, and the holes now have theirs.
            unsafe {
                self.store.remove(&removal, &moves, work)?;
                self.queue_facts(&moves[1], work)
            }
        })
    }

    /// The stored rows, or those that their codes stand for.
    pub(super) fn fetch_slots(&self, slots: &[u32]) -> Result<Matrix> {
        let Some(quantizer) = self.quantizer.as_ref().filter(|_| self.kept_rows() == KeptRows::None) else {
            return Ok(Matrix::from_bytes(
                self.store.planes.read(Plane::Rows, slots)?,
                Layout::dense(slots.len(), self.dim(), self.storage),
            ));
        };
        let (dim, mut by_list) = (self.dim(), BTreeMap::<u32, (Vec<usize>, Vec<u32>)>::new());
        for (row, slot) in slots.iter().enumerate() {
            by_list.entry(self.store.directory.place_of(*slot).0).or_default().extend([(row, *slot)]);
        }
        let mut values = vec![0.0f32; slots.len() * dim];
        for (list, (rows, slots)) in by_list {
            let decoded = quantizer.decode(list as usize, &self.store.planes.read(Plane::Codes, &slots)?, dim)?;
            rows.into_iter()
                .zip(decoded.chunks(dim))
                .for_each(|(row, decoded)| values[row * dim..][..dim].copy_from_slice(decoded));
        }
        Matrix::new(values, dim)
    }

    /// An index of the same rows and ids, trained on them.
    pub(super) fn retrained(&self, params: &IvfFlatParams, pq: Option<&IvfPqParams>) -> Result<Self> {
        self.needs_ids()?;
        if params.metric != self.metric() {
            return Err(Error::invalid(
                "metric",
                format!("is {}, and the index's is {}", params.metric, self.metric()),
            ));
        }
        let slots = Vec::from_iter(self.store.directory.all_slots());
        let rows = match self.stored_rows() {
            Some(stored) => OwnedMatrix::Device(stored.gather(&slots)?),
            None => OwnedMatrix::Host(self.fetch_slots(&slots)?),
        };
        let (source, ids) =
            (Source { device: self.device(), argument: "the index", rows: rows.view() }, self.store.ids_in(&slots)?);
        let params = IvfFlatParams { storage: params.storage.or(Some(self.storage)), ..params.clone() };
        let mut retrained = Self::build(source, &NewIds::new(Some(&ids), ids.len(), 0)?, &params, pq)?;
        // An imported number of probes was meant for the old lists, so only the ratio carries over.
        let refines = retrained.kept_rows() != KeptRows::None;
        retrained.defaults.refine_ratio = self.defaults.refine_ratio.filter(|_| refines);
        if self.kept_rows() == KeptRows::None && self.outgrown(self.len()).is_some() {
            tracing::warn!(
                "the index keeps no rows, so `retrain` starts from its old codes and cannot win back what they lost: \
                 build it again from the rows themselves"
            );
        }
        Ok(retrained)
    }
}
