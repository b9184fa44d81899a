//! Declaring kernels.

use crate::Arch;

/// The `#[repr(C)]` argument struct of a kernel. It names the kernel, so a launch cannot pair the wrong two.
pub trait Kernel: Copy + Send + Sync + 'static {
    /// The PTX entry. The part before the first underscore is the family, which names the PTX file.
    const NAME: &'static str;

    /// The body, run by every thread.
    fn run<A: Arch>(self);
}

/// Makes `$args` the arguments of a kernel called `$name`.
///
/// `threads` is the largest block and `blocks` the number of them that must fit on a multiprocessor; together they
/// cap the registers of a thread. `$arch` names the architecture in `threads` and in `run`.
#[macro_export]
macro_rules! kernel {
    ($name:ident<$arch:ident>($args:ty), threads: $threads:expr, blocks: $blocks:expr, run: $run:expr) => {
        impl $crate::Kernel for $args {
            const NAME: &'static str = stringify!($name);

            #[inline(always)]
            fn run<$arch: $crate::Arch>(self) {
                $run(self)
            }
        }

        #[cfg(target_arch = "nvptx64")]
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name(args: $args) {
            #[cfg(target_feature = "sm_90a")]
            type $arch = $crate::Hopper;
            #[cfg(not(target_feature = "sm_90a"))]
            type $arch = $crate::Portable;
            $crate::declare_launch_bounds::<{ $threads }, { $blocks }>();
            $crate::Kernel::run::<$arch>(args)
        }
    };
}

/// Repeats a block with a constant index. An array stays in registers only if every index into it is a constant,
/// and LLVM does not unroll long loops by itself.
#[macro_export]
macro_rules! unroll {
    ($index:ident in 4 => $body:block) => { $crate::unroll!($index in [0 1 2 3] => $body) };
    ($index:ident in 8 => $body:block) => { $crate::unroll!($index in [0 1 2 3 4 5 6 7] => $body) };
    ($index:ident in 16 => $body:block) => {
        $crate::unroll!($index in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] => $body)
    };
    ($index:ident in [$($value:literal)*] => $body:block) => {
        $(#[allow(unused_assignments, reason = "the last copy of a block that carries a value forward")] {
            let $index: usize = $value;
            $body
        };)*
    };
}
