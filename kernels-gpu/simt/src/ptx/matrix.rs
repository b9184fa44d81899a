//! Tensor-core instructions.

use core::arch::asm;

use super::sync_warp;
use crate::matrix::{Accumulators, Operand, TileFormat};

/// The low word of a `wgmma` descriptor: the address, and the distance between slabs, both in cells.
#[inline(always)]
fn descriptor(operand: Operand) -> u32 {
    operand.cells.address as u32 / 16 | operand.slab_rows << 16
}

/// Everything from the fence to the wait is one `asm!`: `wgmma` writes its registers late, and LLVM would be free to
/// move them between two statements. Each count of steps is written out, because `ptxas` fences every turn of a loop.
/// A step is two instructions of 128 columns, because it refuses one of 256 in a block of 512 threads.
#[inline(always)]
#[allow(named_asm_labels, reason = "a PTX label is local to its braces")]
pub fn multiply_group(format: TileFormat, sums: &mut Accumulators, left: Operand, right: Operand, steps: u32) {
    macro_rules! half_step {
        ($shape:literal, $scales:literal, $first:literal $($element:literal)*) => {
            concat!(
                "wgmma.mma_async.sync.aligned.", $shape, " {{{", $first, "}", $(", {", $element, "}",)*
                "}}, a, b, ", $scales, ";\n"
            )
        };
    }
    // A descriptor's high word says: eight cells from one set of eight rows to the next, and no swizzle.
    macro_rules! steps {
        ($label:literal, [$($count:literal)*], $low:expr, $high:expr) => {
            concat!(
                $label, ":\nwgmma.fence.sync.aligned;\n",
                $(
                    "mad.lo.u32 low, {left_step}, ", $count, ", {left}; mov.b64 a, {{low, 8}};\n",
                    "mad.lo.u32 low, {right_step}, ", $count, ", {right}; mov.b64 b, {{low, 8}};\n", $low,
                    "add.u32 low, low, 128; mov.b64 b, {{low, 8}};\n", $high,
                )*
                "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; bra.uni done;"
            )
        };
    }
    macro_rules! product {
        ($shape:literal, $scales:literal, [$($element:literal)*] [$($later:literal)*]) => {
            asm!(
                "{{ .reg .pred chosen; .reg .b32 low; .reg .b64 a, b;",
                "setp.eq.u32 chosen, {steps}, 4; @chosen bra.uni four;",
                "setp.eq.u32 chosen, {steps}, 3; @chosen bra.uni three;",
                "setp.eq.u32 chosen, {steps}, 2; @chosen bra.uni two;",
                steps!("one", [0], half_step!($shape, $scales, 0 $($element)*),
                    half_step!($shape, $scales, 64 $($later)*)),
                steps!("two", [0 1], half_step!($shape, $scales, 0 $($element)*),
                    half_step!($shape, $scales, 64 $($later)*)),
                steps!("three", [0 1 2], half_step!($shape, $scales, 0 $($element)*),
                    half_step!($shape, $scales, 64 $($later)*)),
                steps!("four", [0 1 2 3], half_step!($shape, $scales, 0 $($element)*),
                    half_step!($shape, $scales, 64 $($later)*)),
                "done: }}",
                inout(reg32) sums[0],
                $(inout(reg32) sums[$element],)*
                inout(reg32) sums[64],
                $(inout(reg32) sums[$later],)*
                steps = in(reg32) steps,
                left = in(reg32) descriptor(left),
                right = in(reg32) descriptor(right),
                left_step = in(reg32) 2 * left.slab_rows,
                right_step = in(reg32) 2 * right.slab_rows,
            )
        };
    }
    macro_rules! whole_product {
        ($shape:literal, $scales:literal) => {
            product!(
                $shape, $scales,
                [1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37
                38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63] [65 66 67 68 69 70 71 72
                73 74 75 76 77 78 79 80 81 82 83 84 85 86 87 88 89 90 91 92 93 94 95 96 97 98 99 100 101 102 103 104
                105 106 107 108 109 110 111 112 113 114 115 116 117 118 119 120 121 122 123 124 125 126 127]
            )
        };
    }
    // An intrinsic in the same basic block stops LLVM from copying the `asm!` into divergent branches.
    sync_warp();
    // SAFETY: the launch vouches for the operands, and the registers are final when the block ends.
    unsafe {
        match format {
            TileFormat::F16 => whole_product!("m64n128k16.f32.f16.f16", "1, 1, 1, 0, 0"),
            TileFormat::Int8 if right.is_unsigned => whole_product!("m64n128k32.s32.u8.u8", "1"),
            TileFormat::Int8 => whole_product!("m64n128k32.s32.s8.s8", "1"),
            TileFormat::Bits => whole_product!("m64n128k256.s32.b1.b1.and.popc", "1"),
        }
    }
}

#[inline(always)]
pub fn give_registers() {
    // SAFETY: `ptxas` keeps the code that follows within the count.
    unsafe { asm!("setmaxnreg.dec.sync.aligned.u32 32;") }
}

#[inline(always)]
pub fn take_registers() {
    // SAFETY: three groups of 160 registers and one of 32 are the 4 x 128 that the block starts with.
    unsafe { asm!("setmaxnreg.inc.sync.aligned.u32 160;") }
}

#[inline(always)]
pub fn load_matrices(row: u32) -> [u32; 4] {
    let (a, b, c, d);
    // SAFETY: the launch vouches for the address.
    unsafe {
        asm!(
            "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{{}, {}, {}, {}}}, [{}];",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg32) row,
        )
    };
    [a, b, c, d]
}

#[inline(always)]
pub fn multiply_warp(format: TileFormat, is_unsigned: bool, mut sums: [f32; 4], a: [u32; 4], b: [u32; 2]) -> [f32; 4] {
    macro_rules! product {
        ($instruction:literal) => {
            asm!(
                $instruction,
                "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
                inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2], inout(reg32) sums[3],
                in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
            )
        };
    }
    // SAFETY: touches only its operands.
    unsafe {
        match format {
            TileFormat::F16 => product!("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"),
            TileFormat::Int8 if is_unsigned => product!("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32"),
            TileFormat::Int8 => product!("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"),
            TileFormat::Bits => product!("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc"),
        }
    }
    sums
}
