//! Making the f16 copy of rows: choosing its normalization, and the one packer.

use nearwarp_kernels::metric::TEAM;
use nearwarp_kernels::score::TILE_ROWS;
use nearwarp_kernels::score::pack::{Biases, MaskBiases, PackRows};
use nearwarp_kernels::score::sample::{RobustCentre, Sample, SquaredLengths};
use nearwarp_simt::Global;
use nearwarp_simt::warp::LANES;

use super::views::{column_view, list_bounds, normalization_view, rows_view, tile_bounds};
use crate::backend::gpu::plan::{covering_grid, warp_grid};
use crate::base::{MAX_ROWS, Metric, Random, Result};
use crate::data::{DeviceMatrix, MatrixView};
use crate::device::{Buffer, Device, Work};
use crate::store::{Column, ListStore, Normalization, Tiles, packed_row_bytes, padded_dim};

pub fn estimate_normalization(device: &Device, rows: MatrixView, metric: Metric) -> Result<Normalization> {
    let unit = Normalization::unit(device, rows.dim(), metric);
    if metric == Metric::Cosine {
        return Ok(unit);
    }
    let centre = (metric == Metric::L2).then(|| device.allocate(padded_dim(rows.dim()))).transpose()?;
    let mut squares = measure_sample(device, rows, centre.as_ref())?;
    squares.retain(|square| square.is_normal());
    squares.sort_unstable_by(f64::total_cmp);
    let typical_square = squares.get(squares.len().saturating_sub(1) / 2).copied().unwrap_or(1.0);
    Ok(Normalization { typical_square, centre, ..unit })
}

/// Fills in `centre` from a sample of the rows, and returns the sampled rows' squared distances from it.
fn measure_sample(device: &Device, rows: MatrixView, centre: Option<&Buffer<f32>>) -> Result<Vec<f64>> {
    let len = Sample::LEN as usize;
    let quads = padded_dim(rows.dim()) / 4;
    let mut chosen = Random::new(0).spread(len, rows.rows().min(MAX_ROWS));
    if chosen.is_empty() {
        device.blocking(|work| centre.map_or(Ok(()), |centre| work.fill(centre, 0)))?;
        return Ok(Vec::new());
    }
    let rows = if rows.is_on_host() {
        let gathered = rows.gather(&chosen)?;
        chosen = Vec::from_iter(0..chosen.len() as u32);
        gathered.view().on_device("rows", device)?
    } else {
        rows.resident("rows", device)?
    };
    // The kernels take a sample of a fixed size, so rows are repeated if they are too few.
    let picks = Vec::from_iter((0..len).map(|pick| chosen[pick * chosen.len() / len]));
    let squares = device.allocate::<f64>(len)?;
    device.blocking(|work| {
        let picks = work.upload_new(&picks)?;
        let sample = Sample { rows: rows_view(&rows, work), picks: work.view(&picks) };
        let centre = work.view_if(centre).cast();
        let lengths = SquaredLengths { sample, centre, squares: work.view(&squares) };
        // SAFETY: the picks are among the rows, each quad of the centre has a warp, and each pick a square and a block.
        unsafe {
            if centre.is_present() {
                work.launch(RobustCentre { sample, quads: quads as u32, centre }, warp_grid(quads))?;
            }
            work.launch(lengths, covering_grid(len * LANES as usize, LANES))?;
        }
        work.read(&squares)
    })
}

/// Where packed rows go.
#[derive(Clone, Copy)]
pub enum PackTarget<'a> {
    /// To tiles of their own, in those tiles' order.
    Tiles(&'a Tiles),
    /// Each to the slot of a list store that holds the row itself.
    Lists(&'a ListStore),
}

/// Queues the packing of the `chosen` rows, or of all of them. `first_bad` is lowered to the position of any value that
/// is out of range.
///
/// # Safety
/// The chosen rows are among `rows`. For a list store, `rows` is that store's column of rows, and some are chosen.
pub unsafe fn queue_pack(
    rows: &DeviceMatrix,
    chosen: Option<&Buffer<u32>>,
    normalization: &Normalization,
    target: PackTarget,
    first_bad: Option<&Buffer<u64>>,
    work: &mut Work,
) -> Result<()> {
    let count = chosen.map_or(rows.rows(), Buffer::len);
    let (tiles, bounds) = match target {
        PackTarget::Tiles(tiles) => (work.view(&tiles.values).cast(), tile_bounds(tiles, work)),
        PackTarget::Lists(store) => (column_view(store, Column::Tiles, work), list_bounds(store, work)),
    };
    let own_tiles = if let PackTarget::Tiles(tiles) = target { Some(tiles) } else { None };
    assert!(rows.dim() == normalization.dim);
    assert!(
        own_tiles
            .is_none_or(|own| own.count == count && own.values.len() == own.slots() * packed_row_bytes(rows.dim()))
    );
    let pack = PackRows {
        rows: rows_view(rows, work),
        count: count as u32,
        hop: own_tiles.map_or(1, |own| own.hop as u32),
        chosen: work.view_if(chosen),
        row_of_slot: work.view_if(own_tiles.map(|own| &own.row_of_slot)),
        normalization: normalization_view(normalization, work),
        tiles,
        bounds,
        first_bad: work.view_if(first_bad),
    };
    let teams = own_tiles.map_or(count, Tiles::slots);
    // SAFETY: the grid has a team for each slot, tiles of their own were checked, and the caller vouches for the rest.
    unsafe { work.launch(pack, covering_grid(teams * TEAM as usize, 256)) }
}

/// Queues the packing of all the rows into tiles that were allocated for them.
pub fn pack_tiles(
    rows: &DeviceMatrix,
    normalization: &Normalization,
    tiles: &Tiles,
    first_bad: Option<&Buffer<u64>>,
    work: &mut Work,
) -> Result<()> {
    // SAFETY: no rows are chosen, and the target is no list store.
    unsafe { queue_pack(rows, None, normalization, PackTarget::Tiles(tiles), first_bad, work) }
}

/// Queues a copy of the tiles' biases in which the rows that a mask does not allow are taken out.
///
/// # Safety
/// `to` covers whole tiles and `mask` has a bit for each row. Both come from `work`.
pub unsafe fn queue_mask_biases(tiles: &Tiles, to: Biases, mask: Global<u32>, work: &mut Work) -> Result<()> {
    let from = tile_bounds(tiles, work).biases;
    let masking = MaskBiases { from, to, row_of_slot: work.view(&tiles.row_of_slot), count: tiles.count as u32, mask };
    // SAFETY: the grid covers whole tiles, and the caller vouches for the rest.
    unsafe { work.launch(masking, covering_grid(tiles.slots(), TILE_ROWS)) }
}
