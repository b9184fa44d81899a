//! The primitives' bodies on the CPU.

use std::sync::LazyLock;
use std::sync::atomic::{self, AtomicU32, AtomicU64, Ordering};
use std::time::Instant;

use half::{bf16, f16};

use super::Violation;
pub use super::matrix::{load_matrices, multiply_group, multiply_warp};
use super::meeting::{Scope, exchange, fold_teams, synchronise};
use super::scheduler::{enforce, suspend, with_block};
use super::shared_memory::Writer;
use crate::Word;
use crate::view::{ANYWHERE, SHARED};

/// Marks a shared-memory offset in a generic address. No pointer of the host has this bit.
const SHARED_WINDOW: u64 = 1 << 63;

pub fn thread_index() -> u32 {
    with_block(|block| block.thread as u32)
}

pub fn block_size() -> u32 {
    with_block(|block| block.grid.threads)
}

pub fn block_index() -> u32 {
    with_block(|block| block.index)
}

pub fn grid_size() -> u32 {
    with_block(|block| block.grid.blocks)
}

#[track_caller]
pub fn sync_block() {
    synchronise(Scope::Block, false);
}

#[track_caller]
pub fn sync_block_any(flag: bool) -> bool {
    synchronise(Scope::Block, flag)
}

#[track_caller]
pub fn sync_warp() {
    synchronise(Scope::Warp, false);
}

pub fn fence_device() {
    atomic::fence(Ordering::SeqCst)
}

pub use fence_device as fence_system;

pub fn nanoseconds() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

#[track_caller]
pub fn shuffle(value: u32, source: u32) -> u32 {
    exchange(value, |values, _| values[source as usize % 32])
}

#[track_caller]
pub fn shuffle_xor(value: u32, flip: u32) -> u32 {
    exchange(value, |values, lane| values[lane ^ flip as usize])
}

#[track_caller]
pub fn ballot(flag: bool) -> u32 {
    exchange(flag.into(), |flags, _| flags.iter().rev().fold(0, |bits, flag| bits << 1 | flag))
}

#[track_caller]
pub fn warp_min(value: u32) -> u32 {
    exchange(value, |values, _| values.iter().copied().fold(value, u32::min))
}

pub fn team_sum<const TEAM: u32>(value: f32) -> f32 {
    let add = |own, other| (f32::from_bits(own as u32) + f32::from_bits(other as u32)).to_bits().into();
    f32::from_bits(fold_teams(TEAM, value.to_bits().into(), add) as u32)
}

pub fn team_count<const TEAM: u32>(value: u32) -> u32 {
    fold_teams(TEAM, value.into(), u64::wrapping_add) as u32
}

pub fn team_sum_f64<const TEAM: u32>(value: f64) -> f64 {
    let add = |own, other| (f64::from_bits(own) + f64::from_bits(other)).to_bits();
    f64::from_bits(fold_teams(TEAM, value.to_bits(), add))
}

pub fn team_min<const TEAM: u32>(value: u32) -> u32 {
    fold_teams(TEAM, value.into(), u64::min) as u32
}

#[inline]
#[track_caller]
pub fn check_bounds(index: u64, len: u64) {
    enforce(if index < len { Ok(()) } else { Err(Violation::OutOfBounds { index, len }) })
}

pub fn shared_memory() -> (u64, u64) {
    (0, with_block(|block| block.grid.shared_bytes.into()))
}

pub fn shared_to_generic(address: u64) -> u64 {
    address | SHARED_WINDOW
}

/// Checks the alignment, and gives the offset if the address is in shared memory.
#[inline]
#[track_caller]
fn shared_offset<T, const SPACE: u8>(address: u64) -> Option<usize> {
    enforce(if address.is_multiple_of(size_of::<T>() as u64) { Ok(()) } else { Err(Violation::Misaligned) });
    (SPACE == SHARED || SPACE == ANYWHERE && address >= SHARED_WINDOW).then_some((address & !SHARED_WINDOW) as usize)
}

#[inline]
#[track_caller]
pub fn load<T: Word, const SPACE: u8>(address: u64) -> T {
    let source = match shared_offset::<T, SPACE>(address) {
        Some(at) => enforce(with_block(|block| Ok(block.memory.read(block.thread, at, size_of::<T>())?.as_ptr()))),
        None => address as *const u8,
    };
    // SAFETY: the address was checked against its view, and any bits are a `Word`.
    unsafe { source.cast::<T>().read_unaligned() }
}

#[inline]
#[track_caller]
fn writable<T, const SPACE: u8>(address: u64, writer: Writer) -> *mut T {
    let Some(at) = shared_offset::<T, SPACE>(address) else { return address as *mut T };
    enforce(with_block(|block| Ok(block.memory.write(block.thread, at, size_of::<T>(), writer)?.as_mut_ptr().cast())))
}

