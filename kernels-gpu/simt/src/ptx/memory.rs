//! Loads, stores and atomics, each in the address space of its view.

use core::arch::{asm, global_asm};
use core::mem::transmute_copy;

use crate::Word;
use crate::view::{GLOBAL, SHARED};

global_asm!(".extern .shared .align 1024 .b8 dynamic_shared[];");

/// Emits `$operation`, the space, then `$rest`, in which `{at}` is the address.
macro_rules! access {
    ($space:ident, $address:ident, $operation:literal, $rest:literal, $($operands:tt)*) => {
        match $space {
            GLOBAL => asm!(concat!($operation, ".global", $rest), $($operands)*, at = in(reg64) $address),
            SHARED => asm!(concat!($operation, ".shared", $rest), $($operands)*, at = in(reg32) $address as u32),
            _ => asm!(concat!($operation, $rest), $($operands)*, at = in(reg64) $address),
        }
    };
}

#[inline(always)]
pub fn check_bounds(_index: u64, _len: u64) {}

#[inline(always)]
pub fn shared_memory() -> (u64, u64) {
    let address: u32;
    // SAFETY: only takes an address.
    unsafe { asm!("mov.u32 {}, dynamic_shared;", out(reg32) address, options(pure, nomem)) };
    (address.into(), u64::MAX)
}

#[inline(always)]
pub fn shared_to_generic(address: u64) -> u64 {
    let generic;
    // SAFETY: only converts an address.
    unsafe { asm!("cvta.shared.u64 {}, {};", out(reg64) generic, in(reg64) address, options(pure, nomem)) };
    generic
}

#[inline(always)]
pub fn load<T: Word, const SPACE: u8>(address: u64) -> T {
    let mut bits = [0u32; 4];
    let [a, b, c, d] = &mut bits;
    // SAFETY: the launch vouches for the address. A `Word` is at most 16 bytes, and any bits are one.
    unsafe {
        match size_of::<T>() {
            1 => access!(SPACE, address, "ld", ".u8 {}, [{at}];", out(reg32) * a),
            2 => access!(SPACE, address, "ld", ".u16 {}, [{at}];", out(reg32) * a),
            4 => access!(SPACE, address, "ld", ".b32 {}, [{at}];", out(reg32) * a),
            8 => access!(SPACE, address, "ld", ".v2.b32 {{{}, {}}}, [{at}];", out(reg32) * a, out(reg32) * b),
            _ => access!(
                SPACE,
                address,
                "ld",
                ".v4.b32 {{{}, {}, {}, {}}}, [{at}];",
                out(reg32) * a,
                out(reg32) * b,
                out(reg32) * c,
                out(reg32) * d
            ),
        }
        transmute_copy(&bits)
    }
}

#[inline(always)]
pub fn store<T: Word, const SPACE: u8>(address: u64, value: T) {
    let mut bits = [0u32; 4];
    // SAFETY: the launch vouches for the address. A `Word` is at most 16 bytes, with no padding.
    unsafe {
        bits.as_mut_ptr().cast::<T>().write_unaligned(value);
        let [a, b, c, d] = bits;
        match size_of::<T>() {
            1 => access!(SPACE, address, "st", ".u8 [{at}], {};", in(reg32) a),
            2 => access!(SPACE, address, "st", ".u16 [{at}], {};", in(reg32) a),
            4 => access!(SPACE, address, "st", ".b32 [{at}], {};", in(reg32) a),
            8 => access!(SPACE, address, "st", ".v2.b32 [{at}], {{{}, {}}};", in(reg32) a, in(reg32) b),
            _ => access!(
                SPACE, address, "st", ".v4.b32 [{at}], {{{}, {}, {}, {}}};",
                in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d
            ),
        }
    }
}

#[inline(always)]
pub fn store_shared_if(condition: bool, address: u32, [a, b, c, d]: [u32; 4]) {
    // SAFETY: the launch vouches for the address wherever the condition holds.
    unsafe {
        asm!(
            "{{ .reg .pred chosen; setp.ne.u32 chosen, {}, 0; @chosen st.shared.v4.b32 [{}], {{{}, {}, {}, {}}}; }}",
            in(reg32) u32::from(condition), in(reg32) address, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d,
        )
    }
}

#[inline(always)]
pub fn atomic_add<const SPACE: u8>(address: u64, value: u32) -> u32 {
    let before;
    // SAFETY: the launch vouches for the address.
    unsafe { access!(SPACE, address, "atom", ".add.u32 {}, [{at}], {};", out(reg32) before, in(reg32) value) };
    before
}

#[inline(always)]
pub fn atomic_min<const SPACE: u8>(address: u64, value: u32) {
    // SAFETY: the launch vouches for the address.
    unsafe { access!(SPACE, address, "red", ".min.u32 [{at}], {};", in(reg32) value) }
}

#[inline(always)]
pub fn compare_swap<const SPACE: u8>(address: u64, expected: u32, value: u32) -> u32 {
    let before;
    // SAFETY: the launch vouches for the address.
    unsafe {
        access!(
            SPACE, address, "atom", ".cas.b32 {}, [{at}], {}, {};",
            out(reg32) before, in(reg32) expected, in(reg32) value
        )
    };
    before
}

#[inline(always)]
pub fn poll(address: u64) -> u32 {
    let value;
    // SAFETY: the launch vouches for the address.
    unsafe { asm!("ld.relaxed.sys.global.b32 {}, [{}];", out(reg32) value, in(reg64) address) };
    value
}

#[inline(always)]
pub fn publish(address: u64, value: u32) {
    // SAFETY: the launch vouches for the address.
    unsafe { asm!("st.relaxed.sys.global.b32 [{}], {};", in(reg64) address, in(reg32) value) }
}

#[inline(always)]
pub fn prefetch(address: u64) {
    // SAFETY: the launch vouches for the address.
    unsafe { asm!("prefetch.global.L2 [{}];", in(reg64) address) }
}

#[inline(always)]
pub fn prefetch_to_l1(address: u64) {
    // SAFETY: the launch vouches for the address.
    unsafe { asm!("prefetch.global.L1 [{}];", in(reg64) address) }
}

#[inline(always)]
pub fn atomic_min_u64(address: u64, value: u64) {
    // SAFETY: the launch vouches for the address.
    unsafe { asm!("red.global.min.u64 [{}], {};", in(reg64) address, in(reg64) value) }
}

#[inline(always)]
pub fn atomic_add_u64(address: u64, value: u64) -> u64 {
    let before;
    // SAFETY: the launch vouches for the address.
    unsafe { asm!("atom.global.add.u64 {}, [{}], {};", out(reg64) before, in(reg64) address, in(reg64) value) };
    before
}
