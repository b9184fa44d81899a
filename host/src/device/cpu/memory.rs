//! Reading and writing the buffers of the device `cpu`, which are ordinary memory.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::Pod;

use super::Processor;
use crate::device::Buffer;

/// The values of a buffer, which many threads may use at once. Every access is checked against its length.
///
/// Versions of an index share their memory, and a change writes to slots that no search reads. So a reference is only
/// ever made to the part that is wanted. Whoever writes must see to it that nobody else uses that part meanwhile.
#[derive(Clone, Copy)]
pub struct Memory<'a, T> {
    start: *mut T,
    len: usize,
    buffer: PhantomData<&'a Buffer<T>>,
}

// SAFETY: the values are plain data, and the methods that write to them are unsafe.
unsafe impl<T: Pod> Send for Memory<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for Memory<'_, T> {}

impl Processor {
    /// The buffer is one of this device's, as every buffer that its back end is given has been checked to be.
    pub fn memory<'a, T: Pod>(&self, buffer: &'a Buffer<T>) -> Memory<'a, T> {
        let start = buffer.address() as *mut T;
        assert!(start.is_aligned());
        Memory { start, len: buffer.len(), buffer: PhantomData }
    }
}

impl<'a, T: Pod> Memory<'a, T> {
    pub fn len(self) -> usize {
        self.len
    }

    /// The same bytes as values of another type.
    pub fn cast<U: Pod>(self) -> Memory<'a, U> {
        assert!(self.start.cast::<U>().is_aligned());
        Memory { start: self.start.cast(), len: self.len * size_of::<T>() / size_of::<U>(), buffer: PhantomData }
    }

    /// The address of a range of the values.
    #[inline]
    pub fn pointer(self, range: Range<usize>) -> *mut T {
        assert!(range.start <= range.end && range.end <= self.len);
        self.start.wrapping_add(range.start)
    }

    #[inline]
    pub fn part(self, range: Range<usize>) -> &'a [T] {
        // SAFETY: the range is within the buffer, whose memory started as zeros, and writers keep clear of readers.
        unsafe { slice::from_raw_parts(self.pointer(range.clone()), range.len()) }
    }

    pub fn all(self) -> &'a [T] {
        self.part(0..self.len)
    }

    #[inline]
    pub fn get(self, at: usize) -> T {
        self.part(at..at + 1)[0]
    }

    /// One of the rows of `width` values that the buffer holds.
    #[inline]
    pub fn row(self, row: usize, width: usize) -> &'a [T] {
        self.part(row * width..(row + 1) * width)
    }

    /// # Safety
    /// Nothing else reads or writes the range while the result is in use.
    #[inline]
    pub unsafe fn part_mut(self, range: Range<usize>) -> &'a mut [T] {
        // SAFETY: the range is within the buffer, and the caller vouches for the rest.
        unsafe { slice::from_raw_parts_mut(self.pointer(range.clone()), range.len()) }
    }

    /// # Safety
    /// As for [`Self::part_mut`].
    #[inline]
    pub unsafe fn row_mut(self, row: usize, width: usize) -> &'a mut [T] {
        // SAFETY: passed on to the caller.
        unsafe { self.part_mut(row * width..(row + 1) * width) }
    }

    /// # Safety
    /// Nothing else reads or writes this value meanwhile.
    #[inline]
    pub unsafe fn set(self, at: usize, value: T) {
        // SAFETY: passed on to the caller.
        unsafe { self.pointer(at..at + 1).write(value) }
    }
}

impl<'a> Memory<'a, u32> {
    /// A word that threads share. While they do, they all reach it in this way.
    #[inline]
    pub fn atomic(self, at: usize) -> &'a AtomicU32 {
        // SAFETY: the word is aligned, and lives as long as the buffer.
        unsafe { AtomicU32::from_ptr(self.pointer(at..at + 1)) }
    }

    /// A bit of a mask.
    #[inline]
    pub fn has(self, bit: u32) -> bool {
        self.get(bit as usize / 32) >> (bit % 32) & 1 == 1
    }
}

impl<'a> Memory<'a, u64> {
    /// As for words of 32 bits.
    #[inline]
    pub fn atomic(self, at: usize) -> &'a AtomicU64 {
        // SAFETY: the word is aligned, and lives as long as the buffer.
        unsafe { AtomicU64::from_ptr(self.pointer(at..at + 1)) }
    }
}
