//! A ring of shared-memory buffers, which producer warps fill and consumer warps drain.

use nearwarp_simt::matrix::Cell;
use nearwarp_simt::{Arch, Shared, Signal, Target, warp};

/// One thread's position in a ring. Each buffer has two signals: `full` guards reading it, `empty` refilling it.
pub struct Ring {
    signals: Shared<u64>,
    buffers: Shared<Cell>,
    buffer_cells: u32,
    len: u32,
    /// Twice the current buffer's number, plus the parity of the laps so far. One word holds both to save a register.
    position: u32,
}

impl Ring {
    pub fn new(signals: Shared<Cell>, buffers: Shared<Cell>, buffer_cells: u32, len: u32) -> Self {
        Self { signals: signals.take(len).cast(), buffers, buffer_cells, len, position: 0 }
    }

    /// Initialises the signals. One thread calls, before a barrier.
    pub fn init<A: Arch>(&self, draining_warps: u32) {
        for buffer in 0..self.len {
            Signal::at(self.signals, 2 * buffer).init(A::COPY_THREADS);
            Signal::at(self.signals, 2 * buffer + 1).init(draining_warps * A::RELEASING_LANES);
        }
    }

    fn full(&self) -> Signal {
        Signal::at(self.signals, self.position & !1)
    }

    fn empty(&self) -> Signal {
        Signal::at(self.signals, self.position | 1)
    }

    pub fn buffer(&self) -> Shared<Cell> {
        self.buffers.skip(self.position / 2 * self.buffer_cells).take(self.buffer_cells)
    }

    fn advance(&mut self) {
        self.position += 2;
        if self.position / 2 == self.len {
            self.position = !self.position & 1;
        }
    }

    /// Waits until the next buffer is drained. Returns it with the signal that copies into it must complete on.
    pub fn next_empty(&mut self) -> (Shared<Cell>, Signal) {
        self.empty().wait(!self.position & 1);
        let next = (self.buffer(), self.full());
        self.advance();
        next
    }

    pub fn wait_until_drained(&mut self) {
        for _ in 0..self.len {
            self.next_empty();
        }
    }

    pub fn wait_full(&self) -> Shared<Cell> {
        self.full().wait(self.position & 1);
        self.buffer()
    }

    /// [`Self::release`] for a buffer that was held for long. The shuffle hides the position from the compiler, which
    /// in the portable kernels would otherwise keep in registers all that it worked out from it for the wait.
    pub fn release_afresh<A: Arch>(&mut self) {
        if A::TARGET == Target::Portable {
            self.position = warp::shuffle(self.position, 0);
        }
        self.release::<A>();
    }

    /// Tells the producer that this warp is done with the current buffer, and moves on to the next.
    pub fn release<A: Arch>(&mut self) {
        warp::sync();
        if warp::lane() < A::RELEASING_LANES {
            self.empty().arrive();
        }
        self.advance();
    }
}
