//! Building an index with keys and labels, and looking its rows up by them.

use super::guarded::{Guarded, Snapshot};
use super::meta::IndexMeta;
use super::state::IndexState;
use crate::base::{Error, IdStorage, NewIds, Result, parallel};
use crate::data::{Key, Keys, Labels, Tags};
use crate::store::{Catalog, NewTags, RowStore};

impl<T: IndexState + 'static> Guarded<T> {
    /// An index of this many rows, whose state `build` makes from their ids. The tags are checked before that.
    pub fn build(rows: usize, tags: &Tags, build: impl FnOnce(&NewIds) -> Result<T>) -> Result<Self> {
        let ids = NewIds::new(tags.ids, rows, 0)?;
        let new = NewTags::new(tags, rows)?;
        let mut meta = IndexMeta::new(ids.end);
        meta.catalog = Catalog::default().with(0, &new, &ids, &[])?;
        let state = build(&ids)?;
        check_can_tag(state.store(), &new)?;
        Ok(Self::new(state, meta))
    }
}

/// Refuses keys and labels for an index that has no ids to tie them to.
pub fn check_can_tag(store: &RowStore, new: &NewTags) -> Result<()> {
    if store.format.id_storage == IdStorage::None && !new.is_empty() {
        return Err(Error::invalid("id_storage", "is `None`, so the index cannot keep keys or labels"));
    }
    Ok(())
}

impl<T: IndexState + ?Sized> Snapshot<T> {
    /// Every id, in ascending order.
    pub fn ids(&self) -> Result<Vec<u64>> {
        const PIECE_SLOTS: usize = 1 << 22;
        let rows = self.state.rows();
        let mut slots = rows.occupied_slots()?;
        let mut ids = Vec::with_capacity(rows.len);
        while ids.len() < rows.len {
            ids.extend(rows.ids_in(self.state.store(), &Vec::from_iter(slots.by_ref().take(PIECE_SLOTS)))?);
        }
        parallel::sort(&mut ids);
        Ok(ids)
    }

    /// Every key, in the order of their ids.
    pub fn keys(&self) -> Option<Keys> {
        let mut keys = Keys::default();
        self.meta.catalog.keys.as_ref()?.iter().for_each(|(_, key)| keys.push_encoded(key));
        Some(keys)
    }

    /// The id of each key, if that is present. It is an error if the index has rows, and they have no keys.
    pub fn ids_of(&self, keys: &Keys) -> Result<Vec<Option<u64>>> {
        let own = self.meta.catalog.keys.as_ref();
        if own.is_none() && self.state.rows().len > 0 {
            return Err(Error::invalid("keys", "cannot be looked up, since the index's rows have none"));
        }
        Ok(keys.all_encoded().map(|key| own?.number(key)).collect())
    }

    /// As [`Self::ids_of`], where a key that is absent is an error.
    pub fn present_ids_of(&self, keys: &Keys) -> Result<Vec<u64>> {
        let absent = |key: Key| Error::invalid("keys", format!("{} is not in the index", key.quoted()));
        self.ids_of(keys)?.into_iter().zip(keys.iter()).map(|(id, key)| id.ok_or_else(|| absent(key))).collect()
    }

    /// The labels of each id, in ascending order. An id that is absent is an error.
    pub fn labels_of(&self, ids: &[u64]) -> Result<Labels> {
        self.present_slots(ids)?;
        let mut labels = Labels::default();
        for id in ids {
            let mut own = Vec::from_iter(self.meta.catalog.labels.names_of(*id).map(Key::of_encoded));
            own.sort_unstable();
            labels.push(own);
        }
        Ok(labels)
    }

    /// Every label that some row has, in ascending order.
    pub fn labels(&self) -> Keys {
        let mut labels = Vec::from_iter(self.meta.catalog.labels.iter().map(|(_, name)| Key::of_encoded(name)));
        labels.sort_unstable();
        Keys::from_iter(labels)
    }
}
