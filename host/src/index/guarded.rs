//! The lock around an index, which searches share and a change has to itself.

use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::meta::IndexMeta;
use crate::algo::Searchable;
use crate::base::{Result, lock};
use crate::device::{Device, Event, Stream, Work};

/// An index of one kind, with what every index keeps.
pub struct Held<T: ?Sized> {
    pub meta: IndexMeta,
    pub state: T,
}

/// A lock that also knows of the searches that were queued and have yet to run.
pub struct Guarded<T: ?Sized> {
    pub device: Device,
    queued: Mutex<Vec<Arc<dyn Event>>>,
    held: RwLock<Held<T>>,
}

impl<T: Searchable> Guarded<T> {
    pub fn new(state: T, meta: IndexMeta) -> Self {
        Self { device: state.rows().device.clone(), queued: Mutex::default(), held: RwLock::new(Held { meta, state }) }
    }
}

impl<T: ?Sized> Guarded<T> {
    /// Shares the index. Any work that reads it on the device must have run before the guard is dropped.
    pub fn read(&self) -> RwLockReadGuard<'_, Held<T>> {
        self.held.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has `queue` add work that reads the index, without waiting for that work. Later changes wait for it.
    pub fn read_on(&self, stream: &Stream, queue: impl FnOnce(&Held<T>, &mut Work) -> Result<()>) -> Result<()> {
        self.device.check_same("stream", stream.device())?;
        let held = self.read();
        let outcome = queue(&held, &mut stream.work()?);
        let mut queued = lock(&self.queued);
        // An event that fails stays in the list, so the next change reports it.
        let finished = queued.iter().take_while(|event| matches!(event.is_reached(), Ok(true))).count();
        queued.drain(..finished);
        queued.extend(stream.last_event());
        outcome
    }

    /// Takes the index alone, once the queued searches have run. Whoever moves rows must then advance its version.
    pub fn write(&self) -> Result<RwLockWriteGuard<'_, Held<T>>> {
        let held = self.held.write().unwrap_or_else(PoisonError::into_inner);
        lock(&self.queued).drain(..).try_for_each(|event| event.wait())?;
        Ok(held)
    }
}
