//! Indices, barriers, shuffles and votes.

const ALL_LANES: u32 = u32::MAX;
const LAST_LANE: u32 = 31;

// SAFETY: the signatures are LLVM's, and none of these takes a pointer.
unsafe extern "C" {
    #[link_name = "llvm.nvvm.read.ptx.sreg.ntid.x"]
    pub safe fn block_size() -> u32;
    #[link_name = "llvm.nvvm.read.ptx.sreg.ctaid.x"]
    pub safe fn block_index() -> u32;
    #[link_name = "llvm.nvvm.read.ptx.sreg.nctaid.x"]
    pub safe fn grid_size() -> u32;
    #[link_name = "llvm.nvvm.membar.gl"]
    pub safe fn fence_device();
    #[link_name = "llvm.nvvm.membar.sys"]
    pub safe fn fence_system();
    #[link_name = "llvm.nvvm.read.ptx.sreg.globaltimer"]
    pub safe fn nanoseconds() -> u64;
    #[link_name = "llvm.nvvm.barrier.cta.sync.aligned.all"]
    safe fn barrier(id: u32);
    #[link_name = "llvm.nvvm.barrier.cta.red.or.aligned.all"]
    safe fn barrier_or(id: u32, flag: bool) -> bool;
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    safe fn warp_barrier(lanes: u32);
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    safe fn shuffle_index(lanes: u32, value: u32, source: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.bfly.i32"]
    safe fn shuffle_butterfly(lanes: u32, value: u32, flip: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.vote.ballot.sync"]
    safe fn vote_ballot(lanes: u32, flag: bool) -> u32;
    #[link_name = "llvm.nvvm.activemask"]
    safe fn active_lanes() -> u32;
    #[link_name = "llvm.nvvm.redux.sync.umin"]
    safe fn reduce_min(value: u32, lanes: u32) -> u32;
}

/// Not the intrinsic: LLVM would hoist every address that derives from it out of its loop, until registers spill.
#[inline(always)]
pub fn thread_index() -> u32 {
    let index;
    // SAFETY: reads a special register.
    unsafe { core::arch::asm!("mov.u32 {}, %tid.x;", out(reg32) index, options(nomem)) };
    index
}

#[inline(always)]
pub fn sync_block() {
    barrier(0)
}

#[inline(always)]
pub fn sync_block_any(flag: bool) -> bool {
    barrier_or(0, flag)
}

#[inline(always)]
pub fn sync_warp() {
    warp_barrier(ALL_LANES)
}

#[inline(always)]
pub fn shuffle(value: u32, source: u32) -> u32 {
    shuffle_index(ALL_LANES, value, source, LAST_LANE)
}

#[inline(always)]
pub fn shuffle_xor(value: u32, flip: u32) -> u32 {
    shuffle_butterfly(ALL_LANES, value, flip, LAST_LANE)
}

#[inline(always)]
pub fn ballot(flag: bool) -> u32 {
    vote_ballot(ALL_LANES, flag)
}

#[inline(always)]
pub fn warp_min(value: u32) -> u32 {
    reduce_min(value, ALL_LANES)
}

/// Combines the values of each team of `TEAM` neighbouring lanes: halves first, then quarters.
#[inline(always)]
fn team_fold<const TEAM: u32, T>(mut value: T, with_partner: impl Fn(T, u32) -> T) -> T {
    crate::unroll!(flip in [16 8 4 2 1] => {
        if (flip as u32) < TEAM {
            value = with_partner(value, flip as u32);
        }
    });
    value
}

#[inline(always)]
pub fn team_sum<const TEAM: u32>(value: f32) -> f32 {
    team_fold::<TEAM, _>(value, |value, flip| value + f32::from_bits(shuffle_xor(value.to_bits(), flip)))
}

#[inline(always)]
pub fn team_count<const TEAM: u32>(value: u32) -> u32 {
    team_fold::<TEAM, _>(value, |value, flip| value.wrapping_add(shuffle_xor(value, flip)))
}

#[inline(always)]
pub fn team_sum_f64<const TEAM: u32>(value: f64) -> f64 {
    team_fold::<TEAM, _>(value, |value, flip| {
        let bits = value.to_bits();
        let high = shuffle_xor((bits >> 32) as u32, flip);
        let low = shuffle_xor(bits as u32, flip);
        value + f64::from_bits(u64::from(high) << 32 | u64::from(low))
    })
}

#[inline(always)]
pub fn team_min<const TEAM: u32>(value: u32) -> u32 {
    team_fold::<TEAM, _>(value, |value, flip| value.min(shuffle_xor(value, flip)))
}

/// Stops LLVM from copying this basic block, and the `asm!` in it, into divergent branches. `ptxas` drops it.
#[inline(always)]
pub fn stay_convergent() {
    active_lanes();
}
