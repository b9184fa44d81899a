//! A block's shared memory, and the record of accesses that finds races in it.
//!
//! An *agent* is a warp, or the copies tied to one signal. Its epoch rises at each synchronisation. Every thread has a
//! clock: for each agent, the epoch before which it is sure to see everything. Two accesses to a word conflict unless
//! one thread made both, or the later one's clock covers the earlier.

use std::ops::Range;

use super::{Grid, Violation};

pub const WARP_AGENTS: usize = 32;
pub const SIGNAL_AGENTS: usize = 40;

pub type Clock = [u32; WARP_AGENTS + SIGNAL_AGENTS];

pub fn merge(clock: &mut Clock, other: &Clock) {
    for (mine, theirs) in clock.iter_mut().zip(other) {
        *mine = (*mine).max(*theirs);
    }
}

/// Who made an access, and when. Epochs start at 1, so the default stands for no access.
#[derive(Clone, Copy, Default)]
struct Stamp {
    epoch: u32,
    thread: u16,
    agent: u8,
    atomic: bool,
}

impl Stamp {
    const NO_THREAD: u16 = u16::MAX;

    fn precedes(self, thread: usize, clock: &Clock) -> bool {
        self.epoch == 0 || usize::from(self.thread) == thread || self.epoch < clock[usize::from(self.agent)]
    }
}

/// Two readers are enough to show a writer one that is not itself; other schedules show the rest.
#[derive(Clone, Copy, Default)]
struct History {
    write: Stamp,
    reads: [Stamp; 2],
}

#[derive(Clone, Copy)]
pub enum Writer {
    Plain,
    Atomic,
    /// A copy that lands when this agent's phase ends.
    Copy {
        agent: usize,
        epoch: u32,
    },
}

pub struct SharedMemory {
    pub bytes: Vec<u8>,
    history: Vec<History>,
    pub clocks: Vec<Clock>,
}

impl SharedMemory {
    pub fn new(grid: Grid) -> Self {
        let bytes = grid.shared_bytes as usize;
        let first_clock = |thread: u32| std::array::from_fn(|agent| u32::from(agent == thread as usize / 32));
        Self {
            bytes: vec![0xff; bytes],
            history: vec![History::default(); bytes.div_ceil(4)],
            clocks: (0..grid.threads).map(first_clock).collect(),
        }
    }

    /// Makes what these whole warps have done, or seen, visible to all of them.
    pub fn synchronise(&mut self, threads: Range<usize>) {
        let mut joint = self.clocks[threads.start];
        self.clocks[threads.clone()].iter().for_each(|clock| merge(&mut joint, clock));
        joint[threads.start / 32..threads.end / 32].iter_mut().for_each(|epoch| *epoch += 1);
        self.clocks[threads].fill(joint);
    }

    fn stamp(&self, thread: usize) -> Stamp {
        Stamp {
            epoch: self.clocks[thread][thread / 32],
            thread: thread as u16,
            agent: (thread / 32) as u8,
            atomic: false,
        }
    }

    pub fn read(&mut self, thread: usize, at: usize, len: usize) -> Result<&[u8], Violation> {
        let stamp = self.stamp(thread);
        let clock = &self.clocks[thread];
        for word in &mut self.history[at / 4..(at + len).div_ceil(4)] {
            if word.write.epoch == 0 {
                return Err(Violation::Unwritten);
            }
            if !word.write.precedes(thread, clock) {
                return Err(Violation::Race);
            }
            word.reads[usize::from(!word.reads[0].precedes(thread, clock))] = stamp;
        }
        Ok(&self.bytes[at..at + len])
    }

    pub fn write(&mut self, thread: usize, at: usize, len: usize, writer: Writer) -> Result<&mut [u8], Violation> {
        let clock = &self.clocks[thread];
        let stamp = match writer {
            Writer::Plain => self.stamp(thread),
            Writer::Atomic => Stamp { atomic: true, ..self.stamp(thread) },
            Writer::Copy { agent, epoch } => {
                Stamp { epoch, thread: Stamp::NO_THREAD, agent: agent as u8, atomic: false }
            }
        };
        for word in &mut self.history[at / 4..(at + len).div_ceil(4)] {
            if stamp.atomic && word.write.epoch == 0 {
                return Err(Violation::Unwritten);
            }
            let follows_write = word.write.precedes(thread, clock);
            let follows_reads = word.reads.iter().all(|read| read.precedes(thread, clock));
            if !(follows_reads && (follows_write || stamp.atomic && word.write.atomic)) {
                return Err(Violation::Race);
            }
            // After atomics that are not ordered, no one thread may take the word for its own.
            let thread = if follows_write { stamp.thread } else { Stamp::NO_THREAD };
            *word = History { write: Stamp { thread, ..stamp }, reads: Default::default() };
        }
        Ok(&mut self.bytes[at..at + len])
    }
}