#[inline]
#[track_caller]
pub fn store<T: Word, const SPACE: u8>(address: u64, value: T) {
    // SAFETY: the address was checked against its view.
    unsafe { writable::<T, SPACE>(address, Writer::Plain).write_unaligned(value) }
}

#[inline]
#[track_caller]
pub fn store_shared_if(condition: bool, address: u32, value: [u32; 4]) {
    if condition {
        store::<_, SHARED>(address.into(), value)
    }
}

#[track_caller]
fn atomic_word<'a, const SPACE: u8>(address: u64) -> &'a AtomicU32 {
    // SAFETY: the address was checked against its view and for alignment, and callers use the word at once.
    unsafe { AtomicU32::from_ptr(writable::<u32, SPACE>(address, Writer::Atomic)) }
}

#[track_caller]
pub fn atomic_add<const SPACE: u8>(address: u64, value: u32) -> u32 {
    atomic_word::<SPACE>(address).fetch_add(value, Ordering::Relaxed)
}

#[track_caller]
pub fn atomic_min<const SPACE: u8>(address: u64, value: u32) {
    atomic_word::<SPACE>(address).fetch_min(value, Ordering::Relaxed);
}

#[track_caller]
pub fn compare_swap<const SPACE: u8>(address: u64, expected: u32, value: u32) -> u32 {
    let outcome = atomic_word::<SPACE>(address).compare_exchange(expected, value, Ordering::Relaxed, Ordering::Relaxed);
    outcome.unwrap_or_else(|before| before)
}

#[track_caller]
pub fn poll(address: u64) -> u32 {
    atomic_word::<ANYWHERE>(address).load(Ordering::Relaxed)
}

#[track_caller]
pub fn publish(address: u64, value: u32) {
    atomic_word::<ANYWHERE>(address).store(value, Ordering::Relaxed)
}

pub fn prefetch(_address: u64) {}

pub fn prefetch_to_l1(_address: u64) {}

#[track_caller]
pub fn atomic_min_u64(address: u64, value: u64) {
    // SAFETY: the address was checked against its view and for alignment.
    unsafe { AtomicU64::from_ptr(writable::<u64, ANYWHERE>(address, Writer::Atomic)) }
        .fetch_min(value, Ordering::Relaxed);
}

#[track_caller]
pub fn atomic_add_u64(address: u64, value: u64) -> u64 {
    // SAFETY: the address was checked against its view and for alignment.
    unsafe { AtomicU64::from_ptr(writable::<u64, ANYWHERE>(address, Writer::Atomic)) }
        .fetch_add(value, Ordering::Relaxed)
}

pub fn signal_init(signal: u32, arrivals: u32) {
    with_block(|block| block.signals.init(signal, arrivals))
}

#[track_caller]
pub fn signal_arrive(signal: u32) {
    enforce(with_block(|block| block.arrive(signal)))
}

pub use signal_arrive as signal_arrive_after_copies;

#[track_caller]
pub fn signal_wait(signal: u32, parity: u32) {
    while !enforce(with_block(|block| block.poll(signal, parity))) {
        suspend();
    }
}

#[track_caller]
pub fn copy_bulk(to: u32, from: u64, bytes: u32, signal: u32) {
    enforce(with_block(|block| block.start_copy(to, from, bytes, signal)))
}

#[track_caller]
pub fn copy_cell(to: u32, from: u64, signal: u32) {
    copy_bulk(to, from, 16, signal)
}

pub fn stay_convergent() {}

pub fn fence_for_tensor_cores() {}

pub fn give_registers() {}

pub fn take_registers() {}

#[inline]
pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    a.mul_add(b, c)
}

#[inline]
pub fn fma_f64(a: f64, b: f64, c: f64) -> f64 {
    a.mul_add(b, c)
}

pub fn sqrt(value: f32) -> f32 {
    value.sqrt()
}

pub fn sqrt_f64(value: f64) -> f64 {
    value.sqrt()
}

pub fn round(value: f32) -> f32 {
    value.round_ties_even()
}

#[inline]
pub fn from_f16(bits: u16) -> f32 {
    f16::from_bits(bits).to_f32()
}

#[inline]
pub fn to_f16(value: f32) -> u16 {
    f16::from_f32(value).to_bits()
}

pub fn to_bf16(value: f32) -> u16 {
    bf16::from_f32(value).to_bits()
}

#[inline]
pub fn dot_bytes(a: u32, b: u32, sum: i32) -> i32 {
    let pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
    pairs.fold(sum, |sum, (a, b)| sum.wrapping_add(i32::from(a as i8) * i32::from(b as i8)))
}
