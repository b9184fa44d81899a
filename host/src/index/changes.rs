//! Adding, replacing, removing and fetching rows, for every kind of index.

use std::sync::Arc;

use super::batching::Batcher;
use super::guarded::{Guarded, Snapshot};
use super::meta::IndexMeta;
use super::state::{Change, IndexState};
use super::tags::check_can_tag;
use crate::backend::ops_of;
use crate::base::{Error, MAX_ROWS, NO_SLOT, NewIds, Result, at_most, parallel, refuse_present};
use crate::data::{Keys, Matrix, MatrixView, Tags};
use crate::device::{Device, Stream};
use crate::ops::SearchSettings;
use crate::store::{NewTags, Version};

/// A [`Guarded`] index of any kind.
pub trait AnyIndex {
    fn device(&self) -> &Device;

    fn batcher(&self) -> &Batcher;

    fn current(&self) -> Arc<Snapshot<dyn IndexState>>;

    fn keep_until_run(&self, version: &Version, stream: &Stream);

    /// Adds rows. One whose id or key is present is an error, unless `replaces` is set.
    fn insert(&self, rows: MatrixView, tags: &Tags, replaces: bool) -> Result<()>;

    /// Removes the rows with these ids, and returns how many there were.
    fn remove(&self, ids: &[u64]) -> Result<usize>;

    fn remove_keys(&self, keys: &Keys) -> Result<usize>;

    /// Measures calibrations on these queries from now on, or with none, on the index's own rows.
    fn tune(&self, queries: Option<MatrixView>, k: usize, settings: &SearchSettings) -> Result<()>;

    fn reserve(&self, rows: usize) -> Result<()>;

    fn compact(&self) -> Result<()>;

    fn change_meta(&self, change: &dyn Fn(&mut IndexMeta)) -> Result<()>;
}

impl<T: IndexState + Clone + 'static> AnyIndex for Guarded<T> {
    fn device(&self) -> &Device {
        &self.device
    }

    fn batcher(&self) -> &Batcher {
        &self.batcher
    }

    fn current(&self) -> Arc<Snapshot<dyn IndexState>> {
        self.snapshot()
    }

    fn keep_until_run(&self, version: &Version, stream: &Stream) {
        Guarded::keep_until_run(self, version, stream);
    }

    fn insert(&self, rows: MatrixView, tags: &Tags, replaces: bool) -> Result<()> {
        self.insert_by(rows, tags, replaces, T::changed)
    }

    fn remove(&self, ids: &[u64]) -> Result<usize> {
        self.change(|index| index.remove(ids))
    }

    fn remove_keys(&self, keys: &Keys) -> Result<usize> {
        self.change(|index| index.remove(&Vec::from_iter(index.ids_of(keys)?.into_iter().flatten())))
    }

    fn tune(&self, queries: Option<MatrixView>, k: usize, settings: &SearchSettings) -> Result<()> {
        self.change(|index| {
            index.meta.calibrations = Snapshot::<dyn IndexState>::tuned(index, queries, k, settings)?;
            Ok(())
        })
    }

    fn reserve(&self, rows: usize) -> Result<()> {
        self.change(|index| {
            index.state.store().check_changeable()?;
            index.state = index.state.reserved(rows)?;
            Ok(())
        })
    }

    fn compact(&self) -> Result<()> {
        self.change(|index| {
            index.state.store().check_changeable()?;
            index.state = index.state.compacted()?;
            index.meta.catalog = index.meta.catalog.compacted();
            Ok(())
        })
    }

    fn change_meta(&self, change: &dyn Fn(&mut IndexMeta)) -> Result<()> {
        self.change(|index| {
            change(&mut index.meta);
            Ok(())
        })
    }
}

