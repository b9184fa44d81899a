//! Device memory that only saves time, such as a filter's copy of its rows. All of it shares one budget, and it is
//! dropped when an allocation would otherwise fail.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crate::base::{Result, lock};

/// The values that were used last stay even if they are over budget, since the search under way needs them: its
/// batch's filter, and its query's.
const SPARED_VALUES: usize = 2;

/// A value that can be made again.
pub trait Evictable: Send + Sync + 'static {
    /// The bytes of device memory that it holds now.
    fn device_bytes(&self) -> usize;
}

/// The place of one value, which the cache may empty at any time. Dropping it frees the value.
pub struct Cached<T> {
    value: Mutex<Option<Arc<T>>>,
    last_used: AtomicU64,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { value: Mutex::new(None), last_used: AtomicU64::new(0) }
    }
}

/// A [`Cached`] of any type.
trait Entry: Send + Sync {
    fn bytes(&self) -> usize;
    fn last_used(&self) -> u64;
    fn evict(&self);
}

impl<T: Evictable> Entry for Cached<T> {
    fn bytes(&self) -> usize {
        lock(&self.value).as_ref().map_or(0, |value| value.device_bytes())
    }

    fn last_used(&self) -> u64 {
        self.last_used.load(Ordering::Relaxed)
    }

    fn evict(&self) {
        lock(&self.value).take();
    }
}

/// One device's account of its cached values.
pub struct Cache {
    budget: usize,
    clock: AtomicU64,
    account: Mutex<Account>,
}

#[derive(Default)]
struct Account {
    entries: Vec<Weak<dyn Entry>>,
    /// At least the bytes that the entries hold. It still counts those that were dropped since the last eviction.
    charged: usize,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        Self { budget, clock: AtomicU64::new(0), account: Mutex::default() }
    }

    /// The value in `place`, which is made now if there is none. Of threads that make it at once, the first one's
    /// stays.
    pub fn get_or_make<T: Evictable>(
        &self,
        place: &Arc<Cached<T>>,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        place.last_used.store(self.clock.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
        if let Some(value) = lock(&place.value).clone() {
            return Ok(value);
        }
        // No lock is held here, since an allocation that fails empties the cache.
        let made = Arc::new(make()?);
        let kept = lock(&place.value).get_or_insert(made.clone()).clone();
        if Arc::ptr_eq(&kept, &made) {
            self.register(Arc::downgrade(place) as Weak<dyn Entry>);
            self.charge(kept.device_bytes());
        }
        Ok(kept)
    }

    fn register(&self, entry: Weak<dyn Entry>) {
        let entries = &mut lock(&self.account).entries;
        if entries.len() == entries.capacity() {
            entries.retain(|entry| entry.strong_count() > 0);
        }
        entries.push(entry);
    }

    /// Notes that a value has grown, and evicts the least recently used ones if that passes the budget.
    pub fn charge(&self, bytes: usize) {
        let mut account = lock(&self.account);
        account.charged += bytes;
        if account.charged <= self.budget {
            return;
        }
        let mut entries = Vec::from_iter(account.entries.drain(..).filter_map(|entry| entry.upgrade()));
        entries.sort_by_cached_key(|entry| Reverse(entry.last_used()));
        account.charged = 0;
        for (recency, entry) in entries.iter().enumerate() {
            let total = account.charged + entry.bytes();
            // Leaving a quarter of the budget free makes this pass over the entries rare.
            if recency < SPARED_VALUES || total <= self.budget / 4 * 3 {
                account.charged = total;
                account.entries.push(Arc::downgrade(entry));
            } else {
                entry.evict();
            }
        }
    }

    /// Evicts every value. One that a call is using is freed when that call ends.
    pub fn clear(&self) {
        let account = std::mem::take(&mut *lock(&self.account));
        account.entries.iter().filter_map(Weak::upgrade).for_each(|entry| entry.evict());
    }
}
