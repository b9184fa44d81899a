//! Changing an IVF index as a whole, removing rows from it, and training it again.

use super::Ivf;
use super::params::{IvfFlatParams, IvfPqParams};
use super::training::TrainingSource;
use crate::base::{Error, IdStorage, KeptRows, NewIds, Reporter, Result};
use crate::data::OwnedMatrix;
use crate::index::IndexState;
use crate::store::Change;

impl Ivf {
    /// Makes a change whole or not at all. New rows go in first, since adding can be undone and removing cannot.
    pub(super) fn change(&mut self, change: Change, argument: &'static str, progress: &Reporter) -> Result<()> {
        if !change.removed.is_empty() {
            self.check_rows_can_move()?;
        }
        let mut journal = self.file.store.directory.journal();
        let added = change.added.map_or(Ok(()), |(rows, ids)| self.add(argument, rows, ids, &mut journal, progress));
        let outcome = added.and_then(|()| self.remove(change.removed));
        if outcome.is_err() {
            let lists = self.file.store.directory.roll_back(journal);
            self.file.device().blocking(|work| self.ops().publish_lists(&self.file.store, &lists, work))?;
        }
        outcome
    }

    fn check_rows_can_move(&self) -> Result<()> {
        if self.file.store.id_storage == IdStorage::None {
            return Err(Error::invalid("id_storage", "is `None`, so rows cannot move: their positions are their ids"));
        }
        Ok(())
    }

    /// Moves each list's last rows into the holes. It allocates all that it needs before it changes anything.
    fn remove(&mut self, slots: &[u32]) -> Result<()> {
        if slots.is_empty() {
            return Ok(());
        }
        let ops = self.ops();
        let device = self.file.device().clone();
        let removal = self.file.store.directory.plan_removal(slots);
        let shortened = Vec::from_iter(removal.lens.iter().map(|(list, _)| *list));
        let movers = device.upload(&removal.movers)?;
        let holes = device.upload(&removal.holes)?;
        // SAFETY: the removal was just planned, and after it the holes hold rows.
        device.blocking(|work| unsafe {
            self.file.store.remove(&removal, &movers, &holes, work)?;
            ops.publish_lists(&self.file.store, &shortened, work)?;
            ops.refresh_slots(&self.file, &holes, work)
        })
    }

    /// An index of the same rows and ids, trained on them.
    pub fn retrained(&self, params: &IvfFlatParams, pq: Option<&IvfPqParams>) -> Result<Self> {
        let file = &self.file;
        self.check_rows_can_move()?;
        if params.metric != file.metric() {
            return Err(Error::invalid(
                "metric",
                format!("is {}, and the index's is {}", params.metric, file.metric()),
            ));
        }
        let slots = Vec::from_iter(file.store.directory.all_slots());
        let rows = match file.stored_rows() {
            Some(stored) => OwnedMatrix::Device(stored.gather(&slots)?),
            None => OwnedMatrix::Host(self.fetch(&slots)?),
        };
        let source = TrainingSource { device: file.device(), argument: "the index", rows: rows.view() };
        let ids = file.store.ids_in(&slots)?;
        let params = IvfFlatParams { storage: params.storage.or(Some(file.storage)), ..params.clone() };
        let mut retrained = Self::build(source, &NewIds::new(Some(&ids), ids.len(), 0)?, &params, pq)?;
        // An imported number of probes was meant for the old lists, so only the ratio carries over.
        let can_refine = retrained.file.kept_rows() != KeptRows::None;
        retrained.defaults.refine_ratio = self.defaults.refine_ratio.filter(|_| can_refine);
        if file.kept_rows() == KeptRows::None && self.outgrown(file.len()).is_some() {
            tracing::warn!(
                "the index keeps no rows, so `retrain` starts from its old codes and cannot win back what they lost: \
                 build it again from the rows themselves"
            );
        }
        Ok(retrained)
    }
}
