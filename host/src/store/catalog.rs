//! The keys and the labels of one version of an index. They are on the host, and change together with its rows.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::dictionary::{Dictionary, NewNames};
use super::filter::Filter;
use super::id_lists::IdListCache;
use super::labels::LabelStore;
use crate::base::{Error, NewIds, Result, lock};
use crate::data::{IdSet, Key, KeyTable, Labels, Tags};

/// The keys and the labels of new rows, once they have been checked.
pub struct NewTags<'a> {
    pub keys: Option<NewNames<'a>>,
    pub labels: Option<&'a Labels>,
    rows: usize,
}

impl<'a> NewTags<'a> {
    pub fn new(tags: &Tags<'a>, rows: usize) -> Result<Self> {
        tags.keys.map(|keys| keys.check("keys", rows)).transpose()?;
        tags.labels.map(|labels| labels.check(rows)).transpose()?;
        let keys = tags.keys.map(|keys| NewNames::new("keys", keys)).transpose()?;
        Ok(Self { keys, labels: tags.labels, rows })
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_none() && self.labels.is_none()
    }
}

#[derive(Clone, Default)]
pub struct Catalog {
    /// Each row's key, by its id. This is absent if the index has no keys.
    pub keys: Option<Dictionary>,
    pub labels: LabelStore,
    /// All the versions of an index share these two, so a change costs them only what it touches.
    pub id_lists: Arc<IdListCache>,
    /// By each label's number, the serial that it last had and a filter of the ids that it then had.
    label_filters: Arc<Mutex<HashMap<u64, (u64, Filter)>>>,
}

impl Catalog {
    pub fn is_empty(&self) -> bool {
        self.keys.is_none() && self.labels.len() == 0
    }

    pub fn key_table(&self) -> Option<KeyTable> {
        self.keys.as_ref().map(Dictionary::table)
    }

    /// The position and the id of each of the new keys that some row has already. Unless rows may be replaced, that is
    /// an error.
    pub fn present_keys(&self, new: &NewTags, replaces: bool) -> Result<Vec<(usize, u64)>> {
        let Some((own, new)) = self.keys.as_ref().zip(new.keys.as_ref()) else { return Ok(Vec::new()) };
        let present = Vec::from_iter(own.present(new));
        match present.iter().min().filter(|_| !replaces) {
            Some((at, _)) => {
                let key = Key::of_encoded(new.names.encoded(*at)).quoted();
                Err(Error::invalid("keys", format!("{key} is already in the index")))
            }
            None => Ok(present),
        }
    }

    /// The catalog without the rows that have these ascending ids.
    pub fn without(&self, ids: &[u64]) -> Result<Self> {
        let keys = self.keys.as_ref().map(|keys| keys.without(ids));
        Ok(Self { keys, labels: self.labels.changed(ids, None, |_| 0)?, ..self.clone() })
    }

    /// The catalog of an index of `len` rows, once it has new ones. `replaced` are those of their ids that it had
    /// before, in ascending order. Such a row keeps its key and its labels, unless it is given others.
    pub fn with(&self, len: usize, new: &NewTags, ids: &NewIds, replaced: &[u64]) -> Result<Self> {
        let refuse = |problem| Err(Error::invalid("keys", problem));
        let keys = match (&self.keys, &new.keys) {
            (None, Some(_)) if len > replaced.len() => {
                return refuse("cannot be given, since the index's rows have none");
            }
            (own, Some(new)) => Some(own.clone().unwrap_or_default().without(replaced).with(new, |row| ids.of(row))),
            (own, None) if new.rows == replaced.len() => own.clone(),
            (Some(_), None) if len > 0 => return refuse("must be given, since every row of the index has one"),
            (_, None) => None,
        };
        let cleared = if new.labels.is_some() { replaced } else { &[] };
        Ok(Self { keys, labels: self.labels.changed(cleared, new.labels, |row| ids.of(row))?, ..self.clone() })
    }

    pub fn compacted(&self) -> Self {
        let keys = self.keys.as_ref().map(Dictionary::compacted);
        Self { keys, labels: self.labels.compacted(), ..Self::default() }
    }

    /// A filter that allows just the ids that have a label now. It is the same one until they change, so that its
    /// cache serves every search for that label.
    pub fn filter_of_label(&self, name: &[u8]) -> Filter {
        let Some(label) = self.labels.find(name) else { return Filter::allow(IdSet::default()) };
        if let Some((_, filter)) = lock(&self.label_filters).get(&label.number).filter(|known| known.0 == label.serial)
        {
            return filter.clone();
        }
        let filter = Filter::allow(IdSet::of_ascending(self.labels.ids_of(label).collect()));
        lock(&self.label_filters).insert(label.number, (label.serial, filter.clone()));
        filter
    }
}
