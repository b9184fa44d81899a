//! Filling device memory, and gathering and scattering rows of bytes within it.
//!
//! These are the device's `memset` and `memcpy`. They know nothing of vectors. On a GPU they are kernels only because
//! the driver has no call that gathers rows, and on the CPU they are plain loops.

use std::ops::Range;

use bytemuck::Pod;
use nearwarp_kernels::copy::{CopyRows, Fill, FlipBits, Side};
use nearwarp_kernels::slots::Count;
use nearwarp_simt::{Global, Word};

use super::buffer::Buffer;
use super::cpu::Processor;
use super::stream::Work;
use crate::base::{NO_SLOT, Result};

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

    /// The first `row_bytes` of an item's row on the CPU, unless the item is not to be copied.
    fn pointer(&self, processor: &Processor, item: usize, row_bytes: usize) -> Option<*mut u8> {
        let row = self.chosen.as_ref().map_or(item as u32, |chosen| processor.memory(chosen).get(item));
        let start = row as usize * self.stride;
        (row != NO_SLOT).then(|| processor.memory(&self.bytes).pointer(start..start + row_bytes))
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
        if let Some(processor) = self.device.processor() {
            processor.for_each(items, 8 + row_bytes / 8, |item| {
                if let [Some(from), Some(to)] = [from, to].map(|side| side.pointer(processor, item, row_bytes)) {
                    // SAFETY: both rows are within their buffers, and no other item is copied to this one.
                    unsafe { from.copy_to(to, row_bytes) }
                }
            });
            return Ok(());
        }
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

    /// Queues the copying of a buffer over the start of another.
    pub fn copy<T>(&mut self, from: &Buffer<T>, to: &Buffer<T>) -> Result<()> {
        /// The bytes are copied as rows of this length, so that many threads share them.
        const ROW_BYTES: usize = 2048;
        assert!(from.len() <= to.len());
        let bytes = from.bytes();
        let whole = bytes / ROW_BYTES * ROW_BYTES;
        let rows_from = |buffer: &Buffer<T>, start| RowSet::new(&buffer.cast::<u8>().slice(start..bytes), ROW_BYTES);
        // SAFETY: both buffers have these bytes.
        unsafe {
            self.copy_rows(&rows_from(from, 0), &rows_from(to, 0), whole / ROW_BYTES, ROW_BYTES)?;
            self.copy_rows(&rows_from(from, whole), &rows_from(to, whole), usize::from(whole < bytes), bytes - whole)
        }
    }

    /// A new buffer of `len` values that starts with those of `from`.
    pub fn copy_new<T>(&mut self, from: &Buffer<T>, len: usize) -> Result<Buffer<T>> {
        let copy = self.device.allocate(len)?;
        self.copy(from, &copy)?;
        Ok(copy)
    }

    /// Queues the setting, or else the clearing, of the bits with these distinct numbers. Each must have the other
    /// value now.
    ///
    /// # Safety
    /// The numbers are within `words`.
    pub unsafe fn flip_bits(&mut self, words: &Buffer<u32>, bits: &Buffer<u32>, sets: bool) -> Result<()> {
        if let Some(processor) = self.device.processor() {
            let words = processor.memory(words);
            for bit in processor.memory(bits).all().iter().map(|bit| *bit as usize) {
                // SAFETY: a mask is changed only before it is published.
                unsafe { words.set(bit / 32, words.get(bit / 32) ^ 1 << (bit % 32)) }
            }
            return Ok(());
        }
        let flip = FlipBits { words: self.view(words), bits: self.view(bits), len: bits.len() as u32, sets };
        // SAFETY: the caller vouches for the numbers, and the kernel takes any grid.
        unsafe { self.launch(flip, self.device.hardware().strided_grid(bits.len())) }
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

    /// Queues the writing of one value over the rows of `to` with these numbers, which are `width` values long.
    pub fn fill_rows<T: Pod>(&mut self, to: &Buffer<T>, rows: &[u32], width: usize, value: T) -> Result<()> {
        assert!(rows.iter().all(|row| (*row as usize + 1) * width <= to.len()));
        if rows.is_empty() {
            return Ok(());
        }
        // A stride of 0 repeats the one row.
        let from = RowSet::new(&self.upload_new(&vec![value; width])?, 0);
        let to = RowSet::new(to, width).at(&self.upload_new(rows)?);
        // SAFETY: the rows were checked above.
        unsafe { self.copy_rows(&from, &to, rows.len(), width * size_of::<T>()) }
    }

    /// Queues the setting of every 32-bit word of a buffer to `word`, whatever its element type.
    pub fn fill<T>(&mut self, buffer: &Buffer<T>, word: u32) -> Result<()> {
        let words = buffer.cast::<u32>();
        if let Some(processor) = self.device.processor() {
            // SAFETY: each task has words of its own.
            processor
                .for_ranges(words.len(), 1, |range| unsafe { processor.memory(&words).part_mut(range) }.fill(word));
            return Ok(());
        }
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
        let is_wide = size_of::<T>() == 8;
        if self.device.processor().is_some() {
            let values = first..first + numbers.len() as u64;
            return match is_wide {
                true => self.upload(&numbers.cast(), &Vec::from_iter(values)),
                false => self.upload(&numbers.cast(), &Vec::from_iter(values.map(|value| value as u32))),
            };
        }
        let view = self.view(numbers);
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
