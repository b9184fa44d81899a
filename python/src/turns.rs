//! Taking the GIL back in turns, without sleeping.
//!
//! A thread that finds the GIL held goes to sleep, and waking it takes several times as long as the Python between two
//! searches. When many threads come back from one batch, those wakings would follow one another, and bound the rate of
//! queries. So a thread first spins while another that has just come back is likely to call again. This is only a hint: the
//! GIL itself still keeps the threads apart.

use std::hint::spin_loop;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// A thread whose turn has lasted this many microseconds has other things to do, and is not waited for.
const TURN_MICROS: u64 = 60;
/// No thread spins for longer than this, however many turns others take.
const MAX_SPIN_MICROS: u64 = 500;
const FREE: u64 = 0;

/// When the present turn is over at the latest, unless it is `FREE`.
static TURN_END: AtomicU64 = AtomicU64::new(FREE);

fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as u64
}

/// Says that this thread has just let go of the GIL.
pub fn end() {
    TURN_END.store(FREE, Relaxed);
}

/// Returns when the GIL is likely to be free, or when spinning for it is of no use.
pub fn wait() {
    let deadline = now() + MAX_SPIN_MICROS;
    loop {
        let (time, turn_end) = (now(), TURN_END.load(Relaxed));
        let is_over = match turn_end {
            FREE => TURN_END.compare_exchange(FREE, time + TURN_MICROS, Relaxed, Relaxed).is_ok(),
            _ => time >= turn_end.min(deadline),
        };
        if is_over {
            return;
        }
        spin_loop();
    }
}
