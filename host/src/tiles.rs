//! The f16 copy of a matrix that the score tile reads, and what the filter needs to know about each row.

use nearwarp_kernels::metric::TEAM;
use nearwarp_kernels::score::TILE_ROWS;
use nearwarp_kernels::score::pack::{Biases, MaskBiases, PackRows};
use nearwarp_simt::Global;

use crate::device::{Buffer, Work};
use crate::frame::{Frame, padded};
use crate::limits::value_out_of_range;
use crate::plan::covering_grid;
use crate::{DeviceMatrix, Metric, Result};

/// Which slot a row gets.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    /// The one with its number.
    Kept,
    /// Any run of slots is a fair sample of the rows.
    Mixed,
}

#[derive(Clone, Debug)]
pub struct Tiles {
    count: usize,
    hop: usize,
    pub cells: Buffer,
    upper_biases: Buffer,
    lower_biases: Buffer,
    pub widths: Buffer,
    pub row_of_slot: Buffer,
    pub inverse_norms: Option<Buffer>,
}

impl Tiles {
    pub fn bytes_per_row(dim: usize) -> usize {
        2 * padded(dim) + 5 * size_of::<f32>()
    }

    /// Room for `count` rows, which are yet to be packed.
    pub fn allocate(frame: &Frame, count: usize, order: Order) -> Result<Self> {
        let (device, slots) = (&frame.device, count.next_multiple_of(TILE_ROWS as usize));
        Ok(Self {
            count,
            hop: if matches!(order, Order::Mixed) { golden_hop(count) } else { 1 },
            cells: device.allocate::<u16>(slots * padded(frame.dim))?,
            upper_biases: device.allocate::<f32>(slots)?,
            lower_biases: device.allocate::<f32>(slots)?,
            widths: device.allocate::<f32>(count)?,
            row_of_slot: device.allocate::<u32>(count)?,
            inverse_norms: (frame.metric == Metric::Cosine).then(|| device.allocate::<f32>(count)).transpose()?,
        })
    }

    /// Packs rows, and refuses any value that is out of range.
    pub fn build(argument: &'static str, rows: &DeviceMatrix, frame: &Frame, order: Order) -> Result<Self> {
        let tiles = Self::allocate(frame, rows.rows(), order)?;
        let refuse = |row, column| value_out_of_range(argument, row, column, frame.dim);
        rows.checked(refuse, |first_bad, work| tiles.pack(rows, frame, Some(first_bad), work))?;
        Ok(tiles)
    }

    /// Tiles of the rows that a selection chose. Their inverse norms are left to their index.
    pub fn of_chosen(rows: &DeviceMatrix, chosen: &Buffer, frame: &Frame) -> Result<Self> {
        let tiles = Self { inverse_norms: None, ..Self::allocate(frame, chosen.bytes() / 4, Order::Mixed)? };
        rows.device().blocking(|work| tiles.pack_chosen((rows, Some(chosen)), frame, None, work)).map(|()| tiles)
    }

    pub fn pack(&self, rows: &DeviceMatrix, frame: &Frame, first_bad: Option<&Buffer>, work: &mut Work) -> Result<()> {
        self.pack_chosen((rows, None), frame, first_bad, work)
    }

    fn pack_chosen(
        &self,
        (rows, chosen): (&DeviceMatrix, Option<&Buffer>),
        frame: &Frame,
        first_bad: Option<&Buffer>,
        work: &mut Work,
    ) -> Result<()> {
        assert!(
            chosen.map_or(rows.rows(), |chosen| chosen.bytes() / 4) == self.count
                && self.cells.bytes() == 2 * self.slots() * padded(rows.dim())
        );
        let pack = PackRows {
            rows: rows.kernel_rows(work),
            count: self.count as u32,
            hop: self.hop as u32,
            chosen: work.view_if(chosen),
            frame: frame.view(work),
            tiles: work.view(&self.cells),
            biases: self.biases(work),
            widths: work.view(&self.widths),
            row_of_slot: work.view(&self.row_of_slot),
            inverse_norms: work.view_if(self.inverse_norms.as_ref()),
            first_bad: work.view_if(first_bad),
        };
        // SAFETY: the buffers were sized for these rows, and the grid has a team for each slot.
        unsafe { work.launch(pack, covering_grid(self.slots() * TEAM as usize, 256)) }
    }

    /// Queues a copy of the biases, without the rows that a mask does not allow.
    ///
    /// # Safety
    /// `to` covers whole tiles and `mask` has a bit for each row; both come from `work`.
    pub unsafe fn mask_into(&self, to: Biases, mask: Global<u32>, work: &mut Work) -> Result<()> {
        let (from, row_of_slot) = (self.biases(work), work.view(&self.row_of_slot));
        let masking = MaskBiases { from, to, row_of_slot, count: self.count as u32, mask };
        // SAFETY: the grid covers whole tiles, and the caller vouches for the rest.
        unsafe { work.launch(masking, covering_grid(self.slots(), TILE_ROWS)) }
    }

    fn slots(&self) -> usize {
        self.count.next_multiple_of(TILE_ROWS as usize)
    }

    pub fn biases(&self, work: &mut Work) -> Biases {
        Biases { upper: work.view(&self.upper_biases), lower: work.view(&self.lower_biases) }
    }

    pub fn bytes(&self) -> usize {
        let always = [&self.cells, &self.upper_biases, &self.lower_biases, &self.widths, &self.row_of_slot];
        always.into_iter().chain(&self.inverse_norms).map(Buffer::bytes).sum()
    }
}

/// A bit for each flag, as masks hold them.
pub fn mask_words(flags: &[bool]) -> Vec<u32> {
    flags.chunks(32).map(|flags| flags.iter().rev().fold(0, |word, flag| word << 1 | u32::from(*flag))).collect()
}

/// A step that visits each of `count` rows once. Near the golden ratio, every run of steps is evenly spread.
fn golden_hop(count: usize) -> usize {
    fn is_coprime(a: usize, b: usize) -> bool {
        if b == 0 { a == 1 } else { is_coprime(b, a % b) }
    }
    ((count as f64 * 0.618_033_988_75) as usize..count).find(|hop| is_coprime(count, *hop)).unwrap_or(1)
}
