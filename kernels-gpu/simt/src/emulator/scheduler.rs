//! One block: its threads as coroutines, and the choice of which runs next.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe, Location};
use std::ptr;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::meeting::Meeting;
use super::shared_memory::SharedMemory;
use super::signals::Signals;
use super::{Fault, Grid, Violation};

const STACK_BYTES: usize = 256 << 10;

thread_local! {
    static BLOCK: Cell<*mut Block> = const { Cell::new(ptr::null_mut()) };
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

pub struct Block {
    pub grid: Grid,
    pub index: u32,
    /// The thread that is running.
    pub thread: usize,
    pub ready: Vec<usize>,
    pub memory: SharedMemory,
    pub signals: Signals,
    pub barrier: Meeting,
    pub warps: Vec<Meeting>,
    yielders: Vec<*const Yielder<(), &'static Location<'static>>>,
}

/// Gives the running block to `action`, which must neither suspend nor call this again.
#[inline]
pub fn with_block<R>(action: impl FnOnce(&mut Block) -> R) -> R {
    let block = BLOCK.get();
    assert!(!block.is_null(), "a GPU primitive was called outside a kernel");
    // SAFETY: `run_block` keeps the block alive while the pointer is set. One coroutine runs at a time, and no
    // borrow outlasts `action`.
    action(unsafe { &mut *block })
}

/// Stops the running thread until another puts it back in `ready`.
#[track_caller]
pub fn suspend() {
    let yielder = with_block(|block| block.yielders[block.thread]);
    // SAFETY: the yielder lives on the running coroutine's own stack.
    unsafe { &*yielder }.suspend(Location::caller());
}

/// Ends the launch if a rule was broken, blaming the kernel's line.
#[inline]
#[track_caller]
pub fn enforce<T>(outcome: Result<T, Violation>) -> T {
    match outcome {
        Ok(value) => value,
        Err(violation) => {
            let (block, thread) = with_block(|block| (block.index, block.thread as u32));
            panic::resume_unwind(Box::new(Fault { violation, block, thread, place: Location::caller() }))
        }
    }
}

pub fn run_block(grid: Grid, index: u32, seed: u64, body: &(dyn Fn() + Sync)) -> Result<(), Fault> {
    let threads = grid.threads as usize;
    let mut block = Block {
        grid,
        index,
        thread: 0,
        ready: (0..threads).collect(),
        memory: SharedMemory::new(grid),
        signals: Signals::default(),
        barrier: Meeting::new(0..threads),
        warps: (0..threads / 32).map(|warp| Meeting::new(32 * warp..32 * warp + 32)).collect(),
        yielders: vec![ptr::null(); threads],
    };
    BLOCK.set(&raw mut block);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| schedule(threads, seed, body)));
    BLOCK.set(ptr::null_mut());
    outcome.unwrap_or_else(|payload| Err(*payload.downcast().unwrap_or_else(|other| panic::resume_unwind(other))))
}

fn schedule(threads: usize, seed: u64, body: &(dyn Fn() + Sync)) -> Result<(), Fault> {
    // SAFETY: every coroutine ends or is unwound before this function returns, so none outlives `body`.
    let body: &'static (dyn Fn() + Sync) = unsafe { std::mem::transmute(body) };
    let start = |_| {
        let stack = SPARE_STACKS.with_borrow_mut(Vec::pop);
        let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("no memory for a thread's stack"));
        Coroutine::with_stack(stack, move |yielder, ()| {
            with_block(|block| block.yielders[block.thread] = yielder);
            body()
        })
    };
    let mut coroutines: Vec<_> = (0..threads).map(start).collect();
    let mut waiting_at = vec![None; threads];
    let mut random = fastrand::Rng::with_seed(seed);
    while let Some(thread) = with_block(|block| block.pick(&mut random)) {
        waiting_at[thread] = match coroutines[thread].resume(()) {
            CoroutineResult::Yield(place) => Some(place),
            CoroutineResult::Return(()) => None,
        };
    }
    if let Some(fault) = with_block(|block| block.diagnose(&waiting_at)) {
        return Err(fault);
    }
    SPARE_STACKS.with_borrow_mut(|stacks| stacks.extend(coroutines.into_iter().map(Coroutine::into_stack)));
    Ok(())
}

impl Block {
    fn pick(&mut self, random: &mut fastrand::Rng) -> Option<usize> {
        if self.ready.is_empty() {
            return None;
        }
        self.thread = self.ready.swap_remove(random.usize(..self.ready.len()));
        Some(self.thread)
    }

    /// Says why threads are left waiting when none can run.
    fn diagnose(&self, waiting_at: &[Option<&'static Location<'static>>]) -> Option<Fault> {
        let (thread, place) = waiting_at.iter().enumerate().find_map(|(thread, place)| Some((thread, (*place)?)))?;
        let mut meetings = self.warps.iter().chain([&self.barrier]);
        let deserted = meetings.any(|meeting| meeting.is_deserted(|member| waiting_at[member].is_none()));
        let violation = if deserted { Violation::Divergence } else { Violation::Deadlock };
        Some(Fault { violation, block: self.index, thread: thread as u32, place })
    }
}