impl<T: IndexState + Clone + 'static> Guarded<T> {
    /// As [`AnyIndex::insert`], with `apply` making the change once it has been checked.
    pub fn insert_by(
        &self,
        rows: MatrixView,
        tags: &Tags,
        replaces: bool,
        apply: impl FnOnce(&T, Change) -> Result<T>,
    ) -> Result<()> {
        rows.check_dim("rows", "the index", self.snapshot().state.rows().dim)?;
        if replaces && tags.ids.is_none() && tags.keys.is_none() {
            return Err(Error::invalid("ids", "or keys must be given, to say which rows are replaced"));
        }
        // The ids and the keys are sorted before the turn is taken, so that other changes need not wait for that.
        let ids = NewIds::new(tags.ids, rows.rows(), 0)?;
        let new = NewTags::new(tags, rows.rows())?;
        self.change(|index| {
            index.state.store().check_changeable()?;
            check_can_tag(index.state.store(), &new)?;
            let next_id = index.meta.next_id;
            let present_keys = index.meta.catalog.present_keys(&new, replaces)?;
            let inherits_ids = tags.ids.is_none() && !present_keys.is_empty();
            let inherited = inherits_ids.then(|| inherited_ids(&present_keys, rows.rows(), next_id));
            let ids = match &inherited {
                Some(ids) => NewIds::new(Some(ids), rows.rows(), next_id)?,
                None => ids.following(rows.rows(), next_id)?,
            };
            let possibly_present = ids.below(next_id);
            let mut found = index.find(possibly_present)?;
            if !replaces {
                refuse_present(possibly_present, &found)?;
            }
            at_most("the number of rows", index.state.rows().len + rows.rows(), MAX_ROWS)?;
            if rows.rows() == 0 {
                return Ok(());
            }
            let replaced = present_ids(possibly_present, &found);
            // A key that is given with another id than it had takes its old row away too.
            let old_ids = present_keys.iter().map(|(_, id)| *id);
            let mut displaced = Vec::from_iter(old_ids.filter(|id| replaced.binary_search(id).is_err()));
            if !displaced.is_empty() {
                displaced.sort_unstable();
                found.extend(index.find(&displaced)?);
            }
            let len = index.state.rows().len - displaced.len();
            index.meta.catalog = index.meta.catalog.without(&displaced)?.with(len, &new, &ids, &replaced)?;
            index.state = apply(&index.state, Change { removed: &occupied_slots(found), added: Some((rows, &ids)) })?;
            index.meta.next_id = ids.end;
            index.meta.calibrations.note_change(rows.rows());
            Ok(())
        })
    }
}

impl<T: IndexState> Snapshot<T> {
    /// As [`AnyIndex::remove`].
    fn remove(&mut self, ids: &[u64]) -> Result<usize> {
        self.state.store().check_changeable()?;
        let found = self.find(ids)?;
        let ids = present_ids(ids, &found);
        if !ids.is_empty() {
            self.meta.catalog = self.meta.catalog.without(&ids)?;
            self.state = self.state.changed(Change { removed: &occupied_slots(found), added: None })?;
            self.meta.calibrations.note_change(ids.len());
        }
        Ok(ids.len())
    }
}

impl<T: IndexState + ?Sized> Snapshot<T> {
    pub fn get(&self, ids: &[u64]) -> Result<Matrix> {
        self.state.fetch(&self.present_slots(ids)?)
    }

    /// The slot of each id. One that is absent is an error.
    pub(super) fn present_slots(&self, ids: &[u64]) -> Result<Vec<u32>> {
        let slots = self.find(ids)?;
        match slots.iter().position(|slot| *slot == NO_SLOT) {
            Some(at) => Err(Error::invalid("ids", format!("{} is not in the index", ids[at]))),
            None => Ok(slots),
        }
    }

    pub fn contains(&self, ids: &[u64]) -> Result<Vec<bool>> {
        Ok(self.find(ids)?.into_iter().map(|slot| slot != NO_SLOT).collect())
    }

    /// The slot of each id, or `NO_SLOT`. The ids may be in any order, and may repeat.
    fn find(&self, ids: &[u64]) -> Result<Vec<u32>> {
        let store = self.state.store();
        ops_of(&store.device).find_slots(store, ids)
    }
}

/// The ids for rows of which some have the keys of present ones. Those keep their ids, and the others count on.
fn inherited_ids(present_keys: &[(usize, u64)], rows: usize, next_id: u64) -> Vec<u64> {
    let mut ids = vec![None; rows];
    present_keys.iter().for_each(|(row, id)| ids[*row] = Some(*id));
    let mut unused = next_id..;
    ids.into_iter().filter_map(|id| id.or_else(|| unused.next())).collect()
}

/// The distinct ids that were found, in ascending order, given the slot of each.
fn present_ids(ids: &[u64], slots: &[u32]) -> Vec<u64> {
    let mut present = Vec::from_iter(ids.iter().zip(slots).filter(|(_, slot)| **slot != NO_SLOT).map(|(id, _)| *id));
    parallel::sort(&mut present);
    present.dedup();
    present
}

/// The distinct slots that were found, in ascending order.
fn occupied_slots(mut found: Vec<u32>) -> Vec<u32> {
    found.retain(|slot| *slot != NO_SLOT);
    found.sort_unstable();
    found.dedup();
    found
}
