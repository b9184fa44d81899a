//! Asynchronous copies to shared memory, and the `mbarrier`s that they complete on.

use core::arch::asm;

#[inline(always)]
pub fn signal_init(signal: u32, arrivals: u32) {
    // SAFETY: `signal` is an aligned word of shared memory.
    unsafe { asm!("mbarrier.init.shared.b64 [{}], {};", in(reg32) signal, in(reg32) arrivals) };
    fence_for_tensor_cores();
}

/// Bulk copies and `wgmma` reach shared memory by a path of their own, which this orders with the ordinary one.
#[inline(always)]
pub fn fence_for_tensor_cores() {
    // SAFETY: a fence touches nothing.
    #[cfg(target_feature = "sm_90a")]
    unsafe {
        asm!("fence.proxy.async.shared::cta;")
    };
}

#[inline(always)]
pub fn signal_arrive(signal: u32) {
    // SAFETY: `signal` is an initialised `mbarrier`.
    unsafe { asm!("mbarrier.arrive.shared.b64 _, [{}];", in(reg32) signal) }
}

#[inline(always)]
pub fn signal_arrive_after_copies(signal: u32) {
    // SAFETY: `signal` is an initialised `mbarrier`.
    unsafe { asm!("cp.async.mbarrier.arrive.noinc.shared.b64 [{}];", in(reg32) signal) }
}

#[inline(always)]
#[allow(named_asm_labels, reason = "a PTX label is local to its braces")]
pub fn signal_wait(signal: u32, parity: u32) {
    macro_rules! poll {
        ($instruction:literal) => {
            asm!(
                "{{ .reg .pred over;",
                "poll:",
                concat!("mbarrier.", $instruction, ".parity.shared.b64 over, [{}], {};"),
                "@!over bra poll; }}",
                in(reg32) signal,
                in(reg32) parity,
            )
        };
    }
    // SAFETY: `signal` is an initialised `mbarrier`.
    unsafe {
        #[cfg(target_feature = "sm_90a")]
        poll!("try_wait");
        #[cfg(not(target_feature = "sm_90a"))]
        poll!("test_wait");
    }
}

#[inline(always)]
pub fn copy_bulk(to: u32, from: u64, bytes: u32, signal: u32) {
    // SAFETY: the launch vouches for both ranges, which are whole cells.
    unsafe {
        asm!(
            "mbarrier.expect_tx.shared.b64 [{signal}], {bytes};",
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{to}], [{from}], {bytes}, [{signal}];",
            to = in(reg32) to,
            from = in(reg64) from,
            bytes = in(reg32) bytes,
            signal = in(reg32) signal,
        )
    }
}

#[inline(always)]
pub fn copy_cell(to: u32, from: u64, _signal: u32) {
    // SAFETY: the launch vouches for both cells.
    unsafe { asm!("cp.async.cg.shared.global [{}], [{}], 16;", in(reg32) to, in(reg64) from) }
}
