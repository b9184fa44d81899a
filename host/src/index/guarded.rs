//! The current version of an index. A reader takes a snapshot of it and holds no lock, and a change publishes the next.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};

use super::batching::Batcher;
use super::meta::IndexMeta;
use super::state::IndexState;
use crate::base::{Error, Result, lock};
use crate::device::{Device, Event, Stream};
use crate::store::Version;

/// One version of an index of some kind, with what every index keeps. It never changes.
#[derive(Clone)]
pub struct Snapshot<T: ?Sized> {
    pub meta: IndexMeta,
    pub state: T,
}

pub struct Guarded<T> {
    pub device: Device,
    pub batcher: Batcher,
    /// This is locked only for as long as it takes to clone or to replace the pointer.
    current: Mutex<Arc<Snapshot<T>>>,
    /// Changes take turns by this lock, and `changer` is the thread that holds it.
    turn: Mutex<()>,
    changer: Mutex<Option<ThreadId>>,
    /// The searches that were queued and may not have run, each with the version that it keeps in use.
    queued: Mutex<Vec<(Arc<dyn Event>, Version)>>,
}

/// A thread's turn to change an index.
struct Turn<'a> {
    changer: &'a Mutex<Option<ThreadId>>,
    _lock: MutexGuard<'a, ()>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *lock(self.changer) = None;
    }
}

/// Whether work is known to have run. An event that fails keeps its version in use, since the work may still read it.
fn has_run(event: &Arc<dyn Event>) -> bool {
    matches!(event.is_reached(), Ok(true))
}

impl<T: IndexState + 'static> Guarded<T> {
    pub fn new(state: T, meta: IndexMeta) -> Self {
        Self {
            device: state.store().device.clone(),
            batcher: Batcher::new(&state),
            current: Mutex::new(Arc::new(Snapshot { meta, state })),
            turn: Mutex::default(),
            changer: Mutex::default(),
            queued: Mutex::default(),
        }
    }

    /// The index as it is now. Work that reads it on the device must have run before it is dropped, or else be passed
    /// to [`Self::keep_until_run`].
    pub fn snapshot(&self) -> Arc<Snapshot<T>> {
        lock(&self.current).clone()
    }

    /// Keeps a version in use until the work that a stream has now has run.
    pub fn keep_until_run(&self, version: &Version, stream: &Stream) {
        let event = stream.last_event();
        let mut queued = lock(&self.queued);
        let finished = queued.iter().take_while(|(event, _)| has_run(event)).count();
        queued.drain(..finished);
        queued.extend(event.map(|event| (event, version.clone())));
    }

    /// Waits for the searches that were queued.
    pub fn wait_for_queued(&self) -> Result<()> {
        let queued = std::mem::take(&mut *lock(&self.queued));
        queued.iter().try_for_each(|(event, _)| event.wait())
    }

    /// Has `change` turn a copy of the current snapshot into the next, and publishes that unless there is an error.
    pub fn change<R>(&self, change: impl FnOnce(&mut Snapshot<T>) -> Result<R>) -> Result<R>
    where
        T: Clone,
    {
        let _turn = self.take_turn()?;
        self.settle();
        let mut next = Snapshot::clone(&self.snapshot());
        let outcome = change(&mut next)?;
        if next.meta.calibrations.are_outdated(next.state.rows().len) {
            next.meta.calibrations = Snapshot::<dyn IndexState>::renewed_calibrations(&next);
        }
        self.publish(next);
        self.settle();
        Ok(outcome)
    }

    fn take_turn(&self) -> Result<Turn<'_>> {
        let own = Some(thread::current().id());
        if *lock(&self.changer) == own {
            return Err(Error::invalid(
                "progress",
                "cannot change an index while it reports on a change of that index",
            ));
        }
        let turn = Turn { _lock: lock(&self.turn), changer: &self.changer };
        *lock(&self.changer) = own;
        Ok(turn)
    }

    fn publish(&self, next: Snapshot<T>) {
        let previous = std::mem::replace(&mut *lock(&self.current), Arc::new(next));
        // This may free memory, which must not keep readers from the lock.
        drop(previous);
    }

    /// Does what changes had to put off while earlier versions were in use. The index is right without it, so if it
    /// fails, the next change tries again.
    fn settle(&self) {
        lock(&self.queued).retain(|(event, _)| !has_run(event));
        let current = self.snapshot();
        if let Ok(Some(state)) = current.state.settled() {
            self.publish(Snapshot { meta: current.meta.clone(), state });
        }
    }
}
