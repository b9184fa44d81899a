//! The map from ids to slots. It is made by the first lookup, so an index that is only searched does not pay for it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use crate::base::{NO_SLOT, Result, get_or_make};
use crate::device::{Buffer, Work};

/// A hash table of slots, whose keys are the ids in those slots. Versions share it, since entries are only ever added.
pub struct IdTable {
    pub entries: Buffer<u32>,
    /// At least the number of entries that are taken.
    taken: AtomicUsize,
}

impl IdTable {
    /// An empty table for this many rows. It takes 6 bytes for each, and has room for a fifth as many more.
    pub fn new(rows: usize, work: &mut Work) -> Result<Self> {
        const MIN_SPARE: usize = 64;
        let entries = work.device.allocate(rows + rows / 2 + MIN_SPARE)?;
        work.fill(&entries, NO_SLOT)?;
        Ok(Self { entries, taken: AtomicUsize::new(rows) })
    }

    /// Counts this many more entries as taken, unless that would leave less than a fifth of them vacant.
    fn take(&self, count: usize) -> bool {
        let within = |taken: usize| Some(taken + count).filter(|taken| *taken <= self.entries.len() / 5 * 4);
        self.taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).is_ok()
    }
}

/// One version's table, if it has been made.
#[derive(Clone, Default)]
pub struct IdMap(Arc<OnceLock<Arc<IdTable>>>);

impl IdMap {
    pub fn table(&self, make: impl FnOnce() -> Result<IdTable>) -> Result<&IdTable> {
        get_or_make(&self.0, || make().map(Arc::new)).map(|table| &**table)
    }

    /// The map for a later version. A table that is made for one of the two from now on is not given to the other.
    pub fn inherited(&self) -> Self {
        Self(Arc::new((*self.0).clone()))
    }

    /// The table in which this many new rows must be entered, if there is one. A table that is too full for them is
    /// dropped, and the next lookup makes a new one.
    pub fn make_room(&mut self, rows: usize) -> Option<&IdTable> {
        if self.0.get().is_some_and(|table| !table.take(rows)) {
            *self = Self::default();
        }
        self.0.get().map(|table| &**table)
    }

    pub fn device_bytes(&self) -> usize {
        self.0.get().map_or(0, |table| table.entries.bytes())
    }
}
