//! Changing an IVF index as a whole, removing rows from it, and training it again.

use super::Ivf;
use super::params::{Codes, IvfFlatParams};
use super::source::TrainingSource;
use crate::base::{Error, IdStorage, KeptRows, NewIds, Reporter, Result};
use crate::data::OwnedMatrix;
use crate::index::{Change, IndexState};
use crate::ops::SourceRows;

impl Ivf {
    /// The index after a change. If `list` is given, the new rows go there and not to their nearest lists. They go in
    /// before any row is removed, so they are the first to fill holes.
    pub fn changed_into(&self, change: Change, list: Option<u32>) -> Result<Self> {
        if !change.removed.is_empty() {
            self.check_rows_can_move()?;
        }
        let mut next = self.with_store(self.file.store.edit());
        if let Some((rows, ids)) = change.added {
            next.add("rows", rows.into(), ids, list, &Reporter::default())?;
        }
        if !change.removed.is_empty() {
            self.file.device().blocking(|work| next.file.store.remove(change.removed, work))?;
        }
        next.warn_if_outgrown(self.file.len());
        Ok(next)
    }

    fn check_rows_can_move(&self) -> Result<()> {
        if self.store().format.id_storage == IdStorage::None {
            return Err(Error::invalid("id_storage", "is `None`, so rows cannot move: their positions are their ids"));
        }
        Ok(())
    }

    /// The index with its displaced rows in their homes, as far as those are unseen by now, unless none can move.
    pub(super) fn with_rows_sent_home(&self) -> Result<Option<Self>> {
        if !self.file.store.directory.has_displaced_rows() {
            return Ok(None);
        }
        let ops = self.ops();
        let device = self.file.device();
        let mut next = self.with_store(self.file.store.edit());
        let homes = device.blocking(|work| next.file.store.send_home(work))?;
        let stored = next.store().matrix().filter(|_| self.file.encoding.is_exact());
        // SAFETY: the homes are slots of the store, and now hold these rows and their codes.
        device.blocking(|work| unsafe {
            let slots = work.upload_new(&homes)?;
            let rows = stored.as_ref().map(|stored| SourceRows { matrix: &stored.first, order: Some(&slots) });
            ops.refresh_slots(&next.file, &slots, rows, work)?;
            ops.enter_ids(&mut next.file.store.rows, &slots, work)
        })?;
        Ok((!homes.is_empty()).then_some(next))
    }

    /// An index of the same rows and ids, trained on them.
    pub fn retrained(&self, params: &IvfFlatParams, codes: Codes) -> Result<Self> {
        let file = &self.file;
        self.store().check_changeable()?;
        self.check_rows_can_move()?;
        if params.metric != file.metric() {
            return Err(Error::invalid(
                "metric",
                format!("is {}, and the index's is {}", params.metric, file.metric()),
            ));
        }
        let slots = Vec::from_iter(file.store.directory.all_slots());
        let rows = match file.store.rows.matrix().filter(|_| file.kept_rows() == KeptRows::Device) {
            Some(stored) => OwnedMatrix::Device(stored.gather(&slots)?),
            None => OwnedMatrix::Host(self.fetch(&slots)?),
        };
        let source = TrainingSource { device: file.device(), argument: "the index", rows: rows.view().into() };
        let ids = file.store.ids_in(&slots)?;
        let storage = params.storage.or(Some(file.storage()));
        let params =
            IvfFlatParams { storage, keep_rows: params.keep_rows.or(Some(file.kept_rows())), ..params.clone() };
        let mut retrained = Self::build(source, &NewIds::new(Some(&ids), ids.len(), 0)?, &params, codes)?;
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
