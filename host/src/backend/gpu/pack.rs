//! Making the copy of rows that tensor cores read, through the one packer.

use nearwarp_kernels::metric::TEAM;
use nearwarp_kernels::rows::SlotRows;
use nearwarp_kernels::score::pack::{Biases, MaskBiases, PackRows, RowBounds};
use nearwarp_kernels::score::{Chunks, TILE_ROWS};
use nearwarp_simt::Global;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::Cell;

use super::views::{chunks_view, list_bounds, normalization_view, rows_view, slot_rows_view, tile_bounds};
use crate::backend::gpu::plan::covering_grid;
use crate::base::Result;
use crate::data::DeviceMatrix;
use crate::device::{Buffer, Work};
use crate::ops::{InvertedFile, SourceRows};
use crate::store::{Normalization, Selection, SlotMatrix, TileOrder, TileRun, Tiles};

/// The arguments that pack the first `count` rows into the slots with their own numbers. Each use changes some.
fn packing(
    rows: SlotRows,
    count: usize,
    normalization: &Normalization,
    (tiles, bounds): (Global<Cell>, RowBounds),
    work: &mut Work,
) -> PackRows {
    assert!(rows.first.dim == normalization.dim as u64);
    PackRows {
        rows,
        count: count as u32,
        hop: 1,
        chosen: Global::ABSENT,
        slots: Global::ABSENT,
        first: 0,
        padded_count: count as u32,
        row_of_slot: Global::ABSENT,
        normalization: normalization_view(normalization, work),
        tiles,
        chunks: Chunks::ABSENT,
        bounds,
        first_bad: Global::ABSENT,
        loose_rows: work.view_if(normalization.int8.as_ref().map(|range| &range.loose_rows)),
        longest_rounding: work.view_if(normalization.longest_rounding()),
    }
}

/// As [`packing`], into tiles that note the row of each slot.
fn packing_tiles(rows: SlotRows, count: usize, normalization: &Normalization, to: &Tiles, work: &mut Work) -> PackRows {
    assert!(count <= to.count && (to.values.is_some() || normalization.is_in_place()));
    assert!(to.values.iter().all(|values| to.slots() * normalization.row_bytes() <= values.len()));
    let target = (work.view_if(to.values.as_ref()).cast(), tile_bounds(to, work));
    PackRows { row_of_slot: work.view(&to.row_of_slot), ..packing(rows, count, normalization, target, work) }
}

/// The grid that has a team for each item.
pub fn packing_grid(pack: &PackRows) -> Grid {
    covering_grid(pack.padded_count as usize * TEAM as usize, 256)
}

/// # Safety
/// Every row and every slot that the arguments lead to exists.
unsafe fn launch(pack: PackRows, work: &mut Work) -> Result<()> {
    // SAFETY: the grid has a team for each item, and the caller vouches for the rest.
    unsafe { work.launch(pack, packing_grid(&pack)) }
}

/// Queues the packing of all the rows into tiles that were allocated for them. `first_bad` is lowered to the position
/// of any value that is out of range.
pub fn pack_tiles(
    rows: &DeviceMatrix,
    normalization: &Normalization,
    tiles: &Tiles,
    order: TileOrder,
    first_bad: Option<&Buffer<u64>>,
    work: &mut Work,
) -> Result<()> {
    let pack = packing_all(rows, normalization, tiles, order, first_bad, work);
    // SAFETY: the tiles were checked to have room for the rows.
    unsafe { launch(pack, work) }
}

/// The arguments of [`pack_tiles`].
pub fn packing_all(
    rows: &DeviceMatrix,
    normalization: &Normalization,
    tiles: &Tiles,
    order: TileOrder,
    first_bad: Option<&Buffer<u64>>,
    work: &mut Work,
) -> PackRows {
    PackRows {
        hop: TileRun::new(0..rows.rows(), order).hop as u32,
        padded_count: tiles.slots() as u32,
        first_bad: work.view_if(first_bad),
        ..packing_tiles(rows_view(rows, work).into(), rows.rows(), normalization, tiles, work)
    }
}

/// Queues the packing of the rows that a filter passes, scattered, into tiles that were allocated for them.
pub fn pack_selection(
    rows: &SlotMatrix,
    selection: &Selection,
    normalization: &Normalization,
    tiles: &Tiles,
    work: &mut Work,
) -> Result<()> {
    let pack = PackRows {
        hop: TileRun::new(0..selection.len(), TileOrder::Scattered).hop as u32,
        chosen: work.view(&selection.chosen),
        // These rows were counted when they were added.
        loose_rows: Global::ABSENT,
        padded_count: tiles.slots() as u32,
        ..packing_tiles(slot_rows_view(rows, work), selection.len(), normalization, tiles, work)
    };
    // SAFETY: a selection's slots are among its index's, and the tiles were checked to have room for them.
    unsafe { launch(pack, work) }
}

/// As [`RowOps::pack_run`].
pub fn pack_run(
    part: &DeviceMatrix,
    run: TileRun,
    normalization: &Normalization,
    tiles: &Tiles,
    work: &mut Work,
) -> Result<()> {
    assert!(part.rows() == run.count && run.first + run.count <= tiles.count);
    let part = rows_view(part, work);
    let rows = SlotRows { first: part, first_len: run.first as u32, later: part.bytes, later_stride: part.stride };
    let pack = PackRows {
        hop: run.hop as u32,
        first: run.first as u32,
        ..packing_tiles(rows, run.count, normalization, tiles, work)
    };
    // SAFETY: the run's rows and slots were checked above.
    unsafe { launch(pack, work) }
}

/// As [`RowOps::pack_again`].
pub fn pack_again(
    rows: &SlotMatrix,
    places: &[(u32, u32)],
    normalization: &Normalization,
    tiles: &Tiles,
    work: &mut Work,
) -> Result<()> {
    assert!(places.iter().all(|(row, slot)| (*row as usize) < rows.slots() && (*slot as usize) < tiles.count));
    let (chosen, slots): (Vec<u32>, Vec<u32>) = places.iter().copied().unzip();
    let chosen = work.upload_new(&chosen)?;
    let slots = work.upload_new(&slots)?;
    let pack = PackRows {
        chosen: work.view(&chosen),
        slots: work.view(&slots),
        ..packing_tiles(slot_rows_view(rows, work), places.len(), normalization, tiles, work)
    };
    // SAFETY: the rows and the slots were checked above.
    unsafe { launch(pack, work) }
}

/// Queues the packing of rows into slots of inverted lists.
///
/// # Safety
/// As for [`ListOps::refresh_slots`].
pub unsafe fn pack_lists(file: &InvertedFile, slots: &Buffer<u32>, rows: SourceRows, work: &mut Work) -> Result<()> {
    let target = (work.view_if(file.store.packed_rows().as_ref()).cast(), list_bounds(&file.store, work));
    let pack = PackRows {
        chosen: work.view_if(rows.order),
        chunks: chunks_view(&file.store, work),
        slots: work.view(slots),
        ..packing(rows_view(rows.matrix, work).into(), slots.len(), &file.normalization, target, work)
    };
    // SAFETY: passed on to the caller.
    unsafe { launch(pack, work) }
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
