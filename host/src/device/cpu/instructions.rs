//! The sets of SIMD instructions that the CPU's back end has code for, and finding which of them a processor has.

/// A value exists only if this processor has the set, which is what makes it sound to run code for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instructions(InstructionSet);

/// Each set for x86 includes AVX2, FMA, BMI and POPCNT.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstructionSet {
    /// Whatever the compiler makes of plain Rust.
    Plain,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    AvxVnni,
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
}

impl Instructions {
    /// The sets that this processor has, from the slowest to the quickest.
    pub fn available() -> Vec<Self> {
        let sets = [(InstructionSet::Plain, true)].into_iter();
        #[cfg(target_arch = "x86_64")]
        let sets = {
            macro_rules! has {
                ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
            }
            let has_avx2 = has!("avx2" "fma" "bmi1" "bmi2" "popcnt");
            sets.chain([
                (InstructionSet::Avx2, has_avx2),
                (InstructionSet::AvxVnni, has_avx2 && has!("avxvnni")),
                (InstructionSet::Avx512Vnni, has_avx2 && has!("avx512f" "avx512bw" "avx512dq" "avx512vl" "avx512vnni")),
            ])
        };
        sets.filter_map(|(set, is_present)| is_present.then_some(Self(set))).collect()
    }

    pub fn set(self) -> InstructionSet {
        self.0
    }

    pub fn has_vnni(self) -> bool {
        self.name().ends_with("vnni")
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            InstructionSet::Plain => "plain",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::AvxVnni => "avx-vnni",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512Vnni => "avx512-vnni",
        }
    }

    /// Runs plain Rust that is compiled for this set, so that its loops become vectors and `mul_add` one instruction.
    /// That reaches only what is inlined, so `work` and what it calls must be marked `#[inline(always)]`.
    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        match self.0 {
            InstructionSet::Plain => work(),
            // SAFETY: the processor has the set.
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 | InstructionSet::AvxVnni => unsafe { with_avx2(work) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512Vnni => unsafe { with_avx512(work) },
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,bmi1,bmi2,popcnt")]
fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,bmi1,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
fn with_avx512<T>(work: impl FnOnce() -> T) -> T {
    work()
}
