//! Handing candidates to a shared sink several at a time.
//!
//! Threads that scan different lists of one query share its sink. If each took the lock for every strip, the sink would
//! move between their caches all the time, and they would often meet at the lock.

use std::ops::DerefMut;
use std::sync::Mutex;

use crate::backend::cpu::pass::{Candidate, Outlet, Sink};
use crate::base::lock;

/// A list seldom has more candidates than this, and a longer wait would leave the limit too far behind the sink's.
pub const ROOM: usize = 16;

/// One task's way to a shared sink. It hands over its last candidates when it is dropped.
pub struct Buffered<'a, S: Sink> {
    shared: &'a Mutex<S>,
    /// The shared sink's limit when this last had the lock.
    limit: f32,
    waiting: [Candidate; ROOM],
    len: usize,
}

impl<'a, S: Sink> Buffered<'a, S> {
    pub fn new(shared: &'a Mutex<S>) -> Self {
        let sink = lock(shared);
        sink.prefetch();
        Self { shared, limit: sink.limit(), waiting: [Candidate::default(); ROOM], len: 0 }
    }

    fn hand_over(&mut self) {
        let mut sink = lock(self.shared);
        for candidate in &self.waiting[..self.len] {
            if candidate.least <= sink.limit() {
                sink.offer(*candidate);
            }
        }
        self.limit = sink.limit();
        self.len = 0;
    }
}

impl<S: Sink> Sink for Buffered<'_, S> {
    #[inline]
    fn limit(&self) -> f32 {
        self.limit
    }

    #[inline]
    fn offer(&mut self, candidate: Candidate) {
        self.waiting[self.len] = candidate;
        self.len += 1;
        if self.len == ROOM {
            self.hand_over();
        }
    }
}

impl<S: Sink> Outlet for Buffered<'_, S> {
    #[inline]
    fn open(&mut self) -> impl DerefMut<Target: Sink> {
        self
    }
}

impl<S: Sink> Drop for Buffered<'_, S> {
    fn drop(&mut self) {
        if self.len > 0 {
            self.hand_over();
        }
    }
}
