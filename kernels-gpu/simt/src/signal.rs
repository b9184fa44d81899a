//! `mbarrier`: a counter in shared memory on which some threads arrive and others wait.

use crate::{Shared, sys};

/// A phase ends when the set number of arrivals, and the copies tied to it, are in. The next phase then begins.
#[derive(Clone, Copy)]
pub struct Signal(pub(crate) u32);

impl Signal {
    #[inline(always)]
    #[track_caller]
    pub fn at(words: Shared<u64>, index: u32) -> Self {
        sys::check_bounds(index.into(), words.bytes / 8);
        Self(words.address as u32 + 8 * index)
    }

    /// One thread calls this, and the block synchronises before any other use.
    #[inline(always)]
    pub fn init(self, arrivals: u32) {
        sys::signal_init(self.0, arrivals)
    }

    /// Publishes what this warp did before its last [`crate::warp::sync`].
    #[inline(always)]
    #[track_caller]
    pub fn arrive(self) {
        sys::signal_arrive(self.0)
    }

    /// Waits until the latest phase whose number has this parity is over. Parity 1 passes on a new signal.
    #[inline(always)]
    #[track_caller]
    pub fn wait(self, parity: u32) {
        sys::signal_wait(self.0, parity)
    }
}
