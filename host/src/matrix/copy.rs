//! Gathering and scattering rows of bytes on the device.

use nearwarp_kernels::copy::{CopyRows, Side};

use crate::Result;
use crate::device::{Buffer, Work};

/// The rows on one side of a copy.
#[derive(Clone)]
pub struct RowSet {
    bytes: Buffer,
    stride: usize,
    chosen: Option<Buffer>,
}

impl RowSet {
    /// Every row, in order.
    pub fn new(bytes: &Buffer, stride: usize) -> Self {
        Self { bytes: bytes.clone(), stride, chosen: None }
    }

    /// The rows with these `u32` numbers. An item whose number is `NONE` is not copied.
    pub fn at(self, chosen: &Buffer) -> Self {
        Self { chosen: Some(chosen.clone()), ..self }
    }

    fn view(&self, work: &mut Work) -> Side {
        Side { bytes: work.view(&self.bytes), stride: self.stride as u64, rows: work.view_if(self.chosen.as_ref()) }
    }
}

/// # Safety
/// Each side has `items` rows of `row_bytes`, or that many numbers of rows that it has.
pub unsafe fn copy_rows(from: &RowSet, to: &RowSet, items: usize, row_bytes: usize, work: &mut Work) -> Result<()> {
    let alignment = [from, to].iter().fold(row_bytes, |bits, side| bits | side.stride | side.bytes.address() as usize);
    let word_bytes = [16, 4].into_iter().find(|word| alignment.is_multiple_of(*word)).unwrap_or(1);
    let row_words = row_bytes / word_bytes;
    let team_bits = row_words.next_power_of_two().ilog2().min(5);
    let copy = CopyRows {
        from: from.view(work),
        to: to.view(work),
        items: items as u64,
        row_words: row_words as u32,
        word_bytes: word_bytes as u32,
        team_bits,
    };
    // SAFETY: the caller vouches for the rows, the words are aligned, and the kernel takes any grid.
    unsafe { work.launch(copy, work.device.hardware().strided_grid(items << team_bits)) }
}
