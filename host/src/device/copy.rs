//! Filling device memory, and gathering and scattering rows of bytes within it.
//!
//! These are the device's `memset` and `memcpy`. They know nothing of vectors, and are kernels only because the driver
//! has no call that gathers rows.

use std::ops::Range;

use bytemuck::Pod;
use nearwarp_kernels::copy::{CopyRows, Fill, Side};
use nearwarp_kernels::slots::Count;
use nearwarp_simt::{Global, Word};

use super::buffer::Buffer;
use super::stream::Work;
use crate::base::Result;

/// The rows on one side of a copy.
#[derive(Clone)]
pub struct RowSet {
    bytes: Buffer<u8>,
    /// The distance from one row to the next, in bytes.
    stride: usize,
    chosen: Option<Buffer<u32>>,
}

impl RowSet {
    /// Every row of a buffer, in order. The rows start `stride` elements apart.
    pub fn new<T>(buffer: &Buffer<T>, stride: usize) -> Self {
        Self { bytes: buffer.cast(), stride: stride * size_of::<T>(), chosen: None }
    }

    /// Only the rows with these numbers, in this order. An item whose number is `NO_SLOT` is not copied.
    pub fn at(self, chosen: &Buffer<u32>) -> Self {
        Self { chosen: Some(chosen.clone()), ..self }
    }

    fn view(&self, work: &mut Work) -> Side {
        Side { bytes: work.view(&self.bytes), stride: self.stride as u64, rows: work.view_if(self.chosen.as_ref()) }
    }
}

impl Work<'_> {
    /// Queues the copying of the first `row_bytes` of each of `items` rows.
    ///
    /// # Safety
    /// Each side has `items` rows of at least `row_bytes`, or has chosen that many rows that it does have.
    pub unsafe fn copy_rows(&mut self, from: &RowSet, to: &RowSet, items: usize, row_bytes: usize) -> Result<()> {
        let alignment =
            [from, to].iter().fold(row_bytes, |bits, side| bits | side.stride | side.bytes.address() as usize);
        let word_bytes = [16, 4].into_iter().find(|word| alignment.is_multiple_of(*word)).unwrap_or(1);
        let row_words = row_bytes / word_bytes;
        let team_bits = row_words.next_power_of_two().ilog2().min(5);
        let copy = CopyRows {
            from: from.view(self),
            to: to.view(self),
            items: items as u64,
            row_words: row_words as u32,
            word_bytes: word_bytes as u32,
            team_bits,
        };
        // SAFETY: the caller vouches for the rows, the words are aligned, and the kernel takes any grid.
        unsafe { self.launch(copy, self.device.hardware().strided_grid(items << team_bits)) }
    }

    /// Queues the writing of `values[i]` to `to[places[i]]`.
    pub fn scatter<T: Pod>(&mut self, values: &[T], places: &[u32], to: &Buffer<T>) -> Result<()> {
        assert!(values.len() == places.len() && places.iter().all(|place| (*place as usize) < to.len()));
        if values.is_empty() {
            return Ok(());
        }
        let from = RowSet::new(&self.upload_new(values)?, 1);
        let to = RowSet::new(to, 1).at(&self.upload_new(places)?);
        // SAFETY: the places were checked above.
        unsafe { self.copy_rows(&from, &to, values.len(), size_of::<T>()) }
    }

    /// Queues the setting of every 32-bit word of a buffer to `word`, whatever its element type.
    pub fn fill<T>(&mut self, buffer: &Buffer<T>, word: u32) -> Result<()> {
        let words = buffer.cast::<u32>();
        let view = self.view(&words);
        // SAFETY: the view has this many words.
        unsafe { self.fill_view(view, words.len(), word) }
    }

    /// # Safety
    /// The view comes from this `Work`, and has `len` words.
    pub unsafe fn fill_view(&mut self, words: Global<u32>, len: usize, value: u32) -> Result<()> {
        // SAFETY: the kernel takes any grid, and the caller vouches for the rest.
        unsafe { self.launch(Fill { words, len: len as u64, value }, self.device.hardware().strided_grid(len)) }
    }

    /// Queues the writing of `first, first + 1, ..` over a buffer of `u32` or `u64`.
    pub fn fill_counting<T: Word + Into<u64>>(&mut self, numbers: &Buffer<T>, first: u64) -> Result<()> {
        const { assert!(matches!(size_of::<T>(), 4 | 8)) };
        let view = self.view(numbers);
        let is_wide = size_of::<T>() == 8;
        let count = Count {
            wide: if is_wide { view.cast() } else { Global::ABSENT },
            narrow: if is_wide { Global::ABSENT } else { view.cast() },
            first,
            len: numbers.len() as u64,
        };
        // SAFETY: the buffer has this many numbers, and the kernel takes any grid.
        unsafe { self.launch(count, self.device.hardware().strided_grid(numbers.len())) }
    }

    /// A new buffer that holds the numbers of a range.
    pub fn counting<T: Word + Into<u64>>(&mut self, range: Range<usize>) -> Result<Buffer<T>> {
        let numbers = self.device.allocate(range.len())?;
        self.fill_counting(&numbers, range.start as u64)?;
        Ok(numbers)
    }
}
