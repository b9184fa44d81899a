//! An index's state, which searches share and a change has to itself.

use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::backend::Event;
use super::{Device, Stream, Work, lock};
use crate::Result;

/// A lock that also knows of the searches that were queued and have yet to run.
pub struct Guarded<T: ?Sized> {
    pub device: Device,
    queued: Mutex<Vec<Arc<dyn Event>>>,
    state: RwLock<T>,
}

impl<T> Guarded<T> {
    pub fn new(device: &Device, state: T) -> Self {
        Self { device: device.clone(), state: RwLock::new(state), queued: Mutex::default() }
    }
}

impl<T: ?Sized> Guarded<T> {
    /// Whatever reads the state on the device must have run before the guard is dropped.
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has `queue` add work that reads the state. Later changes wait for that work.
    pub fn read_on(&self, stream: &Stream, queue: impl FnOnce(&T, &mut Work) -> Result<()>) -> Result<()> {
        self.device.check_same("stream", stream.device())?;
        let state = self.read();
        let outcome = queue(&state, &mut stream.work());
        let mut queued = lock(&self.queued);
        let over = queued.iter().take_while(|event| event.is_reached()).count();
        queued.drain(..over);
        queued.extend(stream.last_event());
        outcome
    }

    pub fn write(&self) -> Result<RwLockWriteGuard<'_, T>> {
        let state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        lock(&self.queued).drain(..).try_for_each(|event| event.wait())?;
        Ok(state)
    }
}
