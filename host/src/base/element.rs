//! The types that a vector's elements may have.

use half::{bf16, f16};

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named after its Rust type")]
pub enum ElementType {
    F32,
    F16,
    Bf16,
    I8,
    U8,
}

impl ElementType {
    /// Bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::I8 | Self::U8 => 1,
        }
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> f32 {
        match self {
            Self::F32 => bytemuck::pod_read_unaligned(bytes),
            Self::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).into(),
            Self::Bf16 => bytemuck::pod_read_unaligned::<bf16>(bytes).into(),
            Self::I8 => (bytes[0] as i8).into(),
            Self::U8 => bytes[0].into(),
        }
    }
}

mod sealed {
    pub trait Sealed: bytemuck::Pod + Send + Sync {}
}

/// `f32`, [`f16`](struct@f16), [`bf16`], `i8` or `u8`.
pub trait Element: sealed::Sealed {
    /// This type as a value.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($rust:ty => $name:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const TYPE: ElementType = ElementType::$name;
        }
    )*};
}
elements!(f32 => F32, f16 => F16, bf16 => Bf16, i8 => I8, u8 => U8);
