//! `mbarrier`s, and the asynchronous copies that land when their phase ends.

use super::Violation;
use super::scheduler::Block;
use super::shared_memory::{Clock, SIGNAL_AGENTS, WARP_AGENTS, Writer, merge};

struct PendingCopy {
    to: usize,
    from: *const u8,
    bytes: usize,
}

struct State {
    address: u32,
    arrivals: u32,
    missing: u32,
    phase: u32,
    copies: Vec<PendingCopy>,
    /// What the arrivals so far have published.
    gathered: Clock,
    /// What had been published at the end of the last phase.
    published: Clock,
    waiters: Vec<usize>,
}

#[derive(Default)]
pub struct Signals(Vec<State>);

impl Signals {
    pub fn init(&mut self, address: u32, arrivals: u32) {
        assert!(self.0.len() < SIGNAL_AGENTS, "the emulator follows at most {SIGNAL_AGENTS} signals");
        let blank = [0; _];
        self.0.push(State {
            address,
            arrivals,
            missing: arrivals,
            phase: 0,
            copies: Vec::new(),
            gathered: blank,
            published: blank,
            waiters: Vec::new(),
        });
    }

    /// The signal at an address, and the agent that stands for its copies.
    fn find(&mut self, address: u32) -> Result<(usize, &mut State), Violation> {
        (WARP_AGENTS..).zip(&mut self.0).find(|(_, state)| state.address == address).ok_or(Violation::Unwritten)
    }
}

impl Block {
    pub fn start_copy(&mut self, to: u32, from: u64, bytes: u32, signal: u32) -> Result<(), Violation> {
        if !(u64::from(to) | from).is_multiple_of(16) {
            return Err(Violation::Misaligned);
        }
        let (agent, state) = self.signals.find(signal)?;
        let copy = PendingCopy { to: to as usize, from: from as *const u8, bytes: bytes as usize };
        self.memory.write(self.thread, copy.to, copy.bytes, Writer::Copy { agent, epoch: state.phase + 1 })?.fill(0xff);
        state.copies.push(copy);
        Ok(())
    }

    pub fn arrive(&mut self, signal: u32) -> Result<(), Violation> {
        let (agent, state) = self.signals.find(signal)?;
        merge(&mut state.gathered, &self.memory.clocks[self.thread]);
        state.missing -= 1;
        if state.missing == 0 {
            for copy in state.copies.drain(..) {
                // SAFETY: the source was checked against its view, which is valid for the whole launch.
                let source = unsafe { std::slice::from_raw_parts(copy.from, copy.bytes) };
                self.memory.bytes[copy.to..][..copy.bytes].copy_from_slice(source);
            }
            state.phase += 1;
            state.missing = state.arrivals;
            state.gathered[agent] = state.phase + 1;
            state.published = state.gathered;
            self.ready.append(&mut state.waiters);
        }
        Ok(())
    }

    /// Whether the phase is over. If not, the thread is woken when it is.
    pub fn poll(&mut self, signal: u32, parity: u32) -> Result<bool, Violation> {
        let (_, state) = self.signals.find(signal)?;
        let over = state.phase % 2 != parity;
        if over {
            merge(&mut self.memory.clocks[self.thread], &state.published);
        } else {
            state.waiters.push(self.thread);
        }
        Ok(over)
    }
}
