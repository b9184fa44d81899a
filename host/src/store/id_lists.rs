//! Copies on the device of the ids that small labels and filters pass.
//!
//! They are ids and not slots, so a change of the index leaves them valid. Lists are appended to one buffer. When that is
//! full, a new one takes its place, and those that are still wanted are copied again.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::listing::Listing;
use crate::base::{Result, lock};
use crate::device::{Buffer, Cached, Device, Evictable};

const MIN_CAPACITY: usize = 1 << 12;

#[derive(Default)]
pub struct IdListCache(Mutex<Arc<Cached<IdLists>>>);

struct IdLists {
    ids: Buffer<u64>,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    len: usize,
    /// Where each list is, by its [`Listing::serials`].
    places: HashMap<[u64; 2], Range<usize>>,
}

impl Evictable for IdLists {
    fn device_bytes(&self) -> usize {
        self.ids.bytes()
    }
}

impl IdListCache {
    /// A buffer that holds each of the lists, and where they are in it. The index has `rows` rows.
    pub fn resident(
        &self,
        device: &Device,
        lists: &[&Listing],
        rows: usize,
    ) -> Result<(Buffer<u64>, Vec<Range<usize>>)> {
        let wanted: usize = lists.iter().map(|list| list.max_len.max(1)).sum();
        let mut capacity = (2 * wanted).max(MIN_CAPACITY);
        let mut place = lock(&self.0).clone();
        loop {
            let make = || Ok(IdLists { ids: device.allocate(capacity)?, contents: Mutex::default() });
            let held = device.cache().get_or_make(&place, make)?;
            if let Some(places) = held.append(device, lists)? {
                return Ok((held.ids.clone(), places));
            }
            // Lists that are out of date take room too, so the buffer grows to twice the index's ids and no further.
            capacity = capacity.max(2 * held.ids.len().min(rows)).min(u32::MAX as usize);
            place = Arc::default();
            *lock(&self.0) = place.clone();
        }
    }
}

impl IdLists {
    /// Copies those of the lists that are not here yet, and returns where all of them are, unless there is no room.
    fn append(&self, device: &Device, lists: &[&Listing]) -> Result<Option<Vec<Range<usize>>>> {
        let mut contents = lock(&self.contents);
        let start = contents.len;
        let mut new_ids = Vec::new();
        let mut new_places = Vec::new();
        let places = Vec::from_iter(lists.iter().map(|list| {
            contents.places.get(&list.serials).cloned().unwrap_or_else(|| {
                let first = start + new_ids.len();
                new_ids.extend(list.ids());
                new_places.push((list.serials, first..start + new_ids.len()));
                first..start + new_ids.len()
            })
        }));
        // An empty list counts as one id, so that the table of places cannot grow for ever.
        let end = start + new_ids.len().max(new_places.len());
        if end > self.ids.len() {
            return Ok(None);
        }
        if !new_ids.is_empty() {
            // This waits, so that other streams may read the lists once the lock is given up.
            device.blocking(|work| work.upload(&self.ids.slice(start..end), &new_ids))?;
        }
        contents.len = end;
        contents.places.extend(new_places);
        Ok(Some(places))
    }
}
