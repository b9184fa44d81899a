//! Laying out one call's scratch memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use nearwarp_simt::{Global, Word};

use crate::device::Buffer;

#[derive(Clone, Copy, Debug, Default)]
pub struct ScratchLayout {
    pub bytes: usize,
}

impl ScratchLayout {
    pub fn reserve<T>(&mut self, len: usize) -> Region<T> {
        let offset = self.bytes.next_multiple_of(256);
        self.bytes = offset + len * size_of::<T>();
        Region { offset, len, element: PhantomData }
    }
}

#[derive(Clone, Copy)]
pub struct Region<T> {
    offset: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T> Region<T> {
    pub fn bytes(&self) -> Range<usize> {
        self.offset..self.offset + self.len * size_of::<T>()
    }
}

impl<T: Word> Region<T> {
    /// The region as a buffer, for steps that take buffers.
    pub fn part_of(&self, scratch: &Buffer<u8>) -> Buffer<T> {
        scratch.slice(self.bytes()).cast()
    }

    /// The region as a kernel takes it. An empty region gives an absent view.
    pub fn of(&self, scratch: Global<u8>) -> Global<T> {
        if self.len == 0 { Global::ABSENT } else { scratch.skip(self.offset).cast().take(self.len) }
    }
}

impl<T> fmt::Debug for Region<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {}", self.len * size_of::<T>(), self.offset)
    }
}
