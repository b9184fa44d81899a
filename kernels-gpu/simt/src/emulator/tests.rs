//! Each check, against a kernel that is wrong on purpose and, where it has one, its mended twin.

use std::sync::Mutex;

use super::{Grid, Violation, run};
use crate::matrix::Cell;
use crate::{Arch, Global, Hopper, Portable, Shared, Signal, block, warp};

const GRID: Grid = Grid { blocks: 1, threads: 128, shared_bytes: 4096 };

#[track_caller]
fn check(expected: Option<Violation>, kernel: impl Fn() + Sync) {
    for seed in 0..8 {
        assert_eq!(run(GRID, seed, &kernel).err().map(|fault| fault.violation), expected, "seed {seed}");
    }
}

fn words() -> Shared<u32> {
    block::shared().cast()
}

fn source() -> Global<Cell> {
    #[repr(align(16))]
    struct Aligned([Cell; 8]);
    static CELLS: Aligned = Aligned([[7; 4]; 8]);
    // SAFETY: a static, which these kernels only read.
    unsafe { Global::from_raw(CELLS.0.as_ptr() as u64, 128) }
}

fn new_signal(arrivals: u32) -> Signal {
    let signal = Signal::at(block::shared().cast(), 511);
    if block::thread() == 0 {
        signal.init(arrivals);
    }
    block::sync();
    signal
}

#[test]
fn out_of_bounds() {
    check(Some(Violation::OutOfBounds { index: 8, len: 8 }), || _ = source().get(block::thread().min(8)));
    check(Some(Violation::OutOfBounds { index: 127, len: 127 }), || words().take(127).set(block::thread(), 1));
    check(Some(Violation::OutOfBounds { index: 8, len: 8 }), || {
        Hopper::copy(block::shared().cast(), source(), 9, new_signal(1))
    });
}

#[test]
fn misalignment() {
    check(Some(Violation::Misaligned), || _ = source().cast::<u32>().skip(1).cast::<u64>().get(0));
}

#[test]
fn unwritten_shared_memory() {
    check(Some(Violation::Unwritten), || _ = words().get(block::thread()));
    check(Some(Violation::Unwritten), || _ = words().atomic_add(0, 1));
}

#[test]
fn read_after_write_needs_a_barrier_that_spans_both_threads() {
    let kernel = |partner: u32, barrier: fn()| {
        move || {
            words().set(block::thread(), 0);
            block::sync();
            words().set(block::thread(), 1);
            barrier();
            words().get(block::thread() ^ partner);
        }
    };
    check(Some(Violation::Race), kernel(1, || _ = warp::ballot(true)));
    check(None, kernel(1, warp::sync));
    check(Some(Violation::Race), kernel(32, warp::sync));
    check(None, kernel(32, block::sync));
}

#[test]
fn writes_race_with_writes_reads_and_atomics() {
    check(Some(Violation::Race), || words().set(0, block::thread()));
    let after_setup = |step: fn()| {
        move || {
            words().set(block::thread(), 0);
            block::sync();
            step()
        }
    };
    check(Some(Violation::Race), after_setup(|| words().set(block::thread(), words().get(0))));
    check(Some(Violation::Race), after_setup(|| _ = words().atomic_add(0, 1) + words().get(0)));
    check(None, after_setup(|| _ = words().atomic_add(0, 1)));
}

#[test]
fn divergence() {
    // The compiler may merge two arms that are alike, so the second barrier has a function of its own.
    #[inline(never)]
    fn another_barrier() {
        block::sync()
    }
    check(Some(Violation::Divergence), || if block::thread() < 64 { block::sync() } else { another_barrier() });
    check(Some(Violation::Divergence), || {
        if block::thread() != 5 {
            block::sync()
        }
    });
    check(Some(Violation::Divergence), || {
        if warp::lane() < 16 {
            warp::shuffle(1, 0);
        }
    });
}

#[test]
fn deadlock() {
    let kernel = |arrivals| {
        move || {
            let signal = new_signal(arrivals);
            signal.arrive();
            signal.wait(0)
        }
    };
    check(Some(Violation::Deadlock), kernel(129));
    check(None, kernel(128));
}

fn copy_then_read<A: Arch>(wait: bool) {
    let signal = new_signal(A::COPY_THREADS);
    if block::thread() < A::COPY_THREADS {
        A::copy(block::shared().cast(), source(), 8, signal);
        A::finish_copies(signal);
    }
    block::sync();
    if wait {
        signal.wait(0);
    }
    assert_eq!(words().get(warp::lane()), 7);
}

#[test]
fn a_copy_is_read_only_after_its_wait() {
    for kernel in [copy_then_read::<Hopper>, copy_then_read::<Portable>] {
        check(Some(Violation::Race), || kernel(false));
        check(None, || kernel(true));
    }
}

#[test]
fn a_copy_may_not_overwrite_what_is_being_read() {
    check(Some(Violation::Race), || {
        let signal = new_signal(1);
        words().set(block::thread(), 0);
        block::sync();
        match block::thread() {
            0 => Hopper::copy(block::shared().cast(), source(), 8, signal),
            _ => _ = words().get(0),
        }
    });
}

#[test]
fn the_seed_decides_the_schedule() {
    let order = |seed| {
        let order = Mutex::new(Vec::new());
        run(GRID, seed, &|| order.lock().unwrap().push(block::thread())).unwrap();
        order.into_inner().unwrap()
    };
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

#[test]
fn a_fault_names_the_line_of_the_kernel() {
    let fault = run(GRID, 0, &|| _ = words().get(0)).unwrap_err();
    let line = line!() - 1;
    assert_eq!((fault.place.file(), fault.place.line()), (file!(), line));
}
