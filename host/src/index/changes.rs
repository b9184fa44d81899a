//! Adding, replacing, removing and fetching rows by id, for every kind of index.

use std::sync::Arc;

use super::guarded::{Guarded, Snapshot};
use super::meta::IndexMeta;
use super::state::{Change, IndexState};
use crate::backend::ops_of;
use crate::base::{Error, MAX_ROWS, NO_SLOT, NewIds, Result, at_most, refuse_present};
use crate::data::{Matrix, MatrixView};
use crate::device::{Device, Stream};
use crate::store::Version;

/// A [`Guarded`] index of any kind.
pub trait AnyIndex {
    fn device(&self) -> &Device;

    fn current(&self) -> Arc<Snapshot<dyn IndexState>>;

    fn keep_until_run(&self, version: &Version, stream: &Stream);

    /// Adds rows. One whose id is present is an error, unless `replaces` is set.
    fn insert(&self, rows: MatrixView, ids: Option<&[u64]>, replaces: bool) -> Result<()>;

    /// Removes the rows with these ids, and returns how many there were.
    fn remove(&self, ids: &[u64]) -> Result<usize>;

    fn reserve(&self, rows: usize) -> Result<()>;

    fn compact(&self) -> Result<()>;

    fn change_meta(&self, change: &dyn Fn(&mut IndexMeta)) -> Result<()>;
}

impl<T: IndexState + Clone + 'static> AnyIndex for Guarded<T> {
    fn device(&self) -> &Device {
        &self.device
    }

    fn current(&self) -> Arc<Snapshot<dyn IndexState>> {
        self.snapshot()
    }

    fn keep_until_run(&self, version: &Version, stream: &Stream) {
        Guarded::keep_until_run(self, version, stream);
    }

    fn insert(&self, rows: MatrixView, ids: Option<&[u64]>, replaces: bool) -> Result<()> {
        self.insert_by(rows, ids, replaces, T::changed)
    }

    fn remove(&self, ids: &[u64]) -> Result<usize> {
        self.change(|index| {
            index.state.store().check_changeable()?;
            let removed = occupied_slots(index.find(ids)?);
            if !removed.is_empty() {
                index.state = index.state.changed(Change { removed: &removed, added: None })?;
            }
            Ok(removed.len())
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

impl<T: IndexState + Clone> Guarded<T> {
    /// As [`AnyIndex::insert`], with `apply` making the change once it has been checked.
    pub fn insert_by(
        &self,
        rows: MatrixView,
        ids: Option<&[u64]>,
        replaces: bool,
        apply: impl FnOnce(&T, Change) -> Result<T>,
    ) -> Result<()> {
        rows.check_dim("rows", "the index", self.snapshot().state.rows().dim)?;
        // The ids are sorted before the turn is taken, so that other changes need not wait for that.
        let ids = NewIds::new(ids, rows.rows(), 0)?;
        self.change(|index| {
            index.state.store().check_changeable()?;
            let ids = ids.following(rows.rows(), index.meta.next_id)?;
            let possibly_present = ids.below(index.meta.next_id);
            let found = index.find(possibly_present)?;
            if !replaces {
                refuse_present(possibly_present, &found)?;
            }
            at_most("the number of rows", index.state.rows().len + rows.rows(), MAX_ROWS)?;
            if rows.rows() > 0 {
                let change = Change { removed: &occupied_slots(found), added: Some((rows, &ids)) };
                index.state = apply(&index.state, change)?;
                index.meta.next_id = ids.end;
            }
            Ok(())
        })
    }
}

impl<T: IndexState + ?Sized> Snapshot<T> {
    pub fn get(&self, ids: &[u64]) -> Result<Matrix> {
        let slots = self.find(ids)?;
        match slots.iter().position(|slot| *slot == NO_SLOT) {
            Some(at) => Err(Error::invalid("ids", format!("{} is not in the index", ids[at]))),
            None => self.state.fetch(&slots),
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

/// The distinct slots that were found, in ascending order.
fn occupied_slots(mut found: Vec<u32>) -> Vec<u32> {
    found.retain(|slot| *slot != NO_SLOT);
    found.sort_unstable();
    found.dedup();
    found
}
